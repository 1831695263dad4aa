/* Where one ARM or Thumb instruction sends pc, given the registers. Encodings are those of the ARMv7-A manual. */
#pragma once

#include "arch/step_cpu.h"

enum {
    ARMV7_SP = 13,
    ARMV7_LR = 14,
    ARMV7_PC = 15,
    ARMV7_ALWAYS = 14,
};

struct armv7_instruction {
    uint32_t address;
    uint32_t bits; /* a 32-bit Thumb instruction has its first halfword on top */
    uint8_t size;
    bool thumb;
};

/* Here and below, bit 0 of a code address means Thumb. */
bool armv7_fetch(const struct memory *memory, uint32_t address, struct armv7_instruction *in);

static inline uint32_t armv7_following(const struct armv7_instruction *in)
{
    return (in->address + in->size) | in->thumb;
}

/* What the instruction sees when it reads a register. */
uint32_t armv7_operand(const struct armv7_instruction *in, const struct armv7_general *regs, unsigned number);

enum armv7_branch {
    BRANCH_NONE,
    BRANCH_DIRECT,   /* to a fixed address */
    BRANCH_REGISTER, /* bx, blx */
    BRANCH_COMPUTED, /* any other write to pc */
    BRANCH_FAULT,    /* a load of pc from memory that cannot be read */
};

struct armv7_flow {
    enum armv7_branch branch;
    uint32_t target;
    bool is_taken; /* by the instruction's own condition; that of an IT block is not considered */
    bool links;
};

struct armv7_flow armv7_flow_of(const struct armv7_instruction *in, const struct armv7_general *regs,
                                const struct memory *memory);

/* The IT state in cpsr: 0 outside a block. */
uint8_t armv7_it_state(uint32_t cpsr);

bool armv7_is_it(const struct armv7_instruction *in);
bool armv7_is_system_call(const struct armv7_instruction *in);
bool armv7_is_exclusive(const struct armv7_instruction *in);
