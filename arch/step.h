/* Getting a thread past one instruction: where the hardware cannot step, and away from a breakpoint that stays in.
 * `memory` shows the program's own code, with breakpoints hidden. Nothing here changes the target. */
#pragma once

#include "arch/arch.h"
#include "base/memory.h"
#include "base/signals.h"

/* A breakpoint's `kind` is the protocol's: on armv7, 2 for 16-bit Thumb, 3 for 32-bit Thumb and 4 for ARM.
 * Other CPUs have one trap and ignore it. False for a kind that the CPU lacks. */
bool arch_trap(const struct arch *arch, enum os os, unsigned kind, struct trap *trap);

/* The kind for the instruction at `address`, where bit 0 set means Thumb on armv7. */
unsigned arch_trap_kind(const struct arch *arch, const struct memory *memory, uint64_t address);

struct step_target {
    uint64_t address; /* without the Thumb bit */
    unsigned kind;
};

#define STEP_TARGETS_MAX 8

/* Where to put temporary breakpoints so that a thread that is continued stops after one step.
 * Returns 0 if a hardware step should be used instead, which is whenever `has_hardware_step` and pc does not start a
 * load/store-exclusive sequence; such a sequence counts as one step. Without hardware stepping, 0 means that the
 * instruction is unreadable or will fault. */
size_t arch_step_targets(const struct arch *arch, enum os os, const union general_regs *regs,
                         const struct memory *memory, bool has_hardware_step,
                         struct step_target targets[STEP_TARGETS_MAX]);

/* x86's pushf saves the trap flag of a hardware step. If the step from `pc` and `sp` that led to `regs` was such a one,
 * gives the byte on the stack and the value that it should have. */
bool arch_step_left_trap_flag(const struct arch *arch, uint64_t pc, uint64_t sp, const union general_regs *regs,
                              const struct memory *memory, uint64_t *address, uint8_t *repaired);

/* Whether the instruction at pc enters the kernel, and so may block. */
bool arch_at_system_call(const struct arch *arch, const union general_regs *regs, const struct memory *memory);

/* Whether the instruction is a call that pushes its return address and names its target by distance. */
bool arch_pushes_relative_call(const struct arch *arch, const struct memory *memory, uint64_t address);

/* Carries out the instruction at pc on *regs, if it is one that depends on pc and needs no store and no load that
 * could fault: a branch, an address computation, a no-op. False leaves *regs alone. */
bool arch_emulate(const struct arch *arch, union general_regs *regs, const struct memory *memory);

#define DISPLACED_SIZE 32

/* A copy of one instruction, to run at `to` in place of the original at `from`. It depends on no thread, so many
 * threads may share it. After the instruction comes a jump back if one can reach, and otherwise a trap. */
struct displaced {
    uint64_t from, to;
    uint8_t code[DISPLACED_SIZE];
    uint8_t size;
    uint8_t done_offset; /* pc is at to + done_offset when the instruction has run: at the jump or the trap */
    uint8_t length;      /* of the original */
    bool ends_in_trap;

    /* Private. */
    uint64_t next;     /* where the program goes on once the instruction has run */
    uint8_t borrowed;  /* a register that stands in for pc, plus one; 0 for none */
    uint64_t stand_in; /* the value that it is given */
};

/* `to` is aligned to DISPLACED_SIZE; `regs` only selects the instruction set. False if the instruction has to be
 * stepped in place. An instruction may be displaced only if it either falls through or leaves for good, with no trace
 * of `to` in registers or memory that the program could use. One that borrows a register always ends in a trap. */
bool arch_displace(const struct arch *arch, enum os os, const union general_regs *regs, const struct memory *memory,
                   uint64_t to, struct displaced *displaced);

/* Points a thread at the copy. Returns the borrowed register's own value, to be handed to arch_displaced_leave. */
uint64_t arch_displaced_enter(const struct arch *arch, const struct displaced *displaced, union general_regs *regs);

/* For a thread whose pc is anywhere in the copy (x86: also just past its trap): moves it to the matching place in the
 * original, and returns whether the instruction has run. */
bool arch_displaced_leave(const struct arch *arch, const struct displaced *displaced, uint64_t borrowed_value,
                          union general_regs *regs);
