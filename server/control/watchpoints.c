/* Watchpoints and hardware breakpoints: one list for the process, copied into each thread's debug registers. */
#include "control/internal.h"

/* The hardware may name any byte of an access, and the widest access is a cache line. */
enum {
    ACCESS_SIZE_MAX = 128,
    WATCHES_MAX = 256
};

static size_t find_watch(const struct process *process, const struct debug_slot *watch)
{
    size_t i = 0;
    for (; i < process->state->watches.count; i++) {
        const struct debug_slot *other = &process->state->watches.items[i].request;
        if (other->address == watch->address && other->kind == watch->kind &&
            (other->length == watch->length || watch->kind == WATCH_EXECUTE))
            break;
    }
    return i;
}

bool watchpoint_is_set(const struct process *process, const struct debug_slot *watch)
{
    return find_watch(process, watch) < process->state->watches.count;
}

static bool sees_writes_too(const struct process *process, const struct debug_slot *request)
{
    return request->kind == WATCH_READ && !process->arch->watches_reads_alone;
}

static uint64_t digest_contents(struct process *process, const struct debug_slot *request)
{
    uint8_t bytes[ACCESS_SIZE_MAX];
    size_t len = process_read(process, request->address, bytes, min_u64(request->length, sizeof bytes));
    uint64_t digest = 0;
    for (size_t i = 0; i < len; i++)
        digest = (digest ^ bytes[i]) * 0x100000001b3U + 1;
    return digest;
}

static bool was_written(struct process *process, struct watch *watch)
{
    uint64_t before = watch->contents;
    watch->contents = digest_contents(process, &watch->request);
    return watch->contents != before;
}

/* For an access within the watched range. */
static bool is_other_access(struct process *process, struct watch *watch, enum watch_kind fired)
{
    if (!sees_writes_too(process, &watch->request))
        return watch->request.kind == WATCH_WRITE && fired == WATCH_ACCESS;
    bool has_changed = was_written(process, watch);
    return watch->has_write_slot && fired ? fired == WATCH_WRITE : has_changed;
}

const struct debug_slot *watchpoint_hit(struct process *process, const struct target_event *event)
{
    uint64_t address = event->address;
    const struct debug_slot *nearest = NULL;
    uint64_t least = process->arch->watch_fires_before ? ACCESS_SIZE_MAX : 1;
    VEC_EACH (watch, &process->state->watches) {
        const struct debug_slot *request = &watch->request;
        uint64_t last = request->address + request->length - 1;
        uint64_t distance = address < request->address ? request->address - address : address - min_u64(address, last);
        if (request->kind == WATCH_EXECUTE || (!distance && is_other_access(process, watch, event->watch_kind)))
            continue;
        if (distance < least) {
            least = distance;
            nearest = request;
        }
    }
    return nearest;
}

static bool add_slots(const struct process *process, struct debug_slot request, struct debug_slots *slots)
{
    if (sees_writes_too(process, &request))
        request.kind = WATCH_ACCESS;
    return debug_slots_add(process->arch, &process->info.debug, request, slots);
}

static void fill_slots(const struct process *process, struct debug_slots *slots)
{
    slots->count = 0;
    VEC_EACH (watch, &process->state->watches)
        add_slots(process, watch->request, slots);
}

/* Where two slots match, a CPU reports both, but an emulator may report only the first. */
static void put_write_slots_first(struct debug_slots *slots)
{
    size_t front = 0;
    for (size_t i = 0; i < slots->count; i++) {
        struct debug_slot slot = slots->slots[i];
        if (slot.kind != WATCH_WRITE)
            continue;
        slots->slots[i] = slots->slots[front];
        slots->slots[front++] = slot;
    }
}

/* These take only the slots that are left over. */
static void add_write_slots(const struct process *process, struct debug_slots *slots)
{
    VEC_EACH (watch, &process->state->watches) {
        struct debug_slot writes = {watch->request.address, watch->request.length, WATCH_WRITE};
        watch->has_write_slot = sees_writes_too(process, &watch->request) && add_slots(process, writes, slots);
        if (watch->has_write_slot)
            put_write_slots_first(slots);
    }
}

