/* arm64 instructions other than loads and stores. capstone 4 predates pointer authentication, atomics, MTE and SVE,
 * and the integer encodings are regular, so those are read from their bits; capstone sorts out the vector ones. */
#include "arch/effect_build.h"

enum {
    LR = 30,
    SP = 31
};

static uint64_t logical_immediate(uint32_t word)
{
    unsigned ones = bits(word, 15, 10), pattern = bit(word, 22) << 6 | (~ones & 63);
    unsigned width = 64;
    while (width > 2 && !(pattern & width))
        width /= 2;
    unsigned rotation = bits(word, 21, 16) % width;
    uint64_t element = UINT64_MAX >> (63 - ones % width);
    if (rotation)
        element = (element >> rotation | element << (width - rotation)) & UINT64_MAX >> (64 - width);
    for (; width < 64; width *= 2)
        element |= element << width;
    return element;
}

static void move_wide(uint32_t word, unsigned size, struct effect *effect)
{
    unsigned reg = arm64_or_zero(bits(word, 4, 0)), shift = 16 * bits(word, 22, 21);
    uint64_t value = bits(word, 20, 5);
    struct operation *operation;
    if (bits(word, 30, 29) == 3) {
        operation = emit(effect, OP_INSERT, reg, reg, (int64_t)value);
        operation->shift = shift;
    } else {
        value <<= shift;
        operation = emit(effect, OP_ADD, reg, EFFECT_NONE, (int64_t)(bit(word, 30) ? value : ~value));
    }
    operation->size = size;
}

static void immediate_arithmetic(uint32_t word, uint64_t address, struct effect *effect)
{
    unsigned rd = bits(word, 4, 0), rn = bits(word, 9, 5), size = bit(word, 31) ? 0 : 4;
    switch (bits(word, 25, 23)) {
    case 0:
    case 1: { /* adr, adrp */
        int64_t offset = sign_extend(bits(word, 23, 5) << 2 | bits(word, 30, 29), 21);
        uint64_t value = bit(word, 31) ? (address & ~UINT64_C(0xfff)) + offset * 4096 : address + offset;
        emit(effect, OP_ADD, arm64_or_zero(rd), EFFECT_NONE, (int64_t)value);
        break;
    }
    case 2: { /* add, sub */
        int64_t amount = bits(word, 21, 10) << (bit(word, 22) ? 12 : 0);
        if (bits(word, 30, 29) == 3 && rd == 31)
            emit(effect, OP_COMPARE, EFFECT_NONE, EFFECT_NONE, amount);
        else
            emit(effect, OP_ADD, bit(word, 29) ? arm64_or_zero(rd) : rd, rn, bit(word, 30) ? -amount : amount)->size =
                size;
        break;
    }
    case 4: { /* and, orr, eor, ands */
        unsigned opcode = bits(word, 30, 29), reg = opcode == 3 ? arm64_or_zero(rd) : rd;
        if (opcode == 0 || opcode == 3)
            emit(effect, OP_AND, reg, arm64_or_zero(rn), (int64_t)logical_immediate(word))->size = size;
        else if (rn == 31)
            emit(effect, OP_ADD, reg, EFFECT_NONE, (int64_t)logical_immediate(word))->size = size;
        else
            clobber(effect, reg);
        break;
    }
    case 5:
        move_wide(word, size, effect);
        break;
    default:
        if ((word & 0xffc00000) == 0xd3400000 && bits(word, 15, 10) + 1 == bits(word, 21, 16)) { /* lsl */
            struct operation *operation = emit(effect, OP_ADD, arm64_or_zero(rd), EFFECT_NONE, 0);
            operation->b = arm64_or_zero(rn);
            operation->shift = 63 - bits(word, 15, 10);
        } else {
            clobber(effect, arm64_or_zero(rd));
        }
    }
}

