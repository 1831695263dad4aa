/* The journal of one address space: each patch that rspd has put in it, and each register that it has borrowed there.
 * Control writes it. Whoever lets a thread or a child go replays it, so that nothing runs on with our changes in it.
 *
 * An entry is made before its change and outlasts it, since a child may have copied a patch, or a thread run into it,
 * just before it was taken out. A patch is undone only where memory still holds it. So replaying is safe at any moment
 * and any number of times; it allocates nothing. */
#pragma once

#include "arch/step.h"
#include "arch/trampoline/trampoline.h"
#include "base/error.h"

struct journal;

struct writable_memory {
    struct memory memory;
    bool (*write)(void *context, uint64_t address, const void *bytes, size_t len, struct error *err);
};

/* ---- For whoever replays ---- */

/* That of a process which control holds, until control has heard of its exec or its end. Otherwise null, which each
 * function of this section takes for an empty journal. */
struct journal *journal_of(int pid);

/* Keeps a journal beyond that, for children and threads that are still to be seen to. Returns it. */
struct journal *journal_hold(struct journal *journal);
void journal_release(struct journal *journal);

/* Whether nothing has ever been patched. */
bool journal_is_empty(const struct journal *journal);

/* A clock that ticks at each change to any journal. */
uint64_t journal_now(void);

enum undo_scope {
    UNDO_TRAPS, /* safe while threads run */
    UNDO_ALL,   /* also the copies of instructions: every thread has been through journal_mend_thread */
};

/* `memory` is the process's own or a child's copy of it, made no earlier than `since`. 0 will always do. */
void journal_undo(const struct journal *journal, const struct writable_memory *memory, enum undo_scope scope,
                  uint64_t since);

/* Gives a stopped thread the registers that it would have without us: out of a copy, a trampoline or a client's call,
 * with what was borrowed given back. `is_at_trap` says that it has run a trap instruction and that pc is as the kernel
 * left it; it is then put back on the instruction that the trap replaced. False if nothing was ours: *regs is
 * unchanged, and a trap the program's.
 */
bool journal_mend_thread(const struct journal *journal, const struct memory *memory, uint64_t tid, bool is_at_trap,
                         union general_regs *regs);

/* ---- For control, which changes the memory of a process through these alone ---- */

struct patch {
    uint64_t address;
    bool is_applied;
    uint64_t changed_at;   /* when it was last put in or taken out */
    struct displaced copy; /* what it is a copy of. For a trap, only `code` and `size` are set */
    uint8_t original[DISPLACED_SIZE];
};

/* Gives a process the journal of one whose memory it shares, or a new one if that is null. */
void journal_begin(int pid, struct journal *shared);
void journal_end(int pid);

/* Each replaces any patch at that address. Null on failure. A patch lasts at least as long as it is applied. */
const struct patch *journal_apply_trap(int pid, const struct arch *arch, uint64_t address, const struct trap *trap,
                                       struct error *err);
const struct patch *journal_apply_copy(int pid, const struct displaced *copy);
void journal_revert(int pid, uint64_t address);

/* Takes over a trampoline whose code is in memory. The jump lasts as long as the journal. */
struct jump *journal_add_jump(int pid, const struct trampoline *trampoline);

/* Lays a jump over the trap at its site. Any other change to its bytes withdraws it first, which leaves that trap. */
bool journal_apply_jump(int pid, struct jump *jump, struct error *err);
void journal_withdraw_jumps(int pid, uint64_t address, size_t len);

/* The patch that is at an address, or was lately. */
const struct patch *journal_find(int pid, uint64_t address);

/* Notes the own value of the register that a copy borrows from a thread, until the thread has it again. */
void journal_borrow(int pid, uint64_t tid, uint64_t value);
void journal_give_back(int pid, uint64_t tid);

/* Notes the registers to which a thread must go back if it is let go in a call that a client made. Null: none. */
void journal_note_call(int pid, uint64_t tid, const union general_regs *before);

/* Whether the program has replaced or discarded a patch that we have not taken out. */
bool journal_has_lost(int pid, uint64_t address);

/* Memory as it is, and as the program would have it without us: reads hide the patches, and writes go under them. */
struct writable_memory journal_raw_memory(int pid);
size_t journal_read(int pid, uint64_t address, void *out, size_t len);
bool journal_write(int pid, uint64_t address, const void *bytes, size_t len, struct error *err);
