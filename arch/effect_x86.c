/* x86 instructions. capstone describes the legacy ones; it lacks much of AVX-512 and all of APX, and those are
 * read from their layout. Those of i386 are described with x86-64's register numbers, and then renumbered. */
#include <string.h>

#include "arch/effect_build.h"

enum {
    RAX = 0,
    RDX = 1,
    RCX = 2,
    RBX = 3,
    RSI = 4,
    RDI = 5,
    RBP = 6,
    RSP = 7,
};

/* One more than the DWARF number of the register that holds each of capstone's. */
#define LEGACY(name, low, number)                                                                                      \
    [X86_REG_R##name] = (number) + 1, [X86_REG_E##name] = (number) + 1, [X86_REG_##name] = (number) + 1,               \
    [X86_REG_##low] = (number) + 1
#define EXTENDED(n)                                                                                                    \
    [X86_REG_R##n] = (n) + 1, [X86_REG_R##n##D] = (n) + 1, [X86_REG_R##n##W] = (n) + 1, [X86_REG_R##n##B] = (n) + 1
static const uint8_t containing_registers[X86_REG_ENDING] = {
    LEGACY(AX, AL, RAX),
    LEGACY(DX, DL, RDX),
    LEGACY(CX, CL, RCX),
    LEGACY(BX, BL, RBX),
    LEGACY(SI, SIL, RSI),
    LEGACY(DI, DIL, RDI),
    LEGACY(BP, BPL, RBP),
    LEGACY(SP, SPL, RSP),
    EXTENDED(8),
    EXTENDED(9),
    EXTENDED(10),
    EXTENDED(11),
    EXTENDED(12),
    EXTENDED(13),
    EXTENDED(14),
    EXTENDED(15),
    [X86_REG_AH] = RAX + 1,
    [X86_REG_DH] = RDX + 1,
    [X86_REG_CH] = RCX + 1,
    [X86_REG_BH] = RBX + 1,
};

static unsigned general(unsigned reg)
{
    return reg < X86_REG_ENDING && containing_registers[reg] ? containing_registers[reg] - 1u : EFFECT_NONE;
}

static unsigned from_hardware(unsigned number)
{
    static const uint8_t legacy[] = {RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI};
    return number < 8 ? legacy[number] : number < 16 ? number : EFFECT_NONE;
}

static void push(int word, unsigned reg, struct effect *effect)
{
    emit_access(effect, false, reg, RSP, -word, word);
    emit(effect, OP_ADD, RSP, RSP, -word);
}

static void pop(int word, unsigned reg, struct effect *effect)
{
    emit(effect, OP_ADD, RSP, RSP, word);
    emit_access(effect, true, reg, RSP, -word, word);
}

/* The general registers that a VEX or EVEX instruction writes. */
static void vector_effect(const struct x86_layout *layout, struct effect *effect)
{
    unsigned reg = from_hardware(layout->reg), vvvv = from_hardware(layout->vvvv), opcode = layout->opcode;
    unsigned rm = layout->mod == 3 ? from_hardware(layout->rm) : EFFECT_NONE;
    bool is_scalar = layout->prefix == 0xf2 || layout->prefix == 0xf3;
    if (layout->map == 1 || layout->map == 5) {
        bool converts = is_scalar && (opcode == 0x2c || opcode == 0x2d || opcode == 0x78 || opcode == 0x79);
        if (converts || opcode == 0x50 || opcode == 0x93 || opcode == 0xc5 || opcode == 0xd7)
            clobber(effect, reg);
        else if (opcode == 0x7e && !is_scalar)
            clobber(effect, rm);
    } else if (layout->map == 2 && opcode >= 0xe0) { /* BMI */
        if (opcode != 0xf3)
            clobber(effect, reg);
        if (opcode == 0xf3 || opcode == 0xf6)
            clobber(effect, vvvv);
    } else if (layout->map == 3) {
        if (opcode >= 0x14 && opcode <= 0x17)
            clobber(effect, rm);
        else if (opcode == 0x61 || opcode == 0x63)
            clobber(effect, RCX);
        else if (opcode == 0xf0)
            clobber(effect, reg);
    }
}

static void unknown_effect(const struct x86_layout *layout, struct effect *effect)
{
    unsigned rm = from_hardware(layout->rm), vvvv = from_hardware(layout->vvvv);
    if (layout->map == 0 && (layout->opcode & 0xf8) == 0x50) {
        push(8, rm, effect);
    } else if (layout->map == 0 && (layout->opcode & 0xf8) == 0x58) {
        pop(8, rm, effect);
    } else if (layout->map == 4 && layout->opcode == 0xff && (layout->reg & 7) == 6) {
        push(8, vvvv, effect);
        push(8, rm, effect);
    } else if (layout->map == 4 && layout->opcode == 0x8f) {
        pop(8, vvvv, effect);
        pop(8, rm, effect);
    } else {
        /* ModRM's reg is often part of the opcode, and nothing new computes into sp. */
        uint64_t named = register_bit(from_hardware(layout->reg)) | register_bit(rm) | register_bit(vvvv);
        effect->doubtful = (named | register_bit(RAX) | register_bit(RDX)) & ~register_bit(RSP);
    }
}

/* Emits an operation on a memory operand's address. Returns NULL, with nothing emitted, for one relative to fs or gs,
 * or with a 32-bit or vector address. */
static struct operation *on_address(const cs_insn *instruction, const cs_x86_op *operand, enum operation_kind kind,
                                    unsigned reg, struct effect *effect)
{
    const x86_op_mem *memory = &operand->mem;
    bool is_relative = memory->base == X86_REG_RIP;
    bool has_index = memory->index != X86_REG_INVALID && memory->index != X86_REG_RIZ && memory->index != X86_REG_EIZ;
    if (memory->segment == X86_REG_FS || memory->segment == X86_REG_GS || instruction->detail->x86.prefix[3] ||
        (has_index && general(memory->index) == EFFECT_NONE))
        return NULL;
    uint64_t origin = is_relative ? instruction->address + instruction->size : 0;
    struct operation *operation = emit(effect, kind, reg, general(memory->base), (int64_t)(origin + memory->disp));
    operation->b = general(memory->index);
    operation->shift = memory->scale > 0 ? __builtin_ctz(memory->scale) : 0;
    operation->size = operand->size;
    return operation;
}

/* reg = the operand, widened to 64 bits. */
static bool read_operand(const cs_insn *instruction, const cs_x86_op *source, bool is_signed, unsigned reg,
                         struct effect *effect)
{
    struct operation *operation = NULL;
    if (source->type == X86_OP_MEM)
        operation = on_address(instruction, source, OP_LOAD, reg, effect);
    else if (source->type == X86_OP_IMM)
        operation = emit(effect, OP_ADD, reg, EFFECT_NONE, source->imm);
    else if (general(source->reg) != EFFECT_NONE && source->size >= 4)
        operation = emit(effect, OP_ADD, reg, general(source->reg), 0);
    if (!operation)
        return false;
    operation->is_signed = is_signed;
    if (source->type != X86_OP_MEM)
        operation->size = source->size == 4 ? 4 : 0;
    return true;
}

static void transfer_control(const cs_insn *instruction, bool is_call, struct effect *effect)
{
    const cs_x86_op *target = &instruction->detail->x86.operands[0];
    if (target->type == X86_OP_IMM) {
        branch(effect, is_call ? CONTROL_CALL : CONTROL_JUMP, target->imm);
        return;
    }
    effect->control = is_call ? CONTROL_INDIRECT_CALL : CONTROL_INDIRECT_JUMP;
    if (!read_operand(instruction, target, false, EFFECT_PC, effect))
        clobber(effect, EFFECT_PC);
}

static bool control_effect(const cs_insn *instruction, int word, struct effect *effect)
{
    const cs_x86 *x86 = &instruction->detail->x86;
    switch (instruction->id) {
    case X86_INS_CALL:
        transfer_control(instruction, true, effect);

        return true;
    case X86_INS_JMP:
        transfer_control(instruction, false, effect);
        return true;
    case X86_INS_RET:
        effect->control = CONTROL_RETURN;
        emit_access(effect, true, EFFECT_PC, RSP, 0, word);
        emit(effect, OP_ADD, RSP, RSP, word + (x86->op_count ? x86->operands[0].imm & 0xffff : 0));
        return true;
    case X86_INS_SYSCALL:
    case X86_INS_SYSENTER:
    case X86_INS_INT:
        effect->control = CONTROL_SYSTEM_CALL;
        effect->clobbered = register_bit(RAX) | (word == 8 ? register_bit(RCX) | register_bit(11) : 0);
        return true;
    case X86_INS_INT3:
        effect->is_padding = true;
        effect->control = CONTROL_TRAP;
        return true;
    case X86_INS_HLT:
    case X86_INS_IRETD:
    case X86_INS_IRETQ:
    case X86_INS_LJMP:
    case X86_INS_RETF:
    case X86_INS_RETFQ:
    case X86_INS_SYSRET:
        effect->control = CONTROL_TRAP;
        return true;
    case X86_INS_LOOP:
    case X86_INS_LOOPE:
    case X86_INS_LOOPNE:
    case X86_INS_JRCXZ:
    case X86_INS_JECXZ:
    case X86_INS_XBEGIN:
        branch(effect, CONTROL_JUMP, x86->operands[0].imm);
        effect->condition = WHEN_OTHER;
        effect->doubtful = register_bit(RAX) | register_bit(RCX);
        return true;
    default:
        return false;
    }
}

static bool stack_effect(const cs_insn *instruction, int word, struct effect *effect)
{
    const cs_x86 *x86 = &instruction->detail->x86;
    const cs_x86_op *operand = &x86->operands[0];
    unsigned reg = x86->op_count && operand->type == X86_OP_REG ? general(operand->reg) : EFFECT_NONE;
    bool is_narrow = x86->prefix[2] && !(x86->rex & 8);
    switch (instruction->id) {
    case X86_INS_PUSH:
    case X86_INS_PUSHF:
    case X86_INS_PUSHFD:
    case X86_INS_PUSHFQ:
        if (x86->op_count && operand->type == X86_OP_MEM &&
            read_operand(instruction, operand, false, EFFECT_TEMP, effect))
            reg = EFFECT_TEMP;
        if (is_narrow)
            emit(effect, OP_ADD, RSP, RSP, -2);
        else
            push(word, reg, effect);
        return true;
    case X86_INS_POP:
    case X86_INS_POPF:
    case X86_INS_POPFD:
    case X86_INS_POPFQ:
        if (is_narrow) {
            emit(effect, OP_ADD, RSP, RSP, 2);
            clobber(effect, reg);
        } else if (x86->op_count && operand->type == X86_OP_MEM) {
            pop(word, EFFECT_TEMP, effect);
            on_address(instruction, operand, OP_STORE, EFFECT_TEMP, effect);
        } else {
            pop(word, reg, effect);
        }
        return true;
    case X86_INS_PUSHAL:
        for (unsigned number = 0; number < 8; number++)
            push(word, from_hardware(number) == RSP ? EFFECT_NONE : from_hardware(number), effect);
        return true;
    case X86_INS_POPAL:
        for (unsigned number = 8; number-- > 0;)
            pop(word, from_hardware(number) == RSP ? EFFECT_NONE : from_hardware(number), effect);
        return true;
    case X86_INS_LEAVE:
        emit(effect, OP_ADD, RSP, RBP, 0);
        pop(word, RBP, effect);
        return true;
    case X86_INS_ENTER:
        push(word, RBP, effect);
        emit(effect, OP_ADD, RBP, RSP, 0);
        emit(effect, OP_ADD, RSP, RSP, -(operand->imm & 0xffff) - (int64_t)word * (x86->operands[1].imm & 31));
        return true;
    default:
        return false;
    }
}

/* Two-operand instructions that move and adjust pointers. */
static bool arithmetic_effect(const cs_insn *instruction, int word, struct effect *effect)
{
    const cs_x86_op *to = &instruction->detail->x86.operands[0], *from = to + 1;
    unsigned id = instruction->id, source = from->type == X86_OP_REG ? general(from->reg) : EFFECT_NONE;
    if (to->type == X86_OP_MEM && id == X86_INS_MOV) {
        on_address(instruction, to, OP_STORE, from->size >= 4 ? source : EFFECT_NONE, effect);
        return true;
    }
    unsigned reg = to->type == X86_OP_REG && to->size >= 4 ? general(to->reg) : EFFECT_NONE;
    if (reg == EFFECT_NONE)
        return false;
    bool has_constant = from->type == X86_OP_IMM;
    struct operation *operation = NULL;
    if (id == X86_INS_MOV || id == X86_INS_MOVABS || id == X86_INS_MOVZX || id == X86_INS_MOVSXD) {
        return read_operand(instruction, from, id == X86_INS_MOVSXD && to->size == 8, reg, effect);
    } else if (id == X86_INS_LEA) {
        operation = on_address(instruction, from, OP_ADD, reg, effect);
    } else if ((id == X86_INS_ADD || id == X86_INS_SUB) && has_constant) {
        operation =
            emit(effect, OP_ADD, reg, reg, (int64_t)(id == X86_INS_ADD ? (uint64_t)from->imm : -(uint64_t)from->imm));
    } else if ((id == X86_INS_ADD || id == X86_INS_SUB) && source != EFFECT_NONE) {
        operation = emit(effect, id == X86_INS_ADD ? OP_ADD : OP_SUB, reg, reg, 0);
        operation->b = source;
    } else if (id == X86_INS_AND && has_constant) {
        operation = emit(effect, OP_AND, reg, reg, from->imm);
    } else if (id == X86_INS_SHL && has_constant && from->imm > 0 && from->imm < 32) {
        operation = emit(effect, OP_ADD, reg, EFFECT_NONE, 0);
        operation->b = reg;
        operation->shift = from->imm;
    } else if (id == X86_INS_XOR && source == reg) {
        operation = emit(effect, OP_ADD, reg, EFFECT_NONE, 0);
    } else if (id == X86_INS_CMP && to->size == word && source != EFFECT_NONE && (reg == RSP || source == RSP)) {
        operation = emit(effect, OP_COMPARE, EFFECT_NONE, reg, 0);
        operation->b = source;
    } else if (id == X86_INS_XCHG && to->size == word && source != EFFECT_NONE) {
        emit(effect, OP_ADD, EFFECT_TEMP, reg, 0);
        emit(effect, OP_ADD, reg, source, 0);
        operation = emit(effect, OP_ADD, source, EFFECT_TEMP, 0);
    }
    if (operation)
        operation->size = to->size == 4 ? 4 : 0;
    return operation != NULL;
}

static void other_effect(const cs_insn *instruction, int word, struct effect *effect)
{
    const cs_detail *detail = instruction->detail;
    unsigned id = instruction->id;
    if (id == X86_INS_CMP && detail->x86.operands[1].type == X86_OP_IMM)
        emit(effect, OP_COMPARE, EFFECT_NONE, EFFECT_NONE, detail->x86.operands[1].imm);
    if (id == X86_INS_TEST || id == X86_INS_CMP || id == X86_INS_BT)
        return;
    const cs_x86_op *first = &detail->x86.operands[0];
    if ((id == X86_INS_INC || id == X86_INS_DEC || id == X86_INS_NEG) && first->type == X86_OP_REG &&
        first->size == word) {
        unsigned reg = general(first->reg);
        if (id == X86_INS_NEG)
            emit(effect, OP_SUB, reg, EFFECT_NONE, 0)->b = reg;
        else
            emit(effect, OP_ADD, reg, reg, id == X86_INS_INC ? 1 : -1);
        return;
    }
    if (id == X86_INS_CDQE) {
        struct operation *operation = emit(effect, OP_ADD, RAX, RAX, 0);
        operation->size = 4;
        operation->is_signed = true;
        return;
    }
    for (unsigned i = 0; i < detail->regs_write_count; i++)
        clobber(effect, general(detail->regs_write[i]));
    for (unsigned i = 0; i < detail->x86.op_count; i++) {
        const cs_x86_op *operand = &detail->x86.operands[i];
        bool is_destination =
            (i == 0 && detail->x86.op_count > 1) || id == X86_INS_XCHG || id == X86_INS_XADD || id == X86_INS_BSWAP;
        if (operand->type == X86_OP_REG && (is_destination || operand->access & CS_AC_WRITE))
            clobber(effect, general(operand->reg));
    }
    /* Writes that capstone does not list. */
    if (id == X86_INS_CMPXCHG || id == X86_INS_XLATB)
        clobber(effect, RAX);
    if (detail->x86.prefix[0] == X86_PREFIX_REP || detail->x86.prefix[0] == X86_PREFIX_REPNE)
        clobber(effect, RCX);
}

/* What the opcode alone settles: the commonest instructions, and those that capstone's versions name differently. */
static bool effect_of_opcode(const struct x86_layout *layout, const uint8_t *bytes, uint64_t address,
                             struct effect *effect)
{
    unsigned opcode = layout->map << 8 | layout->opcode;
    uint64_t next = address + layout->length;
    if ((opcode & ~15u) == 0x70 || (opcode & ~15u) == 0x180) {
        static const uint8_t conditions[] = {WHEN_EQUAL, WHEN_NOT_EQUAL, WHEN_NOT_ABOVE, WHEN_ABOVE};
        unsigned size = layout->length - layout->opcode_offset - 1U;
        branch(effect, CONTROL_JUMP, next + sign_extend(load_le(bytes + layout->length - size, size), 8 * size));
        effect->condition = opcode % 16 / 4 == 1 ? conditions[opcode % 4] : WHEN_OTHER;
    } else if ((opcode == 0x90 && layout->rm == 0 && layout->prefix != 0xf3) || opcode == 0x11f ||
               (bytes[0] == 0 && bytes[1] == 0)) {
        effect->is_padding = true;
    } else if (opcode == 0x10b || opcode == 0x1b9 || opcode == 0x1ff) { /* ud2, ud1, ud0 */
        effect->control = CONTROL_TRAP;
    } else if (opcode == 0x1ae && layout->mod == 3) { /* fences, incssp, rdfsbase */
        if ((layout->reg & 7) < 2)
            clobber(effect, from_hardware(layout->rm));
    } else if (opcode == 0x11e) { /* endbr64, rdssp */
        if (layout->mod == 3 && (layout->reg & 7) == 1)
            clobber(effect, from_hardware(layout->rm));
    } else {
        return opcode == 0x84 || opcode == 0x85; /* test */
    }
    return true;
}

static bool describe(struct decoder *decoder, enum isa isa, const uint8_t *bytes, size_t available, uint64_t address,
                     struct effect *effect)
{
    int word = isa == ISA_I386 ? 4 : 8;
    struct x86_layout layout;
    if (!x86_layout(isa, bytes, available, &layout))
        return false;
    effect->size = layout.length;
    if (layout.encoding >= X86_VEX && layout.map != 4 && layout.map < 8) {
        vector_effect(&layout, effect);
        return true;
    }
    if (available >= 7 && !memcmp(bytes, "\xe8\0\0\0\0", 5) && (bytes[bytes[5] == 0x41 ? 6 : 5] & 0xf8) == 0x58) {
        push(word, EFFECT_NONE, effect); /* a call to a pop is only a way to read pc */
        return true;
    }
    if (layout.encoding <= X86_REX2 && effect_of_opcode(&layout, bytes, address, effect))
        return true;
    const cs_insn *instruction =
        layout.encoding == X86_LEGACY ? decoder_decode(decoder, isa, bytes, layout.length, address) : NULL;
    if (!instruction || instruction->size != layout.length) {
        /* Every one-byte opcode is old, so one that capstone refuses is no instruction. */
        if (layout.map == 0 && (layout.encoding == X86_LEGACY || layout.opcode == 0xff))
            return false;
        unknown_effect(&layout, effect);
        return true;
    }
    if (!control_effect(instruction, word, effect) && !stack_effect(instruction, word, effect) &&
        !(instruction->detail->x86.op_count == 2 && arithmetic_effect(instruction, word, effect)))
        other_effect(instruction, word, effect);
    return true;
}

/* i386's DWARF numbers are the hardware's. */
static uint8_t i386_number(uint8_t reg)
{
    uint8_t number = 0;
    while (reg < 8 && from_hardware(number) != reg)
        number++;
    return reg < 8 ? number : reg < EFFECT_PC ? EFFECT_NONE : reg;
}

static uint64_t i386_set(uint64_t registers)
{
    uint64_t renumbered = 0;
    for (; registers; registers &= registers - 1)
        renumbered |= register_bit(i386_number((uint8_t)__builtin_ctzll(registers)));
    return renumbered;
}

bool effect_of_x86(struct decoder *decoder, enum isa isa, const uint8_t *bytes, size_t available, uint64_t address,
                   struct effect *effect)
{
    bool is_known = describe(decoder, isa, bytes, available, address, effect);
    if (!is_known || isa != ISA_I386)
        return is_known;
    for (struct operation *op = effect->operations; op < effect->operations + effect->count; op++) {
        op->reg = i386_number(op->reg);
        op->a = i386_number(op->a);
        op->b = i386_number(op->b);
        op->constant = (int32_t)op->constant;
        if (op->kind != OP_LOAD && op->kind != OP_STORE)
            op->size = 0;
    }
    effect->target = (uint32_t)effect->target;
    effect->clobbered = i386_set(effect->clobbered);
    effect->doubtful = i386_set(effect->doubtful);
    return true;
}
