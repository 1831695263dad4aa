/* Carries states along a function's blocks until none changes. */
#include "unwind/analysis/flow_private.h"

enum {
    RESTARTS_MAX = 8,
};

/* One pass over a block. Without a visitor, its purpose is to pass states on to other blocks. */
struct run {
    struct flow *flow;
    uint32_t block;
    void (*visit)(void *context, const struct flow_point *point);
    void *context;
    struct state state;
    /* After a conditional ARM instruction `state` is where `condition` held, and `otherwise` where it did not. */
    struct state otherwise;
    bool is_split;
    uint8_t condition;
    uint32_t last_call; /* if only padding has come since */
};

static void enqueue(struct flow *flow, uint32_t index)
{
    struct block *block = &flow->blocks.items[index];
    if (!block->is_queued)
        queue_push(&flow->unsettled, index);
    block->is_queued = true;
}

static void start_block(struct flow *flow, uint32_t step, const struct state *state, uint32_t returned_from)
{
    if (flow->blocks.count >= FLOW_BLOCKS_MAX) {
        flow->budget = 0;
        return;
    }
    VEC_RESERVE(&flow->blocks, flow->blocks.count + 1);
    uint32_t index = flow->blocks.count++;
    struct block *block = &flow->blocks.items[index];
    block->step = step;
    block->wave = flow->wave;
    block->returned_from = returned_from;
    block->is_queued = false;
    block->is_assumed = flow->wave_is_assumed;
    block->state = *state;
    flow->steps.items[step].block = index;
    enqueue(flow, index);
}

static bool differ_in_sp(const struct flow *flow, const struct state *a, const struct state *b)
{
    struct value first = a->registers[flow->abi->sp], second = b->registers[flow->abi->sp];
    return value_is_fixed(flow->abi, first) && value_is_fixed(flow->abi, second) && !value_equal(first, second);
}

static void enter(struct flow *flow, uint32_t step, const struct state *state)
{
    uint32_t index = flow->steps.items[step].block;
    if (!index) {
        start_block(flow, step, state, NO_STEP);
        return;
    }
    struct block *block = &flow->blocks.items[index];
    if (block->wave != flow->wave || block->step != step)
        return;
    if (block->returned_from && differ_in_sp(flow, &block->state, state)) {
        flow->steps.items[block->returned_from].never_returns = true;
        flow->must_restart = true;
    }
    if (state_join(flow->abi, &block->state, state))
        enqueue(flow, index);
}

void flow_jump(struct flow *flow, uint64_t address, const struct state *state)
{
    uint32_t step = flow_discover(flow, address);
    if (step)
        enter(flow, step, state);
}

/* A call may never return, and then what follows it belongs to another path. So a return into a join waits, and is
 * let in only if nothing else comes. Otherwise all that it contributes is that the callee's result is no constant. */
static void return_into(struct run *run, uint32_t step)
{
    struct flow *flow = run->flow;
    uint32_t index = flow->steps.items[step].block;
    if (!index) {
        uint64_t offset = flow->steps.items[step].address - flow->request.function.start;
        queue_push(&flow->waiting_returns, offset << 32 | run->last_call);
        return;
    }
    struct block *block = &flow->blocks.items[index];
    if (block->wave != flow->wave)
        return;
    if (block->returned_from == run->last_call) {
        if (state_join(flow->abi, &block->state, &run->state))
            enqueue(flow, index);
    } else if (value_base(block->state.registers[0]) == BASE_CONSTANT) {
        block->state.registers[0] = value_of(BASE_OTHER, 0);
        enqueue(flow, index);
    }
}

static void show(struct run *run, uint32_t index, const struct state *state, const struct state *skipped,
                 bool is_arrival)
{
    const struct step *step = &run->flow->steps.items[index];
    run->visit(run->context, &(struct flow_point){
                                 .address = step->address,
                                 .target = step->target,
                                 .size = step->size,
                                 .control = step->control,
                                 .is_padding = step->is_padding,
                                 .is_plain_call = step->is_plain_call,
                                 .borrows_lr = step->borrows_lr ||
                                               (run->last_call && run->flow->steps.items[run->last_call].borrows_lr),
                                 .is_assumed = run->flow->blocks.items[run->block].is_assumed,
                                 .is_arrival = is_arrival,
                                 .state = state,
                                 .skipped = skipped,
                             });
}

