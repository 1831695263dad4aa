#include "report/hit_log.h"

#include "report/capture.h"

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

/* Returns the depth. *is_known says whether every frame lies in a module. */
static size_t walk_stack(struct program *program, uint64_t tid, struct past_frame *frames, bool *is_known)
{
    struct walk walk;
    struct error end;
    size_t depth = 0;
    *is_known = true;
    for (bool goes_on = program_begin_another_walk(program, tid, &walk, &end); goes_on && depth < HIT_LOG_DEPTH_MAX;) {
        const struct frame *frame = &walk.frame;
        frames[depth++] = (struct past_frame){frame->values[UNWIND_PC], frame->pc_is_return, frame->method};
        *is_known = *is_known && modules_find(&program->modules, frame_lookup_pc(frame));
        goes_on = walk_step(&walk, &end) == WALK_CALLER;
    }
    return depth;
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

void hit_log_add(struct hit_log *log, struct program *program, uint64_t tid, uint64_t number, uint64_t value)
{
    /* Listing the modules costs more than the walk, so it waits until one seems to be missing. */
    struct past_frame frames[HIT_LOG_DEPTH_MAX];
    bool is_known;
    size_t depth = walk_stack(program, tid, frames, &is_known);
    if (!is_known) {
        program_modules(program);
        depth = walk_stack(program, tid, frames, &is_known);
    }

    while (log->count == HIT_LOG_MAX || log->frame_count > HIT_LOG_FRAMES_MAX)
        drop_oldest(log);
    size_t index = (log->dropped + log->count++) % HIT_LOG_MAX;
    VEC_RESERVE(&log->ring, index + 1);
    log->ring.items[index] = (struct logged_hit){number, tid, value, intern(log, frames, depth)};
}

void hit_log_put_stack(const struct logged_hit *hit, struct program *program, struct buf *out)
{
    backtrace_put_past_frames(program, hit->stack->frames, hit->stack->depth, out);
}
