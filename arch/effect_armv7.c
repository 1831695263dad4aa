/* ARM and Thumb branches, IT blocks and arithmetic. */
#include "arch/effect_build.h"

enum {
    SP = 13,
    LR = 14,
    PC = 15
};

static unsigned core_register(unsigned reg)
{
    if (reg >= ARM_REG_R0 && reg <= ARM_REG_R12)
        return reg - ARM_REG_R0;
    return reg == ARM_REG_SP ? SP : reg == ARM_REG_LR ? LR : reg == ARM_REG_PC ? EFFECT_PC : EFFECT_NONE;
}

static void clobber_operand(const cs_arm_op *operand, struct effect *effect)
{
    int reg = operand->type == ARM_OP_REG ? operand->reg : ARM_REG_INVALID;
    if (reg >= ARM_REG_D0 && reg <= ARM_REG_D31) {
        clobber(effect, double_register(reg - ARM_REG_D0));
    } else if (reg >= ARM_REG_S0 && reg <= ARM_REG_S31) {
        clobber(effect, double_register((reg - ARM_REG_S0) / 2));
    } else if (reg >= ARM_REG_Q0 && reg <= ARM_REG_Q15) {
        clobber(effect, double_register(2 * (reg - ARM_REG_Q0)));
        clobber(effect, double_register(2 * (reg - ARM_REG_Q0) + 1));
    } else {
        clobber(effect, core_register(reg));
    }
}

/* A bit for each operand that is written. capstone's own access flags have too many holes to rely on. */
static unsigned written_operands(const cs_insn *instruction)
{
    const cs_arm *arm = &instruction->detail->arm;
    switch (instruction->id) {
    case ARM_INS_CMP:
    case ARM_INS_CMN:
    case ARM_INS_TST:
    case ARM_INS_TEQ:
    case ARM_INS_VCMP:
    case ARM_INS_VCMPE:
    case ARM_INS_STL:
    case ARM_INS_STLB:
    case ARM_INS_STLH:
        return 0;
    case ARM_INS_UMULL:
    case ARM_INS_UMLAL:
    case ARM_INS_UMAAL:
    case ARM_INS_SMULL:
    case ARM_INS_SMLAL:
    case ARM_INS_SMLALBB:
    case ARM_INS_SMLALBT:
    case ARM_INS_SMLALTB:
    case ARM_INS_SMLALTT:
    case ARM_INS_SMLALD:
    case ARM_INS_SMLALDX:
    case ARM_INS_SMLSLD:
    case ARM_INS_SMLSLDX:
    case ARM_INS_LDREXD:
    case ARM_INS_LDAEXD:
    case ARM_INS_VSWP:
    case ARM_INS_VTRN:
    case ARM_INS_VUZP:
    case ARM_INS_VZIP:
        return 3;
    case ARM_INS_VMOV: {
        bool to_two_core = arm->op_count == 3 && core_register(arm->operands[0].reg) != EFFECT_NONE;
        return arm->op_count == 4 || to_two_core ? 3 : 1;
    }
    case ARM_INS_MRC:
    case ARM_INS_MRC2:
        return core_register(arm->operands[2].reg) == EFFECT_PC ? 0 : 4;
    case ARM_INS_MRRC:
    case ARM_INS_MRRC2:
        return 12;
    default:
        return 1;
    }
}

/* Makes `operand` the operation's a, or its b. Fails on a shift that operations cannot express. */
static bool take_operand(const cs_arm_op *operand, bool is_b, uint32_t pc, struct operation *operation)
{
    if (operand->type == ARM_OP_IMM) {
        operation->constant += operand->imm;
        return true;
    }
    unsigned reg = operand->type == ARM_OP_REG ? core_register(operand->reg) : EFFECT_NONE;
    bool is_shifted = operand->shift.type != ARM_SFT_INVALID;
    if (reg == EFFECT_NONE || (is_shifted && (!is_b || reg == EFFECT_PC || operand->shift.type != ARM_SFT_LSL)))
        return false;
    if (reg == EFFECT_PC) {
        operation->constant += pc;
    } else if (is_b) {
        operation->b = reg;
        operation->shift = is_shifted ? operand->shift.value : 0;
    } else {
        operation->a = reg;
    }
    return true;
}

