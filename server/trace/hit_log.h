/* A ring of hits, each with a value and a stack. Hits that came the same way share their stack. */
#pragma once

#include "report/capture.h"

enum {
    HIT_LOG_MAX = 1 << 18,
    HIT_LOG_DEPTH_MAX = 32,
    HIT_LOG_FRAMES_MAX = 1 << 19, /* in all the different stacks */
};

struct past_stack {
    size_t depth;
    struct past_frame frames[HIT_LOG_DEPTH_MAX];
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

/* The oldest hits make way. */
void hit_log_add(struct hit_log *log, struct logged_hit hit, const struct past_stack *stack);

/* Age 0 is the latest. */
const struct logged_hit *hit_log_at(const struct hit_log *log, size_t age);

/* A line for each frame, named by the modules that are loaded now. */
void hit_log_put_stack(const struct logged_hit *hit, struct program *program, struct buf *out);
