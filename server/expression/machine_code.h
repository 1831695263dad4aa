/* Compiles the conditions of a site into the code of a trampoline. That code only ever proves a hit false: one that is
 * true, or that it cannot evaluate, traps and is left to the interpreter. */
#pragma once

#include "arch/trampoline/trampoline.h"
#include "expression/capture_code.h"

/* A hit matters if `filter` is true, and then any of `conditions`. Either may be absent. */
struct site_conditions {
    const struct bytecode *filter;
    const struct bytecode *conditions;
    size_t count;
    uint64_t counters; /* where the filter's hits are counted: see assembler.h */

    /* It also matters if any of these is true. They do not go with a filter. */
    const struct bytecode *traced[8];
    size_t traced_count;

    /* A hit that does not matter has this value written to the tape at `counters`. It does not go with a filter. */
    const struct bytecode *recorded;
    int32_t tid_offset; /* see tape_code.h */

    /* Or else this goes to the ring at `counters`, and `traced` has at most the condition for that. */
    struct capture captured;
};

/* Whether it needs the number of the hit. */
bool bytecode_uses_hits(const struct bytecode *code);

/* For a trampoline that has been placed. */
bool machine_code_compile(const struct program *program, const struct site_conditions *conditions,
                          struct trampoline *trampoline, struct error *err);
