/* What the files that move x86 instructions know of them. */
#pragma once

#include "arch/decoder.h"
#include "base/memory.h"

/* Opcodes, with their map in the high byte. */
enum {
    POP_STACK_SEGMENT = 0x17,
    JUMP_IF_SHORT = 0x70, /* and the 15 after it */
    LOAD_ADDRESS = 0x8d,
    MOVE_TO_SEGMENT = 0x8e,
    NO_OPERATION = 0x90,
    CALL_FAR = 0x9a,
    PUSH_FLAGS = 0x9c,
    POP_FLAGS = 0x9d,
    MOVE_IMMEDIATE = 0xc7, /* xbegin, if ModRM's reg is 7 */
    RETURN_FAR_AND_POP = 0xca,
    INTERRUPT = 0xcd,
    RETURN_FROM_INTERRUPT = 0xcf,
    LOOP_IF_NOT_ZERO = 0xe0,
    LOOP_IF_ZERO = 0xe1,
    LOOP = 0xe2,
    JUMP_IF_RCX_ZERO = 0xe3,
    CALL = 0xe8,
    JUMP = 0xe9,
    JUMP_FAR = 0xea,
    JUMP_SHORT = 0xeb,
    DEBUG_TRAP = 0xf1,
    INDIRECT_GROUP = 0xff,
    SYSCALL = 0x105,
    UNDEFINED = 0x10b,
    END_BRANCH_GROUP = 0x11e,
    LONG_NO_OPERATION = 0x11f,
    SYSENTER = 0x134,
    JUMP_IF = 0x180, /* and the 15 after it */
    VECTOR_OPCODE = 0xffff,
};

/* ModRM's reg field in INDIRECT_GROUP. */
enum {
    INDIRECT_CALL = 2,
    INDIRECT_JUMP = 4,
    INDIRECT_JUMP_FAR = 5,
};

struct instruction {
    uint8_t bytes[INSTRUCTION_MAX];
    struct x86_layout layout;
    unsigned opcode;
    uint64_t next;
    uint64_t word_mask; /* registers and addresses wrap at this */
};

static inline bool fetch_as(enum cpu cpu, const struct memory *memory, uint64_t address, struct instruction *in)
{
    size_t available = memory->read(memory->context, address, in->bytes, sizeof in->bytes);
    if (!x86_layout(isa_of(cpu, false), in->bytes, available, &in->layout))
        return false;
    in->opcode = in->layout.encoding >= X86_VEX ? VECTOR_OPCODE : in->layout.map << 8 | in->layout.opcode;
    in->word_mask = cpu == CPU_I386 ? UINT32_MAX : UINT64_MAX;
    in->next = (address + in->layout.length) & in->word_mask;
    return true;
}

static inline bool fetch(const struct memory *memory, uint64_t address, struct instruction *in)
{
    return fetch_as(CPU_X86_64, memory, address, in);
}

static inline bool has_prefix(const struct instruction *in, uint8_t prefix)
{
    for (size_t i = 0; i < in->layout.opcode_offset; i++) {
        uint8_t byte = in->bytes[i];
        if (byte == prefix)
            return true;
        if (byte == 0x0f || byte == 0x62 || byte == 0x8f || byte == 0xc4 || byte == 0xc5 || byte == 0xd5)
            break; /* what follows an escape is no prefix */
    }
    return false;
}

/* Without the prefixes that change sizes or make the instruction undefined. */
static inline bool is_plain(const struct instruction *in)
{
    return in->layout.encoding == X86_LEGACY && !has_prefix(in, 0x66) && !has_prefix(in, 0x67) && !has_prefix(in, 0xf0);
}

static inline bool is_conditional_jump(unsigned opcode)
{
    return (opcode & ~15U) == JUMP_IF_SHORT || (opcode & ~15U) == JUMP_IF;
}

static inline bool is_relative_jump(unsigned opcode)
{
    return is_conditional_jump(opcode) || (opcode >= LOOP_IF_NOT_ZERO && opcode <= JUMP_IF_RCX_ZERO) ||
           opcode == JUMP || opcode == JUMP_SHORT;
}

static inline uint64_t branch_target(const struct instruction *in)
{
    size_t offset = in->layout.opcode_offset + 1, size = in->layout.length - offset;
    return (in->next + sign_extend(load_le(in->bytes + offset, size), 8 * size)) & in->word_mask;
}

static inline uint64_t operand_address(const struct instruction *in)
{
    return in->next + sign_extend(load_le(in->bytes + in->layout.displacement_offset, 4), 32);
}

static inline bool enters_kernel(const struct instruction *in)
{
    return in->opcode == SYSCALL || in->opcode == SYSENTER ||
           (in->opcode == INTERRUPT && in->bytes[in->layout.length - 1] >= 0x80);
}

/* Those that read pc, trap on purpose, or act on the instruction after them. */
static inline bool must_stay(const struct instruction *in)
{
    unsigned operation = in->layout.reg & 7;
    switch (in->opcode) {
    case INDIRECT_GROUP:
        return operation >= INDIRECT_CALL && operation <= INDIRECT_JUMP_FAR && operation != INDIRECT_JUMP;
    case MOVE_IMMEDIATE:
        return operation == 7;
    case CALL_FAR:
    case JUMP_FAR:
    case MOVE_TO_SEGMENT:
    case POP_STACK_SEGMENT:
    case POP_FLAGS:
    case DEBUG_TRAP:
    case UNDEFINED:
        return true;
    default:
        return enters_kernel(in) || is_relative_jump(in->opcode) ||
               (in->opcode >= RETURN_FAR_AND_POP && in->opcode <= RETURN_FROM_INTERRUPT) ||
               (in->layout.is_rip_relative && has_prefix(in, 0x67));
    }
}
