/* rspd's side of a tape: see expression/tape_format.h. */
#pragma once

#include "expression/tape_format.h"
#include "trace/hit_log.h"
#include "trace/ring.h"

struct tape {
    struct ring ring;

    /* Private. */
    uint64_t tid_high_bits;
    struct taught_rule {
        uint64_t key, pc;
        enum unwind_method callers_method;
    } rules[TAPE_RULES];
};

/* Where the C library keeps a stopped thread's id, from its thread pointer. */
bool tape_find_tid(const struct program *program, uint64_t tid, int32_t *offset, struct error *err);

/* Over TAPE_SIZE zeroed bytes. `tid` is any thread's. */
struct tape *tape_new(uint64_t address, struct writable_memory memory, uint64_t tid);
void tape_free(struct tape *tape);

/* Moves each complete entry to the log, and numbers it by *hits. */
void tape_drain(struct tape *tape, struct hit_log *log, uint64_t *hits);

/* Lets the program step from a frame to its caller, as the walk has just done with that result, if a rule can say how.
 */
void tape_teach(struct tape *tape, const struct frame *callee, const struct walk *walk, enum walk_result result);
