/* The report of a fatal signal. It is captured while the process stands at the signal, and written afterwards. */
#pragma once

#include "report/backtrace.h"

enum {
    CRASH_OVERFLOW_REACH = 1 << 16, /* how far from sp the fault of a stack overflow may be */
};

struct crash_image {
    const struct module *module;
    uint8_t id[IMAGE_ID_MAX];
    size_t id_size;
};

/* The signal, and the thread that it came to. */
struct crash_cause {
    uint64_t tid;
    int signal;
    bool is_fault; /* `address` is where */
    uint64_t address;
    struct mach_exception exception;
};

struct crash {
    struct crash_cause cause;
    enum os os;
    char path[TARGET_PATH_MAX];
    bool has_registers, is_stack_overflow;
    union general_regs registers;
    struct backtraces backtraces; /* the crashed thread's comes first */
    VEC(struct crash_image) images;
};

struct crash *crash_capture(struct program *program, const struct crash_cause *cause);
void crash_free(struct crash *crash);

void crash_put_text(struct crash *crash, struct buf *out);
void crash_put_json(struct crash *crash, struct buf *out);