static void add_registers(uint32_t word, struct effect *effect)
{
    unsigned rd = bits(word, 4, 0), rn = bits(word, 9, 5), rm = arm64_or_zero(bits(word, 20, 16));
    bool is_extended = bit(word, 21), sets_flags = bit(word, 29), subtracts = bit(word, 30);
    if (sets_flags || !is_extended)
        rd = arm64_or_zero(rd);
    if (!is_extended && bits(word, 23, 22) != 0) {
        clobber(effect, rd);
        return;
    }
    bool compares_sp = is_extended && subtracts && rd == EFFECT_NONE && rn == SP && bits(word, 15, 10) == 0x18;
    enum operation_kind kind = compares_sp ? OP_COMPARE : subtracts ? OP_SUB : OP_ADD;
    struct operation *operation = emit(effect, kind, rd, is_extended ? rn : arm64_or_zero(rn), 0);
    operation->b = rm;
    operation->shift = is_extended ? bits(word, 12, 10) : bits(word, 15, 10);
    operation->narrow_b = is_extended && bits(word, 14, 13) != 3;
    operation->b_is_signed = is_extended && bit(word, 15);
    operation->size = bit(word, 31) ? 0 : 4;
}

static void register_arithmetic(uint32_t word, struct effect *effect)
{
    unsigned rd = arm64_or_zero(bits(word, 4, 0));
    bool writes_only_flags =
        (word & 0x1fe00000) == 0x1a400000 || ((word & 0x1fe00000) == 0x1a000000 && bits(word, 15, 10));
    if ((word & 0x7fe0ffe0) == 0x2a0003e0) /* mov */
        emit(effect, OP_ADD, rd, arm64_or_zero(bits(word, 20, 16)), 0)->size = bit(word, 31) ? 0 : 4;
    else if ((word & 0x1f000000) == 0x0b000000)
        add_registers(word, effect);
    else if ((word & 0xffff8000) == 0xdac10000) /* pac*, aut*, xpac* */
        emit(effect, bit(word, 12) || bit(word, 14) ? OP_UNSIGN : OP_SIGN, rd, rd, 0);
    else if (!writes_only_flags)
        clobber(effect, rd);
}

static void hint(unsigned number, struct effect *effect)
{
    if (number == 0)
        effect->is_padding = true;
    else if (number >= 24 && number <= 27)
        emit(effect, OP_SIGN, LR, LR, 0);
    else if (number == 7 || (number >= 28 && number <= 31))
        emit(effect, OP_UNSIGN, LR, LR, 0);
    else if (number >= 8 && number <= 14)
        clobber(effect, 17);
    else if (number == 40) /* chkfeat */
        clobber(effect, 16);
}

static void branch_to_register(uint32_t word, struct effect *effect)
{
    unsigned opcode = bits(word, 23, 21), rn = bits(word, 9, 5);
    if (opcode > 2) { /* eret, drps */
        effect->control = CONTROL_TRAP;
        return;
    }
    effect->control = opcode == 0 ? CONTROL_INDIRECT_JUMP : opcode == 1 ? CONTROL_INDIRECT_CALL : CONTROL_RETURN;
    if (bit(word, 11)) /* braa, blraa, retaa and their kin */
        emit(effect, OP_UNSIGN, EFFECT_PC, opcode == 2 ? LR : arm64_or_zero(rn), 0);
    else
        emit(effect, OP_ADD, EFFECT_PC, arm64_or_zero(rn), 0);
}

static bool branch_or_system(uint32_t word, uint64_t address, struct effect *effect)
{
    if ((word & 0x7c000000) == 0x14000000) {
        branch(effect, bit(word, 31) ? CONTROL_CALL : CONTROL_JUMP, address + sign_extend(word, 26) * 4);
    } else if ((word & 0x7c000000) == 0x34000000) { /* cbz, tbz */
        branch(effect, CONTROL_JUMP, address + sign_extend(word >> 5, bit(word, 25) ? 14 : 19) * 4);
        effect->condition = WHEN_OTHER;
    } else if ((word & 0xff000000) == 0x54000000) {
        branch(effect, CONTROL_JUMP, address + sign_extend(word >> 5, 19) * 4);
        effect->condition = bits(word, 3, 0) < WHEN_ALWAYS ? bits(word, 3, 0) : WHEN_ALWAYS;
    } else if ((word & 0xfe1f0000) == 0xd61f0000) {
        branch_to_register(word, effect);
    } else if ((word & 0xff000000) == 0xd4000000) {
        effect->control = bits(word, 23, 21) == 0 ? CONTROL_SYSTEM_CALL : CONTROL_TRAP;
    } else if ((word & 0xfffff01f) == 0xd503201f) {
        hint(bits(word, 11, 5), effect);
    } else if ((word & 0xffc00000) == 0xd5000000) {
        if (bit(word, 21)) /* mrs, sysl */
            clobber(effect, arm64_or_zero(bits(word, 4, 0)));
    } else {
        return false;
    }
    return true;
}