static bool add_or_subtract(const cs_arm *arm, bool subtracts, uint32_t pc, struct operation *operation)
{
    const cs_arm_op *left = &arm->operands[arm->op_count - 2], *right = &arm->operands[arm->op_count - 1];
    if (left->type != ARM_OP_REG) /* a constant spelt with its rotation */
        return false;
    if (right->type == ARM_OP_IMM) {
        operation->constant = subtracts ? -(int64_t)right->imm : right->imm;
        return take_operand(left, false, pc & ~3u, operation);
    }
    if (subtracts && (left->reg == ARM_REG_PC || right->reg == ARM_REG_PC))
        return false;
    operation->kind = subtracts ? OP_SUB : OP_ADD;
    return take_operand(left, false, pc, operation) && take_operand(right, true, pc, operation);
}

/* The operation that an instruction amounts to, if it is one of those that move and adjust pointers. */
static bool exact_operation(const cs_insn *instruction, uint32_t pc, struct operation *operation)
{
    const cs_arm *arm = &instruction->detail->arm;
    if (arm->op_count < 2 || arm->operands[0].type != ARM_OP_REG)
        return false;
    const cs_arm_op *left = &arm->operands[arm->op_count - 2], *right = &arm->operands[arm->op_count - 1];
    bool has_constant = right->type == ARM_OP_IMM && left->type == ARM_OP_REG;
    *operation = (struct operation){
        .kind = OP_ADD, .reg = core_register(arm->operands[0].reg), .a = EFFECT_NONE, .b = EFFECT_NONE};
    switch (instruction->id) {
    case ARM_INS_MOV:
    case ARM_INS_MOVW:
#if CS_API_MAJOR >= 5
    case ARM_INS_MOVS:
#endif
        return arm->op_count == 2 && take_operand(right, false, pc, operation);
    case ARM_INS_LSL:
        operation->b = core_register(arm->operands[1].reg);
        operation->shift = right->type == ARM_OP_IMM ? (unsigned)right->imm : right->shift.value;
        return operation->b < EFFECT_PC && (arm->op_count == 3 ? has_constant : right->shift.type == ARM_SFT_LSL);
    case ARM_INS_RSB:
        operation->kind = OP_SUB;
        operation->b = core_register(left->reg);
        return has_constant && right->imm == 0 && operation->b < EFFECT_PC;
    case ARM_INS_MVN:
        operation->constant = ~right->imm;
        return has_constant;
    case ARM_INS_MOVT:
        *operation = (struct operation){OP_INSERT,   operation->reg, operation->reg,
                                        EFFECT_NONE, .shift = 16,    .constant = right->imm};
        return has_constant;
    case ARM_INS_ADR:
        operation->constant = (int64_t)(pc & ~3u) + right->imm;
        return has_constant;
    case ARM_INS_ADD:
    case ARM_INS_ADDW:
        return add_or_subtract(arm, false, pc, operation);
    case ARM_INS_SUB:
    case ARM_INS_SUBW:
        return add_or_subtract(arm, true, pc, operation);
    case ARM_INS_AND:
    case ARM_INS_BIC:
        operation->kind = OP_AND;
        operation->a = core_register(left->reg);
        operation->constant = instruction->id == ARM_INS_BIC ? ~right->imm : right->imm;
        return has_constant && operation->a != EFFECT_PC;
    case ARM_INS_BFC:
        operation->kind = OP_AND;
        operation->a = operation->reg;
        operation->constant = (int32_t)~(uint32_t)(((UINT64_C(1) << (right->imm & 63)) - 1) << (left->imm & 31));
        return operation->a != EFFECT_PC;
    case ARM_INS_CMP:
        *operation = (struct operation){OP_COMPARE, EFFECT_NONE, core_register(left->reg), EFFECT_NONE, .shift = 0};
        return right->type == ARM_OP_REG && take_operand(right, true, pc, operation) && operation->a != EFFECT_PC &&
               !operation->shift && (operation->a == SP || operation->b == SP);
    default:
        return false;
    }
}

