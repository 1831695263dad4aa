/* Taking a report from a stopped program. That reads no symbols that the walk does not need: the program waits. */
#pragma once

#include "program/program.h"
#include "report/report.h"

enum {
    CRASH_OVERFLOW_REACH = 1 << 16, /* how far from sp the fault of a stack overflow may be */
};

/* A signal, and the thread that it came to. */
struct crash_cause {
    uint64_t tid;
    int signal;
    bool is_fault; /* then the rest is set */
    uint64_t address, pc, sp;
    struct mach_exception exception;
};

/* Each of these two fills a zeroed report, which never reads the program again. */
void capture_backtrace(struct program *program, struct report *report);

/* `handled` are the faults that went to the program's handlers, one of which may have raised this signal. */
void capture_crash(struct program *program, const struct crash_cause *cause, const struct crash_cause *handled,
                   size_t handled_count, struct report *report);

/* The text of `monitor bt`, for one thread or, if `tid` is 0, for all. Nothing is cached but how to read code. */
void backtrace_put_monitor_text(struct program *program, uint64_t tid, struct buf *out);

struct past_frame {
    uint64_t pc;
    bool pc_is_return;
    enum unwind_method method;
};

/* The lines of `monitor bt` for a stack that was walked earlier. */
void backtrace_put_past_frames(struct program *program, const struct past_frame *frames, size_t count, struct buf *out);

/* The bytes that a client reads to unwind a thread's first `frames` frames: from sp to the end of the last frame that
 * lies on the same stack, but no more than `size_max`. False if the thread is running. */
bool backtrace_stack_range(struct program *program, uint64_t tid, size_t frames, uint64_t size_max,
                           struct image_range *range);
