/* Getting a thread through one instruction: past a breakpoint that stays in, or as a step that the hardware cannot do.
 * In order of preference the instruction is emulated, run from a copy in the scratch area, or stepped in place while
 * the other threads wait. Any event ends a detour, so nobody else ever sees one. */
#include "control/internal.h"

/* Passes pile up only through nested signal handlers and calls, or ones that were left by longjmp. */
enum {
    PASSES_MAX = 8,
    SCRATCH_SLOTS_MAX = 128
};

/* The position of the pass for the thread's present state, or the number of passes. */
static size_t find_pass(struct thread *thread)
{
    const struct thread_state *state = thread->state;
    const union general_regs *regs = state->passes.count ? thread_general(thread, NULL) : NULL;
    if (!regs)
        return state->passes.count;
    uint64_t digest = arch_state_digest(thread->process->arch, regs);
    size_t at = 0;
    while (at < state->passes.count && state->passes.items[at].digest != digest)
        at++;
    return at;
}

static void spend_pass(struct thread *thread)
{
    size_t at = find_pass(thread);
    if (at < thread->state->passes.count)
        VEC_REMOVE(&thread->state->passes, at);
}

void pass_grant(struct thread *thread, uint64_t address, bool reported)
{
    const union general_regs *regs = thread_general(thread, NULL);
    if (!regs)
        return;
    spend_pass(thread);
    if (thread->state->passes.count == PASSES_MAX)
        VEC_REMOVE(&thread->state->passes, 0);
    VEC_PUSH(&thread->state->passes,
             (struct pass){address, arch_state_digest(thread->process->arch, regs), .reported = reported});
}

struct site *pass_site(struct thread *thread)
{
    size_t at = find_pass(thread);
    if (at == thread->state->passes.count)
        return NULL;
    const struct pass *pass = &thread->state->passes.items[at];
    struct site *site = site_find(thread->process, pass->address);
    if (!site || !(site->armed || site->hardware.is_set) || (pass->reported && site_is_clients(site)))
        return NULL;
    return !pass->armed_at || pass->armed_at == site->armed_at + 1 ? site : NULL;
}

void pass_leave(struct thread *thread, bool comes_back)
{
    if (!comes_back || !pass_site(thread))
        spend_pass(thread);
    VEC_EACH (pass, &thread->state->passes) {
        const struct site *site = pass->armed_at ? NULL : site_find(thread->process, pass->address);
        if (site)
            pass->armed_at = site->armed_at + 1;
    }
}

static bool hardware_steps(const struct process *process)
{
    return process->info.has_hardware_step && !(process->info.step_hides_watchpoints && process->state->slots.count);
}

/* Returns false if the hardware should step. */
static bool plant_step_targets(struct thread *thread, const union general_regs *regs)
{
    struct process *process = thread->process;
    struct detour *detour = &thread->state->detour;
    struct step_target targets[STEP_TARGETS_MAX];
    size_t count =
        arch_step_targets(process->arch, target_host()->os, regs, &process->memory, hardware_steps(process), targets);
    for (size_t i = 0; i < count; i++) {
        /* Where no trap can go, the program cannot go either without a fault, which stops it too. */
        struct site *site = site_make(process, targets[i].address, targets[i].kind, NULL);
        if (!site)
            continue;
        site->step_users++;
        if (site_update(process, site, NULL))
            detour->targets[detour->target_count++] = targets[i];
        else
            site->step_users--;
    }
    return count > 0 || !hardware_steps(process);
}

void detour_plan_step(struct thread *thread, struct resume *how)
{
    /* The handler's first instruction ends a hardware step, wherever the thread is now. */
    if (how->signal && hardware_steps(thread->process))
        return;
    const union general_regs *regs = thread_general(thread, NULL);
    if (regs && plant_step_targets(thread, regs)) {
        how->step = false;
        how->halts_in_handler = how->signal != 0;
    }
}

void detour_note_step(struct thread *thread)
{
    const union general_regs *regs = thread_general(thread, NULL);
    if (!regs)
        return;
    thread->state->detour.step_pc = arch_pc(thread->process->arch, regs);
    thread->state->detour.step_sp = arch_sp(thread->process->arch, regs);
}

