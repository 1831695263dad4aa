/* The actions that higher layers put at sites: the client's breakpoints, filters and hooks. */
#include "arch/prologue.h"
#include "control/internal.h"

static bool check_room(const struct process *process, uint64_t address, struct error *err)
{
    if (process->state->space->sites.count >= BREAKPOINTS_MAX && !site_find(process, address))
        return fail(err, ERROR_LIMIT, "the process already has %d breakpoints", BREAKPOINTS_MAX);
    return true;
}

static struct debug_slot slot_of(const struct site *site)
{
    return (struct debug_slot){.address = site->address, .length = site->kind, .kind = WATCH_EXECUTE};
}

/* The site of the filter that was set at this address, or on the function that starts there. */
static struct site *find_filter(const struct process *process, uint64_t address)
{
    VEC_EACH (site, &process->state->space->sites) {
        const struct filter *filter = site_filter(*site);
        if (filter && (filter->address == address || filter->entry == address))
            return *site;
    }
    return NULL;
}

/* A breakpoint that is set while a thread stands in the prologue is the client's own, for a step. */
static bool is_meant_by(struct process *process, const struct filter *filter, uint64_t address)
{
    if (!filter || !filter->stands_alone || address <= filter->address || address > filter->prologue_end)
        return false;
    VEC_EACH (thread, &process->threads) {
        uint64_t pc;
        if (thread_is_at_rest(*thread) && thread_pc(*thread, &pc) && pc >= filter->entry && pc < address)
            return false;
    }
    return true;
}

/* Debuggers put the breakpoint of a function past its prologue. */
static void adopt_filter_of_function(struct process *process, uint64_t address, unsigned kind)
{
    const struct space *space = process->state->space;
    size_t position = space_position(space, address);
    struct site *earlier = position ? space->sites.items[position - 1] : NULL;
    struct action *action = site_action(earlier, ACTION_FILTER);
    if (!action || site_filter(site_find(process, address)) || !is_meant_by(process, action->filter, address))
        return;
    struct filter *filter = action->filter;
    action->filter = NULL;
    site_remove(process, earlier, action);
    filter->address = address;
    site_add(process, address, kind, (struct action){ACTION_FILTER, .filter = filter}, NULL);
}

bool breakpoint_set(struct process *process, struct breakpoint *breakpoint, struct error *err)
{
    struct action action = {breakpoint->hardware ? ACTION_REPORT_HARDWARE : ACTION_REPORT,
                            .conditions = breakpoint->conditions, .commands = breakpoint->commands};
    if (!check_room(process, breakpoint->address, err)) {
        action_free(&action);
        return false;
    }
    if (!site_add(process, breakpoint->address, breakpoint->kind, action, err))
        return false;
    struct site *site = site_find(process, breakpoint->address);
    if (breakpoint->hardware && !watchpoint_set(process, slot_of(site), err)) {
        site_remove(process, site, site_action(site, ACTION_REPORT_HARDWARE));
        return false;
    }
    adopt_filter_of_function(process, site->address, site->kind);
    struct filter *filter = site_filter(site);
    if (filter && filter->stands_alone) {
        filter->stands_alone = false;
        site_update(process, site->address, NULL);
    }
    return true;
}

bool breakpoint_clear(struct process *process, uint64_t address, bool hardware, struct error *err)
{
    struct site *site = site_find(process, address);
    struct action *action = site_action(site, hardware ? ACTION_REPORT_HARDWARE : ACTION_REPORT);
    if (!action)
        return fail(err, ERROR_NOT_FOUND, "there is no breakpoint at %#llx", (unsigned long long)address);
    if (hardware)
        watchpoint_clear(process, slot_of(site), NULL);
    site_remove(process, site, action);
    return true;
}

bool breakpoint_is_set(const struct process *process, uint64_t address)
{
    return site_action(site_find(process, address), ACTIONS_REPORTING) != NULL;
}

const struct filter *filter_set(struct process *process, uint64_t address, bool is_function, const char *text,
                                struct bytecode code, struct untyped_symbols untyped, struct error *err)
{
    unsigned kind = arch_trap_kind(process->arch, &process->program.memory, address);
    uint64_t prologue_end = is_function ? arch_prologue_end(process->arch, &process->program.memory, address) : 0;
    uint64_t entry = address = arch_code_address(process->arch, address);
    for (uint64_t at = prologue_end; at >= entry && at; at--)
        address = breakpoint_is_set(process, at) || site_filter(site_find(process, at)) ? at : address;
    const struct site *known = site_find(process, address);
    bool stands_alone = site_filter(known) ? site_filter(known)->stands_alone : !breakpoint_is_set(process, address);
    struct action action = {ACTION_FILTER, .filter = xcalloc(1, sizeof *action.filter)};
    *action.filter = (struct filter){
        address, xstrdup(text), code, entry, prologue_end, .stands_alone = stands_alone, .untyped = untyped};
    if (!check_room(process, address, err) || !untyped_check(&action.filter->untyped, &process->program.memory, err)) {
        action_free(&action);
        return NULL;
    }
    /* A bare address does not say whether it is Thumb code, but the client's breakpoint there does. */
    return site_add(process, address, known ? known->kind : kind, action, err) ? action.filter : NULL;
}

bool filter_clear(struct process *process, uint64_t address)
{
    struct site *site = find_filter(process, arch_code_address(process->arch, address));
    return site_remove(process, site, site_action(site, ACTION_FILTER));
}

const struct filter *filter_next(const struct process *process, uint64_t *position)
{
    const struct action *action = space_next_action(process->state->space, ACTION_FILTER, position);
    return action ? action->filter : NULL;
}

struct action *site_own_action(const struct site *site, const void *owner, struct hook hook)
{
    for (size_t i = 0; site && i < site->actions.count; i++) {
        struct action *action = &site->actions.items[i];
        if (action->owner == owner && action->hook.hit == hook.hit && action->hook.context == hook.context)
            return action;
    }
    return NULL;
}

bool hook_add(struct process *process, uint64_t address, struct hook hook, struct error *err)
{
    unsigned kind = arch_trap_kind(process->arch, &process->program.memory, address);
    address = arch_code_address(process->arch, address);
    return site_own_action(site_find(process, address), process, hook) ||
           site_add(process, address, kind, (struct action){ACTION_HOOK, process, .hook = hook}, err);
}

void hook_remove(struct process *process, uint64_t address, struct hook hook)
{
    struct site *site = site_find(process, arch_code_address(process->arch, address));
    site_remove(process, site, site_own_action(site, process, hook));
}
