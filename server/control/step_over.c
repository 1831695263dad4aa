/* Getting a thread through one instruction: past a breakpoint that stays in, or as a step that the hardware cannot do.
 * In order of preference the instruction is emulated, run from a copy in the scratch area, or stepped in place while
 * the other threads wait. Any event ends a step-over, so nobody else ever sees one. */
#include "control/internal.h"

enum {
    SCRATCH_SLOTS_MAX = 128
};

static bool hardware_steps(const struct process *process)
{
    return process->info.has_hardware_step && !(process->info.step_hides_watchpoints && process->state->slots.count);
}

/* Returns false if the hardware should step. */
static bool plant_step_targets(struct thread *thread, const union general_regs *regs)
{
    struct process *process = thread->process;
    struct step_over *over = &thread->state->step_over;
    struct step_target targets[STEP_TARGETS_MAX];
    size_t count = arch_step_targets(process->arch, target_host()->os, regs, &process->program.memory,
                                     hardware_steps(process), targets);
    for (size_t i = 0; i < count; i++) {
        /* Where no trap can go, the program cannot go either without a fault, which stops it too. */
        if (site_add(process, targets[i].address, targets[i].kind, (struct action){ACTION_END_STEP, .owner = thread},
                     NULL))
            over->targets[over->target_count++] = targets[i];
    }
    return count > 0 || !hardware_steps(process);
}

void step_plan(struct thread *thread, struct resume *how)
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

void step_note_start(struct thread *thread)
{
    struct step_over *over = &thread->state->step_over;
    const union general_regs *regs = thread_general(thread, NULL);
    if (!regs)
        return;
    over->step_pc = over->way == OVER_BY_COPY ? over->address : arch_pc(thread->process->arch, regs);
    over->step_sp = arch_sp(thread->process->arch, regs);
}

/* Or else the program would trap when it restores its flags, perhaps long after we have gone. */
static void erase_saved_trap_flag(struct thread *thread)
{
    struct process *process = thread->process;
    struct step_over *over = &thread->state->step_over;
    const union general_regs *regs = over->step_sp ? thread_general(thread, NULL) : NULL;
    uint64_t address;
    uint8_t repaired;
    if (regs && arch_step_left_trap_flag(process->arch, over->step_pc, over->step_sp, regs, &process->program.memory,
                                         &address, &repaired))
        process_write(process, address, &repaired, 1, NULL);
    over->step_sp = 0;
}

static void seek_scratch(struct process *process)
{
    struct space *space = process->state->space;
    uint64_t start;
    size_t size;
    space->scratch = SCRATCH_SOUGHT;
    if (!target_scratch(process->pid, &start, &size))
        return;
    for (uint64_t address = align_up(start, DISPLACED_SIZE);
         address + DISPLACED_SIZE <= start + size && space->slots.count < SCRATCH_SLOTS_MAX; address += DISPLACED_SIZE)
        VEC_PUSH(&space->slots, (struct scratch_slot){.address = address});
}

/* The program may have rewritten the instruction since the slot was made, so the code is compared each time. */
static struct scratch_slot *find_slot(const struct process *process, uint64_t address, const uint8_t *source)
{
    struct space *space = process->state->space;
    VEC_EACH (slot, &space->slots) {
        if (!slot->copy || slot->copy->from != address || memcmp(slot->source, source, slot->copy->length) != 0)
            continue;
        /* A program that has discarded the page may do so again, and with a thread in it. */
        if (journal_has_lost(process->pid, slot->address))
            space->scratch = SCRATCH_UNSAFE;
        return space->scratch == SCRATCH_UNSAFE ? NULL : slot;
    }
    return NULL;
}

