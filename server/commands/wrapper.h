/* Standing between a program and whoever started it, as unnoticed as `env`, which becomes the program. */
#pragma once

#include "loop/loop.h"

struct wrapper {
    struct inheritance inheritance;
    VEC(int) descriptors; /* that are the program's alone */

    struct loop *loop;
    int pid;
    uv_async_t signalled;
    uv_timer_t timer;
    uint64_t seen_at[SIGNAL_MAX + 1]; /* when the program last got each */
    uint64_t forwarded;               /* bit n - 1 for the program's signal n */
    bool must_stop;
};

/* Notes what rspd was started with, so call it before anything changes that. */
void wrapper_begin(struct wrapper *wrapper);

/* Once the program is launched: signals to rspd go to it, and rspd lets go of its descriptors, but for standard error
 * and the one that `output` names (standard output if that is NULL). */
void wrapper_start(struct wrapper *wrapper, struct loop *loop, int pid, const char *output);

/* The program is about to get this signal. Returns whether some process sent it to rspd. */
bool wrapper_note_signal(struct wrapper *wrapper, int signal);

/* Warns of what cannot work under any tracer. */
void wrapper_check_program(const struct program *program);

void wrapper_end(struct wrapper *wrapper);
