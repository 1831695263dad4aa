/* Reading bytecode, for the interpreter and for the compiler to machine code. */
#pragma once

#include "expression/bytecode.h"

/* A frame that is further than this above sp is not taken for one. */
enum {
    FRAME_SIZE_MAX = 64 << 20
};

struct instruction {
    uint8_t opcode;
    uint64_t operand;
    struct cursor format; /* OP_PRINTF */
};

struct instruction instruction_decode(struct cursor *code);

/* When a function's frame base is a register, as clang has it, gdb takes the base for a variable of the local's own
 * type, and extends it from that size. That cuts the address, and the condition could never be read. It is told from a
 * real variable in that register by being used as an address, which is judged here, and by pointing into the stack.
 * *code is what follows the reading of the register, and is moved past the extension. */
bool instruction_may_truncate_frame_base(const struct register_info *info, struct cursor *code);
