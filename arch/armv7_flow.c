#include "arch/armv7_flow.h"

#include "arch/decoder.h"

#define CPSR_CARRY 29

struct context {
    const struct armv7_instruction *in;
    const struct armv7_general *regs;
    const struct memory *memory;
};

bool armv7_fetch(const struct memory *memory, uint32_t address, struct armv7_instruction *in)
{
    *in = (struct armv7_instruction){.address = address & ~1U, .thumb = address & 1};
    uint8_t bytes[4] = {0};
    size_t available = memory->read(memory->context, in->address, bytes, sizeof bytes);
    uint32_t first = (uint32_t)load_le(bytes, 2), second = (uint32_t)load_le(bytes + 2, 2);
    in->size = in->thumb ? thumb_length(first) : 4;
    if (!in->thumb)
        in->bits = second << 16 | first;
    else
        in->bits = in->size == 2 ? first : first << 16 | second;
    return available >= in->size;
}

uint32_t armv7_operand(const struct armv7_instruction *in, const struct armv7_general *regs, unsigned number)
{
    return number == ARMV7_PC ? in->address + (in->thumb ? 4 : 8) : regs->r[number];
}

uint8_t armv7_it_state(uint32_t cpsr)
{
    return field_of(cpsr, 15, 10) << 2 | field_of(cpsr, 26, 25);
}

bool armv7_is_it(const struct armv7_instruction *in)
{
    return in->size == 2 && (in->bits & 0xff00) == 0xbf00 && (in->bits & 0xf);
}

bool armv7_is_system_call(const struct armv7_instruction *in)
{
    if (in->thumb)
        return in->size == 2 && (in->bits & 0xff00) == 0xdf00;
    return field_of(in->bits, 27, 24) == 15 && field_of(in->bits, 31, 28) != 15;
}

bool armv7_is_exclusive(const struct armv7_instruction *in)
{
    if (!in->thumb)
        return (in->bits & 0x0f8002f0) == 0x01800290 && field_of(in->bits, 31, 28) != 15;
    return (in->bits & 0xffe00000) == 0xe8400000 || (in->bits & 0xffe00040) == 0xe8c00040;
}

/* The register named by the four bits from `low` up. */
static uint32_t operand_at(const struct context *c, unsigned low)
{
    return armv7_operand(c->in, c->regs, field_of(c->in->bits, low + 3, low));
}

static struct armv7_flow branch(enum armv7_branch kind, uint32_t target, bool links)
{
    return (struct armv7_flow){.branch = kind, .target = target, .is_taken = true, .links = links};
}

static struct armv7_flow branch_if(bool is_taken, uint32_t target)
{
    return (struct armv7_flow){.branch = BRANCH_DIRECT, .target = target, .is_taken = is_taken};
}

static struct armv7_flow load_pc(const struct context *c, uint32_t address, size_t size)
{
    uint64_t value = 0;
    bool readable = memory_read_le(c->memory, address, size, &value);
    return branch(readable ? BRANCH_COMPUTED : BRANCH_FAULT, (uint32_t)value, false);
}

/* ldm, in ARM and Thumb alike: pc is the last register, and so has the highest address. */
static struct armv7_flow load_multiple(const struct context *c)
{
    uint32_t bits = c->in->bits, base = operand_at(c, 16), size = 4 * (uint32_t)__builtin_popcount(bits & 0xffff);
    bool before = bit_of(bits, 24), up = bit_of(bits, 23);
    if (up)
        return load_pc(c, base + size - (before ? 0 : 4), 4);
    return load_pc(c, base - (before ? 4 : 0), 4);
}

/* ---- ARM ---- */

static uint32_t rotate_right(uint32_t value, unsigned amount)
{
    return value >> (amount & 31) | value << (-amount & 31);
}

static uint32_t arm_shifted_register(const struct context *c)
{
    uint32_t value = operand_at(c, 0);
    unsigned amount = field_of(c->in->bits, 11, 7);
    switch (field_of(c->in->bits, 6, 5)) {
    case 0:
        return value << amount;
    case 1:
        return amount ? value >> amount : 0;
    case 2:
        return (uint32_t)((int32_t)value >> (amount ? amount : 31));
    default:
        return amount ? rotate_right(value, amount) : (uint32_t)bit_of(c->regs->cpsr, CPSR_CARRY) << 31 | value >> 1;
    }
}

