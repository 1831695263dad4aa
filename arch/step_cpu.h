/* What each CPU provides to step.c. The functions have the contracts of their namesakes in step.h. */
#pragma once

#include "arch/step.h"

/* How many instructions may follow a load-exclusive, up to and including its store. */
#define EXCLUSIVE_LENGTH_MAX 32

struct step_targets {
    struct step_target *items;
    size_t count;
    bool overflowed;
};

void step_targets_add(struct step_targets *targets, uint64_t address, unsigned kind);

void displaced_put(struct displaced *displaced, size_t size, uint64_t value);

/* Ends the copy, whose instruction is in place, with a trap. */
void displaced_put_trap(struct displaced *displaced, enum cpu cpu, enum os os, unsigned kind);

/* Bits `high` down to `low`. */
static inline uint32_t field_of(uint32_t word, unsigned high, unsigned low)
{
    return (word >> low) & (UINT32_MAX >> (31 - high + low));
}

static inline bool bit_of(uint32_t word, unsigned number)
{
    return (word >> number) & 1;
}

/* For both ARMs, whose flags are the top bits of cpsr. */
bool arm_condition_holds(unsigned condition, uint32_t cpsr);

bool x86_step_left_trap_flag(enum cpu cpu, uint64_t pc, uint64_t sp, const struct x86_64_general *regs,
                             const struct memory *memory, uint64_t *address, uint8_t *repaired);
bool x86_is_relative_call(enum cpu cpu, const struct memory *memory, uint64_t address);
bool x86_at_system_call(enum cpu cpu, const struct x86_64_general *regs, const struct memory *memory);
bool x86_emulate(enum cpu cpu, struct x86_64_general *regs, const struct memory *memory);
bool x86_displace(enum cpu cpu, enum os os, const struct memory *memory, struct displaced *displaced);
uint64_t *x86_register(struct x86_64_general *regs, unsigned hardware_number);

void arm64_exclusive_targets(const struct arm64_general *regs, const struct memory *memory,
                             struct step_targets *targets);
void arm64_step_targets(const struct arm64_general *regs, const struct memory *memory, struct step_targets *targets);
bool arm64_at_system_call(const struct arm64_general *regs, const struct memory *memory);
bool arm64_emulate(struct arm64_general *regs, const struct memory *memory);
bool arm64_displace(enum os os, const struct memory *memory, struct displaced *displaced);

/* PSTATE.BTYPE: the kind of indirect branch that has just been taken. */
#define ARM64_BRANCH_TYPE 0xc00U

unsigned armv7_trap_kind(const struct memory *memory, uint32_t address);
void armv7_exclusive_targets(const struct armv7_general *regs, const struct memory *memory,
                             struct step_targets *targets);
void armv7_step_targets(enum os os, const struct armv7_general *regs, const struct memory *memory,
                        struct step_targets *targets);
bool armv7_at_system_call(const struct armv7_general *regs, const struct memory *memory);
bool armv7_emulate(struct armv7_general *regs, const struct memory *memory);
bool armv7_displace(enum os os, const struct armv7_general *regs, const struct memory *memory,
                    struct displaced *displaced);
