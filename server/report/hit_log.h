/* A ring of hits, each with a value and a stack. Hits that came the same way share their stack. */
#pragma once

#include "program/program.h"

enum {
    HIT_LOG_MAX = 1 << 18,
    HIT_LOG_DEPTH_MAX = 32,
    HIT_LOG_FRAMES_MAX = 1 << 19, /* in all the different stacks */
};

struct logged_hit {
    uint64_t number, tid, value;
    struct logged_stack *stack;
};

/* A zeroed one is empty. */
struct hit_log {
    size_t count;
    uint64_t dropped;

    /* Private. */
    VEC(struct logged_hit) ring;
    struct map stacks; /* by digest */
    size_t frame_count;
};

void hit_log_free(struct hit_log *log);

/* Walks the stack of a stopped thread. The oldest hits make way. */
void hit_log_add(struct hit_log *log, struct program *program, uint64_t tid, uint64_t number, uint64_t value);

/* Age 0 is the latest. */
const struct logged_hit *hit_log_at(const struct hit_log *log, size_t age);

/* A line for each frame, named by the modules that are loaded now. */
void hit_log_put_stack(const struct logged_hit *hit, struct program *program, struct buf *out);