static void show_departure(struct run *run, const struct step *step, uint64_t target, const struct state *state)
{
    if (run->visit)
        run->visit(run->context, &(struct flow_point){
                                     .address = step->address,
                                     .target = target,
                                     .control = step->control,
                                     .is_padding = step->is_padding,
                                     .is_assumed = run->flow->blocks.items[run->block].is_assumed,
                                     .is_departure = true,
                                     .state = state,
                                 });
}

static bool is_of_earlier_wave(const struct run *run, uint32_t step)
{
    const struct flow *flow = run->flow;
    uint32_t block = flow->steps.items[step].block;
    return block && flow->blocks.items[block].wave < flow->blocks.items[run->block].wave;
}

static void pass_on(struct run *run, uint32_t step, const struct state *state)
{
    if (!run->visit)
        enter(run->flow, step, state);
    else if (is_of_earlier_wave(run, step))
        show(run, step, state, NULL, true);
}

static void merge_split(struct run *run)
{
    if (run->is_split)
        state_join(run->flow->abi, &run->state, &run->otherwise);
    run->is_split = false;
}

static void run_operations(struct flow *flow, const struct step *step, struct state *state)
{
    for (uint32_t i = 0; i < step->operation_count; i++) {
        const struct operation *operation = &flow->operations.items[step->first_operation + i];
        machine_run(&flow->machine, operation, state);
        if (operation->kind == OP_STORE && operation->reg == flow->abi->lr && operation->reg != EFFECT_NONE &&
            flow->wave == 1)
            flow->summary.saves_lr |= value_restores(flow->abi, state->registers[operation->reg], operation->reg);
        if (operation->kind != OP_LOAD)
            continue;
        struct value read = flow->machine.last_read;
        uint64_t address = value_offset(read);
        if (value_base(read) == BASE_CONSTANT && !isa_is_x86(flow->isa))
            flow_mark_data(flow, address, operation->size);
        else if (value_base(read) == BASE_INDEXED && address > step->address && flow_contains(flow, address))
            flow_cell(flow, address)->is_table = true;
    }
}

static bool has_stack_address(const struct unwind_abi *abi, const struct state *state)
{
    for (uint64_t columns = saved_columns(abi); columns; columns &= columns - 1)
        if (value_is_fixed(abi, state->registers[__builtin_ctzll(columns)]))
            return true;
    return false;
}

static void note_exit(const struct unwind_abi *abi, struct step *step, const struct state *state)
{
    struct value sp = state->registers[abi->sp], pc = state->registers[EFFECT_PC];
    bool to_caller = value_restores(abi, pc, return_column(abi));
    step->exit = 0;
    step->has_frame = !value_is_entry(sp, abi->sp);
    bool has_frame_pointer = step->control != CONTROL_RETURN && has_stack_address(abi, state);
    if (!value_is_fixed(abi, sp) && value_base(sp) != BASE_UNKNOWN && !has_frame_pointer)
        step->exit |= EXIT_SWITCHES;
    if (step->control != CONTROL_RETURN && !to_caller)
        return;
    if (!to_caller && value_base(pc) != BASE_UNKNOWN)
        step->exit |= EXIT_ELSEWHERE;
    if (value_is_fixed(abi, sp) && !value_equal(sp, caller_sp(abi)) && step->control == CONTROL_RETURN)
        step->exit |= EXIT_MOVES_SP;
    if (!step->exit && to_caller)
        step->exit = EXIT_RETURNS;
    step->restored = 0;
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++)
        step->restored |= value_is_entry(state->registers[column], column) ? COLUMN_BIT(column) : 0;
}

/* An inline stack probe is a loop that ends when sp equals a register which holds the final sp. */
static void learn_equality(const struct flow *flow, struct state *state)
{
    struct value value = state->registers[flow->machine.compared_with_sp];
    if (value_is_fixed(flow->abi, value))
        state->registers[flow->abi->sp] = value;
}

static void take_jump(struct run *run, const struct step *step, struct state *state)
{
    struct flow *flow = run->flow;
    uint32_t target = flow_step_at(flow, step->target);
    bool tests_sp = flow->machine.compared_with_sp != EFFECT_NONE && step->condition <= WHEN_NOT_EQUAL;
    struct value sp = state->registers[flow->abi->sp];
    if (tests_sp && step->condition == WHEN_EQUAL)
        learn_equality(flow, state);
    if (step->condition != WHEN_ALWAYS)
        state->case_count = step->condition == WHEN_NOT_ABOVE ? flow->machine.compared_limit : 0;
    if (target)
        pass_on(run, target, state);
    else if (!flow_contains(flow, step->target))
        show_departure(run, step, step->target, state);
    else if (!run->visit)
        flow_note_gap(flow, FLOW_UNDECODABLE, step->target);
    state->registers[flow->abi->sp] = sp;
    state->case_count = step->condition == WHEN_ABOVE ? flow->machine.compared_limit : 0;
    if (tests_sp && step->condition == WHEN_NOT_EQUAL)
        learn_equality(flow, state);
    flow->machine.compared_with_sp = EFFECT_NONE;
}

