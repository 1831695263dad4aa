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

struct crash {
    struct stop stop;
    char path[TARGET_PATH_MAX];
    bool has_registers, is_stack_overflow;
    union general_regs registers;
    struct backtraces backtraces; /* the crashed thread's comes first */
    VEC(struct crash_image) images;
};

struct crash *crash_capture(struct thread *thread, const struct stop *stop);
void crash_free(struct crash *crash);

void crash_put_text(struct crash *crash, struct buf *out);
void crash_put_json(struct crash *crash, struct buf *out);