static struct scratch_slot *make_slot(struct process *process, const union general_regs *regs, const uint8_t *source)
{
    struct space *space = process->state->space;
    if (space->scratch == SCRATCH_UNSAFE)
        return NULL;
    if (space->scratch == SCRATCH_UNSOUGHT)
        seek_scratch(process);
    struct scratch_slot *slot = NULL;
    VEC_EACH (other, &space->slots) {
        if (!other->users && (!slot || (slot->copy && !other->copy)))
            slot = other;
    }
    struct displaced copy;
    if (!slot || !arch_displace(process->arch, target_host()->os, regs, &process->program.memory, slot->address, &copy))
        return NULL;
    const struct patch *patch = journal_apply_copy(process->pid, &copy);
    slot->copy = patch ? &patch->copy : NULL;
    memcpy(slot->source, source, INSTRUCTION_MAX);
    return patch ? slot : NULL;
}

static void begin_in_place(struct thread *thread, struct site *site, bool is_syscall, struct resume *how)
{
    thread->state->step_over.way = OVER_IN_PLACE;
    thread->state->step_over.copy_has_failed = false;
    site_update(thread->process, site->address, NULL);
    if (site_action(site, ACTION_REPORT_HARDWARE))
        thread_drop_hardware_breakpoints(thread);
    /* A system call may wait for one of the threads that we hold, so the step ends as it enters the kernel. */
    bool by_syscall_stop = is_syscall && target_host()->has_syscall_events;
    how->catch_syscalls |= by_syscall_stop;
    how->halts_in_syscall = is_syscall && !by_syscall_stop;
    how->step = !by_syscall_stop;
    if (how->step)
        step_plan(thread, how);
}

/* gdb takes its breakpoint on a trap of the program's own to be that trap, so a false condition skips both. */
static bool skip_permanent_trap(const struct thread *thread, const struct site *site, const uint8_t *source,
                                union general_regs *regs)
{
    const struct action *report = site_action(site, ACTION_REPORT);
    uint32_t debug_trap = thread->process->arch->debug_trap;
    bool is_trap =
        memcmp(source, site->trap.bytes, site->trap.size) == 0 || (debug_trap && load_le(source, 4) == debug_trap);
    if (!is_trap || !report || !(report->conditions.list.count || report->commands.list.count))
        return false;
    arch_set_pc(thread->process->arch, regs, site->address + site->trap.size);
    return true;
}

enum step_over_start step_over_begin(struct thread *thread, struct site *site, bool alone, struct resume *how)
{
    struct process *process = thread->process;
    struct step_over *over = &thread->state->step_over;
    const union general_regs *regs = &thread->state->cache.general;
    uint8_t source[INSTRUCTION_MAX] = {0};
    process_read(process, site->address, source, sizeof source);

    /* An IT block changes what the same Thumb bytes do, so there the instruction is looked at anew. */
    bool in_it_block = arch_in_it_block(process->arch, regs);
    bool may_move = !process->info.general_is_read_only && !over->copy_has_failed;
    bool may_displace = may_move && !in_it_block && (!how->step || hardware_steps(process));
    struct scratch_slot *slot = may_displace ? find_slot(process, site->address, source) : NULL;
    union general_regs emulated = *regs;
    if (!slot && may_move &&
        (skip_permanent_trap(thread, site, source, &emulated) ||
         arch_emulate(process->arch, &emulated, &process->program.memory))) {
        judged_pass(thread, false);
        *thread_edit_general(thread) = emulated;
        return STEP_OVER_EMULATED;
    }
    bool is_syscall = !slot && arch_at_system_call(process->arch, regs, &process->program.memory);
    if (!slot && may_displace && !is_syscall)
        slot = make_slot(process, regs, source);
    if (!slot && !alone)
        return STEP_OVER_NEEDS_QUIET;

    judged_pass(thread, is_syscall);
    over->address = site->address;
    if (!slot) {
        begin_in_place(thread, site, is_syscall, how);
        return STEP_OVER_READY;
    }
    slot->users++;
    over->slot = slot;
    over->way = OVER_BY_COPY;
    uint64_t borrowed = arch_displaced_enter(process->arch, slot->copy, thread_edit_general(thread));
    if (slot->copy->borrowed)
        journal_borrow(process->pid, thread->tid, borrowed);
    return STEP_OVER_READY;
}

static void become_programs_trap(struct target_event *event)
{
    event->kind = EVENT_SIGNAL;
    event->signal = SIGNAL_TRAP;
}

