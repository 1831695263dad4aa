/* Runs one function of an image in Unicorn and keeps the thread's state at each instruction. It shares nothing with
 * the checker's analysis: calls are skipped, and conditional jumps are steered so as to reach as much as possible. */
#pragma once

#include "base/map.h"
#include "base/vec.h"
#include "image/image.h"
#include "tests/harness/emulator.h"
#include "unwind/tables/table.h"

struct snapshot {
    uint64_t registers[UNWIND_COLUMNS];
    bool is_call; /* then the scratch registers are already destroyed */
    uint64_t stack_start;
    size_t stack_size;
    uint8_t *stack;
};

struct tracer {
    struct image *image;
    struct emulator emulator;
    struct decoder decoder;
    uint64_t random;
    struct image_function function;
    uint64_t caller[UNWIND_COLUMNS]; /* what a correct unwinder recovers */
    VEC(struct snapshot) snapshots;
    bool has_calls;
    bool keeps_only_returns; /* drop each run that does not end by giving the caller its registers back */
    struct map visits;       /* how often each instruction has run */
    uint64_t lowest_sp, next_address, resume_address;
    unsigned steps_left;
};

void tracer_open(struct tracer *tracer, struct image *image, uint64_t seed);
void tracer_close(struct tracer *tracer);

/* Replaces the snapshots. */
void tracer_run(struct tracer *tracer, const struct image_function *function);

bool row_is_correct(const struct tracer *tracer, const struct unwind_row *row, const struct snapshot *snapshot);

/* Whether `table` gives back the caller's sp, pc and saved registers from a snapshot. */
bool unwinds_correctly(const struct tracer *tracer, struct unwind_table *table, const struct snapshot *snapshot);

uint64_t next_random(uint64_t *state);