static struct armv7_flow arm_arithmetic(const struct context *c)
{
    uint32_t bits = c->in->bits, a = operand_at(c, 16), carry = bit_of(c->regs->cpsr, CPSR_CARRY);
    uint32_t b = bit_of(bits, 25) ? rotate_right(bits & 0xff, 2 * field_of(bits, 11, 8)) : arm_shifted_register(c);
    const uint32_t results[16] = {
        a & b, a ^ b, a - b, b - a, a + b, a + b + carry, a + ~b + carry, b + ~a + carry, [12] = a | b, b, a & ~b, ~b,
    };
    return branch(BRANCH_COMPUTED, results[field_of(bits, 24, 21)], false);
}

static struct armv7_flow arm_load(const struct context *c)
{
    uint32_t bits = c->in->bits, offset = bit_of(bits, 25) ? arm_shifted_register(c) : field_of(bits, 11, 0);
    if (!bit_of(bits, 24))
        offset = 0; /* it is applied afterwards */
    return load_pc(c, operand_at(c, 16) + (bit_of(bits, 23) ? offset : -offset), 4);
}

static struct armv7_flow arm_flow(const struct context *c)
{
    uint32_t bits = c->in->bits, group = field_of(bits, 27, 25);
    uint32_t relative = c->in->address + 8 + (uint32_t)sign_extend(bits, 24) * 4;
    if (field_of(bits, 31, 28) == 15) /* the only branch without a condition is blx */
        return group == 5 ? branch(BRANCH_DIRECT, (relative + 2 * bit_of(bits, 24)) | 1, true) : (struct armv7_flow){0};

    struct armv7_flow flow = {0};
    bool writes_pc = field_of(bits, 15, 12) == ARMV7_PC;
    bool is_comparison_or_misc = field_of(bits, 24, 23) == 2;
    if (group == 5)
        flow = branch(BRANCH_DIRECT, relative, bit_of(bits, 24));
    else if ((bits & 0x0fffffc0) == 0x012fff00 && field_of(bits, 5, 4) != 0) /* bx, bxj, blx */
        flow = branch(BRANCH_REGISTER, operand_at(c, 0), field_of(bits, 5, 4) == 3);
    else if (writes_pc && !is_comparison_or_misc && (group == 1 || (group == 0 && !bit_of(bits, 4))))
        flow = arm_arithmetic(c);
    else if (writes_pc && bit_of(bits, 20) && (group == 2 || (group == 3 && !bit_of(bits, 4))))
        flow = arm_load(c);
    else if (group == 4 && bit_of(bits, 20) && bit_of(bits, ARMV7_PC))
        flow = load_multiple(c);
    flow.is_taken = flow.is_taken && arm_condition_holds(field_of(bits, 31, 28), c->regs->cpsr);
    return flow;
}

/* ---- Thumb ---- */

static struct armv7_flow narrow_flow(const struct context *c)
{
    uint32_t bits = c->in->bits, pc = c->in->address + 4;
    if ((bits & 0xf000) == 0xd000 && field_of(bits, 11, 8) < ARMV7_ALWAYS) /* b<cond> */
        return branch_if(arm_condition_holds(field_of(bits, 11, 8), c->regs->cpsr),
                         (pc + (uint32_t)sign_extend(bits, 8) * 2) | 1);
    if ((bits & 0xf800) == 0xe000) /* b */
        return branch_if(true, (pc + (uint32_t)sign_extend(bits, 11) * 2) | 1);
    if ((bits & 0xf500) == 0xb100) /* cbz, cbnz */
        return branch_if((c->regs->r[bits & 7] != 0) == bit_of(bits, 11),
                         (pc + bit_of(bits, 9) * 64 + field_of(bits, 7, 3) * 2) | 1);
    if ((bits & 0xff00) == 0x4700) /* bx, blx */
        return branch(BRANCH_REGISTER, operand_at(c, 3), bit_of(bits, 7));
    if ((bits & 0xfd87) == 0x4487) /* add pc, mov pc */
        return branch(BRANCH_COMPUTED, ((bit_of(bits, 9) ? 0 : pc) + operand_at(c, 3)) | 1, false);
    if ((bits & 0xff00) == 0xbd00) /* pop */
        return load_pc(c, c->regs->r[ARMV7_SP] + 4 * (uint32_t)__builtin_popcount(bits & 0xff), 4);
    return (struct armv7_flow){0};
}

