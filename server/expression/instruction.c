#include "expression/instruction.h"

/* The bytes that follow an opcode, not counting OP_PRINTF's format. */
static size_t operand_size(uint8_t opcode)
{
    switch (opcode) {
    case OP_TRACE_QUICK:
    case OP_EXT:
    case OP_ZERO_EXT:
    case OP_CONST8:
    case OP_PICK:
    case OP_PRINTF:
        return 1;
    case OP_SETV:
    case OP_TRACEV:
    case OP_TRACE16:
    case OP_IF_GOTO:
    case OP_GOTO:
    case OP_CONST16:
    case OP_REG:
    case OP_GETV:
        return 2;
    case OP_CONST32:
        return 4;
    case OP_CONST64:
        return 8;
    default:
        return 0;
    }
}

struct instruction instruction_decode(struct cursor *code)
{
    struct instruction instruction = {.opcode = cursor_u8(code)};
    instruction.operand = cursor_be(code, operand_size(instruction.opcode));
    if (instruction.opcode == OP_PRINTF)
        instruction.format = cursor_slice(code, cursor_be(code, 2));
    return instruction;
}

bool instruction_may_truncate_frame_base(const struct register_info *info, struct cursor *code)
{
    if (!info->role || (strcmp(info->role, "fp") != 0 && strcmp(info->role, "sp") != 0))
        return false;
    uint8_t extension = instruction_decode(code).opcode;
    struct cursor ahead = *code;
    uint8_t next = instruction_decode(&ahead).opcode;
    if (next >= OP_CONST8 && next <= OP_CONST64) {
        struct instruction following = instruction_decode(&ahead);
        next = following.opcode == OP_EXT ? instruction_decode(&ahead).opcode : following.opcode;
    }
    return (extension == OP_EXT || extension == OP_ZERO_EXT) &&
           ((next >= OP_REF8 && next <= OP_REF64) || next == OP_ADD || next == OP_SUB || next == OP_TRACE ||
            next == OP_TRACE_QUICK);
}
