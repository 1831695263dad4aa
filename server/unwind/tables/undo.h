/* EHABI and ARM64 PE describe a frame as steps that undo its prologue. This turns such steps into a row. */
#pragma once

#include "base/error.h"
#include "unwind/tables/row.h"

struct undo {
    struct unwind_row *row;
    unsigned sp_column;
    unsigned base; /* the stack pointer so far is this column, or the CFA, plus `offset` */
    int64_t offset;
    bool is_too_complex;
};

void undo_begin(struct undo *undo, enum cpu cpu, enum unwind_method method, struct unwind_row *row);

/* Loads a register, or nothing for UNWIND_NONE, from the stack pointer plus `offset`. */
void undo_load(struct undo *undo, unsigned column, int64_t offset);

/* The stack pointer becomes a register, as restored so far, plus `offset`. Naming sp takes up what it last loaded. */
void undo_set_sp(struct undo *undo, unsigned column, int64_t offset);

bool undo_finish(struct undo *undo, struct error *err);
