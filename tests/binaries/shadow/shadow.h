/* The true call stack, kept by watching each instruction run, and the unwinder's score against it.
 * Calls and returns are told by what they do to the registers, so nothing here shares a decoder with rspd. */
#pragma once

#include "guest.h"

struct shadow {
    struct guest *guest;
    VEC(struct frame) callers;    /* outermost first: each as it will be when its callee returns */
    uint64_t pc, next_pc, sp, lr; /* at the last instruction */
    bool just_called, is_leaving;
    uint64_t limit; /* the run stops after this many instructions */

    uint64_t instructions;
    uint64_t rewritten;        /* not among those: the program had overwritten a return address */
    uint64_t exact;            /* every frame's pc and sp, and no frame more */
    uint64_t with_registers;   /* and every callee-saved register known and right */
    uint64_t by_frame_pointer; /* the plain walk found every pc */
    struct map misses;         /* by pc */
    /* Called at each instruction whose stack was exact. */
    void (*observe)(struct shadow *shadow, const struct frame *frame);
};

void shadow_attach(struct shadow *shadow, struct guest *guest);

/* Before a run that does not continue the last one. */
void shadow_restart(struct shadow *shadow);

/* Takes in that execution has reached `pc`. The hook does this for each instruction that runs. */
void shadow_follow(struct shadow *shadow, uint64_t pc, unsigned size);

/* Lists on stderr where the most misses were. */
void shadow_print_misses(struct shadow *shadow);

/* Saves some stacks during the run; then times the unwinder on them. */
void timing_observe(struct shadow *shadow, const struct frame *frame);
double timing_nanoseconds_per_frame(struct guest *guest, uint64_t *frames);
