/* What each CPU provides to a trampoline. */
#pragma once

#include "arch/trampoline/assembler.h"

/* The words of the frame, which lies below the red zone. */
enum {
    FRAME_SAVED = 0, /* the three registers that the code uses */
    FRAME_FLAGS = 3,
    FRAME_COUNT = 4,
    FRAME_SLOTS = 5,
    FRAME_WORDS = FRAME_SLOTS + ASSEMBLER_SLOTS_MAX + 1,
};

_Static_assert(FRAME_WORDS % 2 == 0, "arm64 needs an aligned stack");

/* A pointer below this is taken for null without trying it, since the kernel resets the handler of a thread that faults
 * with the signal blocked. */
#define FIRST_PAGE_END 4096

/* Spreads the stacks of threads over the lines of the counters. */
#define STACK_HASH_SHIFT 20
#define STACK_HASH_FACTOR 0x9e3779b1U
#define COUNTERS_LINE_BITS 7
#define COUNTERS_INDEX_BITS 5

_Static_assert(COUNTERS_LINE == 1 << COUNTERS_LINE_BITS && COUNTERS_SIZE == COUNTERS_LINE << COUNTERS_INDEX_BITS, "");

struct assembler_cpu {
    uint64_t reach;
    bool (*plan)(struct trampoline *trampoline, const struct memory *memory, unsigned form, struct error *err);
    bool (*place)(struct trampoline *trampoline, uint64_t low, uint64_t high);

    void (*save)(struct assembler *assembler);
    void (*count)(struct assembler *assembler, bool needs_number);
    void (*constant)(struct assembler *assembler, uint64_t value);
    bool (*read_register)(struct assembler *assembler, unsigned offset);
    void (*fetch)(struct assembler *assembler, unsigned word);
    void (*store)(struct assembler *assembler, unsigned word);
    void (*operate)(struct assembler *assembler, unsigned left_word, enum operation operation);
    void (*extend)(struct assembler *assembler, unsigned bits, bool is_signed); /* 1 to 63 */
    void (*load)(struct assembler *assembler, unsigned size);
    void (*load_thread_word)(struct assembler *assembler, int32_t offset);
    void (*write)(struct assembler *assembler, unsigned address_word);
    void (*branch)(struct assembler *assembler, enum branch_when when, unsigned label);
    void (*aim)(uint8_t *branch, int32_t distance);
    void (*restore)(struct assembler *assembler);

    /* Ends with the jump back. */
    bool (*move_covered)(struct assembler *assembler, const struct memory *memory, struct error *err);

    /* At HIT_COUNTING: whether the hit is counted, and as what. */
    bool (*has_counted)(const union general_regs *regs, uint64_t *count);
    void (*repay)(const struct trampoline *trampoline, enum trampoline_debt debt, const uint64_t frame[FRAME_SLOTS],
                  union general_regs *regs);
};

extern const struct assembler_cpu assembler_arm64, assembler_x86_64;

/* Null for a CPU that has no trampolines. */
const struct assembler_cpu *assembler_cpu_of(const struct arch *arch);

/* How a thread that stops from here on is taken out. */
void assembler_mark(struct assembler *assembler, enum trampoline_debt debt, enum hit_progress progress);
void assembler_mark_debt(struct assembler *assembler, enum trampoline_debt debt);

/* The same for the copy of what lies at that offset from the site. */
void assembler_mark_copy(struct assembler *assembler, unsigned original_offset);

/* The bytes that come next are what `aim` is to be given. */
void assembler_note_branch(struct assembler *assembler, unsigned label);

static inline void assembler_put(struct assembler *assembler, size_t size, uint64_t value)
{
    buf_put_le(&assembler->trampoline->code, size, value);
}

static inline uint64_t assembler_here(const struct assembler *assembler)
{
    return assembler->trampoline->entry + assembler->trampoline->code.len;
}

/* ---- Moving the covered instructions: arm64_cover.c, x86_cover.c ---- */

#define ARM64_REACH (UINT64_C(120) << 20)
#define X86_REACH (UINT64_C(7) << 28)

bool arm64_plan(struct trampoline *trampoline, const struct memory *memory, unsigned form, struct error *err);
bool arm64_place(struct trampoline *trampoline, uint64_t low, uint64_t high);
bool arm64_move_covered(struct assembler *assembler, const struct memory *memory, struct error *err);
void arm64_put_constant(struct assembler *assembler, unsigned destination, uint64_t value);

bool x86_plan(struct trampoline *trampoline, const struct memory *memory, unsigned form, struct error *err);
bool x86_place(struct trampoline *trampoline, uint64_t low, uint64_t high);
bool x86_move_covered(struct assembler *assembler, const struct memory *memory, struct error *err);
