/* Hardware stepping, breakpoints and watchpoints. On arm64 the step bit and the slots are one state, so each write is
 * built from what we know of both. */
#include "target/mach/state.h"

enum {
    ARM_SLOTS_MAX = 16,
    X86_SLOTS_MAX = 4,
    MDSCR_STEP = 1,
    DR6_STEP = 0x4000,
};

/* The top byte of an arm64 pointer is no part of its address. */
#define TAG_BITS (UINT64_C(0xff) << 56)

struct debug_state {
    int flavor;
    size_t size;
    union {
        struct arm64_debug_state arm64;
        struct arm32_debug_state arm32;
        struct x86_debug_registers x86;
    } words;
};

static const struct debug_slots no_slots;

static void encode_arm(enum cpu cpu, const struct debug_slots *slots, struct debug_state *state)
{
    const struct arch *arch = arch_of(cpu);
    struct arm64_debug_state *wide = &state->words.arm64;
    struct arm32_debug_state *narrow = &state->words.arm32;
    size_t breakpoints = 0;
    size_t watchpoints = 0;

    for (size_t i = 0; i < slots->count; i++) {
        const struct debug_slot *slot = &slots->slots[i];
        bool is_breakpoint = slot->kind == WATCH_EXECUTE;
        size_t index = is_breakpoint ? breakpoints++ : watchpoints++;
        if (index >= ARM_SLOTS_MAX)
            continue;
        if (cpu == CPU_ARM64) {
            (is_breakpoint ? wide->bvr : wide->wvr)[index] = debug_arm_value(arch, slot) & ~TAG_BITS;
            (is_breakpoint ? wide->bcr : wide->wcr)[index] = debug_arm_control(arch, slot);
        } else {
            (is_breakpoint ? narrow->bvr : narrow->wvr)[index] = (uint32_t)debug_arm_value(arch, slot);
            (is_breakpoint ? narrow->bcr : narrow->wcr)[index] = debug_arm_control(arch, slot);
        }
    }
}

static void encode(enum cpu cpu, const struct debug_slots *slots, bool step, struct debug_state *state)
{
    memset(state, 0, sizeof *state);
    if (cpu == CPU_X86_64) {
        state->flavor = FLAVOR_X86_DEBUG;
        state->size = sizeof state->words.x86;
        for (size_t i = 0; i < slots->count && i < X86_SLOTS_MAX; i++)
            state->words.x86.dr[i] = slots->slots[i].address;
        state->words.x86.dr[7] = debug_x86_control(slots);
        return;
    }

    encode_arm(cpu, slots, state);
    if (cpu == CPU_ARM64) {
        state->flavor = FLAVOR_ARM64_DEBUG;
        state->size = sizeof state->words.arm64;
        state->words.arm64.mdscr = step ? MDSCR_STEP : 0;
    } else if (target_host()->cpu == CPU_ARM64) {
        state->flavor = FLAVOR_ARM32_DEBUG_ON_ARM64;
        state->size = sizeof state->words.arm32;
    } else {
        state->flavor = FLAVOR_ARM32_DEBUG;
        state->size = offsetof(struct arm32_debug_state, mdscr);
    }
}

/* On ARM the kernel edits a thread's state in place, and a core loads a state only if it is not the one that it loaded
 * last. An empty state frees the old one, so that the next is new to every core. */
static bool write_slots(const struct mach_process *process, struct mach_thread *thread, const struct debug_slots *slots,
                        bool step, struct error *err)
{
    struct debug_state state;
    if (process->info.cpu != CPU_X86_64 && thread->has_debug_state && (step || slots->count > 0)) {
        encode(process->info.cpu, &no_slots, false, &state);
        state_set(thread->port.name, state.flavor, &state.words, state.size);
    }
    encode(process->info.cpu, slots, step, &state);
    if (!state_check(state_set(thread->port.name, state.flavor, &state.words, state.size), "set the debug registers",
                     thread, err))
        return false;
    thread->has_debug_state = thread->slots_are_known = true;
    thread->slots = *slots;
    if (process->info.cpu == CPU_ARM64)
        thread->step_is_set = step;
    return true;
}

static bool set_trap_flag(const struct mach_process *process, struct mach_thread *thread, bool step, struct error *err)
{
    struct x86_general_state state;
    if (!state_may_set_general(process, thread, err) ||
        !state_check(state_get(thread->port.name, FLAVOR_X86_GENERAL, &state, sizeof state), "set the trap flag",
                     thread, err))
        return false;
    thread->step_origin = state.rip;
    uint64_t flags = step ? state.rflags | X86_TRAP_FLAG : state.rflags & ~(uint64_t)X86_TRAP_FLAG;
    if (flags != state.rflags) {
        state.rflags = flags;
        if (!state_check(state_set(thread->port.name, FLAVOR_X86_GENERAL, &state, sizeof state), "set the trap flag",
                         thread, err))
            return false;
    }
    thread->step_is_set = step;
    return true;
}

