/* The sites of an address space. The journal has their traps. */
#include "base/search.h"
#include "control/internal.h"
#include "trace/recording.h"

/* What the conditions and commands of all sites take. */
static size_t conditions_size;

size_t space_position(const struct space *space, uint64_t address)
{
    return COUNT_LEADING(i, space->sites.count, space->sites.items[i]->address < address);
}

struct site *site_find(const struct process *process, uint64_t address)
{
    const struct space *space = process->state->space;
    size_t at = space_position(space, address);
    return at < space->sites.count && space->sites.items[at]->address == address ? space->sites.items[at] : NULL;
}

struct action *site_action(const struct site *site, unsigned kinds)
{
    for (size_t i = 0; site && i < site->actions.count; i++) {
        if (site->actions.items[i].kind & kinds)
            return &site->actions.items[i];
    }
    return NULL;
}

struct action *space_next_action(const struct space *space, enum action_kind kind, uint64_t *position)
{
    for (size_t i = space_position(space, *position); i < space->sites.count && *position != UINT64_MAX; i++) {
        struct action *action = site_action(space->sites.items[i], kind);
        if (action) {
            *position = min_u64(space->sites.items[i]->address, UINT64_MAX - 1) + 1;
            return action;
        }
    }
    return NULL;
}

bool site_needs_trap(const struct site *site)
{
    const struct action *filter = site_action(site, ACTION_FILTER);
    return site_action(site, ACTION_HOOK | ACTION_REPORT | ACTION_END_STEP | ACTION_TRACE | ACTION_RECORD) ||
           (filter && filter->filter->stands_alone);
}

static bool find_trap(const struct process *process, uint64_t address, unsigned kind, struct trap *trap,
                      struct error *err)
{
    if (!arch_trap(process->arch, target_host()->os, kind, trap))
        return fail(err, ERROR_MALFORMED, "%s has no breakpoint of kind %u", process->arch->name, kind);
    if (address % trap->alignment)
        return fail(err, ERROR_MALFORMED, "no instruction can start at %#llx", (unsigned long long)address);
    return true;
}

bool site_update(struct process *process, uint64_t address, struct error *err)
{
    const struct site *site = site_find(process, address);
    const struct thread *exclusive = process->state->space->exclusive_thread;
    bool is_lifted =
        exclusive && exclusive->state->step_over.way == OVER_IN_PLACE && exclusive->state->step_over.address == address;
    if (site_needs_trap(site) && !is_lifted)
        return journal_apply_trap(process->pid, process->arch, address, &site->trap, err);
    journal_revert(process->pid, address);
    return true;
}

void action_free(struct action *action)
{
    bytecodes_free(&action->conditions);
    bytecodes_free(&action->commands);
    recording_free(action->recording);
    if (!action->filter)
        return;
    free(action->filter->text);
    free(action->filter->code.bytes);
    free(action->filter);
}

static size_t size_of_bytecodes(const struct bytecodes *codes)
{
    const size_t overhead = 64;
    size_t size = 0;
    VEC_EACH (code, &codes->list)
        size += code->len + overhead;
    return size;
}

static size_t size_of_action(const struct action *action)
{
    if (!action)
        return 0;
    return size_of_bytecodes(&action->conditions) + size_of_bytecodes(&action->commands) +
           (action->filter ? action->filter->code.len + strlen(action->filter->text) : 0);
}

static void unlist_action(struct site *site, struct action *action)
{
    conditions_size -= size_of_action(action);
    action_free(action);
    VEC_REMOVE(&site->actions, (size_t)(action - site->actions.items));
}

/* The site goes with its last action. */
static void drop_action(struct space *space, struct site *site, struct action *action)
{
    unlist_action(site, action);
    if (site->actions.count)
        return;
    VEC_REMOVE(&space->sites, space_position(space, site->address));
    VEC_FREE(&site->actions);
    free(site);
}

bool site_remove(struct process *process, struct site *site, struct action *action)
{
    if (!action)
        return false;
    uint64_t address = site->address;
    journal_withdraw_jumps(process->pid, address, 1);
    drop_action(process->state->space, site, action);
    if (!site_needs_trap(site_find(process, address)))
        journal_revert(process->pid, address);
    return true;
}

