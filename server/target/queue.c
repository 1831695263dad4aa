#include "target/queue.h"

void event_queue_push(struct event_queue *queue, struct target_event event)
{
    VEC_PUSH(&queue->events, event);
}

bool event_queue_pop(struct event_queue *queue, struct target_event *event)
{
    if (event_queue_is_empty(queue))
        return false;
    *event = queue->events.items[queue->head++];

    /* Moving the rest down only when it is the smaller half keeps the cost of an event constant. */
    size_t left = queue->events.count - queue->head;
    if (left <= queue->head) {
        memmove(queue->events.items, queue->events.items + queue->head, left * sizeof *event);
        queue->events.count = left;
        queue->head = 0;
    }
    return true;
}

void event_queue_drop(struct event_queue *queue, int pid, uint64_t tid)
{
    size_t kept = 0;
    EVENT_QUEUE_EACH(event, queue)
    {
        if (event->pid != pid || (tid && event->tid != tid))
            queue->events.items[kept++] = *event;
    }
    queue->events.count = kept;
    queue->head = 0;
}

void event_queue_free(struct event_queue *queue)
{
    VEC_FREE(&queue->events);
    queue->head = 0;
}
