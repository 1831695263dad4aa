/* Emulating and displacing x86-64 instructions. Only their layout matters, so newer ones than capstone's work too. */
#include <string.h>

#include "arch/decoder.h"
#include "arch/step_cpu.h"

enum {
    FLAG_CARRY = 1 << 0,
    FLAG_PARITY = 1 << 2,
    FLAG_ZERO = 1 << 6,
    FLAG_SIGN = 1 << 7,
    FLAG_TRAP = 1 << 8,
    FLAG_OVERFLOW = 1 << 11,
    FLAG_RESUME = 1 << 16,
};

/* Opcodes, with their map in the high byte. */
enum {
    JUMP_IF_SHORT = 0x70, /* and the 15 after it */
    LOAD_ADDRESS = 0x8d,
    MOVE_TO_SEGMENT = 0x8e,
    NO_OPERATION = 0x90,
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

#define REGISTER_COUNT 16
#define USER_ADDRESS_END (UINT64_C(1) << 47)

struct instruction {
    uint8_t bytes[INSTRUCTION_MAX];
    struct x86_layout layout;
    unsigned opcode;
    uint64_t next;
};

static bool fetch(const struct memory *memory, uint64_t address, struct instruction *in)
{
    size_t available = memory->read(memory->context, address, in->bytes, sizeof in->bytes);
    if (!x86_layout(in->bytes, available, &in->layout))
        return false;
    in->opcode = in->layout.encoding >= X86_VEX ? VECTOR_OPCODE : in->layout.map << 8 | in->layout.opcode;
    in->next = address + in->layout.length;
    return true;
}

static bool has_prefix(const struct instruction *in, uint8_t prefix)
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
static bool is_plain(const struct instruction *in)
{
    return in->layout.encoding == X86_LEGACY && !has_prefix(in, 0x66) && !has_prefix(in, 0x67) && !has_prefix(in, 0xf0);
}

static bool is_conditional_jump(unsigned opcode)
{
    return (opcode & ~15U) == JUMP_IF_SHORT || (opcode & ~15U) == JUMP_IF;
}

static bool is_relative_jump(unsigned opcode)
{
    return is_conditional_jump(opcode) || (opcode >= LOOP_IF_NOT_ZERO && opcode <= JUMP_IF_RCX_ZERO) ||
           opcode == JUMP || opcode == JUMP_SHORT;
}

static uint64_t branch_target(const struct instruction *in)
{
    size_t offset = in->layout.opcode_offset + 1, size = in->layout.length - offset;
    return in->next + sign_extend(load_le(in->bytes + offset, size), 8 * size);
}

static uint64_t operand_address(const struct instruction *in)
{
    return in->next + sign_extend(load_le(in->bytes + in->layout.displacement_offset, 4), 32);
}

uint64_t *x86_register(struct x86_64_general *regs, unsigned hardware_number)
{
    uint64_t *const in_order[REGISTER_COUNT] = {
        &regs->rax, &regs->rcx, &regs->rdx, &regs->rbx, &regs->rsp, &regs->rbp, &regs->rsi, &regs->rdi,
        &regs->r8,  &regs->r9,  &regs->r10, &regs->r11, &regs->r12, &regs->r13, &regs->r14, &regs->r15,
    };
    return in_order[hardware_number];
}

static bool enters_kernel(const struct instruction *in)
{
    return in->opcode == SYSCALL || in->opcode == SYSENTER ||
           (in->opcode == INTERRUPT && in->bytes[in->layout.length - 1] >= 0x80);
}

bool x86_at_system_call(const struct x86_64_general *regs, const struct memory *memory)
{
    struct instruction in;
    return fetch(memory, regs->rip, &in) && enters_kernel(&in);
}

bool x86_is_relative_call(const struct memory *memory, uint64_t address)
{
    struct instruction in;
    return fetch(memory, address, &in) && in.opcode == CALL;
}

/* The registers show the trap flag only if the program has set it. */
bool x86_step_left_trap_flag(uint64_t pc, uint64_t sp, const struct x86_64_general *regs, const struct memory *memory,
                             uint64_t *address, uint8_t *repaired)
{
    struct instruction in;
    *address = regs->rsp + 1;
    if (regs->rsp >= sp || (regs->eflags & FLAG_TRAP) || !fetch(memory, pc, &in) || in.opcode != PUSH_FLAGS ||
        regs->rip != in.next || !memory_read(memory, *address, repaired, 1))
        return false;
    *repaired &= ~(FLAG_TRAP >> 8);
    return true;
}

static bool condition_holds(unsigned condition, uint32_t flags)
{
    bool carry = flags & FLAG_CARRY, zero = flags & FLAG_ZERO, sign = flags & FLAG_SIGN;
    bool overflow = flags & FLAG_OVERFLOW, parity = flags & FLAG_PARITY, less = sign != overflow;
    const bool even_conditions[] = {overflow, carry, zero, carry || zero, sign, parity, less, less || zero};
    return even_conditions[condition / 2] != (condition & 1);
}

static bool jump_is_taken(unsigned opcode, struct x86_64_general *regs)
{
    if (is_conditional_jump(opcode))
        return condition_holds(opcode & 15, regs->eflags);
    if (opcode == JUMP_IF_RCX_ZERO)
        return regs->rcx == 0;
    if (opcode == JUMP || opcode == JUMP_SHORT)
        return true;
    bool zero = regs->eflags & FLAG_ZERO;
    return --regs->rcx != 0 && (opcode == LOOP || zero == (opcode == LOOP_IF_ZERO));
}

static bool does_nothing(const struct instruction *in)
{
    static const uint8_t endbr64[] = {0xf3, 0x0f, 0x1e, 0xfa};
    if (in->opcode == END_BRANCH_GROUP)
        return memcmp(in->bytes, endbr64, sizeof endbr64) == 0;
    if (in->opcode == NO_OPERATION)
        return in->layout.length == 1;
    return in->opcode == LONG_NO_OPERATION && !has_prefix(in, 0xf0);
}

static bool carry_out(const struct instruction *in, struct x86_64_general *regs)
{
    const struct x86_layout *layout = &in->layout;
    regs->rip = in->next;
    if (does_nothing(in))
        return true;
    if (!is_plain(in))
        return false;
    if (is_relative_jump(in->opcode)) {
        if (jump_is_taken(in->opcode, regs))
            regs->rip = branch_target(in);
    } else if (in->opcode == LOAD_ADDRESS && layout->is_rip_relative) {
        *x86_register(regs, layout->reg) = layout->wide ? operand_address(in) : (uint32_t)operand_address(in);
    } else if (in->opcode == INDIRECT_GROUP && (layout->reg & 7) == INDIRECT_JUMP && layout->mod == 3) {
        regs->rip = *x86_register(regs, layout->rm);
    } else {
        return false;
    }
    return regs->rip < USER_ADDRESS_END; /* or else the jump itself may fault */
}

bool x86_emulate(struct x86_64_general *regs, const struct memory *memory)
{
    struct instruction in;
    struct x86_64_general after = *regs;
    if ((regs->eflags & FLAG_TRAP) || !fetch(memory, regs->rip, &in) || !carry_out(&in, &after))
        return false;
    after.eflags &= ~(uint32_t)FLAG_RESUME;
    *regs = after;
    return true;
}

/* Those that read pc, trap on purpose, or act on the instruction after them. */
static bool must_stay(const struct instruction *in)
{
    unsigned operation = in->layout.reg & 7;
    switch (in->opcode) {
    case INDIRECT_GROUP:
        return operation >= INDIRECT_CALL && operation <= INDIRECT_JUMP_FAR && operation != INDIRECT_JUMP;
    case MOVE_IMMEDIATE:
        return operation == 7;
    case MOVE_TO_SEGMENT:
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

/* jmp *0(%rip), which reaches anywhere. */
static void put_jump(struct displaced *displaced, uint64_t target)
{
    displaced_put(displaced, 6, 0x25ff);
    displaced_put(displaced, 8, target);
}

/* The call becomes a push of the real return address, and the jump back goes to the callee. */
static void displace_call(const struct instruction *in, struct displaced *displaced)
{
    const uint64_t jump_size = 14;
    displaced->next = branch_target(in);
    displaced_put(displaced, 2, 0x35ff); /* push jump_size(%rip) */
    displaced_put(displaced, 4, jump_size);
    displaced->done_offset = displaced->size;
    put_jump(displaced, displaced->next);
    displaced_put(displaced, 8, in->next);
}

/* Makes the operand relative to rbp, rsi or rdi (or r13 to r15), which no instruction with one uses implicitly. */
static bool borrow_base(const struct instruction *in, struct displaced *displaced)
{
    const struct x86_layout *layout = &in->layout;
    if (layout->rm >= REGISTER_COUNT || (in->opcode == INDIRECT_GROUP && (layout->reg & 7) == INDIRECT_JUMP))
        return false;
    unsigned base = 7;
    while (base == (layout->reg & 7U) || (layout->encoding >= X86_VEX && base == (layout->vvvv & 7U)))
        base--;
    uint8_t *modrm = &displaced->code[layout->opcode_offset + 1];
    *modrm = 0x80 | (*modrm & 0x38) | base;
    displaced->borrowed = ((layout->rm & 8) | base) + 1;
    displaced->stand_in = in->next;
    return true;
}

bool x86_displace(enum os os, const struct memory *memory, struct displaced *displaced)
{
    struct instruction in;
    if (!fetch(memory, displaced->from, &in) || must_stay(&in) || (in.opcode == CALL && !is_plain(&in)))
        return false;
    displaced->length = in.layout.length;
    if (in.opcode == CALL) {
        displace_call(&in, displaced);
        return displaced->next < USER_ADDRESS_END;
    }

    memcpy(displaced->code, in.bytes, in.layout.length);
    displaced->size = displaced->done_offset = in.layout.length;
    displaced->next = in.next;
    if (in.layout.is_rip_relative) {
        int64_t distance = (int64_t)(operand_address(&in) - (displaced->to + in.layout.length));
        if (distance == (int32_t)distance)
            store_le(displaced->code + in.layout.displacement_offset, 4, distance);
        else if (!borrow_base(&in, displaced))
            return false;
    }
    if (displaced->borrowed)
        displaced_put_trap(displaced, CPU_X86_64, os, 1);
    else
        put_jump(displaced, in.next);
    return true;
}
