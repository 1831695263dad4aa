#include "unwind/tables/undo.h"

void undo_begin(struct undo *undo, enum cpu cpu, enum unwind_method method, struct unwind_row *row)
{
    row_at_entry(cpu, method, row);
    unsigned sp = unwind_abi(cpu)->sp;
    *undo = (struct undo){.row = row, .sp_column = sp, .base = sp};
}

static int32_t narrow(struct undo *undo, int64_t offset)
{
    undo->is_too_complex |= offset < INT32_MIN || offset > INT32_MAX;
    return (int32_t)offset;
}

void undo_load(struct undo *undo, unsigned column, int64_t offset)
{
    if (column != UNWIND_NONE)
        undo->row->rules[column] = rule_at(undo->base, narrow(undo, undo->offset + offset));
}

/* A row can follow one pointer: the CFA becomes the loaded value, and later steps count from it. */
void undo_set_sp(struct undo *undo, unsigned column, int64_t offset)
{
    struct unwind_row *row = undo->row;
    bool is_loaded = row->rules[column].kind == RULE_AT;
    undo->is_too_complex |= row->cfa.kind == RULE_AT;
    if (is_loaded)
        row->cfa = row->rules[column];
    undo->base = is_loaded ? UNWIND_CFA : column;
    undo->offset = offset;
    row->rules[undo->sp_column] = (struct unwind_rule){.kind = RULE_SAME};
}

bool undo_finish(struct undo *undo, struct error *err)
{
    struct unwind_row *row = undo->row;
    if (undo->base != UNWIND_CFA) {
        row->cfa = rule_value(undo->base, narrow(undo, undo->offset));
        for (struct unwind_rule *rule = row->rules; rule < row->rules + UNWIND_COLUMNS; rule++)
            if (rule->kind == RULE_AT && rule->base == undo->base)
                *rule = rule_at(UNWIND_CFA, narrow(undo, rule->offset - undo->offset));
    } else if (undo->offset) {
        row->rules[undo->sp_column] = rule_value(UNWIND_CFA, narrow(undo, undo->offset));
    }
    return !undo->is_too_complex ||
           fail(err, ERROR_UNSUPPORTED, "the unwind codes reload sp twice, or move it by over 2 GB");
}