static struct armv7_flow wide_branch(const struct context *c)
{
    uint32_t bits = c->in->bits, pc = c->in->address + 4;
    uint32_t s = bit_of(bits, 26), j1 = bit_of(bits, 13), j2 = bit_of(bits, 11), low = field_of(bits, 10, 0) * 2;
    bool links = bit_of(bits, 14), stays_thumb = bit_of(bits, 12);
    if (!links && !stays_thumb) {
        unsigned condition = field_of(bits, 25, 22);
        if (condition >= ARMV7_ALWAYS)
            return (struct armv7_flow){0}; /* hints, barriers and status registers */
        uint32_t offset = s << 20 | j2 << 19 | j1 << 18 | field_of(bits, 21, 16) << 12 | low;
        return branch_if(arm_condition_holds(condition, c->regs->cpsr), (pc + (uint32_t)sign_extend(offset, 21)) | 1);
    }
    uint32_t offset = s << 24 | (uint32_t)(j1 == s) << 23 | (uint32_t)(j2 == s) << 22 | field_of(bits, 25, 16) << 12;
    uint32_t target = pc + (uint32_t)sign_extend(offset | low, 25);
    return branch(BRANCH_DIRECT, stays_thumb ? target | 1 : target & ~3U, links);
}

static struct armv7_flow table_branch(const struct context *c)
{
    uint32_t entry_size = bit_of(c->in->bits, 4) ? 2 : 1;
    struct armv7_flow flow = load_pc(c, operand_at(c, 16) + operand_at(c, 0) * entry_size, entry_size);
    flow.target = (c->in->address + 4 + 2 * flow.target) | 1;
    return flow;
}

static struct armv7_flow wide_load(const struct context *c)
{
    uint32_t bits = c->in->bits, base = operand_at(c, 16), wide = field_of(bits, 11, 0), narrow = bits & 0xff;
    if (field_of(bits, 19, 16) == ARMV7_PC)
        return load_pc(c, (base & ~3U) + (bit_of(bits, 23) ? wide : -wide), 4);
    if (bit_of(bits, 23))
        return load_pc(c, base + wide, 4);
    if (!bit_of(bits, 11))
        return load_pc(c, base + (operand_at(c, 0) << field_of(bits, 5, 4)), 4);
    if (!bit_of(bits, 10))
        return load_pc(c, base, 4); /* the offset is applied afterwards */
    return load_pc(c, base + (bit_of(bits, 9) ? narrow : -narrow), 4);
}

static struct armv7_flow wide_flow(const struct context *c)
{
    uint32_t bits = c->in->bits;
    if ((bits & 0xf8008000) == 0xf0008000)
        return wide_branch(c);
    if ((bits & 0xfff0ffe0) == 0xe8d0f000) /* tbb, tbh */
        return table_branch(c);
    if ((bits & 0xff70f000) == 0xf850f000) /* ldr pc */
        return wide_load(c);
    if ((bits & 0xfe508000) == 0xe8108000 && bit_of(bits, 24) != bit_of(bits, 23))
        return load_multiple(c);
    return (struct armv7_flow){0};
}

struct armv7_flow armv7_flow_of(const struct armv7_instruction *in, const struct armv7_general *regs,
                                const struct memory *memory)
{
    struct context context = {in, regs, memory};
    if (!in->thumb)
        return arm_flow(&context);
    return in->size == 2 ? narrow_flow(&context) : wide_flow(&context);
}
