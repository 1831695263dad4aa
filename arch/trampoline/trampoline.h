/* Code of ours that a program jumps to in place of a trap. It judges the hit, and then either traps or runs the
 * instructions that the jump covers and goes back. Nothing here changes the target.
 *
 * A thread can be taken out of it at any instruction, with the state that it would have in the program's own code.
 * On x86-64 the jump covers several instructions, and its target is chosen so that a trap lies at the start of each but
 * the first. So whatever lands there, be it a branch, an exception or a return from a signal handler, is caught. */
#pragma once

#include "arch/arch.h"
#include "base/buf.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/signals.h"
#include "base/vec.h"

#define TRAMPOLINE_JUMP_MAX 8
#define TRAMPOLINE_SIZE_MAX 4096

/* Longer forms of the jump put its traps in other bytes of the displacement, and so reach other addresses. */
#define TRAMPOLINE_FORMS 4

/* What a thread at some point of the code has to be given back. Each includes those before it. */
enum trampoline_debt {
    OWES_NOTHING,
    OWES_RETURN_ADDRESS, /* only this: a call's has been pushed */
    OWES_FRAME,
    OWES_REGISTERS,
    OWES_FLAGS,
};

enum hit_progress {
    HIT_AHEAD,    /* nothing has come of it yet */
    HIT_COUNTING, /* private: one of its neighbours, as the registers say */
    HIT_COUNTED,  /* but not judged */
    HIT_JUDGED,   /* counted, and false */
    HIT_BEHIND,   /* the instruction at the site has run */
};

/* Holds from `offset` in the code to the next mark. */
struct trampoline_mark {
    uint16_t offset;
    uint8_t original_offset; /* from the site */
    enum trampoline_debt debt;
    enum hit_progress progress;
};

struct trampoline {
    const struct arch *arch;
    enum os os;
    uint64_t site, entry;
    uint8_t covered; /* bytes of whole instructions */
    uint8_t jump[TRAMPOLINE_JUMP_MAX], jump_size;
    uint8_t guards; /* bit n: byte n of the jump is a trap, in place of an instruction's first */
    struct buf code;

    /* Private. */
    VEC(struct trampoline_mark) marks;
    uint32_t frame_size;
    bool covers_call;
};

/* Finds what a jump of that form at `site` would cover. `memory` shows the program's own code. */
bool trampoline_plan(const struct arch *arch, enum os os, const struct memory *memory, uint64_t site, unsigned form,
                     struct trampoline *trampoline, struct error *err);

/* Sets the entry, and the jump, to the highest address from `low` to `high` that will do. */
bool trampoline_place(struct trampoline *trampoline, uint64_t low, uint64_t high);

/* How far from the site an entry may be. */
uint64_t trampoline_reach(const struct trampoline *trampoline);

void trampoline_free(struct trampoline *trampoline);

static inline bool trampoline_holds(const struct trampoline *trampoline, uint64_t pc)
{
    return pc - trampoline->entry < trampoline->code.len;
}

static inline bool trampoline_guards(const struct trampoline *trampoline, uint64_t address)
{
    uint64_t offset = address - trampoline->site;
    return offset < trampoline->jump_size && (trampoline->guards >> offset & 1);
}

/* Where the covered instruction at `address` has been moved to. */
uint64_t trampoline_copy_of(const struct trampoline *trampoline, uint64_t address);

struct trampoline_exit {
    enum hit_progress progress;
    uint64_t count; /* HIT_COUNTED: its counter, with this hit */
    bool is_at_trap;
};

/* Takes out a thread whose pc it holds. Allocates nothing. Fails only if the thread's stack cannot be read. */
bool trampoline_leave(const struct trampoline *trampoline, const struct memory *memory, union general_regs *regs,
                      struct trampoline_exit *exit);
