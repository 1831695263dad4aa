/* A trampoline's own code on arm64. x9 is the accumulator, and x10 and x11 are spare. */
#include "arch/trampoline/cpu.h"

enum {
    X9 = 9,
    X10,
    X11,
    SP = 31,
    ZERO = 31,
    IF_EQUAL = 0,
    IF_LOWER = 3,
    IF_LESS = 11,
};

#define ADD_IMMEDIATE 0x91000000
#define SUBTRACT_IMMEDIATE 0xd1000000
#define COMPARE_IMMEDIATE 0xf100001f
#define ADD 0x8b000000
#define MOVE 0xaa0003e0
#define LOAD 0xf9400000
#define STORE 0xf9000000
#define UNSIGNED_FIELD 0xd3400000
#define SIGNED_FIELD 0x93400000
#define SELECT 0x9a800000
#define FLAGS 0xf0000000U

static void put(struct assembler *assembler, uint32_t word)
{
    assembler_put(assembler, 4, word);
}

static void put_registers(struct assembler *assembler, uint32_t opcode, unsigned result, unsigned left, unsigned right)
{
    put(assembler, opcode | right << 16 | left << 5 | result);
}

/* For a load or a store, the immediate counts words. */
static void put_immediate(struct assembler *assembler, uint32_t opcode, unsigned reg, unsigned base, unsigned immediate)
{
    put(assembler, opcode | immediate << 10 | base << 5 | reg);
}

void arm64_put_constant(struct assembler *assembler, unsigned destination, uint64_t value)
{
    put(assembler, 0xd2800000 | (uint32_t)(value & 0xffff) << 5 | destination); /* movz */
    for (unsigned part = 1; part < 4; part++) {
        uint32_t bits = value >> 16 * part & 0xffff;
        if (bits)
            put(assembler, 0xf2800000 | part << 21 | bits << 5 | destination); /* movk */
    }
}

static void constant(struct assembler *assembler, uint64_t value)
{
    arm64_put_constant(assembler, X9, value);
}

static void fetch(struct assembler *assembler, unsigned word)
{
    put_immediate(assembler, LOAD, X9, SP, word);
}

static void store(struct assembler *assembler, unsigned word)
{
    put_immediate(assembler, STORE, X9, SP, word);
}

/* All three have their offset in the same 19 bits: b.al, cbz and cbnz. */
static void branch(struct assembler *assembler, enum branch_when when, unsigned label)
{
    static const uint32_t words[] = {
        [BRANCH_ALWAYS] = 0x5400000e, [BRANCH_IF_ZERO] = 0xb4000000 | X9, [BRANCH_IF_NOT_ZERO] = 0xb5000000 | X9};
    assembler_note_branch(assembler, label);
    put(assembler, words[when]);
}

static void aim(uint8_t *word, int32_t distance)
{
    store_le(word, 4, load_le(word, 4) | (uint32_t)(distance / 4 & 0x7ffff) << 5);
}

static void save(struct assembler *assembler)
{
    put_immediate(assembler, SUBTRACT_IMMEDIATE, SP, SP, assembler->trampoline->frame_size);
    assembler_mark_debt(assembler, OWES_FRAME);
    for (unsigned reg = X9; reg <= X11; reg++)
        put_immediate(assembler, STORE, reg, SP, FRAME_SAVED + reg - X9);
    assembler_mark_debt(assembler, OWES_REGISTERS);
    put(assembler, 0xd53b4200 | X9); /* mrs nzcv */
    store(assembler, FRAME_FLAGS);
    assembler_mark_debt(assembler, OWES_FLAGS);
}

static void restore(struct assembler *assembler)
{
    fetch(assembler, FRAME_FLAGS);
    put(assembler, 0xd51b4200 | X9); /* msr nzcv */
    for (unsigned reg = X9; reg <= X11; reg++)
        put_immediate(assembler, LOAD, reg, SP, FRAME_SAVED + reg - X9);
    put_immediate(assembler, ADD_IMMEDIATE, SP, SP, assembler->trampoline->frame_size);
}

