/* A tape: the ring in which a program records its own hits, and a table after it.
 *
 * The program unwinds its own stack by a table of rules, one for each return address. It traps at an address that has
 * none. rspd then walks that stack with everything it knows, and adds a rule for each frame that is plain enough. */
#pragma once

#include "expression/ring_code.h"

enum {
    TAPE_DEPTH_MAX = 32,

    /* After its check, an entry has a word each for the value and the low half of the thread's id. Then come two bytes
     * for the number of each frame's rule, and a zero unless they are full. */
    TAPE_ENTRIES = 4096,
    TAPE_ENTRY_SIZE = 3 * 8 + 2 * TAPE_DEPTH_MAX + 8,
    TAPE_TABLE = RING_ENTRIES + TAPE_ENTRIES * TAPE_ENTRY_SIZE, /* its offset */

    /* A rule is at its tape_rule_index or in one of the next few places. Once it has a key it never changes. */
    TAPE_RULE_BITS = 14,
    TAPE_RULE_PLACES = 8,
    TAPE_RULES = (1 << TAPE_RULE_BITS) + TAPE_RULE_PLACES,
    TAPE_KEY_OF_SITE = 1,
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

static inline size_t tape_rule_index(uint64_t key)
{
    return (size_t)(key * RING_FACTOR >> (64 - TAPE_RULE_BITS));
}
