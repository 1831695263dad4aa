/* The ways into code that no direct jump leads to: switch cases and landing pads.
 *
 * Nothing records a jump table's length. One that follows its jump, as on armv7, ends where its first case begins.
 * Any other ends where the check before the jump says, or where the function's next table begins, or is read on until
 * it stops making sense. An entry counts only if it points at code that is still unreached, and by the time the true
 * ones are used up there is seldom any. */
#include "unwind/analysis/flow_private.h"

enum {
    TABLE_ENTRIES_MAX = 4096,
    TABLE_MISSES_MAX = 16, /* in a row; real entries can lead out of the function, to its cold part */
    DONORS_MAX = 16,
};

static bool is_reached(const struct flow *flow, uint32_t step)
{
    return step && flow->steps.items[step].block;
}

static void add_landing_pad(void *context, struct image_range calls, uint64_t pad)
{
    struct flow *flow = context;
    if (flow->isa == ISA_THUMB)
        pad &= ~UINT64_C(1);
    if (flow_contains(flow, pad) && flow->budget-- > 0) {
        VEC_PUSH(&flow->pads, (struct landing_pad){calls, pad});
        flow_cell(flow, pad)->is_landing_pad = true;
    }
}

void flow_find_landing_pads(struct flow *flow)
{
    struct error ignored; /* a damaged exception table costs only the pads that it would have named */
    if (flow->request.entry && flow->request.entry->lsda)
        table_each_landing_pad(flow->table, flow->request.entry, add_landing_pad, flow, &ignored);
}

static bool read_entry(struct flow *flow, const struct jump_table *table, unsigned index, uint64_t *target)
{
    const uint8_t *bytes = image_bytes(flow->image, table->address + index * table->size, table->size);
    if (!bytes || flow->budget-- <= 0)
        return false;
    uint64_t entry = load_le(bytes, table->size);
    if (table->is_signed)
        entry = sign_extend(entry, 8 * table->size);
    *target = table->origin + (entry << table->shift);
    if (flow->abi->word == 4)
        *target &= UINT32_MAX - 1;
    return true;
}

static void follow_inline_table(struct flow *flow, const struct jump_table *table, const struct state *state)
{
    uint64_t end = flow->request.function.end, target;
    unsigned count = 0;
    for (; count < TABLE_ENTRIES_MAX; count++) {
        uint64_t address = table->address + count * table->size, after = address + table->size;
        uint32_t step = flow_step_at(flow, address);
        if (after > end || (step && flow->steps.items[step].is_join) || !read_entry(flow, table, count, &target) ||
            !flow_contains(flow, target) || (target >= table->address && target < after))
            break;
        if (target >= after)
            end = min_u64(end, target);
    }
    flow_mark_data(flow, table->address, count * table->size);
    for (unsigned i = 0; i < count && read_entry(flow, table, i, &target); i++)
        flow_jump(flow, target, state);
}

/* `add pc, pc, r0, lsl #2` and the like jump into a row of branches. */
static void follow_branch_row(struct flow *flow, uint64_t address, const struct state *state)
{
    struct effect effect;
    uint64_t first = address;
    for (; flow->budget-- > 0 && flow_effect_at(flow, address, &effect); address += 4) {
        bool is_branch = effect.control == CONTROL_JUMP && effect.condition == WHEN_ALWAYS && effect.size == 4;
        uint32_t step = flow_step_at(flow, address);
        bool has_own_way_in = step && flow->steps.items[step].is_join;
        if (is_branch || address == first || (flow->isa == ISA_ARM && !has_own_way_in))
            flow_jump(flow, address, state);
        if (!is_branch)
            break;
    }
}

static void add_switch(struct flow *flow, const struct jump_table *table, uint32_t jump, unsigned length)
{
    flow->budget -= (int64_t)flow->switches.count / 8;
    VEC_EACH (known, &flow->switches)
        if (known->table.address == table->address && known->table.origin == table->origin &&
            is_reached(flow, known->jump))
            return;
    VEC_PUSH(&flow->switches,
             (struct pending_switch){.table = *table, .jump = jump, .length = length ? length : TABLE_ENTRIES_MAX});
}

