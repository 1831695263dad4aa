/* DWARF expressions, as call frame information may use them. */
#pragma once

#include "base/error.h"
#include "base/memory.h"
#include "unwind/tables/row.h"

struct dwarf_inputs {
    enum cpu cpu;
    const uint64_t *values; /* by column, UNWIND_PC included */
    uint64_t known;         /* a bit for each of those that may be read */
    const struct memory *memory;
    uint64_t slide;
};

/* Evaluates the expression of one of a row's rules. `cfa` is NULL for the rule of the CFA itself; any other starts
 * with it on the stack. For RULE_AT_EXPRESSION the result is the address. Takes a bounded number of steps. */
bool dwarf_evaluate(const struct dwarf_inputs *inputs, const uint8_t *expressions, struct unwind_rule rule,
                    const uint64_t *cfa, uint64_t *result, struct error *err);