/* The bit is cleared only when the thread is next continued, which spares a run of steps the calls. */
bool step_set(struct mach_process *process, struct mach_thread *thread, bool step, struct error *err)
{
    if (!step && !thread->step_is_set)
        return true;
    if (process->info.cpu == CPU_X86_64)
        return set_trap_flag(process, thread, step, err);
    if (!process->info.has_hardware_step)
        return !step || fail(err, ERROR_UNSUPPORTED, "the hardware cannot step this process");
    return write_slots(process, thread, &thread->slots, step, err);
}

/* A system call moves pc past itself before it sleeps, and back again if it is to restart. */
static bool x86_step_is_done(const struct mach_process *process, const struct mach_thread *thread)
{
    static const uint8_t system_call[] = {0x0f, 0x05};
    struct x86_general_state state;
    uint8_t code[sizeof system_call];
    return state_get(thread->port.name, FLAVOR_X86_GENERAL, &state, sizeof state) == KERN_SUCCESS &&
           (state.rflags & X86_TRAP_FLAG) && state.rip != thread->step_origin &&
           state.rip != thread->step_origin - sizeof code &&
           target_read(process->pid, thread->step_origin, code, sizeof code) == sizeof code &&
           memcmp(code, system_call, sizeof code) != 0;
}

bool step_trap_is_coming(const struct mach_process *process, const struct mach_thread *thread)
{
    if (!thread->resume.step || !thread->step_is_set || thread->waits_to_start)
        return false;
    if (process->info.cpu == CPU_X86_64)
        return x86_step_is_done(process, thread);
    /* handle_sw_step_debug clears the bit before it raises the exception. */
    struct arm64_debug_state state;
    return state_get(thread->port.name, FLAVOR_ARM64_DEBUG, &state, sizeof state) == KERN_SUCCESS &&
           !(state.mdscr & MDSCR_STEP);
}

const struct debug_slot *debug_take_x86_hit(const struct mach_thread *thread, bool *stepped)
{
    struct x86_debug_registers state;
    if (thread->slots.count == 0 ||
        state_get(thread->port.name, FLAVOR_X86_DEBUG, &state, sizeof state) != KERN_SUCCESS)
        return NULL;
    const struct debug_slot *slot = debug_x86_hit(&thread->slots, state.dr[6]);
    *stepped = state.dr[6] & DR6_STEP;
    if (state.dr[6]) {
        state.dr[6] = 0;
        state_set(thread->port.name, FLAVOR_X86_DEBUG, &state, sizeof state);
    }
    return slot;
}

uint64_t debug_retag(const struct mach_thread *thread, uint64_t address)
{
    uint64_t least = UINT64_MAX;
    uint64_t tag = 0;
    address &= ~TAG_BITS;
    for (const struct debug_slot *slot = thread->slots.slots; slot < thread->slots.slots + thread->slots.count;
         slot++) {
        uint64_t start = slot->address & ~TAG_BITS;
        uint64_t distance = address < start ? start - address : address - min_u64(address, start + slot->length - 1);
        if (slot->kind != WATCH_EXECUTE && distance < least) {
            least = distance;
            tag = slot->address & TAG_BITS;
        }
    }
    return address | tag;
}

static bool same_slots(const struct debug_slots *a, const struct debug_slots *b)
{
    if (a->count != b->count)
        return false;
    for (size_t i = 0; i < a->count; i++) {
        const struct debug_slot *left = &a->slots[i];
        const struct debug_slot *right = &b->slots[i];
        if (left->address != right->address || left->length != right->length || left->kind != right->kind)
            return false;
    }
    return true;
}

bool target_set_debug(int pid, uint64_t tid, const struct debug_slots *slots, struct error *err)
{
    struct mach_process *process;
    struct mach_thread *thread;
    if (!thread_lookup(pid, tid, &process, &thread, err))
        return false;
    if (thread->slots_are_known ? same_slots(slots, &thread->slots) : slots->count == 0 && !thread->has_debug_state)
        return true;
    if (process->info.debug.watchpoints == 0 && process->info.debug.breakpoints == 0)
        return fail(err, ERROR_LIMIT, "this process has no hardware breakpoints or watchpoints");
    return write_slots(process, thread, slots, false, err);
}

static void set_default(struct mach_process *process, const struct debug_slots *slots)
{
    if (same_slots(slots, &process->default_slots))
        return;
    struct debug_state state;
    encode(process->info.cpu, slots, false, &state);
    task_set_state(process->task.name, state.flavor, (thread_state_t)&state.words, state_count(state.size));
    process->default_slots = *slots;
    process->has_default_debug_state = true;
}

void target_set_default_debug(int pid, const struct debug_slots *slots)
{
    struct mach_process *process = process_named(pid);
    if (process)
        set_default(process, slots);
}

void debug_clear(struct mach_process *process)
{
    set_default(process, &no_slots);
    EACH_THREAD (thread, process) {
        if (process->info.cpu == CPU_X86_64)
            step_set(process, thread, false, NULL);
        if (thread->has_debug_state && write_slots(process, thread, &no_slots, false, NULL))
            thread->has_debug_state = false;
    }
}
