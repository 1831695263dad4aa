/* Breakpoints and watchpoints: the client's, and the hooks that rspd plants for itself. */
#pragma once

#include "control/process.h"
#include "expression/bytecode.h"
#include "expression/untyped.h"

#define BREAKPOINTS_MAX 65536
#define CONDITIONS_SIZE_MAX (32 << 20) /* of all conditions and commands together, in bytes */

struct breakpoint {
    uint64_t address;
    unsigned kind; /* see arch_trap */
    bool hardware;
    struct bytecodes conditions; /* a hit counts if there are none, or if any is true */
    struct bytecodes commands;   /* run in place of a report */
};

/* Takes over the bytecode, also on failure. Setting a breakpoint again replaces its conditions and commands. */
bool breakpoint_set(struct process *process, struct breakpoint *breakpoint, struct error *err);
bool breakpoint_clear(struct process *process, uint64_t address, bool hardware, struct error *err);
bool breakpoint_is_set(const struct process *process, uint64_t address);

/* For all threads, present and future. On x86 an instruction that reads and writes counts as a write. */
bool watchpoint_set(struct process *process, struct debug_slot watch, struct error *err);
bool watchpoint_clear(struct process *process, struct debug_slot watch, struct error *err);

/* A condition that the user gave to rspd directly. It outlives the client's removing and setting the breakpoint. */
struct filter {
    uint64_t address;
    char *text;
    struct bytecode code;
    uint64_t entry, prologue_end; /* if it was set on a function: it goes to the client's breakpoint between them */
    uint64_t counters;            /* where the program counts the hits that it judges itself, or 0 */
    uint64_t own_hits, last_hit;  /* private */
    bool stands_alone;            /* it is a breakpoint itself, until the client sets one at its address */
    struct untyped_symbols untyped;
};

/* Takes over `code`. Replaces any filter at that address. Null on failure.
 * On armv7, bit 0 of the address means Thumb. */
const struct filter *filter_set(struct process *process, uint64_t address, bool is_function, const char *text,
                                struct bytecode code, struct untyped_symbols untyped, struct error *err);
bool filter_clear(struct process *process, uint64_t address);

uint64_t filter_hits(const struct process *process, const struct filter *filter);

/* Where the conditions that have been hit at an address are judged. */
struct patch_state {
    uint64_t address;
    bool is_compiled;
    const char *reason; /* why not, unless they are merely not hot yet */
};

/* For each such address in order, starting from *position = 0. */
bool patching_next_state(const struct process *process, uint64_t *position, struct patch_state *state);

/* Each filter in address order and then null, starting from *position = 0. Clearing one meanwhile is allowed. */
const struct filter *filter_next(const struct process *process, uint64_t *position);

/* A breakpoint that the client never sees. `hit` runs with that thread alone stopped, at the address; it may read
 * anything and add or remove hooks. It returns true to report *stop, which comes filled in as a STOP_HOOK.
 * Hooks are dropped at an exec and when the client leaves, and children do not inherit them. */
struct hook {
    bool (*hit)(void *context, struct thread *thread, struct stop *stop);
    void *context;
};

/* On armv7, bit 0 of the address means Thumb. The same hook at the same address is added only once. */
bool hook_add(struct process *process, uint64_t address, struct hook hook, struct error *err);
void hook_remove(struct process *process, uint64_t address, struct hook hook);