static struct site *make_site(struct process *process, uint64_t address, unsigned kind, struct error *err)
{
    struct space *space = process->state->space;
    struct site *site = site_find(process, address);
    struct trap trap;
    if (site_needs_trap(site))
        return site;
    if (!find_trap(process, address, kind, &trap, err))
        return NULL;
    if (!site) {
        site = xcalloc(1, sizeof *site);
        VEC_INSERT(&space->sites, space_position(space, address), site);
    }
    site->address = address;
    site->kind = kind;
    site->trap = trap;
    return site;
}

bool site_add(struct process *process, uint64_t address, unsigned kind, struct action action, struct error *err)
{
    struct action *replaced = action.owner ? NULL : site_action(site_find(process, address), action.kind);
    bool fits =
        conditions_size - size_of_action(replaced) + size_of_action(&action) <= CONDITIONS_SIZE_MAX ||
        fail(err, ERROR_LIMIT, "all conditions together may take %d MiB: remove some", CONDITIONS_SIZE_MAX >> 20);
    struct site *site = fits ? make_site(process, address, kind, err) : NULL;
    if (!site) {
        action_free(&action);
        return false;
    }
    if (replaced)
        unlist_action(site, replaced);
    conditions_size += size_of_action(&action);
    VEC_PUSH(&site->actions, action);
    if (site_update(process, address, err))
        return true;
    site_remove(process, site, &site->actions.items[site->actions.count - 1]);
    return false;
}

void sites_remove(struct process *process, unsigned kinds, const void *owner)
{
    struct space *space = process->state->space;
    for (size_t s = space->sites.count; s-- > 0;) {
        struct site *site = space->sites.items[s];
        for (size_t a = site->actions.count; a-- > 0;) {
            struct action *action = &site->actions.items[a];
            if ((action->kind & kinds) && (!action->owner || action->owner == owner))
                site_remove(process, site, action);
        }
    }
}

void space_join(struct process *process, const struct process *sharer)
{
    process->state->space = sharer ? sharer->state->space : xcalloc(1, sizeof(struct space));
    VEC_PUSH(&process->state->space->users, process);
    journal_begin(process->pid, sharer ? journal_of(sharer->pid) : NULL);
}

void space_leave(struct process *process)
{
    struct space *space = process->state->space;
    process->state->space = NULL;
    journal_end(process->pid);
    VEC_REMOVE_ITEM(&space->users, process);
    if (space->users.count) {
        sites_remove(space->users.items[0], ACTION_HOOK | ACTION_TRACE | ACTION_RECORD, process);
        return;
    }
    while (space->sites.count) {
        struct site *site = space->sites.items[space->sites.count - 1];
        drop_action(space, site, site->actions.items);
    }
    VEC_FREE(&space->users);
    VEC_FREE(&space->sites);
    VEC_FREE(&space->slots);
    patching_free(space->patching);
    ring_close(&space->captures);
    free(space);
}

bool space_is_seen_elsewhere(const struct process *process)
{
    VEC_EACH (user, &process->state->space->users) {
        if (*user != process && process_is_visible(*user))
            return true;
    }
    return false;
}

static struct bytecodes copy_bytecodes(const struct bytecodes *codes)
{
    struct bytecodes copy = {0};
    VEC_EACH (code, &codes->list)
        VEC_PUSH(&copy.list, (struct bytecode){memcpy(xcalloc(code->len, 1), code->bytes, code->len), code->len});
    return copy;
}

void space_inherit(struct process *child, const struct process *parent)
{
    VEC_EACH (site, &parent->state->space->sites) {
        const struct action *report = site_action(*site, ACTION_REPORT);
        if (!report || journal_has_lost(parent->pid, (*site)->address))
            continue;
        struct action copy = {ACTION_REPORT, .conditions = copy_bytecodes(&report->conditions),
                              .commands = copy_bytecodes(&report->commands)};
        /* With no room for its conditions it stops each time, and the client judges. */
        if (!site_add(child, (*site)->address, (*site)->kind, copy, NULL))
            site_add(child, (*site)->address, (*site)->kind, (struct action){.kind = ACTION_REPORT}, NULL);
    }
}