/* Or else the program would trap when it restores its flags, perhaps long after we have gone. */
static void erase_saved_trap_flag(struct thread *thread)
{
    struct process *process = thread->process;
    struct detour *detour = &thread->state->detour;
    const union general_regs *regs = detour->step_sp ? thread_general(thread, NULL) : NULL;
    uint64_t address;
    uint8_t repaired;
    if (regs && arch_step_left_trap_flag(process->arch, detour->step_pc, detour->step_sp, regs, &process->memory,
                                         &address, &repaired))
        process_write(process, address, &repaired, 1, NULL);
    detour->step_sp = 0;
}

static void find_scratch(struct process *process)
{
    struct space *space = process->state->space;
    uint64_t address;
    size_t size;
    space->scratch_known = true;
    if (!target_scratch(process->pid, &address, &size))
        return;
    space->scratch_address = align_up(address, DISPLACED_SIZE);
    size -= min_u64(size, space->scratch_address - address);
    while (space->scratch.count < min_u64(size / DISPLACED_SIZE, SCRATCH_SLOTS_MAX))
        VEC_PUSH(&space->scratch, (struct scratch_slot){0});
}

/* The program may have rewritten the instruction since the slot was made, so the code is compared each time. */
static struct scratch_slot *find_slot(const struct space *space, uint64_t address, const uint8_t *source)
{
    VEC_EACH (slot, &space->scratch) {
        if (slot->displaced.length && slot->displaced.from == address &&
            memcmp(slot->source, source, slot->displaced.length) == 0)
            return slot;
    }
    return NULL;
}

static struct scratch_slot *make_slot(struct process *process, const union general_regs *regs, const uint8_t *source)
{
    struct space *space = process->state->space;
    if (!space->scratch_known)
        find_scratch(process);
    struct scratch_slot *slot = NULL;
    VEC_EACH (other, &space->scratch) {
        if (!other->users && (!slot || (slot->displaced.length && !other->displaced.length)))
            slot = other;
    }
    if (!slot)
        return NULL;
    uint64_t to = space->scratch_address + (uint64_t)(slot - space->scratch.items) * DISPLACED_SIZE;
    struct displaced displaced;
    if (!arch_displace(process->arch, target_host()->os, regs, &process->memory, to, &displaced))
        return NULL;
    if (!slot->written && target_read(process->pid, to, slot->original, DISPLACED_SIZE) != DISPLACED_SIZE)
        return NULL;
    slot->written = true;
    slot->displaced.length = 0;
    if (!target_write(process->pid, to, displaced.code, displaced.size, NULL))
        return NULL;
    slot->displaced = displaced;
    memcpy(slot->source, source, INSTRUCTION_MAX);
    return slot;
}

static void begin_in_place(struct thread *thread, struct site *site, bool is_syscall, struct resume *how)
{
    thread->state->detour.in_place = true;
    thread->state->shuns_copy = false;
    site_lift(thread->process, site, true);
    if (site->hardware.is_set)
        thread_drop_hardware_breakpoints(thread);
    /* A system call may wait for one of the threads that we hold, so the detour ends as it enters the kernel. */
    bool by_syscall_stop = is_syscall && target_host()->has_syscall_events;
    how->catch_syscalls |= by_syscall_stop;
    how->halts_in_syscall = is_syscall && !by_syscall_stop;
    how->step = !by_syscall_stop;
    if (how->step)
        detour_plan_step(thread, how);
}

enum detour_start detour_begin(struct thread *thread, struct site *site, bool alone, struct resume *how)
{
    struct process *process = thread->process;
    struct detour *detour = &thread->state->detour;
    const union general_regs *regs = &thread->state->general;
    uint8_t source[INSTRUCTION_MAX] = {0};
    process_read(process, site->address, source, sizeof source);

    /* An IT block changes what the same Thumb bytes do, so there the instruction is looked at anew. */
    bool in_it_block = process->arch->cpu == CPU_ARMV7 && (regs->armv7.cpsr & 0x0600fc00);
    bool may_move = !process->info.general_is_read_only && !thread->state->shuns_copy;
    bool may_displace = may_move && !in_it_block && (!how->step || hardware_steps(process));
    struct scratch_slot *slot = may_displace ? find_slot(process->state->space, site->address, source) : NULL;
    union general_regs emulated = *regs;
    if (!slot && may_move && arch_emulate(process->arch, &emulated, &process->memory)) {
        spend_pass(thread);
        *thread_edit_general(thread) = emulated;
        return DETOUR_EMULATED;
    }
    bool is_syscall = !slot && arch_at_system_call(process->arch, regs, &process->memory);
    if (!slot && may_displace && !is_syscall)
        slot = make_slot(process, regs, source);
    if (!slot && !alone)
        return DETOUR_NEEDS_QUIET;