void flow_follow_indirect_jump(struct flow *flow, uint32_t index, const struct state *state)
{
    struct step *step = &flow->steps.items[index];
    struct value target = state->registers[EFFECT_PC];
    const struct jump_table *found = machine_table(&flow->machine, target);
    uint64_t address = found ? found->address : (uint64_t)value_offset(target);
    if (!found && flow->isa == ISA_THUMB)
        address &= ~UINT64_C(1);
    bool is_inline = flow->abi->word == 4 && address - (step->address + step->size) <= 16;
    if (!flow->indirect_jumps.count || flow->indirect_jumps.items[flow->indirect_jumps.count - 1] != index)
        VEC_PUSH(&flow->indirect_jumps, index);
    if (found && found->size <= 8) {
        struct jump_table table = *found;
        bool is_new = !step->has_table;
        step->has_table = true;
        step->has_all_targets = is_inline;
        if (is_inline)
            follow_inline_table(flow, &table, state);
        else if (is_new)
            add_switch(flow, &table, index, state->case_count);
    } else if (value_base(target) == BASE_INDEXED && is_inline) {
        step->has_table = step->has_all_targets = true;
        follow_branch_row(flow, address, state);
    } else if (value_base(target) == BASE_CONSTANT && flow_contains(flow, address)) {
        flow_jump(flow, address, state);
    }
}

/* On x86 the unwinder pops the call's stack arguments before it enters a pad, and rows do not say how many there
 * are. They are the pushes that lead up to the call. */
static void drop_pushed_arguments(struct flow *flow, uint32_t call, struct state *state)
{
    unsigned sp = flow->abi->sp;
    for (uint32_t index = call - 1; index && flow->steps.items[index].block == flow->steps.items[call].block; index--) {
        const struct step *step = &flow->steps.items[index];
        const struct operation *last =
            &flow->operations.items[step->first_operation + step->operation_count] - (step->operation_count > 0);
        if (is_call(step) || flow->budget-- <= 0)
            return;
        if (step->operation_count && last->kind == OP_ADD && last->reg == sp) {
            if (step->operation_count > 1)
                state->registers[sp] = value_of(BASE_UNKNOWN, 0);
            return;
        }
    }
}

static bool is_contradicted(const struct flow *flow, uint64_t address, const struct state *state)
{
    const struct flow_advisor *advisor = flow->request.advisor;
    return advisor && advisor->contradicts(advisor->context, address, state);
}

static bool enter_as_advised(struct flow *flow, uint64_t address)
{
    const struct flow_advisor *advisor = flow->request.advisor;
    struct state state;
    if (!advisor || !advisor->describes(advisor->context, address, &state))
        return false;
    flow_spread(flow, address, &state, true);
    return true;
}

static bool is_assumed(const struct flow *flow, uint32_t step)
{
    return flow->blocks.items[flow->steps.items[step].block].is_assumed;
}

static void enter_from(struct flow *flow, uint32_t donor, uint64_t address)
{
    struct state state;
    flow_state_after(flow, donor, &state);
    if (isa_is_x86(flow->isa) && is_call(&flow->steps.items[donor])) {
        drop_pushed_arguments(flow, donor, &state);
        if (value_base(state.registers[flow->abi->sp]) == BASE_UNKNOWN && enter_as_advised(flow, address))
            return;
    }
    flow_spread(flow, address, &state, is_assumed(flow, donor));
}

/* Code that no table names may belong to a computed goto, or to a switch whose table we could not read. */
static bool enter_unnamed(struct flow *flow, uint64_t address)
{
    uint32_t best = NO_STEP;
    for (size_t back = 1; back <= min_u64(flow->indirect_jumps.count, DONORS_MAX) && !best; back++) {
        uint32_t jump = flow->indirect_jumps.items[flow->indirect_jumps.count - back];
        if (is_reached(flow, jump) && flow->steps.items[jump].has_frame && !flow->steps.items[jump].exit &&
            !flow->steps.items[jump].has_all_targets)
            best = jump;
    }
    if (best) {
        struct state state;
        flow_state_after(flow, best, &state);
        if (!is_contradicted(flow, address, &state)) {
            flow_spread(flow, address, &state, true);
            return true;
        }
    }
    return enter_as_advised(flow, address);
}

/* What nothing leads to may be data. If it does not decode, it was. */
static bool try_unnamed(struct flow *flow, uint64_t address)
{
    struct flow_summary before = flow->summary;
    uint32_t first_block = flow->blocks.count;
    flow->summary.gap = FLOW_COMPLETE;
    bool is_code = enter_unnamed(flow, address) && flow->summary.gap == FLOW_COMPLETE;
    flow->summary = before;
    if (!is_code && flow->blocks.count > first_block)
        flow_undo_wave(flow, first_block);
    return is_code && flow_cell(flow, address)->is_covered;
}

