/* Judges one table entry against its function's code. */
#include "base/search.h"
#include "unwind/verify/private.h"

enum {
    ROWS_MAX = 1 << 18,
    /* One mismatch is kept for each saved register, under its column, and one for each of these. */
    KEY_STACK_POINTER = UNWIND_COLUMNS,
    KEY_RETURN_ADDRESS,
    KEY_SIGNING,
    KEYS,
};

const struct unwind_row *review_row_at(struct review *review, uint64_t address)
{
    const struct unwind_row *row = review->last_row, *rows = review->verifier->rows.items;
    if (row && address >= row->start && address < row->end)
        return row;
    size_t after = COUNT_LEADING(i, review->verifier->rows.count, rows[i].start <= address);
    return review->last_row = &rows[after ? after - 1 : 0];
}

/* The machine frame is where the table first says it is, and must stay there. If the function stored the interrupted
 * sp itself, that is the value to find. */
static void find_machine_frame(void *context, const struct flow_point *point)
{
    struct review *review = context;
    const struct unwind_abi *abi = review->abi;
    const struct state *state = point->state;
    if (point->address != review->machine_frame->start || point->is_arrival)
        return;
    struct value cfa = row_cfa(abi, review->machine_frame, point->address, state);
    review->frame_pc_slot = row_answer(abi, review->machine_frame, point->address, state, cfa, UNWIND_PC).address;
    for (unsigned i = 0; i < state->slot_count; i++)
        if (value_base(state->slots[i].value) == abi->sp && value_offset(state->slots[i].value) >= 0 &&
            !value_equal(review->frame_sp, cfa))
            review->frame_sp = state->slots[i].value;
}

static void note_mismatch(struct review *review, unsigned key, enum fault fault, const struct flow_point *point,
                          const struct state *state)
{
    if (!review->mismatches)
        review->mismatches = xcalloc(KEYS, sizeof *review->mismatches);
    struct mismatch *mismatch = &review->mismatches[key];
    if (!mismatch->count++ || point->address < mismatch->address) {
        mismatch->fault = fault;
        mismatch->columns = key < UNWIND_COLUMNS ? COLUMN_BIT(key) : 0;
        mismatch->address = point->address;
        mismatch->previous = review->next_address == point->address ? review->previous_address : 0;
        mismatch->row = review_row_at(review, point->address);
        mismatch->state = *state;
        mismatch->frame_pc_slot = review->frame_pc_slot;
        mismatch->frame_sp = review->frame_sp;
    }
    review->found |= COLUMN_BIT(key);
}

static bool is_decided(struct review *review, const struct flow_point *point, struct value value)
{
    if (value_base(value) != BASE_UNKNOWN)
        return true;
    if (!point->is_arrival)
        leave_unchecked(review->verdict, UNCHECKED_UNKNOWN_VALUE, point->address);
    return false;
}

/* A function that keeps no calling convention, or never returns, may destroy a register unsaved, and then no table
 * could be right. */
static bool is_recoverable(const struct review *review, const struct state *state, unsigned column)
{
    return state_slot_of(review->abi, state, column) ||
           (review->summary->returns && review->summary->restored & COLUMN_BIT(column) &&
            state_register_of(review->abi, state, column) != UNWIND_NONE);
}

static void check_registers(struct review *review, const struct flow_point *point, const struct state *state,
                            const struct unwind_row *row, struct value cfa, uint64_t columns)
{
    for (; columns; columns &= columns - 1) {
        unsigned column = __builtin_ctzll(columns), kind = row->rules[column].kind;
        if (kind <= RULE_UNDEFINED && value_is_entry(state->registers[column], column))
            continue;
        if (kind == RULE_UNDEFINED) {
            if (state_slot_of(review->abi, state, column) && review->summary->returns)
                note_mismatch(review, column, FAULT_REGISTER, point, state);
            continue;
        }
        struct value value = row_answer(review->abi, row, point->address, state, cfa, column).value;
        if (value_restores(review->abi, value, column) || (kind == RULE_SAME && !is_recoverable(review, state, column)))
            continue;
        if (is_decided(review, point, value))
            note_mismatch(review, column, FAULT_REGISTER, point, state);
    }
}

static void check_machine_frame(struct review *review, const struct flow_point *point, const struct state *state,
                                const struct unwind_row *row)
{
    const struct unwind_abi *abi = review->abi;
    struct value cfa = row_cfa(abi, row, point->address, state);
    struct value slot = row_answer(abi, row, point->address, state, cfa, UNWIND_PC).address;
    struct value sp = row_answer(abi, row, point->address, state, cfa, abi->sp).value;
    if (!row->interrupted || !is_decided(review, point, slot) || !is_decided(review, point, review->frame_pc_slot))
        return;
    bool sp_is_wrong = value_base(review->frame_sp) != BASE_UNKNOWN && !value_equal(sp, review->frame_sp);
    bool has_whole_context = row->rules[0].kind != RULE_SAME;
    if (!value_equal(slot, review->frame_pc_slot) || sp_is_wrong)
        note_mismatch(review, KEY_STACK_POINTER, FAULT_MACHINE_FRAME, point, state);
    else if (!has_whole_context)
        check_registers(review, point, state, row, cfa, saved_columns(abi) | COLUMN_BIT(abi->lr));
}