static bool sets_flags(const cs_insn *instruction)
{
    unsigned id = instruction->id;
    return instruction->detail->arm.update_flags || id == ARM_INS_CMP || id == ARM_INS_CMN || id == ARM_INS_TST ||
           id == ARM_INS_TEQ || id == ARM_INS_VMRS || id == ARM_INS_MSR;
}

static bool arithmetic(struct decoder *decoder, enum isa isa, const uint8_t *bytes, uint64_t address,
                       struct effect *effect)
{
    const cs_insn *instruction = decoder_decode(decoder, isa, bytes, effect->size, address);
    if (!instruction)
        return false;
    const cs_arm *arm = &instruction->detail->arm;
    struct operation operation;
    uint64_t written;
    effect->sets_flags = sets_flags(instruction);
    if (exact_operation(instruction, address + (isa == ISA_THUMB ? 4 : 8), &operation)) {
        effect->operations[effect->count++] = operation;
        written = register_bit(operation.reg);
    } else {
        unsigned operands = written_operands(instruction);
        for (unsigned i = 0; i < arm->op_count && i < 4; i++)
            if (bit(operands, i))
                clobber_operand(&arm->operands[i], effect);
        written = effect->clobbered;
    }
    if (written & register_bit(EFFECT_PC))
        effect->control =
            effect->count && operation.a == LR && operation.b == EFFECT_NONE ? CONTROL_RETURN : CONTROL_INDIRECT_JUMP;
    return true;
}

static void branch_to_register(unsigned rm, bool links, uint32_t pc, struct effect *effect)
{
    if (rm == PC) { /* the way from Thumb into ARM in old veneers */
        branch(effect, CONTROL_JUMP, pc & ~3u);
        effect->target_is_thumb = false;
        return;
    }
    effect->control = links ? CONTROL_INDIRECT_CALL : rm == LR ? CONTROL_RETURN : CONTROL_INDIRECT_JUMP;
    emit(effect, OP_ADD, EFFECT_PC, rm, 0);
}

static void branch_by(struct effect *effect, enum control control, uint32_t pc, int64_t offset)
{
    branch(effect, control, (uint32_t)(pc + offset));
}

bool effect_of_arm(struct decoder *decoder, const uint8_t *bytes, uint64_t address, struct effect *effect)
{
    uint32_t word = instruction_word(bytes), pc = address + 8;
    bool is_unconditional_group = word >> 28 == 15;
    if (!is_unconditional_group)
        effect->condition = word >> 28;
    if ((word & 0x0e000000) == 0x0a000000) {
        int64_t offset = sign_extend(word, 24) * 4 + (is_unconditional_group && bit(word, 24) ? 2 : 0);
        branch_by(effect, is_unconditional_group || bit(word, 24) ? CONTROL_CALL : CONTROL_JUMP, pc, offset);
        effect->target_is_thumb = is_unconditional_group;
    } else if ((word & 0x0fffffd0) == 0x012fff10) {
        branch_to_register(bits(word, 3, 0), bit(word, 5), pc, effect);
    } else if ((word & 0x0f000000) == 0x0f000000) {
        effect->control = CONTROL_SYSTEM_CALL;
    } else if ((word & 0xfff000f0) == 0xe7f000f0 || (word & 0xfff000f0) == 0xe1200070) { /* udf, bkpt */
        effect->control = CONTROL_TRAP;
    } else if (word == 0xe320f000 || word == 0xe1a00000 || word == 0) {
        effect->is_padding = true;
        if (word == 0) /* andeq r0, r0, r0 */
            effect->condition = WHEN_ALWAYS;
    } else if (!arm_memory_effect(word, pc, effect)) {
        return arithmetic(decoder, ISA_ARM, bytes, address, effect);
    }
    return true;
}

