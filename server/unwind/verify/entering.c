/* How an entry's code is entered: by a call, or by a jump from a function whose frame is built. */
#include "unwind/verify/private.h"

static bool advise_contradicts(void *context, uint64_t address, const struct state *state)
{
    struct review *review = context;
    return row_contradicts(review->abi, review_row_at(review, address), address, state);
}

static bool advise_describes(void *context, uint64_t address, struct state *state)
{
    struct review *review = context;
    const struct handover *handover = map_get(&review->verifier->handovers, address);
    if (handover)
        *state = handover->state;
    return handover || state_of_row(review->abi, review_row_at(review, address), address, state);
}

static bool is_other_functions_part(struct image *image, uint64_t function, uint64_t part)
{
    const struct image_symbol *parent = image_symbol_at(image, function), *child = image_symbol_at(image, part);
    return parent && child && strstr(child->name, ".cold") && !starts_with(child->name, parent->name);
}

/* Whether the row is right about the saved registers too. Frames of one size differ only in those. */
static bool row_fits(const struct unwind_abi *abi, const struct unwind_row *row, uint64_t pc, const struct state *state)
{
    struct value cfa = row_cfa(abi, row, pc, state);
    for (uint64_t columns = saved_columns(abi); columns; columns &= columns - 1) {
        unsigned column = __builtin_ctzll(columns);
        if (state_slot_of(abi, state, column) || row->rules[column].kind == RULE_AT)
            if (!value_restores(abi, row_answer(abi, row, pc, state, cfa, column).value, column))
                return false;
    }
    return !row_contradicts(abi, row, pc, state);
}

/* gcc gives an impossible case, or what follows a call that never returns, an empty cold part, whose address is that of
 * some other function's. So of several functions that jump to one place, the one that the table there agrees with is
 * taken for the parent. */
static void record_handover(struct verifier *verifier, uint64_t from, const struct unwind_entry *to,
                            const struct flow_point *point)
{
    struct unwind_row row;
    bool agrees = point->target == to->start &&
                  table_row_at(verifier->table, point->target, &row, &(struct error){0}) == TABLE_FOUND &&
                  row_fits(verifier->abi, &row, point->target, point->state);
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

void note_departure(struct review *review, const struct flow_point *point)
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

bool behaves_as_called(const struct flow_summary *summary)
{
    return summary->returns && !summary->returns_elsewhere && !summary->moves_sp && !summary->switches_stack;
}

/* Where the table changes just after a call, the call is taken not to return. If the code there then fails to return
 * properly, but does when the call is let return, it was the table that was wrong. */
static void follow_request(struct review *review, const struct flow_request *request)
{
    struct flow *flow = review->verifier->flow;
    review->advisor.calls_return = false;
    review->summary = flow_follow(flow, request);
    if (!review->summary->belies_assumption || request->start_is_assumed || !request->advisor)
        return;
    review->advisor.calls_return = true;
    if (!behaves_as_called(flow_follow(flow, request))) {
        review->advisor.calls_return = false;
        flow_follow(flow, request);
    }
}

static bool has_uncertain_end(struct image *image, const struct unwind_entry *entry)
{
    const struct image_function *function = image_function_at(image, entry->start);
    return entry->end_is_guess || (entry->method == UNWIND_BY_EHABI && (!function || function->start != entry->start));
}

/* A first row that describes a frame is either a fault or the mark of a fragment, such as a cold part, a PLT or a
 * lazy binder. A fragment starts with its parent's state, if a parent has been seen, and else with the table's. */
enum unchecked_reason follow_function(struct review *review)
{
    struct verifier *verifier = review->verifier;
    const struct unwind_entry *entry = review->entry;
    const struct unwind_row *first = &verifier->rows.items[0];
    review->advisor =
        (struct flow_advisor){.contradicts = advise_contradicts, .describes = advise_describes, .context = review};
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
        follow_request(review, &request);
        if (!looks_called || !(review->summary->moves_sp || review->summary->returns_elsewhere))
            return CHECKED;
        request.start = NULL;
    }
    follow_request(review, &request);
    bool saves_lr_twice = review->summary->saves_lr && row_return_rule(review->abi, first).kind == RULE_AT;
    if (looks_called || review->machine_frame || saves_lr_twice || (is_exported && !entry->is_fragment) ||
        behaves_as_called(review->summary) || row_return_rule(review->abi, first).kind == RULE_UNDEFINED)
        return CHECKED;
    struct state start;
    if (!state_of_row(review->abi, first, entry->start, &start))
        return UNCHECKED_UNKNOWN_ENTRY;
    request.start = &start;
    request.start_is_assumed = true;
    follow_request(review, &request);
    return CHECKED;
}
