/* Emulating and displacing x86 instructions. Only their layout matters, so newer ones than capstone's work too. */
#include <string.h>

#include "arch/step_cpu.h"
#include "arch/x86_instruction.h"

enum {
    FLAG_CARRY = 1 << 0,
    FLAG_PARITY = 1 << 2,
    FLAG_ZERO = 1 << 6,
    FLAG_SIGN = 1 << 7,
    FLAG_TRAP = 1 << 8,
    FLAG_OVERFLOW = 1 << 11,
    FLAG_RESUME = 1 << 16,
};

#define REGISTER_COUNT 16
#define USER_ADDRESS_END (UINT64_C(1) << 47)

uint64_t *x86_register(struct x86_64_general *regs, unsigned hardware_number)
{
    uint64_t *const in_order[REGISTER_COUNT] = {
        &regs->rax, &regs->rcx, &regs->rdx, &regs->rbx, &regs->rsp, &regs->rbp, &regs->rsi, &regs->rdi,
        &regs->r8,  &regs->r9,  &regs->r10, &regs->r11, &regs->r12, &regs->r13, &regs->r14, &regs->r15,
    };
    return in_order[hardware_number];
}

bool x86_at_system_call(enum cpu cpu, const struct x86_64_general *regs, const struct memory *memory)
{
    struct instruction in;
    return fetch_as(cpu, memory, regs->rip, &in) && enters_kernel(&in);
}

bool x86_is_relative_call(enum cpu cpu, const struct memory *memory, uint64_t address)
{
    struct instruction in;
    return fetch_as(cpu, memory, address, &in) && in.opcode == CALL;
}

/* The registers show the trap flag only if the program has set it. */
bool x86_step_left_trap_flag(enum cpu cpu, uint64_t pc, uint64_t sp, const struct x86_64_general *regs,
                             const struct memory *memory, uint64_t *address, uint8_t *repaired)
{
    struct instruction in;
    *address = regs->rsp + 1;
    if (regs->rsp >= sp || (regs->eflags & FLAG_TRAP) || !fetch_as(cpu, memory, pc, &in) || in.opcode != PUSH_FLAGS ||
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

static bool jump_is_taken(const struct instruction *in, struct x86_64_general *regs)
{
    unsigned opcode = in->opcode;
    if (is_conditional_jump(opcode))
        return condition_holds(opcode & 15, regs->eflags);
    if (opcode == JUMP_IF_RCX_ZERO)
        return (regs->rcx & in->word_mask) == 0;
    if (opcode == JUMP || opcode == JUMP_SHORT)
        return true;
    bool zero = regs->eflags & FLAG_ZERO;
    regs->rcx = (regs->rcx - 1) & in->word_mask;
    return regs->rcx != 0 && (opcode == LOOP || zero == (opcode == LOOP_IF_ZERO));
}

static bool does_nothing(const struct instruction *in)
{
    static const uint8_t endbr[] = {0xf3, 0x0f, 0x1e};
    if (in->opcode == END_BRANCH_GROUP)
        return memcmp(in->bytes, endbr, sizeof endbr) == 0 && (in->bytes[3] | 1) == 0xfb;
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
        if (jump_is_taken(in, regs))
            regs->rip = branch_target(in);
    } else if (in->opcode == LOAD_ADDRESS && layout->is_rip_relative) {
        *x86_register(regs, layout->reg) = layout->wide ? operand_address(in) : (uint32_t)operand_address(in);
    } else if (in->opcode == INDIRECT_GROUP && (layout->reg & 7) == INDIRECT_JUMP && layout->mod == 3) {
        regs->rip = *x86_register(regs, layout->rm) & in->word_mask;
    } else {
        return false;
    }
    return regs->rip < USER_ADDRESS_END; /* or else the jump itself may fault */
}

bool x86_emulate(enum cpu cpu, struct x86_64_general *regs, const struct memory *memory)
{
    struct instruction in;
    struct x86_64_general after = *regs;
    if ((regs->eflags & FLAG_TRAP) || !fetch_as(cpu, memory, regs->rip, &in) || !carry_out(&in, &after))
        return false;
    after.eflags &= ~(uint32_t)FLAG_RESUME;
    *regs = after;
    return true;
}

/* One that reaches anywhere. */
static void put_jump(enum cpu cpu, struct displaced *displaced, uint64_t target)
{
    if (cpu == CPU_I386) {
        displaced_put(displaced, 1, JUMP);
        displaced_put(displaced, 4, target - (displaced->to + displaced->size + 4));
    } else {
        displaced_put(displaced, 6, 0x25ff); /* jmp *0(%rip) */
        displaced_put(displaced, 8, target);
    }
}

/* The call becomes a push of the real return address, and the jump back goes to the callee. */
static void displace_call(enum cpu cpu, const struct instruction *in, struct displaced *displaced)
{
    const uint64_t jump_size = 14;
    displaced->next = branch_target(in);
    if (cpu == CPU_I386)
        displaced_put(displaced, 5, in->next << 8 | 0x68); /* push $next */
    else
        displaced_put(displaced, 6, jump_size << 16 | 0x35ff); /* push jump_size(%rip) */
    displaced->done_offset = displaced->size;
    put_jump(cpu, displaced, displaced->next);
    if (cpu == CPU_X86_64)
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

bool x86_displace(enum cpu cpu, enum os os, const struct memory *memory, struct displaced *displaced)
{
    struct instruction in;
    if (!fetch_as(cpu, memory, displaced->from, &in) || must_stay(&in) || (in.opcode == CALL && !is_plain(&in)))
        return false;
    displaced->length = in.layout.length;
    if (in.opcode == CALL) {
        displace_call(cpu, &in, displaced);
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
        put_jump(cpu, displaced, in.next);
    return true;
}
