/* Judges one table entry against its function's code. */
#include "image/search.h"
#include "unwind/verify_private.h"

enum {
    SHAPES_MAX = 8,
    ROWS_MAX = 1 << 18,
    /* One mismatch is kept for each saved register, under its column, and one for each of these. */
    KEY_STACK_POINTER = UNWIND_COLUMNS,
    KEY_RETURN_ADDRESS,
    KEY_SIGNING,
    KEYS,
};

/* How much of its frame a function has built. */
struct shape {
    struct value sp, fp;
    uint64_t saved;
};

struct review {
    struct verifier *verifier;
    const struct unwind_abi *abi;
    const struct unwind_entry *entry;
    struct verdict *verdict;
    struct flow_advisor advisor;
    const struct flow_summary *summary;
    const struct unwind_row *last_row;
    uint64_t previous_address, next_address; /* of the point visited last, and after it */

    struct shape body[SHAPES_MAX]; /* the shapes at calls; in a leaf, the fullest one */
    unsigned shape_count;
    bool has_calls;

    bool restores_context; /* as a signal trampoline's table does */

    const struct unwind_row *machine_frame; /* the first row that has one */
    struct value frame_pc_slot, frame_sp;

    bool has_loose_end;
    uint64_t found; /* a bit for each mismatch in use */
    struct mismatch *mismatches;
};

static const struct unwind_row *row_at(struct review *review, uint64_t address)
{
    const struct unwind_row *row = review->last_row, *rows = review->verifier->rows.items;
    if (row && address >= row->start && address < row->end)
        return row;
    size_t after = count_up_to(rows, review->verifier->rows.count, sizeof *rows, address);
    return review->last_row = &rows[after ? after - 1 : 0];
}

static bool advise_contradicts(void *context, uint64_t address, const struct state *state)
{
    struct review *review = context;
    return row_contradicts(review->abi, row_at(review, address), address, state);
}

static bool advise_describes(void *context, uint64_t address, struct state *state)
{
    struct review *review = context;
    const struct handover *handover = map_get(&review->verifier->handovers, address);
    if (handover)
        *state = handover->state;
    return handover || state_of_row(review->abi, row_at(review, address), address, state);
}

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
    VEC_EACH (row, &review->verifier->rows) {
        if (row->cfa.base != abi->sp && row->cfa.base < UNWIND_PC) {
            if (value_is_fixed(abi, state->registers[row->cfa.base]))
                shape.fp = state->registers[row->cfa.base];
            break;
        }
        if (row - review->verifier->rows.items == 16)
            break;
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
    return point->borrows_lr && review->entry->method != UNWIND_BY_PDATA &&
           row_return_rule(review->abi, row_at(review, point->address)).kind == RULE_SAME;
}

/* The body is found from the code alone. Were it "where the table agrees", a wrong size would pass. */
static void find_body(void *context, const struct flow_point *point)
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
        mismatch->row = row_at(review, point->address);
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
    const struct unwind_row *row = row_at(review, point->address);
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
    check_registers(review, point, state, row, cfa, saved_columns(abi));
}

static bool is_other_functions_part(struct image *image, uint64_t function, uint64_t part)
{
    const struct image_symbol *parent = image_symbol_at(image, function), *child = image_symbol_at(image, part);
    return parent && child && strstr(child->name, ".cold") && !starts_with(child->name, parent->name);
}

/* gcc gives an impossible case an empty cold part, whose address is that of some other function's. So of several
 * functions that jump to one place, the one that the table there agrees with is taken for the parent. */
static void record_handover(struct verifier *verifier, uint64_t from, const struct unwind_entry *to,
                            const struct flow_point *point)
{
    struct unwind_row row;
    bool agrees = point->target == to->start &&
                  table_row_at(verifier->table, point->target, &row, &(struct error){0}) == TABLE_FOUND &&
                  !row_contradicts(verifier->abi, &row, point->target, point->state);
    if (!agrees && is_other_functions_part(verifier->image, from, point->target))
        return;
    struct handover *handover = map_get(&verifier->handovers, point->target);
    bool is_shared = handover && (handover->is_shared || handover->from != from);
    if (!handover || (agrees && !handover->agrees)) {
        if (!handover)
            map_put(&verifier->handovers, point->target, handover = xcalloc(1, sizeof *handover));
        *handover = (struct handover){.state = *point->state, .from = from, .agrees = agrees};
        VEC_PUSH(&verifier->handed_over, point->target);
    }
    handover->is_shared = is_shared;
}

/* Whether control goes on, within the same function, to code that no entry covers. */
static bool is_loose_end(struct review *review, const struct flow_point *point, bool has_frame)
{
    struct image *image = review->verifier->image;
    const struct image_function *function = image_function_at(image, point->address);
    bool is_in_function = function && point->target > function->start && point->target < function->end;
    bool has_true_size = is_in_function && image->format == IMAGE_ELF && function->start == review->entry->start;
    /* Around a system call that makes a thread, glibc leaves a hole on purpose. */
    if (point->control == CONTROL_SYSTEM_CALL || flow_is_system_call(review->verifier->flow, point->target))
        return false;
    if (point->control == CONTROL_JUMP)
        return is_in_function && (has_frame || has_true_size);
    return has_frame || has_true_size || !point->is_padding;
}

