/* A trampoline's own code on x86-64. rax is the accumulator, and rcx and rdx are spare. */
#include <stddef.h>

#include "arch/trampoline/cpu.h"

enum {
    RAX,
    RCX,
    RDX,
    MOVE_OUT = 0x89,
    MOVE_IN = 0x8b,
    LOAD_ADDRESS = 0x8d,
    IF_BELOW = 2,
    IF_ZERO = 4,
    IF_NOT_ZERO = 5,
    FLAGS_OF_LAHF = 0xd5,
    FLAG_OVERFLOW_BIT = 11,
};

#define PUT(assembler, bytes) buf_put(&(assembler)->trampoline->code, bytes, sizeof(bytes) - 1)

/* An instruction between a register and [rsp + offset]. */
static void put_on_stack(struct assembler *assembler, uint8_t opcode, unsigned reg, int32_t offset)
{
    bool is_short = offset == (int8_t)offset;
    uint8_t bytes[] = {0x48, opcode, (uint8_t)((is_short ? 0x44 : 0x84) | reg << 3), 0x24};
    buf_put(&assembler->trampoline->code, bytes, sizeof bytes);
    assembler_put(assembler, is_short ? 1 : 4, (uint64_t)offset);
}

static void put_jump_if(struct assembler *assembler, unsigned condition, unsigned label)
{
    assembler_put(assembler, 2, 0x800f | condition << 8);
    assembler_note_branch(assembler, label);
    assembler_put(assembler, 4, 0);
}

static void aim(uint8_t *displacement, int32_t distance)
{
    store_le(displacement, 4, (uint64_t)(distance - 4));
}

static void branch(struct assembler *assembler, enum branch_when when, unsigned label)
{
    if (when == BRANCH_ALWAYS) {
        PUT(assembler, "\xe9");
        assembler_note_branch(assembler, label);
        assembler_put(assembler, 4, 0);
    } else {
        PUT(assembler, "\x48\x85\xc0"); /* test rax, rax */
        put_jump_if(assembler, when == BRANCH_IF_ZERO ? IF_ZERO : IF_NOT_ZERO, label);
    }
}

static void put_constant(struct assembler *assembler, unsigned reg, uint64_t value)
{
    bool is_wide = value > UINT32_MAX;
    if (is_wide)
        PUT(assembler, "\x48");
    assembler_put(assembler, 1, 0xb8 + reg);
    assembler_put(assembler, is_wide ? 8 : 4, value);
}

static void constant(struct assembler *assembler, uint64_t value)
{
    put_constant(assembler, RAX, value);
}

static void fetch(struct assembler *assembler, unsigned word)
{
    put_on_stack(assembler, MOVE_IN, RAX, (int32_t)(8 * word));
}

static void store(struct assembler *assembler, unsigned word)
{
    put_on_stack(assembler, MOVE_OUT, RAX, (int32_t)(8 * word));
}

/* lahf and seto are many times quicker than pushf and popf, and leave the trap flag alone. */
static void save(struct assembler *assembler)
{
    put_on_stack(assembler, LOAD_ADDRESS, 4, -(int32_t)assembler->trampoline->frame_size);
    assembler_mark_debt(assembler, OWES_FRAME);
    for (unsigned reg = RAX; reg <= RDX; reg++)
        put_on_stack(assembler, MOVE_OUT, reg, (int32_t)(8 * (FRAME_SAVED + reg)));
    assembler_mark_debt(assembler, OWES_REGISTERS);
    PUT(assembler, "\x9f\x0f\x90\xc0"); /* lahf; seto al */
    store(assembler, FRAME_FLAGS);
    assembler_mark_debt(assembler, OWES_FLAGS);

    /* A shadow stack would lack the return address that we push for a call. Without one, rdssp does nothing. */
    if (assembler->trampoline->covers_call) {
        PUT(assembler, "\x31\xc0\xf3\x48\x0f\x1e\xc8\x48\x85\xc0\x74\x01\xcc"); /* xor; rdssp; test; jz past int3 */
    }
}

static void restore(struct assembler *assembler)
{
    fetch(assembler, FRAME_FLAGS);
    PUT(assembler, "\x04\x7f\x9e"); /* add al, 127; sahf */
    for (unsigned reg = RAX; reg <= RDX; reg++)
        put_on_stack(assembler, MOVE_IN, reg, (int32_t)(8 * (FRAME_SAVED + reg)));
    put_on_stack(assembler, LOAD_ADDRESS, 4, (int32_t)assembler->trampoline->frame_size);
}