/* Returns the size of the filler at an address, or 0 if an instruction that does something may start there. */
static unsigned filler_size(struct flow *flow, uint64_t address)
{
    struct effect effect;
    if (flow_effect_at(flow, address, &effect))
        return effect.is_padding || effect.control == CONTROL_TRAP ? effect.size : 0;
    return flow->request.function.end - address < 4 ? 1u << flow->unit : 0;
}

static uint32_t reached_call_in(struct flow *flow, struct image_range calls)
{
    for (uint64_t at = calls.start; at < calls.end && flow_contains(flow, at); at += 1u << flow->unit) {
        uint32_t step = flow_step_at(flow, at);
        if (is_reached(flow, step) && is_call(&flow->steps.items[step]))
            return step;
        flow->budget -= at % 16 == 0;
    }
    return NO_STEP;
}

/* Returns whether it entered any. A pad is dropped from the list once it has had its turn. */
static bool enter_landing_pads(struct flow *flow)
{
    size_t waiting = 0, count = flow->pads.count;
    for (size_t i = 0; i < count && flow->budget > 0; i++) {
        struct landing_pad pad = flow->pads.items[i];
        if (flow_cell(flow, pad.address)->is_covered)
            continue;
        uint32_t call = reached_call_in(flow, pad.calls);
        if (call)
            enter_from(flow, call, pad.address);
        else
            flow->pads.items[waiting++] = pad;
    }
    flow->pads.count = waiting;
    flow->budget -= (int64_t)count / 16;
    return waiting < count;
}

/* Reads the unfinished table that lies lowest, up to its next new case. Returns false when none is left. */
static bool enter_next_case(struct flow *flow)
{
    struct pending_switch *lowest = NULL;
    uint64_t limit = UINT64_MAX, target;
    VEC_EACH (candidate, &flow->switches)
        if (candidate->misses < TABLE_MISSES_MAX && (!lowest || candidate->table.address < lowest->table.address))
            lowest = candidate;
    if (!lowest)
        return false;
    const struct jump_table *table = &lowest->table;
    VEC_EACH (other, &flow->switches)
        if (other->table.address > table->address)
            limit = min_u64(limit, other->table.address);
    flow->budget -= 1 + (int64_t)flow->switches.count / 8;

    while (lowest->misses < TABLE_MISSES_MAX && is_reached(flow, lowest->jump) && lowest->next < lowest->length &&
           table->address + lowest->next * table->size < limit && read_entry(flow, table, lowest->next++, &target)) {
        lowest->misses = flow_contains(flow, target) ? 0 : lowest->misses + 1;
        const struct cell *cell = lowest->misses ? NULL : flow_cell(flow, target);
        bool is_in_table = target >= table->address && flow_contains(flow, align_down(table->address, 4));
        if (cell && !cell->is_covered && !cell->is_data && !cell->is_landing_pad && !is_in_table &&
            !filler_size(flow, target)) {
            enter_from(flow, lowest->jump, target);
            return true;
        }
    }
    lowest->misses = TABLE_MISSES_MAX;
    return true;
}

/* Pads go first, since they are certain. Looking for them after every case would cost too much in a long switch. */
static void enter_known_ways(struct flow *flow)
{
    for (unsigned cases = 0; flow->budget > 0; cases++) {
        bool looks_for_pads = cases < 64 || cases % 32 == 0;
        while (looks_for_pads && enter_landing_pads(flow))
            continue;
        if (!enter_next_case(flow) && !enter_landing_pads(flow))
            return;
    }
}

static void sweep_the_rest(struct flow *flow)
{
    bool at_start = true; /* of an unreached stretch, or after the filler and data that open it */
    bool in_table = false;
    for (uint64_t address = flow->request.function.start; address < flow->request.function.end && flow->budget > 0;) {
        struct cell cell = *flow_cell(flow, address);
        unsigned filler = 0;
        bool is_entered = cell.is_landing_pad || (cell.is_covered && cell.step && flow->steps.items[cell.step].is_join);
        in_table = cell.is_table || (in_table && !is_entered);
        if (cell.is_covered || cell.is_data || in_table) {
            at_start = true;
        } else if ((at_start || cell.is_landing_pad) && !(filler = filler_size(flow, address))) {
            size_t switches = flow->switches.count;
            at_start = try_unnamed(flow, address);
            if (!at_start)
                flow_note_gap(flow, FLOW_UNREACHED, address);
            else if (flow->switches.count > switches)
                enter_known_ways(flow);
        }
        address += filler ? filler : 1u << flow->unit;
    }
}

void flow_fill_gaps(struct flow *flow)
{
    enter_known_ways(flow);
    if (!flow->request.end_is_guess)
        sweep_the_rest(flow);
}