/* Keeps the two outcomes of a condition apart while that can matter, as in `addeq sp, #8; popeq {r4, pc}`. */
static void arrange_split(struct run *run, const struct step *step)
{
    bool is_conditional = step->condition != WHEN_ALWAYS;
    if (run->is_split) {
        bool repeats = step->condition < WHEN_ALWAYS && step->condition / 2 == run->condition / 2;
        bool passes_by = !is_conditional && step->control == CONTROL_NEXT &&
                         (!step->operation_count || differ_in_sp(run->flow, &run->state, &run->otherwise));
        if (!repeats && !passes_by)
            merge_split(run);
    }
    if (!run->is_split && step->condition < WHEN_ALWAYS && step->control != CONTROL_JUMP) {
        run->otherwise = run->state;
        run->condition = step->condition;
        run->is_split = true;
    }
}

/* Returns whether the next instruction can follow. */
static bool run_step(struct run *run, uint32_t index)
{
    struct flow *flow = run->flow;
    const struct step step = flow->steps.items[index];
    arrange_split(run, &step);
    bool is_inverted = run->is_split && step.condition == (run->condition ^ 1);
    struct state *active = is_inverted ? &run->otherwise : &run->state;
    struct state *idle = !run->is_split ? NULL : is_inverted ? &run->state : &run->otherwise;
    if (run->visit)
        show(run, index, active, idle, false);

    run_operations(flow, &step, active);
    if (idle && step.condition == WHEN_ALWAYS)
        run_operations(flow, &step, idle);
    if (!step.is_padding)
        run->last_call = is_call(&step) && step.condition == WHEN_ALWAYS ? index : NO_STEP;

    if (step.control == CONTROL_JUMP) {
        take_jump(run, &step, active);
    } else if (step.control == CONTROL_RETURN || step.control == CONTROL_INDIRECT_JUMP) {
        if (!run->visit)
            note_exit(flow->abi, &flow->steps.items[index], active);
        if (!run->visit && step.control == CONTROL_INDIRECT_JUMP)
            flow_follow_indirect_jump(flow, index, active);
    } else if (step.control != CONTROL_TRAP) {
        if (step.sets_flags)
            merge_split(run);
        return !step.never_returns;
    }
    if (idle && !is_inverted)
        run->state = *idle;
    run->is_split = false;
    return step.condition != WHEN_ALWAYS;
}

/* Whether what follows a call is plainly not where it returns to. */
static bool rules_out_return(struct run *run, uint64_t address, uint32_t next)
{
    struct flow *flow = run->flow;
    const struct cell *cell = flow_cell(flow, address);
    if (!next || cell->is_data || cell->is_table || cell->is_landing_pad)
        return true;
    const struct step *call = &flow->steps.items[run->last_call];
    const struct flow_advisor *advisor = flow->request.advisor;
    return advisor && !advisor->calls_return && call->is_plain_call &&
           advisor->contradicts(advisor->context, address, &run->state) &&
           !advisor->contradicts(advisor->context, call->address, &run->state);
}

/* Without a sure end, which armv7 seldom has, a path may run on past a call that never returns, into the next
 * function's prologue. */
static bool is_foreign_prologue(const struct run *run, const struct step *step)
{
    const struct flow *flow = run->flow;
    return (flow->request.end_is_guess || flow->abi->cpu == CPU_ARMV7) && step->pushes_lr &&
           value_base(run->state.registers[flow->abi->lr]) == BASE_OTHER;
}