/* Not every CPU has the atomic additions. */
static void count(struct assembler *assembler, bool needs_number)
{
    arm64_put_constant(assembler, X10, assembler->counters);
    if (!needs_number) {
        put_immediate(assembler, ADD_IMMEDIATE, X9, SP, 0);
        put_registers(assembler, UNSIGNED_FIELD | 63 << 10, X9, X9, STACK_HASH_SHIFT); /* lsr */
        arm64_put_constant(assembler, X11, STACK_HASH_FACTOR);
        put_registers(assembler, 0x1b007c00, X9, X9, X11);                                     /* mul w */
        put_registers(assembler, UNSIGNED_FIELD | 63 << 10, X9, X9, 32 - COUNTERS_INDEX_BITS); /* lsr */
        put_registers(assembler, ADD | COUNTERS_LINE_BITS << 10, X10, X10, X9);
    }
    put_registers(assembler, 0xc85f7c00, X9, X10, 0); /* ldxr */
    put_immediate(assembler, ADD_IMMEDIATE, X9, X9, 1);
    put_registers(assembler, 0xc8007c00, X9, X10, X11); /* stxr */
    assembler_mark(assembler, OWES_FLAGS, HIT_COUNTING);
    put(assembler, 0x35ffffa0 | X11); /* cbnz to the ldxr */
    store(assembler, FRAME_COUNT);
}

static bool has_counted(const union general_regs *regs, uint64_t *number)
{
    *number = regs->arm64.x[X9];
    return regs->arm64.x[X11] == 0;
}

static bool read_register(struct assembler *assembler, unsigned offset)
{
    unsigned reg = offset / 8;
    if (reg > SP)
        constant(assembler, assembler->trampoline->site);
    else if (reg == SP)
        put_immediate(assembler, ADD_IMMEDIATE, X9, SP, assembler->trampoline->frame_size);
    else if (reg >= X9 && reg <= X11)
        fetch(assembler, FRAME_SAVED + reg - X9);
    else
        put_registers(assembler, MOVE, X9, 0, reg);
    return true;
}

static void compare(struct assembler *assembler, unsigned condition)
{
    put_registers(assembler, 0xeb000000, ZERO, X10, X9);
    put(assembler, 0x9a9f07e0 | (condition ^ 1) << 12 | X9); /* cset */
}

/* The hardware takes the amount modulo 64. */
static void shift(struct assembler *assembler, uint32_t opcode, bool is_signed)
{
    put_immediate(assembler, COMPARE_IMMEDIATE, 0, X9, 64);
    put_registers(assembler, opcode, X9, X10, X9);
    put_registers(assembler, SIGNED_FIELD | 63 << 10, X11, is_signed ? X10 : ZERO, 63); /* asr */
    put_registers(assembler, SELECT | IF_LOWER << 12, X9, X9, X11);
}