void thread_update_slots(struct thread *thread)
{
    const struct process *process = thread->process;
    if (thread->state->debug_version != process->state->debug_version)
        target_set_debug(process->pid, thread->tid, &process->state->slots, NULL);
    thread->state->debug_version = process->state->debug_version;
}

void thread_drop_hardware_breakpoints(struct thread *thread)
{
    struct debug_slots slots = {0};
    const struct debug_slots *all = &thread->process->state->slots;
    for (size_t i = 0; i < all->count; i++) {
        if (all->slots[i].kind != WATCH_EXECUTE)
            slots.slots[slots.count++] = all->slots[i];
    }
    target_set_debug(thread->process->pid, thread->tid, &slots, NULL);
    thread->state->debug_version = UINT64_MAX;
}

/* Each thread gets the new slots before it next runs, and one that runs now is halted for them. */
static void publish(struct process *process)
{
    patching_withdraw(process);
    fill_slots(process, &process->state->slots);
    add_write_slots(process, &process->state->slots);
    process->state->debug_version = ++process->control->clock;
    target_set_default_debug(process->pid, &process->state->slots);
}

/* Only the kernel knows whether it takes these slots, so they are tried on one thread while the client can be told. */
static bool try_slots(const struct process *process, const struct debug_slots *slots, struct error *err)
{
    VEC_EACH (thread, &process->threads) {
        if (thread_is_at_rest(*thread)) {
            (*thread)->state->debug_version = UINT64_MAX;
            return target_set_debug(process->pid, (*thread)->tid, slots, err);
        }
    }
    return true;
}

static bool fail_for_slots(const struct process *process, const struct debug_slot *watch, struct error *err)
{
    const struct debug_capacity *capacity = &process->info.debug;
    if (watch->kind == WATCH_EXECUTE)
        return fail(err, ERROR_LIMIT, "out of hardware breakpoint slots: this CPU has %u%s", capacity->breakpoints,
                    capacity->shared ? ", shared with watchpoints" : "");
    return fail(err, ERROR_LIMIT,
                "out of hardware watchpoint slots: this CPU has %u%s, and a long or unaligned range takes several",
                capacity->watchpoints, capacity->shared ? ", shared with hardware breakpoints" : "");
}

bool watchpoint_set(struct process *process, struct debug_slot watch, struct error *err)
{
    if (watch.kind != WATCH_EXECUTE && (!watch.length || watch.address + watch.length < watch.address))
        return fail(err, ERROR_MALFORMED, "a watchpoint needs a range of at least one byte that does not wrap");

    if (watchpoint_is_set(process, &watch))
        return true;
    struct debug_slots slots;
    fill_slots(process, &slots);
    if (process->state->watches.count == WATCHES_MAX || !add_slots(process, watch, &slots))
        return fail_for_slots(process, &watch, err);
    if (!try_slots(process, &slots, err))
        return false;
    VEC_PUSH(&process->state->watches, (struct watch){watch, .contents = digest_contents(process, &watch)});
    publish(process);
    return true;
}

bool watchpoint_clear(struct process *process, struct debug_slot watch, struct error *err)
{
    size_t at = find_watch(process, &watch);
    if (at == process->state->watches.count)
        return fail(err, ERROR_NOT_FOUND, "there is no such watchpoint at %#llx", (unsigned long long)watch.address);
    VEC_REMOVE(&process->state->watches, at);
    publish(process);
    return true;
}

void watchpoints_clear_all(struct process *process)
{
    if (!process->state->watches.count)
        return;
    process->state->watches.count = 0;
    publish(process);
}

void watchpoints_inherit(struct process *child, const struct process *parent)
{
    VEC_EACH (watch, &parent->state->watches) {
        const struct debug_slot *request = &watch->request;
        if (request->kind == WATCH_EXECUTE)
            site_add(child, request->address, (unsigned)request->length,
                     (struct action){.kind = ACTION_REPORT_HARDWARE}, NULL);
        VEC_PUSH(&child->state->watches, *watch);
    }
    if (child->state->watches.count)
        publish(child);
}