static bool thumb16_control(uint32_t half, uint32_t pc, struct effect *effect)
{
    if (half >> 8 == 0xde || half >> 8 == 0xbe) { /* udf, bkpt */
        effect->control = CONTROL_TRAP;
    } else if (half >> 8 == 0xdf) {
        effect->control = CONTROL_SYSTEM_CALL;
    } else if (half >> 12 == 0xd) {
        branch_by(effect, CONTROL_JUMP, pc, sign_extend(half, 8) * 2);
        effect->condition = bits(half, 11, 8);
    } else if (half >> 11 == 0x1c) {
        branch_by(effect, CONTROL_JUMP, pc, sign_extend(half, 11) * 2);
    } else if ((half & 0xf500) == 0xb100) { /* cbz, cbnz */
        branch_by(effect, CONTROL_JUMP, pc, bit(half, 9) << 6 | bits(half, 7, 3) << 1);
        effect->condition = WHEN_OTHER;
    } else if (half >> 8 == 0x47) {
        branch_to_register(bits(half, 6, 3), bit(half, 7), pc, effect);
    } else if (half >> 8 == 0xbf && bits(half, 3, 0)) {
        effect->next_it = bits(half, 7, 0);
    } else if (half == 0xbf00 || half == 0x46c0 || half == 0) {
        effect->is_padding = true;
        effect->sets_flags = half == 0;
    } else {
        return false;
    }
    return true;
}

static bool thumb32_control(uint32_t word, uint32_t pc, struct effect *effect)
{
    if ((word & 0xf8008000) != 0xf0008000)
        return false;
    uint32_t sign = bit(word, 26), j1 = bit(word, 13), j2 = bit(word, 11), low = bits(word, 10, 0) << 1;
    if (bit(word, 14) || bit(word, 12)) {
        uint32_t offset = sign << 24 | (j1 == sign) << 23 | (j2 == sign) << 22 | bits(word, 25, 16) << 12 | low;
        effect->target_is_thumb = bit(word, 12);
        branch_by(effect, bit(word, 14) ? CONTROL_CALL : CONTROL_JUMP, bit(word, 12) ? pc : pc & ~3u,
                  sign_extend(offset, 25));
    } else if (bits(word, 25, 22) < WHEN_ALWAYS) {
        branch_by(effect, CONTROL_JUMP, pc,
                  sign_extend(sign << 20 | j2 << 19 | j1 << 18 | bits(word, 21, 16) << 12 | low, 21));
        effect->condition = bits(word, 25, 22);
    } else if ((word & 0xfff0f000) == 0xf7f0a000) {
        effect->control = CONTROL_TRAP;
    } else if (word == 0xf3af8000) {
        effect->is_padding = true;
    } else {
        return false;
    }
    return true;
}

bool effect_of_thumb(struct decoder *decoder, const uint8_t *bytes, uint64_t address, uint8_t it, struct effect *effect)
{
    uint32_t half = bytes[0] | bytes[1] << 8, pc = address + 4;
    effect->target_is_thumb = true;
    if (it) {
        effect->condition = it >> 4 < WHEN_ALWAYS ? it >> 4 : WHEN_ALWAYS;
        effect->next_it = it & 7 ? (it & 0xe0) | (it << 1 & 0x1f) : 0;
    }
    if (effect->size == 4) {
        uint32_t word = half << 16 | bytes[2] | bytes[3] << 8;
        return thumb32_control(word, pc, effect) || thumb32_memory_effect(word, pc, effect) ||
               arithmetic(decoder, ISA_THUMB, bytes, address, effect);
    }
    if (thumb16_control(half, pc, effect) || thumb16_memory_effect(half, pc, effect))
        return true;
    if (!arithmetic(decoder, ISA_THUMB, bytes, address, effect))
        return false;
    /* In an IT block, the only narrow instructions that set the flags are the comparisons, which write nothing. */
    if (it && (effect->clobbered || (effect->count && effect->operations[0].kind != OP_COMPARE)))
        effect->sets_flags = false;
    return true;
}
