/* Setting and clearing the users of sites: the client's breakpoints, filters and hooks. */
#include "control/internal.h"

static size_t count_breakpoints(const struct space *space)
{
    size_t count = 0;
    VEC_EACH (site, &space->sites)
        count += site_is_clients(*site) || (*site)->filter;
    return count;
}

static struct site *client_site(struct process *process, uint64_t address, unsigned kind, struct error *err)
{
    struct space *space = process->state->space;
    space_sweep(space);
    const struct site *known = site_find(process, address);
    if (!site_is_clients(known) && space->sites.count >= BREAKPOINTS_MAX &&
        count_breakpoints(space) >= BREAKPOINTS_MAX) {
        error_set(err, ERROR_LIMIT, "the process already has %d breakpoints", BREAKPOINTS_MAX);
        return NULL;
    }
    return site_make(process, address, kind, err);
}

static struct debug_slot slot_of(const struct site *site)
{
    return (struct debug_slot){.address = site->address, .length = site->kind, .kind = WATCH_EXECUTE};
}

static bool arm_for_client(struct process *process, struct site *site, bool hardware, struct error *err)
{
    if (hardware) {
        site->hardware.is_set = watchpoint_set(process, slot_of(site), err);
        return site->hardware.is_set;
    }
    site->software.is_set = true;
    site->software.is_set = site_update(process, site, err);
    return site->software.is_set;
}

bool breakpoint_set(struct process *process, struct breakpoint *breakpoint, struct error *err)
{
    struct site *site = client_site(process, breakpoint->address, breakpoint->kind, err);
    if (!site || !arm_for_client(process, site, breakpoint->hardware, err)) {
        bytecodes_free(&breakpoint->conditions);
        bytecodes_free(&breakpoint->commands);
        return false;
    }
    struct client_breakpoint *kept = breakpoint->hardware ? &site->hardware : &site->software;
    client_breakpoint_clear(kept);
    *kept = (struct client_breakpoint){true, breakpoint->conditions, breakpoint->commands};
    if (site->filter && site->filter->stands_alone) {
        site->filter->stands_alone = false;
        site_update(process, site, NULL);
    }
    return true;
}

bool breakpoint_clear(struct process *process, uint64_t address, bool hardware, struct error *err)
{
    struct site *site = site_find(process, address);
    if (!site || !(hardware ? site->hardware.is_set : site->software.is_set))
        return fail(err, ERROR_NOT_FOUND, "there is no breakpoint at %#llx", (unsigned long long)address);
    client_breakpoint_clear(hardware ? &site->hardware : &site->software);
    if (hardware)
        watchpoint_clear(process, slot_of(site), NULL);
    else
        site_update(process, site, NULL);
    return true;
}

bool breakpoint_is_set(const struct process *process, uint64_t address)
{
    return site_is_clients(site_find(process, address));
}

static uint64_t without_thumb_bit(const struct process *process, uint64_t address)
{
    return process->arch->cpu == CPU_ARMV7 ? address & ~(uint64_t)1 : address;
}

const struct filter *filter_set(struct process *process, uint64_t address, const char *text, struct bytecode code,
                                struct error *err)
{
    unsigned kind = arch_trap_kind(process->arch, &process->memory, address);
    address = without_thumb_bit(process, address);
    /* A bare address does not say whether it is Thumb code, but the client's breakpoint there does. */
    const struct site *known = site_find(process, address);
    struct site *site = client_site(process, address, known ? known->kind : kind, err);
    if (!site) {
        free(code.bytes);
        return NULL;
    }
    bool stands_alone = site->filter ? site->filter->stands_alone : !site_is_clients(site);
    site_drop_filter(site);
    site->filter = xcalloc(1, sizeof *site->filter);
    *site->filter = (struct filter){address, xstrdup(text), code, 0, stands_alone};
    if (site_update(process, site, err))
        return site->filter;
    site_drop_filter(site);
    return NULL;
}

bool filter_clear(struct process *process, uint64_t address)
{
    struct site *site = site_find(process, without_thumb_bit(process, address));
    if (!site || !site->filter)
        return false;
    site_drop_filter(site);
    site_update(process, site, NULL);
    return true;
}

const struct filter *filter_next(const struct process *process, size_t *position)
{
    const struct space *space = process->state->space;
    while (*position < space->sites.count) {
        const struct site *site = space->sites.items[(*position)++];
        if (site->filter)
            return site->filter;
    }
    return NULL;
}

/* The position of the hook, or the number of hooks. */
static size_t find_hook(const struct site *site, const struct process *owner, struct hook hook)
{
    size_t i = 0;
    for (; i < site->hooks.count; i++) {
        const struct planted_hook *planted = &site->hooks.items[i];
        if (planted->owner == owner && planted->hook.hit == hook.hit && planted->hook.context == hook.context)
            break;
    }
    return i;
}

bool hook_add(struct process *process, uint64_t address, struct hook hook, struct error *err)
{
    unsigned kind = arch_trap_kind(process->arch, &process->memory, address);
    struct site *site = site_make(process, without_thumb_bit(process, address), kind, err);
    if (!site)
        return false;
    if (find_hook(site, process, hook) < site->hooks.count)
        return true;
    VEC_PUSH(&site->hooks, (struct planted_hook){hook, process});
    if (site_update(process, site, err))
        return true;
    site->hooks.count--;
    return false;
}

void hook_remove(struct process *process, uint64_t address, struct hook hook)
{
    struct site *site = site_find(process, without_thumb_bit(process, address));
    size_t at = site ? find_hook(site, process, hook) : 0;
    if (!site || at == site->hooks.count)
        return;
    VEC_REMOVE(&site->hooks, at);
    site_update(process, site, NULL);
}

void breakpoints_clear_all(struct process *process)
{
    VEC_EACH (entry, &process->state->space->sites) {
        struct site *site = *entry;
        client_breakpoint_clear(&site->software);
        client_breakpoint_clear(&site->hardware);
        site_drop_filter(site);
        site_drop_hooks(site, process);
        site_update(process, site, NULL);
    }
}
