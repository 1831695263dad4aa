/* An address space with traps in it: the sites, and memory access that hides them. */
#include "control/internal.h"

/* Unused sites are dropped only in bulk, and only those that left memory this many changes ago. */
enum {
    SWEEP_SLACK = 4096
};

size_t space_position(const struct space *space, uint64_t address)
{
    size_t low = 0;
    size_t high = space->sites.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (space->sites.items[middle]->address < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct site *site_find(const struct process *process, uint64_t address)
{
    const struct space *space = process->state->space;
    size_t at = space_position(space, address);
    return at < space->sites.count && space->sites.items[at]->address == address ? space->sites.items[at] : NULL;
}

static bool site_needs_trap(const struct site *site)
{
    return site->software.is_set || (site->filter && site->filter->stands_alone) || site->hooks.count ||
           site->step_users;
}

static bool site_is_unused(const struct site *site)
{
    return !site_needs_trap(site) && !site->hardware.is_set && !site->filter && !site->lifted;
}

struct site *site_make(struct process *process, uint64_t address, unsigned kind, struct error *err)
{
    struct space *space = process->state->space;
    struct site *site = site_find(process, address);
    if (site && site->armed)
        return site;
    struct trap trap;
    if (!arch_trap(process->arch, target_host()->os, kind, &trap)) {
        error_set(err, ERROR_MALFORMED, "%s has no breakpoint of kind %u", process->arch->name, kind);
        return NULL;
    }
    bool is_thumb = process->arch->cpu == CPU_ARMV7 && kind != 4; /* a wide one may start at any halfword */
    if (address % (is_thumb ? 2 : trap.size)) {
        error_set(err, ERROR_MALFORMED, "no instruction can start at %#llx", (unsigned long long)address);
        return NULL;
    }
    if (!site) {
        size_t at = space_position(space, address);
        site = xcalloc(1, sizeof *site);
        site->address = address;
        VEC_PUSH(&space->sites, site);
        memmove(&space->sites.items[at + 1], &space->sites.items[at],
                (space->sites.count - 1 - at) * sizeof(struct site *));
        space->sites.items[at] = site;
    }
    site->kind = kind;
    site->trap = trap;
    return site;
}

static bool holds_trap(int pid, const struct site *site)
{
    uint8_t bytes[sizeof site->original];
    return target_read(pid, site->address, bytes, site->trap.size) == site->trap.size &&
           memcmp(bytes, site->trap.bytes, site->trap.size) == 0;
}

static bool write_trap(int pid, struct site *site, struct error *err)
{
    if (target_read(pid, site->address, site->original, site->trap.size) != site->trap.size)
        return fail(err, ERROR_MEMORY, "cannot set a breakpoint at %#llx: nothing is mapped there",
                    (unsigned long long)site->address);
    return target_write(pid, site->address, site->trap.bytes, site->trap.size, err);
}

/* The code may have been unmapped or replaced since, and then it is not ours to touch. */
static void erase_trap(int pid, const struct site *site)
{
    if (holds_trap(pid, site))
        target_write(pid, site->address, site->original, site->trap.size, NULL);
}

bool site_update(struct process *process, struct site *site, struct error *err)
{
    bool needed = site_needs_trap(site);
    if (needed && !site->lifted && !(site->armed && holds_trap(process->pid, site)) &&
        !write_trap(process->pid, site, err))
        return false;
    if (!needed && site->armed && !site->lifted)
        erase_trap(process->pid, site);
    if (needed != site->armed)
        *(needed ? &site->armed_at : &site->disarmed_at) = ++process->control->clock;
    site->armed = needed;
    return true;
}

void site_lift(struct process *process, struct site *site, bool lifted)
{
    if (site->armed && lifted)
        erase_trap(process->pid, site);
    if (site->armed && !lifted)
        write_trap(process->pid, site, NULL);
    site->lifted = lifted;
}

void client_breakpoint_clear(struct client_breakpoint *breakpoint)
{
    bytecodes_free(&breakpoint->conditions);
    bytecodes_free(&breakpoint->commands);
    breakpoint->is_set = false;
}

void site_drop_filter(struct site *site)
{
    if (!site->filter)
        return;
    free(site->filter->text);
    free(site->filter->code.bytes);
    free(site->filter);
    site->filter = NULL;
}

void site_drop_hooks(struct site *site, const struct process *owner)
{
    for (size_t i = site->hooks.count; i-- > 0;) {
        if (site->hooks.items[i].owner == owner)
            VEC_REMOVE(&site->hooks, i);
    }
}

static void site_free(struct site *site)
{
    client_breakpoint_clear(&site->software);
    client_breakpoint_clear(&site->hardware);
    site_drop_filter(site);
    VEC_FREE(&site->hooks);
    free(site);
}

void space_sweep(struct space *space)
{
    if (space->sites.count < space->sweep_at)
        return;
    uint64_t now = space->users.items[0]->control->clock;
    size_t kept = 0;
    VEC_EACH (site, &space->sites) {
        if (site_is_unused(*site) && (!(*site)->disarmed_at || now - (*site)->disarmed_at > BREAKPOINTS_MAX))
            site_free(*site);
        else
            space->sites.items[kept++] = *site;
    }
    space->sites.count = kept;
    space->sweep_at = kept + SWEEP_SLACK;
}

void space_join(struct process *process, struct space *space)
{
    if (!space) {
        space = xcalloc(1, sizeof *space);
        space->sweep_at = SWEEP_SLACK;
    }
    VEC_PUSH(&space->users, process);
    process->state->space = space;
}

void space_leave(struct process *process)
{
    struct space *space = process->state->space;
    process->state->space = NULL;
    for (size_t i = space->users.count; i-- > 0;) {
        if (space->users.items[i] == process)
            VEC_REMOVE(&space->users, i);
    }
    VEC_EACH (site, &space->sites) {
        if (!space->users.count) {
            site_free(*site);
            continue;
        }
        site_drop_hooks(*site, process);
        if ((*site)->armed && !site_needs_trap(*site))
            site_update(space->users.items[0], *site, NULL);
    }
    if (space->users.count)
        return;
    VEC_FREE(&space->users);
    VEC_FREE(&space->sites);
    VEC_FREE(&space->scratch);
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

void space_inherit(struct process *child, const struct process *parent, uint64_t since)
{
    const struct space *from = parent->state->space;
    struct space *space = child->state->space;
    VEC_EACH (entry, &from->sites) {
        const struct site *site = *entry;
        if (!site->armed && site->disarmed_at < since)
            continue;
        /* The site may have changed between the fork and now, so the child's memory decides whether it has the trap. */
        struct site *copy = xcalloc(1, sizeof *copy);
        *copy = (struct site){.address = site->address, .kind = site->kind, .trap = site->trap};
        memcpy(copy->original, site->original, sizeof copy->original);
        copy->armed = holds_trap(child->pid, copy);
        copy->armed_at = site->armed_at;
        if (site->software.is_set)
            copy->software = (struct client_breakpoint){true, copy_bytecodes(&site->software.conditions),
                                                        copy_bytecodes(&site->software.commands)};
        VEC_PUSH(&space->sites, copy);
        if (copy->armed != copy->software.is_set)
            site_update(child, copy, NULL);
    }
    space->scratch_known = from->scratch_known;
    space->scratch_address = from->scratch_address;
    VEC_EACH (slot, &from->scratch) {
        struct scratch_slot copy = {.written = slot->written};
        memcpy(copy.original, slot->original, sizeof copy.original);
        VEC_PUSH(&space->scratch, copy);
    }
}

void space_restore_scratch(struct process *process)
{
    struct space *space = process->state->space;
    for (size_t i = 0; i < space->scratch.count; i++) {
        struct scratch_slot *slot = &space->scratch.items[i];
        if (slot->written)
            target_write(process->pid, space->scratch_address + i * DISPLACED_SIZE, slot->original, DISPLACED_SIZE,
                         NULL);
        *slot = (struct scratch_slot){0};
    }
}

/* The part of a site's trap that lies in a range of memory. */
struct overlap {
    struct site *site;
    size_t in_site, in_range, len;
};

static bool next_overlap(const struct space *space, size_t *position, uint64_t address, size_t len,
                         struct overlap *overlap)
{
    while (*position < space->sites.count) {
        struct site *site = space->sites.items[(*position)++];
        size_t in_site = site->address < address ? (size_t)(address - site->address) : 0;
        uint64_t in_range = site->address < address ? 0 : site->address - address;
        if (in_range >= len)
            return false;
        if (site->armed && !site->lifted && in_site < site->trap.size) {
            *overlap = (struct overlap){site, in_site, in_range, min_u64(site->trap.size - in_site, len - in_range)};
            return true;
        }
    }
    return false;
}

static size_t first_overlap_position(const struct space *space, uint64_t address)
{
    return space_position(space, address - min_u64(address, sizeof((struct trap){0}.bytes) - 1));
}

size_t process_read(struct process *process, uint64_t address, void *out, size_t len)
{
    const struct space *space = process->state->space;
    len = target_read(process->pid, address, out, len);
    size_t position = first_overlap_position(space, address);
    for (struct overlap part; next_overlap(space, &position, address, len, &part);) {
        uint8_t *bytes = (uint8_t *)out + part.in_range;
        if (memcmp(bytes, part.site->trap.bytes + part.in_site, part.len) == 0)
            memcpy(bytes, part.site->original + part.in_site, part.len);
    }
    return len;
}

bool process_write(struct process *process, uint64_t address, const void *bytes, size_t len, struct error *err)
{
    if (!len)
        return true;
    const struct space *space = process->state->space;
    size_t first = first_overlap_position(space, address);
    uint8_t *with_traps = memcpy(xcalloc(len, 1), bytes, len);
    struct overlap part;
    for (size_t position = first; next_overlap(space, &position, address, len, &part);)
        memcpy(with_traps + part.in_range, part.site->trap.bytes + part.in_site, part.len);
    bool written = target_write(process->pid, address, with_traps, len, err);
    free(with_traps);
    for (size_t position = first; written && next_overlap(space, &position, address, len, &part);)
        memcpy(part.site->original + part.in_site, (const uint8_t *)bytes + part.in_range, part.len);
    process->epoch++;
    return written;
}