static void end_displaced(struct thread *thread, uint64_t pc, struct target_event *event)
{
    const struct arch *arch = thread->process->arch;
    struct step_over *over = &thread->state->step_over;
    const struct displaced *copy = over->slot->copy;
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
        over->copy_has_failed = true;
    }
    thread->state->expects_late_trap |= event->kind == EVENT_HALTED && at_our_trap;
    /* The journal can mend the registers only until the slot is given up, so the kernel gets them now. */
    journal_mend_thread(journal_of(thread->process->pid), &thread->process->program.memory, thread->tid, at_our_trap,
                        thread_edit_general(thread));
    thread_flush(thread);
    if (pc == copy->to)
        judged_note(thread, over->address, false);
}

static void end_in_place(struct thread *thread, uint64_t pc, struct target_event *event)
{
    uint64_t address = thread->state->step_over.address;
    if (event->kind == EVENT_TRAP && pc - thread->process->arch->trap_pc_advance == address)
        become_programs_trap(event);
    uint64_t sp = arch_sp(thread->process->arch, thread_general(thread, NULL));
    bool has_changed_stack = event->kind == EVENT_STEPPED && thread->state->step_over.step_sp != sp;
    if (pc == address && !has_changed_stack)
        judged_note(thread, address, false);
}

void step_over_end(struct thread *thread, bool trap_is_expected, struct target_event *event)
{
    const struct step_over *over = &thread->state->step_over;
    uint64_t pc;
    if ((over->way != OVER_NOTHING || over->target_count) && thread_pc(thread, &pc)) {
        /* The trap that a halt overtook may come only now, when the thread has not moved. */
        if (event->kind == EVENT_TRAP && trap_is_expected && pc == (over->slot ? over->slot->address : over->address))
            event->kind = EVENT_HALTED;
        /* Only ARM has step targets, so pc needs no rewinding. */
        for (size_t i = 0; i < over->target_count; i++) {
            if (event->kind == EVENT_TRAP && pc == over->targets[i].address)
                event->kind = EVENT_STEPPED;
        }
        if (over->way == OVER_BY_COPY)
            end_displaced(thread, pc, event);
        if (over->way == OVER_IN_PLACE)
            end_in_place(thread, pc, event);
        if (over->way == OVER_OVERDUE &&
            pc - (event->kind == EVENT_TRAP ? thread->process->arch->trap_pc_advance : 0) == over->address)
            judged_note(thread, over->address, false);
    }
    erase_saved_trap_flag(thread);
    step_over_abandon(thread);
}

/* `process` is any through which the thread's memory can be reached. */
static void abandon_in(struct process *process, struct thread *thread)
{
    struct step_over *over = &thread->state->step_over;
    if (process->state->space->exclusive_thread == thread && !thread->state->sequence.marker)
        process->state->space->exclusive_thread = NULL;
    if (over->way == OVER_BY_COPY) {
        over->slot->users--;
        journal_give_back(process->pid, thread->tid);
    }
    while (over->target_count) {
        struct site *site = site_find(process, over->targets[--over->target_count].address);
        site_remove(process, site, site_own_action(site, thread, (struct hook){0}));
    }
    bool was_in_place = over->way == OVER_IN_PLACE;
    over->slot = NULL;
    over->way = OVER_NOTHING;
    if (was_in_place)
        site_update(process, over->address, NULL);
}

void step_over_give_way(struct thread *thread)
{
    struct step_over *over = &thread->state->step_over;
    thread->process->state->space->exclusive_thread = NULL;
    if (over->way != OVER_IN_PLACE)
        return;
    over->way = OVER_OVERDUE;
    site_update(thread->process, over->address, NULL);
}

void step_over_abandon(struct thread *thread)
{
    abandon_in(thread->process, thread);
}

void step_overs_forget(struct process *process)
{
    const struct space *space = process->state->space;
    VEC_EACH (thread, &process->threads) {
        if (space->users.count > 1)
            abandon_in(space->users.items[space->users.items[0] == process], *thread);
        (*thread)->state->step_over.way = OVER_NOTHING;
        (*thread)->state->step_over.target_count = 0;
    }
}
