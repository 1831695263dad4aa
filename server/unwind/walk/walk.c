/* Stepping from a frame to its caller: finding a plan, and judging what it gives. */
#include "unwind/walk/plan.h"

enum {
    PLANS_MAX = 32768,
};

void unwinder_forget(struct unwinder *unwinder)
{
    size_t position = 0;
    for (struct plan *plan; (plan = map_next(&unwinder->plans, &position));)
        free(plan);
    map_free(&unwinder->plans);
    map_free(&unwinder->returns);
}

void unwinder_free(struct unwinder *unwinder)
{
    unwinder_forget(unwinder);
    decoder_close(&unwinder->decoder);
}

void frame_from_registers(enum cpu cpu, const union general_regs *general, const union vector_regs *vector,
                          struct frame *frame)
{
    const struct arch *arch = arch_of(cpu);
    *frame = (struct frame){.is_thumb = arch_in_thumb(arch, general), .method = UNWIND_BY_REGISTERS};
    for (unsigned column = 0; column <= UNWIND_PC; column++)
        if ((unwind_abi(cpu)->columns & COLUMN_BIT(column)) &&
            arch_dwarf_value(arch, general, unwind_column_to_dwarf(cpu, column), &frame->values[column]))
            frame->known |= COLUMN_BIT(column);
    for (unsigned i = 0; vector && !cpu_is_x86(cpu) && i < 8; i++) {
        frame->values[UNWIND_D8 + i] = cpu == CPU_ARM64 ? load_u64(vector->arm64.v[8 + i]) : vector->armv7.d[8 + i];
        frame->known |= COLUMN_BIT(UNWIND_D8 + i);
    }
}

void walk_begin(struct walk *walk, struct unwinder *unwinder, const struct frame *innermost)
{
    walk->frame = *innermost;
    walk->trusts_tables = false;
    walk->unwinder = unwinder;
    walk->abi = unwind_abi(unwinder->cpu);
    walk->preserved =
        walk->abi->preserved & ~(unwinder->os == OS_DARWIN && unwinder->cpu == CPU_ARMV7 ? COLUMN_BIT(9) : 0);
    walk->guesses_left = WALK_GUESSES_MAX;
    walk->untouched = walk->drop_count = walk->window_start = walk->window_size = 0;
}

/* sp stays level above a leaf, and may fall where the program or a signal changed stacks. */
static bool allow_drop(struct walk *walk, const struct plan *plan, const struct recovered *caller, struct error *err)
{
    struct walk_drop drop = {caller->values[UNWIND_PC], caller->values[walk->abi->sp]};
    bool is_level = drop.sp == walk->frame.values[walk->abi->sp];
    bool repeats = is_level && drop.pc == walk->frame.values[UNWIND_PC] && walk->frame.pc_is_return;
    for (size_t i = 0; i < walk->drop_count; i++)
        repeats |= walk->drops[i].pc == drop.pc && walk->drops[i].sp == drop.sp;
    if (repeats || walk->drop_count == WALK_DROPS_MAX)
        return fail(err, ERROR_MALFORMED, "the frames form a loop: the stack is corrupt");
    if (!plan->interrupted && !(is_level && !walk->frame.pc_is_return) &&
        !unwinder_is_return_address(walk->unwinder, drop.pc, caller->is_thumb))
        return fail(err, ERROR_MALFORMED, "the caller's frame would not lie above this one: the stack is corrupt");
    /* A leaf is no part of a cycle, and deeply nested signal handlers may each have one. */
    if (plan->interrupted || !is_level || walk->frame.pc_is_return)
        walk->drops[walk->drop_count++] = drop;
    return true;
}