static void count(struct assembler *assembler, bool needs_number)
{
    put_constant(assembler, RCX, assembler->counters);
    if (!needs_number) {
        PUT(assembler, "\x48\x89\xe0\x48\xc1\xe8"); /* mov rax, rsp; shr rax */
        assembler_put(assembler, 1, STACK_HASH_SHIFT);
        PUT(assembler, "\x69\xc0"); /* imul eax, eax */
        assembler_put(assembler, 4, STACK_HASH_FACTOR);
        PUT(assembler, "\xc1\xe8"); /* shr eax */
        assembler_put(assembler, 1, 32 - COUNTERS_INDEX_BITS);
        PUT(assembler, "\xc1\xe0"); /* shl eax */
        assembler_put(assembler, 1, COUNTERS_LINE_BITS);
        PUT(assembler, "\x48\x01\xc1"); /* add rcx, rax */
    }
    constant(assembler, 1);
    PUT(assembler, "\xf0\x48\x0f\xc1\x01"); /* lock xadd [rcx], rax */
    assembler_mark(assembler, OWES_FLAGS, HIT_COUNTING);
    PUT(assembler, "\x48\x8d\x50\x01"); /* lea rdx, [rax + 1] */
    put_on_stack(assembler, MOVE_OUT, RDX, 8 * FRAME_COUNT);
}

static bool has_counted(const union general_regs *regs, uint64_t *number)
{
    *number = regs->x86_64.rax + 1;
    return true;
}

static bool read_register(struct assembler *assembler, unsigned offset)
{
    /* The hardware's numbers, in the order of struct x86_64_general. */
    static const uint8_t numbers[] = {0, 3, 1, 2, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15};
    if (offset > offsetof(struct x86_64_general, rip))
        return false;
    if (offset == offsetof(struct x86_64_general, rip)) {
        constant(assembler, assembler->trampoline->site);
    } else if (offset == offsetof(struct x86_64_general, rsp)) {
        put_on_stack(assembler, LOAD_ADDRESS, RAX, (int32_t)assembler->trampoline->frame_size);
    } else if (numbers[offset / 8] <= RDX) {
        fetch(assembler, FRAME_SAVED + numbers[offset / 8]);
    } else {
        unsigned reg = numbers[offset / 8];
        assembler_put(assembler, 3, (reg < 8 ? 0x48 : 0x4c) | MOVE_OUT << 8 | (0xc0 | (reg & 7) << 3) << 16);
    }
    return true;
}

/* Each has its left operand in rax and its right in rcx. */
#define CODE(bytes) {bytes, sizeof(bytes) - 1}
static const struct {
    const char *bytes;
    size_t size;
} operations[] = {
    [OPERATION_ADD] = CODE("\x48\x01\xc8"),
    [OPERATION_SUBTRACT] = CODE("\x48\x29\xc8"),
    [OPERATION_MULTIPLY] = CODE("\x48\x0f\xaf\xc1"),
    /* cmp rcx, -1; jne 1f; neg rax; jmp 2f; 1: cqo; idiv rcx; 2: */
    [OPERATION_DIVIDE_SIGNED] = CODE("\x48\x83\xf9\xff\x75\x05\x48\xf7\xd8\xeb\x05\x48\x99\x48\xf7\xf9"),
    /* xor edx, edx; div rcx */
    [OPERATION_DIVIDE_UNSIGNED] = CODE("\x31\xd2\x48\xf7\xf1"),
    /* xor edx, edx; cmp rcx, -1; je 1f; cqo; idiv rcx; 1: mov rax, rdx */
    [OPERATION_REMAINDER_SIGNED] = CODE("\x31\xd2\x48\x83\xf9\xff\x74\x05\x48\x99\x48\xf7\xf9\x48\x89\xd0"),
    /* xor edx, edx; div rcx; mov rax, rdx */
    [OPERATION_REMAINDER_UNSIGNED] = CODE("\x31\xd2\x48\xf7\xf1\x48\x89\xd0"),
    /* shl rax, cl; cmp rcx, 64; sbb rdx, rdx; and rax, rdx */
    [OPERATION_SHIFT_LEFT] = CODE("\x48\xd3\xe0\x48\x83\xf9\x40\x48\x19\xd2\x48\x21\xd0"),
    /* cmp rcx, 64; jb 1f; mov cl, 63; 1: sar rax, cl */
    [OPERATION_SHIFT_RIGHT_SIGNED] = CODE("\x48\x83\xf9\x40\x72\x02\xb1\x3f\x48\xd3\xf8"),
    /* shr rax, cl; cmp rcx, 64; sbb rdx, rdx; and rax, rdx */
    [OPERATION_SHIFT_RIGHT_UNSIGNED] = CODE("\x48\xd3\xe8\x48\x83\xf9\x40\x48\x19\xd2\x48\x21\xd0"),
    [OPERATION_AND] = CODE("\x48\x21\xc8"),
    [OPERATION_OR] = CODE("\x48\x09\xc8"),
    [OPERATION_XOR] = CODE("\x48\x31\xc8"),
    /* cmp rax, rcx; sete, setl or setb al; movzx eax, al */
    [OPERATION_EQUAL] = CODE("\x48\x39\xc8\x0f\x94\xc0\x0f\xb6\xc0"),
    [OPERATION_LESS_SIGNED] = CODE("\x48\x39\xc8\x0f\x9c\xc0\x0f\xb6\xc0"),
    [OPERATION_LESS_UNSIGNED] = CODE("\x48\x39\xc8\x0f\x92\xc0\x0f\xb6\xc0"),
};

