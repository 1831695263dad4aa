/* The part of a journal that has trampolines. A jump to one is only ever laid over a trap, and withdrawing it leaves
 * that trap, so the rest of the journal need know nothing of it. Both are safe while threads run. */
#pragma once

#include "target/journal.h"

/* A patch that stays kills the program, so a passing want of memory in the kernel must not decide it. */
#define UNDO_ATTEMPTS 3

struct jump {
    struct trampoline trampoline;
    uint8_t under[TRAMPOLINE_JUMP_MAX]; /* the trap, and the program's bytes after it */
    bool is_applied;
    uint64_t changed_at;
};

struct jumps {
    VEC(struct jump *) list;
};

void jumps_free(struct jumps *jumps);

/* `under` has been filled in. A failure leaves the trap. */
bool jump_lay(const struct jump *jump, const struct writable_memory *memory, struct error *err);

/* Does nothing unless `memory` holds the jump, or a part of it. False if that cannot be taken out. */
bool jump_lift(const struct jump *jump, const struct writable_memory *memory);

/* With any of the instructions that it covers. */
static inline bool jump_overlaps(const struct jump *jump, uint64_t address, size_t len)
{
    uint64_t site = jump->trampoline.site;
    return address - site < jump->trampoline.covered || site - address < len;
}

/* As journal_mend_thread. */
bool jumps_mend_thread(const struct jumps *jumps, const struct memory *memory, bool is_at_trap,
                       union general_regs *regs);

/* Shows the trap in place of each jump, in bytes that were read from `address`. */
void jumps_hide(const struct jumps *jumps, uint64_t address, uint8_t *bytes, size_t len);
