/* What one instruction does to control flow, registers and memory, in terms that are the same for every CPU. */
#pragma once

#include "arch/decoder.h"

/* Registers below EFFECT_PC are the general ones under their DWARF numbers, as in unwind rows. */
enum {
    EFFECT_PC = 32,   /* only ever written, by an indirect jump, call or return; reads of pc become constants */
    EFFECT_D8 = 33,   /* d8-d15 on both ARMs, the only vector registers that are described */
    EFFECT_TEMP = 41, /* holds an address between two operations of one instruction */
    EFFECT_REGISTERS = 42,
    EFFECT_NONE = 0xff, /* as `a` or `b`, zero; as `reg`, a register that is not described */
};

enum operation_kind {
    OP_ADD,     /* reg = a + (b << shift) + constant, which covers moves and constants too */
    OP_SUB,     /* reg = a - (b << shift) */
    OP_AND,     /* reg = a & constant */
    OP_INSERT,  /* the 16 bits of reg at `shift` = constant */
    OP_LOAD,    /* reg = memory at a + (b << shift) + constant */
    OP_STORE,   /* memory at that address = reg */
    OP_COMPARE, /* sets the flags from a and b, where one is sp; or, without b, from something and the constant */
    OP_SIGN,    /* reg gains a pointer authentication code */
    OP_UNSIGN,  /* and loses it */
};

struct operation {
    uint8_t kind;
    uint8_t reg, a, b;
    uint8_t shift;
    uint8_t size;     /* bytes loaded or stored; for arithmetic, bytes of the result kept, or 0 for all */
    bool is_signed;   /* how a narrow result is extended */
    bool narrow_b;    /* only the low bits of b are used, so the result is exact only if b is small and not negative */
    bool b_is_signed; /* how those bits are extended */
    int64_t constant;
};

enum control {
    CONTROL_NEXT,
    CONTROL_JUMP,          /* to `target` */
    CONTROL_CALL,          /* to `target` */
    CONTROL_INDIRECT_JUMP, /* to what the operations leave in EFFECT_PC: a switch or a tail call */
    CONTROL_INDIRECT_CALL,
    CONTROL_RETURN,
    CONTROL_SYSTEM_CALL,
    CONTROL_TRAP, /* nothing follows it */
};

/* ARM's condition codes, where code ^ 1 is the opposite. Other CPUs use only the named ones, on jumps. */
enum {
    WHEN_EQUAL = 0,
    WHEN_NOT_EQUAL = 1,
    WHEN_ABOVE = 8,
    WHEN_NOT_ABOVE = 9,
    WHEN_ALWAYS = 14,
    WHEN_OTHER = 16,
};

enum {
    EFFECT_OPERATIONS_MAX = 20
};

/* The operations run in order, then `clobbered` and `doubtful` apply. A call is described as its caller sees it:
 * x86's does not move sp and ARM's does not set lr. What the callee destroys is left to the calling convention. */
struct effect {
    uint8_t size;
    uint8_t control;
    uint8_t condition; /* unless it holds, the whole instruction does nothing */
    uint8_t next_it;   /* Thumb's IT state for the instruction that follows */
    bool sets_flags;   /* armv7 only: a later condition no longer repeats an earlier one */
    bool is_padding;   /* what an assembler aligns with */
    bool target_is_thumb;
    uint8_t count;
    uint64_t target;
    uint64_t clobbered; /* a bit for each register that gets some new value */
    uint64_t doubtful;  /* the same for those that may have, when the instruction is not fully understood */
    struct operation operations[EFFECT_OPERATIONS_MAX];
};

/* `it` is the previous instruction's next_it, and 0 anywhere but in an IT block. Fails if the bytes are not an
 * instruction, or run out. Stores through a pointer that is only implied (string moves, system calls) are left out. */
bool effect_decode(struct decoder *decoder, enum isa isa, const uint8_t *bytes, size_t available, uint64_t address,
                   uint8_t it, struct effect *effect);