    spend_pass(thread);
    detour->address = site->address;
    if (!slot) {
        begin_in_place(thread, site, is_syscall, how);
        return DETOUR_READY;
    }
    slot->users++;
    detour->slot = slot;
    detour->borrowed_value = arch_displaced_enter(process->arch, &slot->displaced, thread_edit_general(thread));
    return DETOUR_READY;
}

static void become_programs_trap(struct target_event *event)
{
    event->kind = EVENT_SIGNAL;
    event->signal = SIGNAL_TRAP;
}

static void end_displaced(struct thread *thread, uint64_t pc, struct target_event *event)
{
    const struct arch *arch = thread->process->arch;
    const struct detour *detour = &thread->state->detour;
    const struct displaced *copy = &detour->slot->displaced;
    if (pc < copy->to || pc > copy->to + copy->size)
        return;
    bool at_our_trap = copy->ends_in_trap && pc == copy->to + copy->done_offset + arch->trap_pc_advance;
    if (pc == copy->to + copy->size && !at_our_trap)
        return;
    if (event->kind == EVENT_TRAP && at_our_trap)
        event->kind = EVENT_STEPPED;
    else if (event->kind == EVENT_TRAP)
        become_programs_trap(event);
    /* The handler would be told the copy's address, so the fault is made to happen again in the original. */
    if (event->kind == EVENT_SIGNAL && event->is_fault && event->address == copy->to) {
        event->kind = EVENT_HALTED;
        thread->state->shuns_copy = true;
    }
    thread->state->expects_late_trap |= event->kind == EVENT_HALTED && at_our_trap;
    if (!arch_displaced_leave(arch, copy, detour->borrowed_value, thread_edit_general(thread)))
        pass_grant(thread, detour->address, false);
}

static void end_in_place(struct thread *thread, uint64_t pc, struct target_event *event)
{
    uint64_t address = thread->state->detour.address;
    if (event->kind == EVENT_TRAP && pc - thread->process->arch->trap_pc_advance == address)
        become_programs_trap(event);
    if (pc == address)
        pass_grant(thread, address, false);
}

void detour_end(struct thread *thread, bool trap_is_expected, struct target_event *event)
{
    const struct detour *detour = &thread->state->detour;
    uint64_t pc;
    erase_saved_trap_flag(thread);
    if ((detour->slot || detour->in_place || detour->target_count) && thread_pc(thread, &pc)) {
        /* The trap that a halt overtook may come only now, when the thread has not moved. */
        if (event->kind == EVENT_TRAP && trap_is_expected &&
            pc == (detour->slot ? detour->slot->displaced.to : detour->address))
            event->kind = EVENT_HALTED;
        /* Only ARM has step targets, so pc needs no rewinding. */
        for (size_t i = 0; i < detour->target_count; i++) {
            if (event->kind == EVENT_TRAP && pc == detour->targets[i].address)
                event->kind = EVENT_STEPPED;
        }
        if (detour->slot)
            end_displaced(thread, pc, event);
        if (detour->in_place)
            end_in_place(thread, pc, event);
    }
    detour_abandon(thread);
}

void detour_abandon(struct thread *thread)
{
    struct process *process = thread->process;
    struct detour *detour = &thread->state->detour;
    if (process->state->space->soloist == thread)
        process->state->space->soloist = NULL;
    if (detour->slot)
        detour->slot->users--;
    for (size_t i = 0; i < detour->target_count; i++) {
        struct site *site = site_find(process, detour->targets[i].address);
        site->step_users--;
        site_update(process, site, NULL);
    }
    if (detour->in_place)
        site_lift(process, site_find(process, detour->address), false);
    detour->slot = NULL;
    detour->in_place = false;
    detour->target_count = 0;
}

void detour_forget(struct thread *thread)
{
    struct detour *detour = &thread->state->detour;
    detour->in_place = false;
    detour->target_count = 0;
}