static bool is_general(unsigned reg)
{
    return (reg >= ARM64_REG_W0 && reg <= ARM64_REG_W30) || (reg >= ARM64_REG_X0 && reg <= ARM64_REG_X28) ||
           reg == ARM64_REG_X29 || reg == ARM64_REG_X30 || reg == ARM64_REG_WZR || reg == ARM64_REG_XZR;
}

static void vector_arithmetic(struct decoder *decoder, const uint8_t *bytes, uint64_t address, struct effect *effect)
{
    uint32_t word = instruction_word(bytes);
    unsigned rd = bits(word, 4, 0), rn = bits(word, 9, 5);
    uint32_t opcode = word & 0xfffffc00;
    if (opcode == 0x9e660000) { /* the three forms of fmov that copy 64 bits */
        emit(effect, OP_ADD, arm64_or_zero(rd), double_register(rn), 0);
        if (double_register(rn) == EFFECT_NONE)
            effect->doubtful = register_bit(arm64_or_zero(rd));
        return;
    }
    if (opcode == 0x9e670000) {
        emit(effect, OP_ADD, double_register(rd), arm64_or_zero(rn), 0);
        return;
    }
    bool is_compare = (word & 0x5f203c00) == 0x1e202000 || (word & 0x5f200c00) == 0x1e200400;
    if (is_compare)
        return;
    const cs_insn *instruction = decoder_decode(decoder, ISA_ARM64, bytes, 4, address);
    const cs_arm64_op *first = instruction ? &instruction->detail->arm64.operands[0] : NULL;
    if (first && first->type == ARM64_OP_REG) {
        clobber(effect, is_general(first->reg) ? arm64_or_zero(rd) : double_register(rd));
        return;
    }
    /* Of the newer instructions, only conversions to an integer write a general register. */
    effect->doubtful = register_bit(double_register(rd));
    if ((word & 0x5f000000) == 0x1e000000)
        effect->doubtful |= register_bit(arm64_or_zero(rd));
}

/* SVE and SME. A length in vectors is not known until run time, so addvl and addpl leave sp in doubt. */
static void scalable_vector(uint32_t word, struct effect *effect)
{
    unsigned rd = bits(word, 4, 0);
    bool adds_length = (word & 0xffa0f000) == 0x04205000;
    bool may_write_general = bits(word, 31, 29) < 2;
    if (adds_length)
        effect->doubtful = register_bit(rd);
    else
        effect->doubtful =
            register_bit(double_register(rd)) | (may_write_general ? register_bit(arm64_or_zero(rd)) : 0);
}

bool effect_of_arm64(struct decoder *decoder, const uint8_t *bytes, uint64_t address, struct effect *effect)
{
    uint32_t word = instruction_word(bytes);
    unsigned group = bits(word, 28, 25);
    if (word >> 16 == 0) { /* udf */
        effect->control = CONTROL_TRAP;
        effect->is_padding = word == 0;
    } else if (group == 2 || (group == 0 && bit(word, 31))) {
        scalable_vector(word, effect);
    } else if ((group & 14) == 8) {
        immediate_arithmetic(word, address, effect);
    } else if ((group & 14) == 10) {
        return branch_or_system(word, address, effect);
    } else if ((group & 7) == 5) {
        register_arithmetic(word, effect);
    } else if ((group & 7) == 7) {
        vector_arithmetic(decoder, bytes, address, effect);
    } else {
        return (group & 5) == 4 && arm64_memory_effect(word, address, effect);
    }
    /* A tagged pointer is a new value, but irg and addg are the only such instructions that may write sp. */
    if (((word & 0xffe0fc00) == 0x9ac01000 || (word & 0xbfc00000) == 0x91800000) && bits(word, 4, 0) == SP)
        effect->doubtful = register_bit(SP);
    return true;
}
