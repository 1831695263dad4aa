/* Writes the code of a trampoline, for a machine with one 64-bit accumulator and numbered slots. */
#pragma once

#include "arch/registers.h"
#include "arch/trampoline/trampoline.h"

#define ASSEMBLER_SLOTS_MAX 32

/* Hits are counted in memory of this size, zeroed at first. Threads add to the word at the start of any of its lines,
 * so that they seldom share one. If a hit needs its number they all use the first line, whose second word they read as
 * the number of hits that were counted elsewhere. */
#define COUNTERS_SIZE 4096
#define COUNTERS_LINE 128
#define COUNTERS_ELSEWHERE 8

/* As agent bytecode has them: a long shift gives 0 or the sign, and the least integer divided by -1 wraps. */
enum operation {
    OPERATION_ADD,
    OPERATION_SUBTRACT,
    OPERATION_MULTIPLY,
    OPERATION_DIVIDE_SIGNED,
    OPERATION_DIVIDE_UNSIGNED,
    OPERATION_REMAINDER_SIGNED,
    OPERATION_REMAINDER_UNSIGNED,
    OPERATION_SHIFT_LEFT,
    OPERATION_SHIFT_RIGHT_SIGNED,
    OPERATION_SHIFT_RIGHT_UNSIGNED,
    OPERATION_AND,
    OPERATION_OR,
    OPERATION_XOR,
    OPERATION_EQUAL,
    OPERATION_LESS_SIGNED,
    OPERATION_LESS_UNSIGNED,
};

enum branch_when {
    BRANCH_ALWAYS,
    BRANCH_IF_ZERO,
    BRANCH_IF_NOT_ZERO,
};

/* Labels are numbered, from these two that are always there. Whoever branches back bounds the loop. */
enum {
    LABEL_TRAP,  /* also reached by a division by zero, and by a load from the first page */
    LABEL_GO_ON, /* where the code that is written here ends */
    LABEL_FIRST_FREE,
};

struct branch {
    uint32_t offset, label;
};

struct assembler {
    struct trampoline *trampoline;
    const struct assembler_cpu *cpu;
    uint64_t counters;
    VEC(uint32_t) labels;
    VEC(struct branch) branches;
    unsigned accumulator_slot; /* the slot that it is known to equal, plus one */
};

enum counting {
    COUNT_FIRST,
    COUNT_FIRST_WITH_NUMBER,
    COUNT_BY_TICKET, /* a hit that is taken out before assemble_ticket has the count 0 */
};

/* For a trampoline that has been placed. If `counters` is not 0, the hit is counted there. */
void assembler_begin(struct assembler *assembler, struct trampoline *trampoline, uint64_t counters,
                     enum counting counting);

/* Always to be called: it frees the assembler. */
bool assembler_finish(struct assembler *assembler, const struct memory *memory, struct error *err);

/* These set the accumulator. */
void assemble_constant(struct assembler *assembler, uint64_t value);
bool assemble_register(struct assembler *assembler, const struct register_info *info); /* false if out of reach */
void assemble_hit_number(struct assembler *assembler);
void assemble_ticket(struct assembler *assembler); /* counts the hit in the first line, and gives that count */
void assemble_thread_word(struct assembler *assembler,
                          int32_t offset); /* 32 bits, within 4 KiB of the thread pointer */
void assemble_fetch(struct assembler *assembler, unsigned slot);

/* These change it. */
void assemble_operation(struct assembler *assembler, unsigned left_slot, enum operation operation);
void assemble_extension(struct assembler *assembler, unsigned bits, bool is_signed);
void assemble_load(struct assembler *assembler, unsigned size);

void assemble_store(struct assembler *assembler, unsigned slot);
void assemble_write(struct assembler *assembler, unsigned address_slot); /* 8 bytes, at any alignment */
void assemble_branch(struct assembler *assembler, enum branch_when when, unsigned label);

/* Reserves `count` labels, and returns the first. */
unsigned assembler_new_labels(struct assembler *assembler, size_t count);
void assembler_bind(struct assembler *assembler, unsigned label);
