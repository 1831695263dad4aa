/* Which instructions a table speaks of. Compact unwind, EHABI and some FDEs describe only a function's body. */
#include "unwind/verify/private.h"

enum {
    PROLOGUE_ROWS_MAX = 16
};

static struct shape shape_of(struct review *review, const struct flow_point *point)
{
    const struct unwind_abi *abi = review->abi;
    const struct state *state = point->state;
    struct shape shape = {state->registers[abi->sp], value_of(BASE_OTHER, 0), 0};
    for (unsigned i = 0; i < state->slot_count; i++) {
        struct value value = state->slots[i].value;
        unsigned column = value_base(value) == BASE_SIGNED ? abi->lr : value_base(value);
        if (column < UNWIND_COLUMNS && (saved_columns(abi) | COLUMN_BIT(return_column(abi))) & COLUMN_BIT(column))
            shape.saved |= COLUMN_BIT(column);
    }
    /* The frame pointer is whichever register the table ever counts from. */
    for (size_t i = 0; i < min_u64(review->verifier->rows.count, PROLOGUE_ROWS_MAX); i++) {
        const struct unwind_row *row = &review->verifier->rows.items[i];
        if (row->cfa.base != abi->sp && row->cfa.base < UNWIND_PC) {
            if (value_is_fixed(abi, state->registers[row->cfa.base]))
                shape.fp = state->registers[row->cfa.base];
            break;
        }
    }
    return shape;
}

static bool same_shape(struct shape a, struct shape b)
{
    return value_equal(a.sp, b.sp) && value_equal(a.fp, b.fp) && a.saved == b.saved;
}

static bool is_fuller(const struct unwind_abi *abi, struct shape a, struct shape b)
{
    if (a.saved != b.saved)
        return __builtin_popcountll(a.saved) > __builtin_popcountll(b.saved);
    if (value_is_fixed(abi, a.fp) != value_is_fixed(abi, b.fp))
        return value_is_fixed(abi, a.fp);
    if (value_base(a.sp) != abi->sp || value_base(b.sp) != abi->sp)
        return value_base(b.sp) == abi->sp;
    return value_offset(a.sp) < value_offset(b.sp);
}

static bool is_in_body(const struct review *review, struct shape shape)
{
    for (unsigned i = 0; i < review->shape_count; i++)
        if (same_shape(review->body[i], shape))
            return true;
    return false;
}

/* The compiler wraps a call to an outlined fragment in a save of lr that it never describes. */
static bool is_outlining_artifact(struct review *review, const struct flow_point *point)
{
    if (!point->borrows_lr || review->entry->method == UNWIND_BY_PDATA)
        return false;
    const struct unwind_row *row = review_row_at(review, point->address);
    uint64_t call = point->control == CONTROL_CALL ? point->address : point->address - 4;
    return row->start < call && row_return_rule(review->abi, row).kind == RULE_SAME;
}

/* The body is found from the code alone. Were it "where the table agrees", a wrong size would pass. */
void find_body(void *context, const struct flow_point *point)
{
    struct review *review = context;
    if (point->is_departure || is_outlining_artifact(review, point) || (review->has_calls && !point->is_plain_call))
        return;
    struct shape shape = shape_of(review, point);
    if (point->is_plain_call) {
        if (!review->has_calls)
            review->shape_count = 0;
        review->has_calls = true;
        if (review->shape_count < SHAPES_MAX && !is_in_body(review, shape))
            review->body[review->shape_count++] = shape;
    } else if (!review->shape_count || is_fuller(review->abi, shape, review->body[0])) {
        review->body[0] = shape;
        review->shape_count = 1;
    }
}

/* Whether the format says anything of an instruction that is not a call. */
bool has_claim(struct review *review, const struct flow_point *point)
{
    unsigned sp = review->abi->sp;
    if (is_outlining_artifact(review, point) ||
        (point->skipped && !value_equal(point->skipped->registers[sp], point->state->registers[sp])))
        return false;
    if (!review->entry->body_only)
        return true;
    /* Wherever an FDE changes its row, it speaks of that very instruction. */
    if (point->address != review->entry->start && point->address == review_row_at(review, point->address)->start)
        return true;
    /* An FDE of this kind may put off its second row until the whole prologue, probes included, has run. */
    bool awaits_row = review->verifier->rows.count > 1 && point->address < review->verifier->rows.items[0].end;
    return !awaits_row && is_in_body(review, shape_of(review, point));
}