static void operate(struct assembler *assembler, unsigned left_word, enum operation operation)
{
    if (operation >= OPERATION_DIVIDE_SIGNED && operation <= OPERATION_REMAINDER_UNSIGNED)
        branch(assembler, BRANCH_IF_ZERO, LABEL_TRAP);
    PUT(assembler, "\x48\x89\xc1"); /* mov rcx, rax */
    fetch(assembler, left_word);
    buf_put(&assembler->trampoline->code, operations[operation].bytes, operations[operation].size);
}

static void extend(struct assembler *assembler, unsigned bits, bool is_signed)
{
    assembler_put(assembler, 4, 0xe0c148 | (64 - bits) << 24);                          /* shl rax */
    assembler_put(assembler, 4, (is_signed ? 0xf8c148 : 0xe8c148) | (64 - bits) << 24); /* sar or shr rax */
}

static void load(struct assembler *assembler, unsigned size)
{
    PUT(assembler, "\x48\x3d"); /* cmp rax */
    assembler_put(assembler, 4, FIRST_PAGE_END);
    put_jump_if(assembler, IF_BELOW, LABEL_TRAP);
    if (size <= 2)
        assembler_put(assembler, 3, size == 1 ? 0x00b60f : 0x00b70f); /* movzx eax, [rax] */
    else
        assembler_put(assembler, 3, size == 4 ? 0x008b40 : 0x008b48); /* mov eax or rax, [rax] */
}

static void load_thread_word(struct assembler *assembler, int32_t offset)
{
    assembler_put(assembler, 1, assembler->trampoline->os == OS_DARWIN ? 0x65 : 0x64); /* gs or fs */
    PUT(assembler, "\x8b\x04\x25");                                                    /* mov eax, [offset] */
    assembler_put(assembler, 4, (uint64_t)offset);
}

static void write_word(struct assembler *assembler, unsigned address_word)
{
    put_on_stack(assembler, MOVE_IN, RCX, (int32_t)(8 * address_word));
    PUT(assembler, "\x48\x89\x01"); /* mov [rcx], rax */
}

static void repay(const struct trampoline *trampoline, enum trampoline_debt debt, const uint64_t frame[FRAME_SLOTS],
                  union general_regs *regs)
{
    struct x86_64_general *x86 = &regs->x86_64;
    x86->rsp += debt >= OWES_FRAME ? trampoline->frame_size : debt == OWES_RETURN_ADDRESS ? 8 : 0;
    if (debt >= OWES_REGISTERS) {
        x86->rax = frame[FRAME_SAVED + RAX];
        x86->rcx = frame[FRAME_SAVED + RCX];
        x86->rdx = frame[FRAME_SAVED + RDX];
    }
    if (debt >= OWES_FLAGS) {
        x86->eflags &= ~(FLAGS_OF_LAHF | 1U << FLAG_OVERFLOW_BIT);
        x86->eflags |= (frame[FRAME_FLAGS] >> 8 & FLAGS_OF_LAHF) | (frame[FRAME_FLAGS] & 1) << FLAG_OVERFLOW_BIT;
    }
}

const struct assembler_cpu assembler_x86_64 = {
    .reach = X86_REACH,
    .plan = x86_plan,
    .place = x86_place,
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
    .move_covered = x86_move_covered,
    .has_counted = has_counted,
    .repay = repay,
};
