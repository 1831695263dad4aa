/* The events that a backend has yet to hand over, oldest first. A zeroed queue is empty. */
#pragma once

#include "base/vec.h"
#include "target/target.h"

struct event_queue {
    VEC(struct target_event) events;
    size_t head; /* those before it have been popped */
};

void event_queue_push(struct event_queue *queue, struct target_event event);
bool event_queue_pop(struct event_queue *queue, struct target_event *event);

/* Forgets the events of one thread or, if `tid` is 0, of the whole process. */
void event_queue_drop(struct event_queue *queue, int pid, uint64_t tid);

void event_queue_free(struct event_queue *queue);

static inline bool event_queue_is_empty(const struct event_queue *queue)
{
    return queue->head == queue->events.count;
}

/* Declares `event`, a pointer to each waiting event in turn. The queue must not change meanwhile. */
#define EVENT_QUEUE_EACH(event, queue)                                                                                 \
    for (struct target_event *event = event_queue_is_empty(queue) ? NULL : (queue)->events.items + (queue)->head;      \
         event && event < (queue)->events.items + (queue)->events.count; event++)