static void note_departure(struct review *review, const struct flow_point *point)
{
    struct verifier *verifier = review->verifier;
    const struct unwind_abi *abi = review->abi;
    bool is_signed = abi->lr != UNWIND_NONE && value_base(point->state->registers[abi->lr]) == BASE_SIGNED;
    bool has_frame = is_signed || !value_is_entry(point->state->registers[abi->sp], abi->sp);
    struct unwind_entry entry;
    if (point->is_assumed || review->machine_frame || review->entry->method == UNWIND_BY_COMPACT ||
        review->entry->method == UNWIND_BY_EHABI)
        return;
    if (table_entry_at(verifier->table, point->target, &entry, &(struct error){0}) != TABLE_NONE) {
        if (has_frame && !review->entry->body_only)
            record_handover(verifier, review->entry->start, &entry, point);
    } else if (!review->has_loose_end && (has_frame || review->entry->method == UNWIND_BY_DWARF) &&
               is_loose_end(review, point, has_frame)) {
        review->has_loose_end = true;
        report_loose_end(verifier, review->entry, point->address, point->target, review->verdict);
    }
}

/* Whether the format says anything of an instruction that is not a call. */
static bool has_claim(struct review *review, const struct flow_point *point)
{
    unsigned sp = review->abi->sp;
    if (is_outlining_artifact(review, point) ||
        (point->skipped && !value_equal(point->skipped->registers[sp], point->state->registers[sp])))
        return false;
    if (!review->entry->body_only)
        return true;
    /* Wherever an FDE changes its row, it speaks of that very instruction. */
    if (point->address != review->entry->start && point->address == row_at(review, point->address)->start)
        return true;
    /* An FDE of this kind may put off its second row until the whole prologue, probes included, has run. */
    bool awaits_row = review->verifier->rows.count > 1 && point->address < review->verifier->rows.items[0].end;
    return !awaits_row && is_in_body(review, shape_of(review, point));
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

static bool behaves_as_called(const struct flow_summary *summary)
{
    return summary->returns && !summary->returns_elsewhere && !summary->moves_sp && !summary->switches_stack;
}

static bool has_uncertain_end(struct image *image, const struct unwind_entry *entry)
{
    const struct image_function *function = image_function_at(image, entry->start);
    return entry->end_is_guess || (entry->method == UNWIND_BY_EHABI && (!function || function->start != entry->start));
}

/* A first row that describes a frame is either a fault or the mark of a fragment, such as a cold part, a PLT or a
 * lazy binder. A fragment starts with its parent's state, if a parent has been seen, and else with the table's. */
static enum unchecked_reason follow(struct review *review)
{
    struct verifier *verifier = review->verifier;
    const struct unwind_entry *entry = review->entry;
    const struct unwind_row *first = &verifier->rows.items[0];
    review->advisor = (struct flow_advisor){advise_contradicts, advise_describes, review};
    struct flow_request request = {
        .function = {entry->start, entry->end, entry_is_thumb(verifier->image, entry)},
        .end_is_guess = has_uncertain_end(verifier->image, entry),
        .entry = entry,
        .advisor = entry->body_only || review->machine_frame ? NULL : &review->advisor,
    };
    const struct handover *handover = map_get(&verifier->handovers, entry->start);
    const struct image_symbol *symbol = image_symbol_at(verifier->image, entry->start);
    bool is_exported = symbol && symbol->address == entry->start && symbol->is_global;
    bool looks_called =
        entry->method != UNWIND_BY_DWARF ? !entry->is_fragment : row_is_at_entry(review->abi, first, entry->start);
    if (handover && !is_exported && !(looks_called && handover->is_shared) && !review->machine_frame) {
        request.start = &handover->state;
        review->summary = flow_follow(verifier->flow, &request);
        if (!looks_called || !(review->summary->moves_sp || review->summary->returns_elsewhere))
            return CHECKED;
        request.start = NULL;
    }
    review->summary = flow_follow(verifier->flow, &request);
    bool saves_lr_twice = review->summary->saves_lr && row_return_rule(review->abi, first).kind == RULE_AT;
    if (looks_called || review->machine_frame || saves_lr_twice || (is_exported && !entry->is_fragment) ||
        behaves_as_called(review->summary) || row_return_rule(review->abi, first).kind == RULE_UNDEFINED)
        return CHECKED;
    struct state start;
    if (!state_of_row(review->abi, first, entry->start, &start))
        return UNCHECKED_UNKNOWN_ENTRY;
    request.start = &start;
    request.start_is_assumed = true;
    review->summary = flow_follow(verifier->flow, &request);
    return CHECKED;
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
        if (err.kind == ERROR_MALFORMED)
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
    enum unchecked_reason reason = follow(review);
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
