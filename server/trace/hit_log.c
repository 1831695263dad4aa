#include "trace/hit_log.h"

struct logged_stack {
    uint64_t digest;
    size_t users, depth;
    struct past_frame frames[];
};

const struct logged_hit *hit_log_at(const struct hit_log *log, size_t age)
{
    return &log->ring.items[(log->dropped + log->count - 1 - age) % HIT_LOG_MAX];
}

static void drop_oldest(struct hit_log *log)
{
    struct logged_stack *stack = hit_log_at(log, log->count - 1)->stack;
    log->count--;
    log->dropped++;
    if (--stack->users)
        return;
    if (map_get(&log->stacks, stack->digest) == stack)
        map_remove(&log->stacks, stack->digest);
    log->frame_count -= stack->depth;
    free(stack);
}

void hit_log_free(struct hit_log *log)
{
    while (log->count)
        drop_oldest(log);
    VEC_FREE(&log->ring);
    map_free(&log->stacks);
}

static struct logged_stack *intern(struct hit_log *log, const struct past_frame *frames, size_t depth)
{
    uint64_t digest = depth;
    for (size_t i = 0; i < depth; i++)
        digest = (digest ^ frames[i].pc) * 0x100000001b3U + frames[i].method;
    struct logged_stack *stack = map_get(&log->stacks, digest);
    bool is_same = stack && stack->depth == depth;
    for (size_t i = 0; is_same && i < depth; i++)
        is_same = stack->frames[i].pc == frames[i].pc;
    if (!is_same) {
        stack = xcalloc(1, sizeof *stack + depth * sizeof *frames);
        *stack = (struct logged_stack){digest, 0, depth};
        memcpy(stack->frames, frames, depth * sizeof *frames);
        map_put(&log->stacks, digest, stack);
        log->frame_count += depth;
    }
    stack->users++;
    return stack;
}

void hit_log_add(struct hit_log *log, struct logged_hit hit, const struct past_stack *stack)
{
    while (log->count == HIT_LOG_MAX || log->frame_count > HIT_LOG_FRAMES_MAX)
        drop_oldest(log);
    size_t index = (log->dropped + log->count++) % HIT_LOG_MAX;
    VEC_RESERVE(&log->ring, index + 1);
    hit.stack = intern(log, stack->frames, stack->depth);
    log->ring.items[index] = hit;
}

void hit_log_put_stack(const struct logged_hit *hit, struct program *program, struct buf *out)
{
    backtrace_put_past_frames(program, hit->stack->frames, hit->stack->depth, out);
}