static void become_caller(struct walk *walk, const struct plan *plan, const struct recovered *caller)
{
    const struct unwind_abi *abi = walk->abi;
    struct frame *frame = &walk->frame;
    uint64_t lr = abi->lr == UNWIND_NONE ? 0 : COLUMN_BIT(abi->lr);
    uint64_t kept = plan->loses_registers ? 0 : (walk->preserved | (plan->interrupted ? lr : 0)) & ~caller->named;
    uint64_t spent = plan->interrupted ? 0 : lr; /* the call overwrote it */
    for (uint64_t left = caller->known; left; left &= left - 1) {
        unsigned column = (unsigned)__builtin_ctzll(left);
        frame->values[column] = caller->values[column];
        if (caller->saved & COLUMN_BIT(column))
            frame->saved_at[column] = caller->saved_at[column];
    }
    walk->untouched = frame->pc_is_return || plan->loses_registers ? 0 : frame->known & ~caller->named & ~lr;
    frame->known = ((frame->known & kept) | caller->known) & ~spent;
    frame->saved = ((frame->saved & kept) | caller->saved) & ~spent;
    frame->pc_is_return = !plan->interrupted;
    frame->is_thumb = caller->is_thumb;
    frame->sp_is_guess = caller->sp_is_guess;
    frame->method = plan->method;
    walk->cfa_base =
        plan->cfa.kind == RULE_VALUE && !(caller->saved & COLUMN_BIT(abi->sp)) ? plan->cfa.base : UNWIND_NONE;
    walk->newly_saved = caller->saved;
}

/* User addresses leave the top bits free, and a pc that uses them is never cached. */
static uint64_t plan_key(const struct walk *walk)
{
    const struct frame *frame = &walk->frame;
    return frame->values[UNWIND_PC] << 4 | walk->trusts_tables << 3 | (walk->untouched ? 4U : 0) |
           frame->is_thumb << 1 | frame->pc_is_return;
}

static void remember(struct walk *walk, const struct plan *plan)
{
    struct unwinder *unwinder = walk->unwinder;
    if (unwinder->plans.count == PLANS_MAX)
        unwinder_forget(unwinder);
    struct plan *copy = xcalloc(1, sizeof *copy);
    *copy = *plan;
    free(map_remove(&unwinder->plans, plan_key(walk)));
    map_put(&unwinder->plans, plan_key(walk), copy);
}

static enum walk_result step_by(struct walk *walk, const struct plan *plan, struct error *err)
{
    struct recovered caller;
    enum walk_result result = plan_apply(walk, plan, &caller, err);
    if (result != WALK_CALLER)
        return result;
    if (caller.values[walk->abi->sp] <= walk->frame.values[walk->abi->sp] && !allow_drop(walk, plan, &caller, err))
        return WALK_FAILED;
    become_caller(walk, plan, &caller);
    return WALK_CALLER;
}

enum walk_result walk_step(struct walk *walk, struct error *err)
{
    struct plan fresh;
    bool has_key = !(walk->frame.values[UNWIND_PC] >> 60);
    const struct plan *plan = has_key ? map_get(&walk->unwinder->plans, plan_key(walk)) : NULL;
    enum walk_result result;
    if (!plan || (plan->is_guess && !plan_is_believable(walk, plan))) {
        if ((result = plan_find(walk, &fresh, err)) != WALK_CALLER)
            return result;
        if (has_key)
            remember(walk, &fresh);
        plan = &fresh;
    }
    if (plan->is_start && !plan_is_believable(walk, plan))
        return walk_stop(WALK_END, "outermost frame", err);
    if (plan->is_sigtramp) {
        struct unwind_row row;
        if (!darwin_sigtramp_row(walk, &row, err))
            return WALK_FAILED;
        plan_from_row(&row, 0, &fresh);
        plan = &fresh;
    }
    result = step_by(walk, plan, err);
    /* A sound stack can still defeat a row, which may need a register that we do not have, such as SVE's vg. */
    if (result == WALK_FAILED && err->kind == ERROR_NOT_FOUND && plan_guess(walk, NULL, &fresh))
        return step_by(walk, &fresh, err);
    return result;
}
