/* rspd's side of a tape: see expression/tape_format.h. */
#pragma once

#include "expression/tape_format.h"
#include "target/journal.h"
#include "trace/hit_log.h"

struct tape {
    uint64_t address;
    struct writable_memory memory;
    uint64_t tid_high_bits;

    /* Private. */
    uint64_t next_ticket; /* the first that is not accounted for */
    struct map settled;   /* the later ones that are */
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

/* The hit that took this ticket will write no entry. */
void tape_void_ticket(struct tape *tape, uint64_t ticket);

/* Whether a ticket has been out so long that its thread must have gone, which blocks the tape for good. */
bool tape_is_jammed(const struct tape *tape);

/* Moves each complete entry to the log, and frees its room. Safe while threads run. */
void tape_drain(struct tape *tape, struct hit_log *log, uint64_t *hits);

/* Lets the program step from a frame to its caller, as the walk has just done with that result, if a rule can say how.
 */
void tape_teach(struct tape *tape, const struct frame *callee, const struct walk *walk, enum walk_result result);