static void operate(struct assembler *assembler, unsigned left_word, enum operation operation)
{
    static const uint32_t opcodes[] = {
        [OPERATION_ADD] = ADD,
        [OPERATION_SUBTRACT] = 0xcb000000,
        [OPERATION_MULTIPLY] = 0x9b007c00,
        [OPERATION_DIVIDE_SIGNED] = 0x9ac00c00,
        [OPERATION_DIVIDE_UNSIGNED] = 0x9ac00800,
        [OPERATION_REMAINDER_SIGNED] = 0x9ac00c00,
        [OPERATION_REMAINDER_UNSIGNED] = 0x9ac00800,
        [OPERATION_SHIFT_LEFT] = 0x9ac02000,
        [OPERATION_SHIFT_RIGHT_SIGNED] = 0x9ac02800,
        [OPERATION_SHIFT_RIGHT_UNSIGNED] = 0x9ac02400,
        [OPERATION_AND] = 0x8a000000,
        [OPERATION_OR] = 0xaa000000,
        [OPERATION_XOR] = 0xca000000,
        [OPERATION_EQUAL] = IF_EQUAL,
        [OPERATION_LESS_SIGNED] = IF_LESS,
        [OPERATION_LESS_UNSIGNED] = IF_LOWER,
    };
    if (operation >= OPERATION_DIVIDE_SIGNED && operation <= OPERATION_REMAINDER_UNSIGNED)
        branch(assembler, BRANCH_IF_ZERO, LABEL_TRAP);
    put_immediate(assembler, LOAD, X10, SP, left_word);
    switch (operation) {
    case OPERATION_REMAINDER_SIGNED:
    case OPERATION_REMAINDER_UNSIGNED:
        put_registers(assembler, opcodes[operation], X11, X10, X9);
        put_registers(assembler, 0x9b008000 | X10 << 10, X9, X11, X9); /* msub */
        break;
    case OPERATION_SHIFT_LEFT ... OPERATION_SHIFT_RIGHT_UNSIGNED:
        shift(assembler, opcodes[operation], operation == OPERATION_SHIFT_RIGHT_SIGNED);
        break;
    case OPERATION_EQUAL ... OPERATION_LESS_UNSIGNED:
        compare(assembler, opcodes[operation]);
        break;
    default:
        put_registers(assembler, opcodes[operation], X9, X10, X9);
    }
}

static void extend(struct assembler *assembler, unsigned bits, bool is_signed)
{
    put_immediate(assembler, is_signed ? SIGNED_FIELD : UNSIGNED_FIELD, X9, X9, bits - 1);
}

static void load(struct assembler *assembler, unsigned size)
{
    put_immediate(assembler, COMPARE_IMMEDIATE | 1 << 22, 0, X9, FIRST_PAGE_END >> 12);
    assembler_note_branch(assembler, LABEL_TRAP);
    put(assembler, 0x54000000 | IF_LOWER);
    put_immediate(assembler, 0x39400000 | (uint32_t)__builtin_ctz(size) << 30, X9, X9, 0);
}

static void load_thread_word(struct assembler *assembler, int32_t offset)
{
    bool is_darwin = assembler->trampoline->os == OS_DARWIN;
    put(assembler, (is_darwin ? 0xd53bd060 : 0xd53bd040) | X9); /* mrs tpidrro_el0 or tpidr_el0 */
    if (is_darwin)
        put_registers(assembler, 0x927df000, X9, X9, 0); /* and with ~7: older kernels have the CPU's number there */
    put_immediate(assembler, offset < 0 ? SUBTRACT_IMMEDIATE : ADD_IMMEDIATE, X9, X9, (unsigned)abs(offset));
    load(assembler, 4);
}

static void write_word(struct assembler *assembler, unsigned address_word)
{
    put_immediate(assembler, LOAD, X10, SP, address_word);
    put_immediate(assembler, STORE, X9, X10, 0);
}

static void repay(const struct trampoline *trampoline, enum trampoline_debt debt, const uint64_t frame[FRAME_SLOTS],
                  union general_regs *regs)
{
    struct arm64_general *arm64 = &regs->arm64;
    if (debt >= OWES_FRAME)
        arm64->sp += trampoline->frame_size;
    if (debt >= OWES_REGISTERS)
        memcpy(&arm64->x[X9], &frame[FRAME_SAVED], 3 * sizeof frame[0]);
    if (debt >= OWES_FLAGS)
        arm64->cpsr = (arm64->cpsr & ~FLAGS) | (frame[FRAME_FLAGS] & FLAGS);
}

const struct assembler_cpu assembler_arm64 = {
    .reach = ARM64_REACH,
    .plan = arm64_plan,
    .place = arm64_place,
    .save = save,
    .count = count,
    .constant = constant,
    .read_register = read_register,
    .fetch = fetch,
    .store = store,
    .operate = operate,
    .extend = extend,
    .load = load,
    .load_thread_word = load_thread_word,
    .write = write_word,
    .branch = branch,
    .aim = aim,
    .restore = restore,
    .move_covered = arm64_move_covered,
    .has_counted = has_counted,
    .repay = repay,
};
