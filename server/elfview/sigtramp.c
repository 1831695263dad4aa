#include "elfview/sigtramp.h"

#include <string.h>

#include "unwind/walk/special.h"

enum {
    X86_RBX = 3,
    X86_R8 = 8,
};

/* What XNU's sendsig leaves at the trampoline's first sp: on arm64 a siginfo and then the ucontext, on armv7 a pointer
 * to the ucontext. On x86-64 the ucontext has no fixed place, and arrives in r8. */
enum {
    ARM64_UCONTEXT = 104,
    MCONTEXT_POINTER_64 = 48,
    MCONTEXT_POINTER_32 = 28,
    EXCEPTION_STATE_SIZE_64 = 16,
    EXCEPTION_STATE_SIZE_32 = 12,
};

static void put_addition(struct buf *code, unsigned amount)
{
    buf_put_byte(code, DWARF_OP_PLUS_UCONST);
    buf_put_uleb(code, amount);
}

/* `ucontext` gives its address from a register, or from the memory that one points to. */
static void add_row(struct cfi *cfi, struct unwind_rule ucontext, uint64_t start, uint64_t end)
{
    if (start >= end)
        return;
    bool is_wide = cfi->abi->word == 8;
    struct buf code = {0};
    cfi_put_register_sum(cfi, ucontext, &code);
    if (ucontext.kind == RULE_AT)
        buf_put_byte(&code, DWARF_OP_DEREF);
    put_addition(&code, is_wide ? MCONTEXT_POINTER_64 : MCONTEXT_POINTER_32);
    buf_put_byte(&code, DWARF_OP_DEREF);
    put_addition(&code, is_wide ? EXCEPTION_STATE_SIZE_64 : EXCEPTION_STATE_SIZE_32);

    struct unwind_row row;
    signal_context_row(OS_DARWIN, cfi->abi->cpu, (struct unwind_rule){.kind = RULE_EXPRESSION, .length = code.len},
                       &row);
    row.start = start;
    row.end = end;
    row.expressions = code.data;
    cfi_add_row(cfi, &row);
    buf_free(&code);
}

/* The address after the instruction that moves the ucontext to rbx, which the handler preserves. */
static uint64_t after_move_to_rbx(struct image *image, const struct image_function *function)
{
    static const uint8_t move[] = {0x4c, 0x89, 0xc3};
    size_t size = min_u64(function->end - function->start, 256);
    const uint8_t *code = image_bytes(image, function->start, size);
    const uint8_t *found = code ? memmem(code, size, move, sizeof move) : NULL;
    return function->start + (found ? found - code + sizeof move : 0);
}

void sigtramp_add_rows(struct cfi *cfi, struct image *image, const struct image_function *function,
                       const struct unwind_row *ordinary)
{
    struct unwind_rule cfa = ordinary->cfa;
    if (image->cpu == CPU_X86_64) {
        uint64_t moved = after_move_to_rbx(image, function);
        add_row(cfi, rule_value(X86_R8, 0), ordinary->start, min_u64(moved, ordinary->end));
        add_row(cfi, rule_value(X86_RBX, 0), max_u64(moved, ordinary->start), ordinary->end);
    } else if (ordinary->interrupted || cfa.kind != RULE_VALUE || cfa.offset > INT32_MAX - ARM64_UCONTEXT) {
        cfi_add_row(cfi, ordinary);
    } else if (image->cpu == CPU_ARM64) {
        add_row(cfi, rule_value(cfa.base, cfa.offset + ARM64_UCONTEXT), ordinary->start, ordinary->end);
    } else {
        add_row(cfi, rule_at(cfa.base, cfa.offset), ordinary->start, ordinary->end);
    }
}
