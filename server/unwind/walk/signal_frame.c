/* The frames that kernels build to run a signal handler. */
#include "unwind/walk/plan.h"
#include "unwind/walk/special.h"

enum {
    DARWIN_SEARCH = 1024, /* bytes above _sigtramp's sp: room for its own frame and a siginfo */
    DARWIN_CONTEXT_MIN = 80,
    DARWIN_CONTEXT_MAX = 16384,
    X86_RBX = 3,
    X86_R8 = 8,
};

/* The code that a Linux handler returns to: an instruction that sets the number of sigreturn, then the call. */
struct trampoline {
    enum isa isa;
    uint8_t first_size, size;
    uint8_t bytes[9];
    int32_t registers; /* where the saved ones start, from sp */
};

static const struct trampoline trampolines[] = {
    {ISA_X86_64, 7, 9, {0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05}, 40},
    {ISA_X86_64, 5, 7, {0xb8, 15, 0, 0, 0, 0x0f, 0x05}, 40},
    {ISA_I386, 0, 8, {0x58, 0xb8, 119, 0, 0, 0, 0xcd, 0x80}, 20}, /* it first pops the signal's number */
    {ISA_I386, 5, 7, {0xb8, 119, 0, 0, 0, 0xcd, 0x80}, 16},
    {ISA_I386, 5, 7, {0xb8, 173, 0, 0, 0, 0xcd, 0x80}, 176},
    {ISA_ARM64, 4, 8, {0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4}, 312},
    {ISA_ARM, 4, 8, {119, 0x70, 0xa0, 0xe3, 0, 0, 0, 0xef}, 32},
    {ISA_ARM, 4, 8, {173, 0x70, 0xa0, 0xe3, 0, 0, 0, 0xef}, 160},
    {ISA_ARM, 4, 8, {119, 0x70, 0xa0, 0xe3, 119, 0, 0x90, 0xef}, 32},
    {ISA_ARM, 4, 8, {173, 0x70, 0xa0, 0xe3, 173, 0, 0x90, 0xef}, 160},
    {ISA_THUMB, 2, 4, {119, 0x27, 0, 0xdf}, 32},
    {ISA_THUMB, 2, 4, {173, 0x27, 0, 0xdf}, 160},
    {ISA_THUMB, 4, 6, {0x4f, 0xf0, 119, 0x07, 0, 0xdf}, 32},
    {ISA_THUMB, 4, 6, {0x4f, 0xf0, 173, 0x07, 0, 0xdf}, 160},
};

/* The columns of x86-64's registers in the order that each kernel saves them. ARM's are saved in column order. */
static const uint8_t linux_x86_order[] = {8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, UNWIND_PC};
static const uint8_t darwin_x86_order[] = {0, 3, 2, 1, 5, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, UNWIND_PC};

void signal_context_row(enum os os, enum cpu cpu, struct unwind_rule start, struct unwind_row *row)
{
    bool is_linux = os == OS_LINUX;
    *row = (struct unwind_row){.method = UNWIND_BY_SIGNAL, .interrupted = true, .cfa = start};
    if (cpu == CPU_I386) { /* as pusha leaves them, then the trap's number and code */
        for (int32_t column = 0; column < 8; column++)
            row->rules[column] = rule_at(UNWIND_CFA, 4 * (7 - column));
        row->rules[UNWIND_PC] = rule_at(UNWIND_CFA, 40);
        return;
    }
    for (unsigned i = 0; i <= unwind_column_to_dwarf(cpu, UNWIND_PC); i++) {
        unsigned column =
            cpu == CPU_X86_64 ? (is_linux ? linux_x86_order : darwin_x86_order)[i] : unwind_column_of_dwarf(cpu, i);
        row->rules[column] = rule_at(UNWIND_CFA, (int32_t)(i * unwind_abi(cpu)->word));
    }
    /* Linux on armv7 puts the VFP state among other records, in no fixed place. */
    for (int32_t i = 0; cpu != CPU_X86_64 && i < 8; i++) {
        if (cpu == CPU_ARM64)
            row->rules[UNWIND_D8 + i] = rule_at(UNWIND_CFA, (is_linux ? 296 : 272) + 16 * (8 + i));
        else if (!is_linux)
            row->rules[UNWIND_D8 + i] = rule_at(UNWIND_CFA, 68 + 8 * (8 + i));
        else
            row->rules[UNWIND_D8 + i].kind = RULE_UNDEFINED;
    }
}

static bool code_matches(struct unwinder *unwinder, uint64_t address, const struct trampoline *trampoline)
{
    uint8_t bytes[sizeof trampoline->bytes];
    return unwinder_read_code(unwinder, address, bytes, trampoline->size) == trampoline->size &&
           !memcmp(bytes, trampoline->bytes, trampoline->size);
}

bool linux_trampoline_row(struct unwinder *unwinder, uint64_t pc, bool is_thumb, bool pc_is_return,
                          struct unwind_row *row)
{
    for (const struct trampoline *next = trampolines; next < trampolines + COUNT(trampolines); next++) {
        if (next->isa != isa_of(unwinder->cpu, is_thumb))
            continue;
        if (code_matches(unwinder, pc, next) ||
            (!pc_is_return && code_matches(unwinder, pc - next->first_size, next))) {
            signal_context_row(OS_LINUX, unwinder->cpu, rule_value(unwind_abi(unwinder->cpu)->sp, next->registers),
                               row);
            return true;
        }
    }
    return false;
}

/* A ucontext ends with the size of its mcontext and a pointer to it. `field` is where that pointer would be. */
static bool read_context_pointer(struct walk *walk, uint64_t field, uint64_t *context)
{
    uint64_t size;
    return walk_read_word(walk, field - walk->abi->word, &size) && size >= DARWIN_CONTEXT_MIN &&
           size <= DARWIN_CONTEXT_MAX && walk_read_word(walk, field, context);
}

/* On x86-64 the ucontext arrives in r8 and is kept in rbx; its mcontext lies just above the trampoline's frame.
 * On ARM the trampoline is compiled code, so no register is sure, but XNU's sendsig puts the mcontext right after the
 * pointer to it. */
static bool find_darwin_context(struct walk *walk, uint64_t *context)
{
    const struct frame *frame = &walk->frame;
    uint64_t sp = frame->values[walk->abi->sp];
    if (walk->abi->cpu == CPU_X86_64) {
        for (unsigned column = X86_RBX; column <= X86_R8; column += X86_R8 - X86_RBX)
            if ((frame->known & COLUMN_BIT(column)) &&
                read_context_pointer(walk, frame->values[column] + 48, context) && *context - sp < 128)
                return true;
        return false;
    }
    for (uint64_t offset = walk->abi->word; offset < DARWIN_SEARCH; offset += walk->abi->word)
        if (read_context_pointer(walk, sp + offset, context) && *context - (sp + offset + walk->abi->word) < 16)
            return true;
    return false;
}

bool darwin_sigtramp_row(struct walk *walk, struct unwind_row *row, struct error *err)
{
    uint64_t context;
    if (!find_darwin_context(walk, &context))
        return fail(err, ERROR_MALFORMED, "the signal context of _sigtramp is not on the stack");
    int32_t exception_state_size = walk->abi->cpu == CPU_ARMV7 ? 12 : 16;
    int32_t offset = (int32_t)(context - walk->frame.values[walk->abi->sp]);
    signal_context_row(OS_DARWIN, walk->abi->cpu, rule_value(walk->abi->sp, offset + exception_state_size), row);
    return true;
}
