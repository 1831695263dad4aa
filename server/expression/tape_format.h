/* A tape: the memory in which a program records its own hits, and which rspd empties whenever it is full or asked
 * about.
 *
 * The program unwinds its own stack by a table of rules, one for each return address. It traps at an address that has
 * none. rspd then walks that stack with everything it knows, and adds a rule for each frame that is plain enough.
 * Where the program writes never depends on what the tape holds, so overwriting the tape can spoil only the record. */
#pragma once

#include "arch/trampoline/assembler.h"

enum {
    TAPE_DEPTH_MAX = 32,

    /* Each hit takes the next ticket, from 1, and writes the entry at the ticket modulo their number. */
    TAPE_ENTRIES = 4096,
    TAPE_ENTRY_CHECK = 0, /* written last: tape_mix of the ticket and all that follows */
    TAPE_ENTRY_VALUE = 8,
    TAPE_ENTRY_TID = 16,   /* its low 32 bits */
    TAPE_ENTRY_RULES = 24, /* two bytes for the number of each frame's rule, and a zero unless they are full */
    TAPE_ENTRY_SIZE = TAPE_ENTRY_RULES + 2 * TAPE_DEPTH_MAX + 8,

    /* A rule is at its tape_rule_index or in one of the next few places. Once it has a key it never changes. */
    TAPE_RULE_BITS = 14,
    TAPE_RULE_PLACES = 8,
    TAPE_RULES = (1 << TAPE_RULE_BITS) + TAPE_RULE_PLACES,
    TAPE_KEY_OF_SITE = 1,

    /* Offsets. */
    TAPE_LAST_TICKET = 0,       /* the assembler's counter */
    TAPE_LIMIT = COUNTERS_LINE, /* the last ticket that has room */
    TAPE_RING = 2 * COUNTERS_LINE,
    TAPE_TABLE = TAPE_RING + TAPE_ENTRIES * TAPE_ENTRY_SIZE,
};

enum tape_base {
    TAPE_OUTERMOST,
    TAPE_FROM_SP,
    TAPE_FROM_FP,
};

/* Every CPU that has trampolines is little-endian, as rspd's own is. */
struct tape_rule {
    uint64_t key;                /* the return address, or TAPE_KEY_OF_SITE */
    uint32_t number;             /* its index plus one */
    uint32_t base;               /* enum tape_base */
    uint32_t above;              /* how far the caller's sp is above that */
    uint32_t pc_below, fp_below; /* how far below the caller's sp each is saved. 0: it is still in lr, or in fp */
    uint32_t unused;
};

#define TAPE_SIZE (TAPE_TABLE + TAPE_RULES * sizeof(struct tape_rule))
#define TAPE_FACTOR UINT64_C(0x9e3779b97f4a7c15)

static inline uint64_t tape_mix(uint64_t sum, uint64_t word)
{
    return sum * TAPE_FACTOR + word;
}

static inline size_t tape_rule_index(uint64_t key)
{
    return (size_t)(key * TAPE_FACTOR >> (64 - TAPE_RULE_BITS));
}
