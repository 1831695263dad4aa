/* The stacks of a stopped process, as text and as JSON. */
#pragma once

#include "program/program.h"

enum {
    BACKTRACE_FRAMES_MAX = 1 << 20, /* of all threads together, but each gets at least BACKTRACE_FOLD_ABOVE */
    BACKTRACE_MONITOR_FRAMES_MAX = 300000,
    BACKTRACE_FOLD_ABOVE = 512,
    BACKTRACE_FOLD_INNER = 64, /* the frames that a folded stack keeps at each end */
    BACKTRACE_FOLD_OUTER = 32,
};

struct backtrace_frame {
    uint64_t pc, sp;
    struct module *module; /* or NULL */
    uint8_t method;
    bool pc_is_return, is_signal_frame;
};

struct backtrace {
    uint64_t tid;
    char name[TARGET_NAME_MAX];
    VEC(struct backtrace_frame) frames; /* innermost first */
    size_t omitted;                     /* after the first BACKTRACE_FOLD_INNER */
    char *end;                          /* why the walk stopped */
};

struct backtraces {
    int pid;
    enum cpu cpu;
    struct modules modules; /* those of the frames, if the program is gone */
    VEC(struct backtrace) threads;
    size_t frames_left;
    bool folds; /* a very deep stack keeps only its two ends */
};

/* Walks every thread, starting with `first_tid` if that is not 0. It reads no symbols that the walk does not need: the
 * process waits meanwhile. */
void backtraces_take(struct backtraces *backtraces, struct program *program, uint64_t first_tid);
void backtraces_free(struct backtraces *backtraces);

/* `crashed_tid` is the thread to mark, or 0. */
void backtraces_put_text(struct backtraces *backtraces, uint64_t crashed_tid, struct buf *out);

/* Appends "pid" and "threads" to an open object. */
void backtraces_put_json(struct backtraces *backtraces, struct buf *out);

/* The text of `monitor bt`, for one thread or, if `tid` is 0, for all. Nothing is cached but how to read code. */
void backtrace_put_monitor_text(struct program *program, uint64_t tid, struct buf *out);

/* The bytes that a client reads to unwind a thread's first `frames` frames: from sp to the end of the last frame that
 * lies on the same stack, but no more than `size_max`. False if the thread is running. */
bool backtrace_stack_range(struct program *program, uint64_t tid, size_t frames, uint64_t size_max,
                           struct image_range *range);
