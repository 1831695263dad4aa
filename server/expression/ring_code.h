/* A ring: memory in which a program writes an entry for each hit, and which rspd empties when it is full or asked
 * about.
 *
 * Each hit takes the next ticket, from 1, and writes the entry at that number modulo their count. The first word is
 * written last, and is a check over the ticket and what was put. So rspd can read while threads run, with no lock.
 * Where the program writes never depends on what the ring holds, so overwriting it can spoil only the record. */
#pragma once

#include "arch/trampoline/assembler.h"

/* Offsets. */
enum {
    RING_LAST_TICKET = 0,       /* the assembler's counter */
    RING_LIMIT = COUNTERS_LINE, /* the last ticket that has room */
    RING_ENTRIES = 2 * COUNTERS_LINE,
};

struct ring_shape {
    size_t count, entry_size; /* the count is a power of two */
};

#define RING_FACTOR UINT64_C(0x9e3779b97f4a7c15)

/* The check starts as the ticket. */
static inline uint64_t ring_mix(uint64_t check, uint64_t word)
{
    return check * RING_FACTOR + word;
}

/* The assembler's slots that the code below takes. Those under RING_SLOTS_START are the caller's. */
enum {
    RING_SLOTS_START = ASSEMBLER_SLOTS_MAX - 5,
    RING_CHECK = RING_SLOTS_START,
    RING_ENTRY,
    RING_CURSOR, /* where the next word goes */
    RING_END,
    RING_SPARE,
};

/* The assembler's counters are the ring. Takes a ticket, and traps if it has no room. The cursor is past the check. */
void ring_begin_entry(struct assembler *assembler, struct ring_shape shape);

/* Writes the accumulator's 8 bytes at the cursor, and moves that on by `size`. The caller sees to it that they fit. */
void ring_put(struct assembler *assembler, unsigned size);

/* Its last instruction completes the entry, so a thread that is taken out earlier has written none. */
void ring_end_entry(struct assembler *assembler);

/* The accumulator becomes a slot, or itself, combined with a constant on the right. */
void ring_compute(struct assembler *assembler, unsigned slot, enum operation operation, uint64_t right);
void ring_apply(struct assembler *assembler, enum operation operation, uint64_t right);

/* Branches unless one slot is below another. */
void ring_branch_unless_below(struct assembler *assembler, unsigned left, unsigned right, unsigned label);