static void check_state(struct review *review, const struct flow_point *point, const struct state *state)
{
    const struct unwind_abi *abi = review->abi;
    const struct unwind_row *row = review_row_at(review, point->address);
    if (review->machine_frame) {
        check_machine_frame(review, point, state, row);
        return;
    }
    if (row_return_rule(abi, row).kind == RULE_UNDEFINED) { /* the outermost frame, unless it returns */
        if (point->control == CONTROL_RETURN && review->summary->returns)
            note_mismatch(review, KEY_RETURN_ADDRESS, FAULT_RETURN_ADDRESS, point, state);
        return;
    }
    struct value cfa = row_cfa(abi, row, point->address, state);
    struct value sp = row_answer(abi, row, point->address, state, cfa, abi->sp).value;
    if (!is_decided(review, point, sp))
        return;
    /* The table of a context switch describes the context that it goes to. */
    bool has_left_stack = !value_is_stack(abi, state->registers[abi->sp]) && !review->summary->returns;
    if (!value_is_stack(abi, cfa) && (has_left_stack || row->rules[abi->sp].kind != RULE_SAME)) {
        leave_unchecked(review->verdict, UNCHECKED_SWITCHES_STACK, point->address);
        return;
    }
    if (!value_equal(sp, caller_sp(abi))) { /* all else is then wrong too, and would only be noise */
        note_mismatch(review, KEY_STACK_POINTER, FAULT_STACK_POINTER, point, state);
        return;
    }
    struct value return_address = row_answer(abi, row, point->address, state, cfa, UNWIND_PC).value;
    if (is_decided(review, point, return_address)) {
        if (!value_restores(abi, return_address, return_column(abi)))
            note_mismatch(review, KEY_RETURN_ADDRESS, FAULT_RETURN_ADDRESS, point, state);
        else if (!row->body_only && row->return_is_signed != (value_base(return_address) == BASE_SIGNED))
            note_mismatch(review, KEY_SIGNING, FAULT_SIGNING, point, state);
    }
    /* Go's convention has no callee-saved registers. Its linker puts its own functions, and no C, in .debug_frame. */
    if (!review->verifier->has_go || !review->entry->in_debug_frame)
        check_registers(review, point, state, row, cfa, saved_columns(abi));
}

static void check_point(void *context, const struct flow_point *point)
{
    struct review *review = context;
    const struct unwind_abi *abi = review->abi;
    if (point->is_departure) {
        note_departure(review, point);
        return;
    }
    if (point->is_plain_call) { /* an unwinder meets this frame after the callee has done its worst */
        struct state during = *point->state;
        machine_run(&(struct machine){.abi = abi}, &(struct operation){.kind = OP_CALL, .reg = EFFECT_NONE}, &during);
        check_state(review, point, &during);
    } else if (has_claim(review, point)) {
        check_state(review, point, point->state);
    }
    review->previous_address = point->address;
    review->next_address = point->control == CONTROL_NEXT && !point->is_arrival ? point->address + point->size : 0;
}

static void report_mismatches(struct review *review)
{
    struct verdict *verdict = review->verdict;
    for (unsigned turn = 0; turn < KEYS; turn++) {
        unsigned key = (KEY_STACK_POINTER + turn) % KEYS;
        if (!(review->found & COLUMN_BIT(key)))
            continue;
        struct mismatch *mismatch = &review->mismatches[key];
        for (unsigned column = key + 1; column < UNWIND_COLUMNS; column++) {
            if (review->found & COLUMN_BIT(column) && review->mismatches[column].address == mismatch->address) {
                mismatch->columns |= COLUMN_BIT(column);
                mismatch->count = max_u64(mismatch->count, review->mismatches[column].count);
                review->found &= ~COLUMN_BIT(column);
            }
        }
        struct finding *finding =
            add_finding(review->verifier, review->entry, verdict, mismatch->fault, mismatch->address, NULL, NULL, NULL);
        char text[INSTRUCTION_TEXT_MAX];
        bool thumb = entry_is_thumb(review->verifier->image, review->entry);
        finding->count = mismatch->count;
        if (mismatch->previous && !review->entry->body_only)
            finding->previous = xstrdup(flow_text(review->verifier->flow, mismatch->previous, thumb, text));
        word_mismatch(review->verifier, review->entry, mismatch, finding);
    }
}