/* Returns the step that continues the block, having passed the state on if another block starts there. */
static uint32_t advance(struct run *run, const struct step *step)
{
    struct flow *flow = run->flow;
    uint64_t address = step->address + step->size;
    if (!flow_contains(flow, address)) {
        if (!run->last_call)
            show_departure(run, step, address, &run->state);
        return NO_STEP;
    }
    uint32_t next = flow_step_at(flow, address);
    if (run->last_call && rules_out_return(run, address, next))
        return NO_STEP;
    if (step->is_padding && flow_cell(flow, address)->is_landing_pad) /* a pad cannot be at offset 0 of a cold part */
        return NO_STEP;
    if (!next || (!isa_is_x86(flow->isa) && flow_cell(flow, address)->is_data)) {
        if (!run->visit && !flow_cell(flow, address)->is_data)
            flow_note_gap(flow, FLOW_UNDECODABLE, address);
        return NO_STEP;
    }
    if (!flow->steps.items[next].is_join && !is_of_earlier_wave(run, next))
        return next;
    merge_split(run);
    if (!run->last_call)
        pass_on(run, next, &run->state);
    else if (!run->visit)
        return_into(run, next);
    return NO_STEP;
}

static void claim(struct flow *flow, uint32_t index, uint32_t block)
{
    struct step *step = &flow->steps.items[index];
    if (!step->block || step->is_join) {
        for (unsigned offset = 0; offset < step->size; offset += 1u << flow->unit)
            flow_cell(flow, step->address + offset)->is_covered = true;
    }
    step->block = block;
}

/* Stops after `last`, if the block holds it. */
static void run_block(struct run *run, uint32_t last)
{
    struct flow *flow = run->flow;
    uint32_t index = flow->blocks.items[run->block].step;
    run->state = flow->blocks.items[run->block].state;
    run->is_split = false;
    run->last_call = NO_STEP;
    flow->machine.compared_with_sp = EFFECT_NONE;
    flow->machine.compared_limit = 0;
    while (index) {
        const struct step *step = &flow->steps.items[index];
        bool is_first = index == flow->blocks.items[run->block].step;
        if (!run->visit && (is_first || !is_foreign_prologue(run, step)))
            claim(flow, index, run->block);
        if (is_foreign_prologue(run, step) || step->block != run->block)
            return;
        flow->budget -= 1 + step->operation_count / 4;
        if (!run_step(run, index) || index == last)
            return;
        index = advance(run, &flow->steps.items[index]);
    }
}

static void ignore_point(void *context UNUSED, const struct flow_point *point UNUSED)
{
}

void flow_state_after(struct flow *flow, uint32_t step, struct state *state)
{
    struct run run = {.flow = flow, .block = flow->steps.items[step].block, .visit = ignore_point};
    run_block(&run, step);
    *state = run.state;
}

/* Lets in the first return that no other path has made needless. */
static bool admit_return(struct flow *flow)
{
    for (uint64_t key; queue_pop(&flow->waiting_returns, &key);) {
        uint32_t call = (uint32_t)key, step = flow_step_at(flow, flow->request.function.start + (key >> 32));
        if (!flow->steps.items[step].block) {
            struct state state;
            flow_state_after(flow, call, &state);
            start_block(flow, step, &state, call);
            return true;
        }
    }
    return false;
}

void flow_undo_wave(struct flow *flow, uint32_t first_block)
{
    VEC_EACH (step, &flow->steps) {
        if (step->block < first_block)
            continue;
        step->block = 0;
        step->exit = 0;
        step->has_table = false;
        for (unsigned offset = 0; offset < step->size; offset += 1u << flow->unit)
            flow_cell(flow, step->address + offset)->is_covered = false;
    }
    flow->budget -= (int64_t)flow->steps.count;
    flow->blocks.count = first_block;
    flow->unsettled.keys.count = flow->waiting_returns.keys.count = 0;
}

void flow_spread(struct flow *flow, uint64_t address, const struct state *state, bool is_assumed)
{
    uint32_t first_block = flow->blocks.count;
    unsigned restarts = 0;
    struct run run = {.flow = flow};
    flow->wave++;
    flow->wave_is_assumed = is_assumed;
    flow->must_restart = false;
    flow_jump(flow, address, state);
    while (flow->budget > 0) {
        uint64_t index;
        if (flow->must_restart && restarts++ < RESTARTS_MAX) {
            flow_undo_wave(flow, first_block);
            flow->must_restart = false;
            flow_jump(flow, address, state);
        } else if (queue_pop(&flow->unsettled, &index)) {
            flow->blocks.items[index].is_queued = false;
            run.block = index;
            run_block(&run, NO_STEP);
        } else if (!admit_return(flow)) {
            break;
        }
    }
}

void flow_visit(struct flow *flow, void (*visit)(void *context, const struct flow_point *point), void *context)
{
    struct run run = {.flow = flow, .visit = visit, .context = context};
    for (run.block = 1; run.block < flow->blocks.count; run.block++)
        run_block(&run, NO_STEP);
}