static enum unchecked_reason reason_to_abstain(const struct review *review)
{
    const struct flow_summary *summary = review->summary;
    if (review->machine_frame)
        return CHECKED;
    if (summary->switches_stack)
        return UNCHECKED_SWITCHES_STACK;
    if (!summary->returns && (summary->returns_elsewhere || summary->moves_sp))
        return UNCHECKED_SHARES_FRAME;
    return CHECKED;
}

static void collect_row(void *context, const struct unwind_row *row)
{
    struct verifier *verifier = context;
    if (verifier->rows.count <= ROWS_MAX)
        VEC_PUSH(&verifier->rows, *row);
}

static bool read_rows(struct review *review)
{
    struct verdict *verdict = review->verdict;
    struct verifier *verifier = review->verifier;
    const struct unwind_entry *entry = review->entry;
    struct error err;
    verifier->rows.count = 0;
    if (!table_each_row(verifier->table, entry, collect_row, verifier, &err)) {
        if (has_needless_sve_code(verifier->image, entry))
            add_finding(verifier, entry, verdict, FAULT_ENCODING, entry->start, err.text, "it has no SVE instruction",
                        "an unwinder takes other bytes for SVE saves, so sp and registers come out wrong");
        else if (err.kind == ERROR_MALFORMED)
            add_finding(verifier, entry, verdict, FAULT_ENCODING, entry->start, err.text,
                        "the entry was not compared with it",
                        "an unwinder cannot use this entry, so a backtrace stops here or guesses");
        leave_unchecked(verdict, UNCHECKED_BAD_ENTRY, entry->start);
        return false;
    }
    review->restores_context = entry->is_signal_frame;
    VEC_EACH (row, &verifier->rows) {
        bool loads_pc = row->interrupted && row->rules[UNWIND_PC].kind == RULE_AT;
        if (loads_pc && entry->method == UNWIND_BY_PDATA && !review->machine_frame)
            review->machine_frame = row;
        review->restores_context |=
            entry->method == UNWIND_BY_EHABI && row->cfa.kind == RULE_AT && row->rules[0].kind == RULE_AT;
    }
    if (verifier->rows.count && verifier->rows.count <= ROWS_MAX)
        return true;
    leave_unchecked(verdict, verifier->rows.count ? UNCHECKED_TOO_LARGE : UNCHECKED_BAD_ENTRY, entry->start);
    return false;
}

static void review_code(struct review *review)
{
    struct verdict *verdict = review->verdict;
    static const enum unchecked_reason gap_reasons[] = {
        [FLOW_COMPLETE] = CHECKED,
        [FLOW_NO_CODE] = UNCHECKED_NO_CODE,
        [FLOW_TOO_LARGE] = UNCHECKED_TOO_LARGE,
        [FLOW_UNDECODABLE] = UNCHECKED_UNDECODABLE,
        [FLOW_UNREACHED] = UNCHECKED_UNREACHED,
    };
    struct flow *flow = review->verifier->flow;
    enum unchecked_reason reason = follow_function(review);
    if (review->restores_context && !behaves_as_called(review->summary))
        reason = UNCHECKED_TRAMPOLINE;
    if (reason == CHECKED)
        reason = reason_to_abstain(review);
    if (reason != CHECKED) {
        leave_unchecked(verdict, reason, review->entry->start);
        return;
    }
    if (review->entry->body_only)
        flow_visit(flow, find_body, review);
    if (review->machine_frame)
        flow_visit(flow, find_machine_frame, review);
    flow_visit(flow, check_point, review);
    report_mismatches(review);
    leave_unchecked(verdict, gap_reasons[review->summary->gap], review->summary->gap_address);
    if (review->summary->belies_assumption)
        leave_unchecked(verdict, UNCHECKED_UNKNOWN_ENTRY, review->entry->start);

    free(review->mismatches);
}

void verify_entry(struct verifier *verifier, const struct unwind_entry *entry, struct verdict *verdict)
{
    struct review review = {
        .verifier = verifier,
        .abi = verifier->abi,
        .entry = entry,
        .verdict = verdict,
        .frame_pc_slot = value_of(BASE_UNKNOWN, 0),
        .frame_sp = value_of(BASE_UNKNOWN, 0),
    };
    if (check_machine_frame_rule(verifier, entry, verdict) && read_rows(&review))
        review_code(&review);
}

void verify_missing_entry(struct verifier *verifier, const struct image_function *function, struct verdict *verdict)
{
    struct unwind_entry entry = {
        .start = function->start, .end = function->end, .method = UNWIND_BY_LEAF, .end_is_guess = true};
    struct unwind_row row;
    row_at_entry(verifier->abi->cpu, UNWIND_BY_LEAF, &row);
    verifier->rows.count = 0;
    VEC_PUSH(&verifier->rows, row);
    review_code(&(struct review){.verifier = verifier, .abi = verifier->abi, .entry = &entry, .verdict = verdict});
}
