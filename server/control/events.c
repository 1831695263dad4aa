/* What each event of the backend means: a stop to report, a signal to pass on, or nothing. */
#include <stdio.h>

#include "base/log.h"
#include "control/internal.h"

/* gdb ends its calls at a breakpoint on the stack, which faults instead of trapping. */
static bool is_unexecutable_breakpoint(struct thread *thread, const struct target_event *event)
{
    int signal = signal_to_gdb(target_host()->os, event->signal);
    return event->is_fault && (signal == SIGNAL_SEGV || signal == SIGNAL_BUS) && thread_is_at(thread, event->address) &&
           breakpoint_is_set(thread->process, event->address);
}

/* Whether this very fault was the thread's last event too. */
static bool fault_recurs(struct thread *thread, const struct target_event *event, uint64_t previous)
{
    const union general_regs *regs = thread_general(thread, NULL);
    if (!regs || !event->exception.type)
        return false;
    thread->state->fault_digest = arch_state_digest(thread->process->arch, regs);
    return thread->state->fault_digest == previous;
}

static bool goes_unreported(struct thread *thread, const struct target_event *event, uint64_t previous_fault)
{
    const struct control_policy *policy = &thread->process->control->policy;
    if (!process_is_attended(thread->process))
        return true;
    bool recurs = event->is_fault && policy->passes_recurring_faults && fault_recurs(thread, event, previous_fault);
    if (thread->want == WANT_STEP || event->signal == SIGNAL_TRAP)
        return false;
    return recurs || (event->signal <= SIGNAL_MAX && policy->passed[event->signal]);
}

static void on_signal(struct thread *thread, const struct target_event *event, uint64_t previous_fault)
{
    if (event->is_fault && calls_abandon(thread))
        return;
    if (is_unexecutable_breakpoint(thread, event)) {
        stop_pend(thread, (struct stop){.kind = STOP_BREAKPOINT, .address = event->address});
        return;
    }
    if (goes_unreported(thread, event, previous_fault)) {
        VEC_PUSH(&thread->state->signals, (struct queued_signal){event->signal, .is_unseen = true});
        return;
    }
    stop_pend(thread, (struct stop){.kind = STOP_SIGNAL,
                                    .signal = event->signal,
                                    .address = event->address,
                                    .is_fault = event->is_fault,
                                    .fault_code = event->fault_code,
                                    .exception = event->exception});
}

static void on_programs_trap(struct thread *thread, struct target_event *event, uint64_t address)
{
    struct process *process = thread->process;
    uint64_t instruction;
    /* Clients expect to find pc past __builtin_debugtrap, as it is after an int3. */
    if (process->arch->debug_trap && event->exception.type && process_is_attended(process) &&
        memory_read_le(&process->program.memory, address, 4, &instruction) && instruction == process->arch->debug_trap)
        arch_set_pc(process->arch, thread_edit_general(thread), address + 4);
    event->signal = SIGNAL_TRAP;
    on_signal(thread, event, 0);
}

static bool has_pending_hit(const struct thread *thread, uint64_t address)
{
    VEC_EACH (stop, &thread->state->pending) {
        if ((stop->kind == STOP_BREAKPOINT || stop->kind == STOP_HW_BREAKPOINT) && stop->address == address)
            return true;
    }
    return false;
}

static void on_trap(struct thread *thread, struct target_event *event, bool was_expected)
{
    struct process *process = thread->process;
    uint64_t pc;
    if (!thread_pc(thread, &pc))
        return;
    bool by_hardware = event->kind == EVENT_HW_BREAK;
    uint64_t address = by_hardware ? pc : pc - process->arch->trap_pc_advance;
    struct site *site = site_find(process, address);
    const struct patch *patch = journal_find(process->pid, address);
    bool is_live = address == pc ? site_is_live(site) : site_needs_trap(site);
    bool was_ours = patch && patch->changed_at > thread->state->heard_at;
    if (!is_live && patch && patch->is_applied) { /* it could not be taken out when it was last tried */
        journal_revert(process->pid, address);
        was_ours = !patch->is_applied;
    }
    if (address != pc && (is_live || was_ours))
        arch_set_pc(process->arch, thread_edit_general(thread), address);
    judged_follow(thread, event);
    if (!is_live && !was_ours) {
        if (!by_hardware && !was_expected)
            on_programs_trap(thread, event, address);
        return;
    }
    if (is_live && !judged_site(thread) && !has_pending_hit(thread, address) &&
        (judged_here(thread) || !patching_takes_hit(thread, site)))
        judge_hit(thread, address, 0);
}

void finish_step(struct thread *thread)
{
    uint64_t pc;
    if (thread_pc(thread, &pc) && thread_step_ends_at(thread, pc))
        stop_pend(thread, (struct stop){.kind = STOP_STEPPED, .address = pc});
}

static void on_watch(struct thread *thread, const struct target_event *event)
{
    const struct debug_slot *watch = watchpoint_hit(thread->process, event);
    if (event->stepped)
        tracing_on_step(thread);
    if (!watch) {
        if (event->stepped)
            finish_step(thread);
        return;
    }
    uint64_t within = min_u64(max_u64(event->address, watch->address), watch->address + watch->length - 1);
    stop_pend(thread, (struct stop){.kind = STOP_WATCHPOINT,
                                    .watch = *watch,
                                    .address = within,
                                    .stepped = event->stepped,
                                    .exception = event->exception});
}

static void on_syscall(struct thread *thread, const struct target_event *event)
{
    const struct process_state *state = thread->process->state;
    bool caught = !state->syscalls.count;
    VEC_EACH (number, &state->syscalls)
        caught = caught || *number == event->syscall;
    if (state->catches_syscalls && caught)
        stop_pend(thread,
                  (struct stop){.kind = event->kind == EVENT_SYSCALL_ENTRY ? STOP_SYSCALL_ENTRY : STOP_SYSCALL_RETURN,
                                .syscall = event->syscall});
}

static void on_fork(struct thread *thread, const struct target_event *event)
{
    struct process *parent = thread->process;
    struct control *control = parent->control;
    struct process *child = process_new(control, event->child, parent, event->shares_memory);
    struct writable_memory memory = journal_raw_memory(child->pid);
    if (event->shares_memory)
        patching_withdraw(parent);
    else
        journal_undo(journal_of(parent->pid), &memory, UNDO_ALL, thread->state->heard_at);
    if (event->is_vfork)
        thread->state->motion = MOTION_STOPPED_AT_VFORK;

    /* A client takes its breakpoints out of a forked child, so it must not hear of a clone that shares them. */
    bool is_heard =
        event->is_vfork ? control->policy.hears_vforks : control->policy.hears_forks && !event->shares_memory;
    /* lldb would end the expression that made the call, and leave its breakpoints out. */
    is_heard = is_heard && !(control->policy.hears_all_threads && calls_are_under_way(thread));
    thread->state->vfork_is_heard = is_heard;
    if (parent->phase == PHASE_KILLED) {
        control_kill(child);
    } else if (is_heard && process_is_attended(parent) && control->processes.count <= PROCESSES_MAX) {
        if (!event->shares_memory)
            space_inherit(child, parent);
        watchpoints_inherit(child, parent);
        stop_pend(thread, (struct stop){.kind = event->is_vfork ? STOP_VFORK : STOP_FORK, .child = event->child});
    } else {
        release_child(child);
    }
}

static void on_thread_event(struct thread *thread, struct target_event *event)
{
    struct thread_state *state = thread->state;
    bool trap_was_expected = state->expects_late_trap;
    uint64_t previous_fault = state->fault_digest;
    if (event->kind != EVENT_HALTED) {
        state->expects_late_trap = false;
        state->fault_digest = 0;
    } else if (!thread->process->arch->trap_pc_advance) {
        /* A halt may have overtaken a trap. If it has not, ignoring one of the program's only makes it run again. */
        state->expects_late_trap = true;
    }
    if (state->motion >= MOTION_IN_VFORK)
        thread_forget_registers(thread);
    if (!thread_is_at_rest(thread))
        state->motion = MOTION_STOPPED;
    state->syscall = event->kind == EVENT_SYSCALL_ENTRY ? SYSCALL_AT_ENTRY : SYSCALL_UNSEEN;
    state->must_leave_breakpoint = false;
    patching_on_event(thread, event);
    step_over_end(thread, trap_was_expected, event);
    if (state->recovery.client_step && state->recovery.client_step->orphaned)
        client_step_finish(thread);
    if (event->kind != EVENT_TRAP && event->kind != EVENT_HW_BREAK)
        judged_follow(thread, event);

    switch (event->kind) {
    case EVENT_TRAP:
    case EVENT_HW_BREAK:
        on_trap(thread, event, trap_was_expected);
        break;
    case EVENT_STEPPED:
        tracing_on_step(thread);
        finish_step(thread);
        break;
    case EVENT_WATCH:
        on_watch(thread, event);
        break;
    case EVENT_SIGNAL:
        on_signal(thread, event, previous_fault);
        break;
    case EVENT_FORKED:
        on_fork(thread, event);
        break;
    case EVENT_VFORK_DONE:
        if (state->vfork_is_heard)
            stop_pend(thread, (struct stop){.kind = STOP_VFORK_DONE});
        break;
    case EVENT_SYSCALL_ENTRY:
    case EVENT_SYSCALL_RETURN:
        on_syscall(thread, event);
        break;
    default:
        return;
    }
    state->heard_at = journal_now();
}

/* A new thread stays stopped while the client holds others back to step one, since a breakpoint may be out. */
static bool newcomers_run(const struct process *process)
{
    if (process->phase != PHASE_LIVE || process->state->arriving)
        return false;
    if (process->control->policy.non_stop && process_is_attended(process))
        return true;
    bool any_held = false;
    VEC_EACH (thread, &process->threads) {
        if ((*thread)->want == WANT_CONTINUE)
            return true;
        any_held = any_held || (*thread)->want == WANT_STOP;
    }
    return !any_held && (process->threads.count || process->control->awaiting || !process_is_attended(process));
}

/* The same goes for a lone step in a process that had no other thread to hold back. */
static bool has_lone_step(const struct process *process)
{
    const struct thread *only = process->threads.count == 1 ? process->threads.items[0] : NULL;
    return only && only->want == WANT_STEP && only->state->request.alone;
}

static void on_thread_born(struct process *process, uint64_t tid, bool is_stuck)
{
    if (process_find_thread(process, tid))
        return;
    bool runs = newcomers_run(process) && !has_lone_step(process);
    struct thread *thread = thread_new(process, tid);
    thread->want = runs ? WANT_CONTINUE : WANT_STOP;
    struct thread_info info = {0};
    if (is_stuck) {
        target_describe_thread(process->pid, tid, &info);
        stuck_mark(thread, &info);
    }
    /* Where threads start unannounced, this one may have taken slots that have changed since. */
    if (!target_host()->announces_threads && process->state->debug_version)
        thread->state->debug_version = UINT64_MAX;
    if (process->control->policy.hears_thread_events)
        stop_pend(thread, (struct stop){.kind = STOP_THREAD_BORN});
}

static void on_thread_gone(struct thread *thread, int status)
{
    struct process *process = thread->process;
    struct control *control = process->control;
    struct stop stop = {.kind = STOP_THREAD_GONE, .pid = process->pid, .tid = thread->tid, .status = status};
    bool was_resumed = thread->want != WANT_STOP;
    thread_free(thread);
    if (!process_is_attended(process))
        return;
    if (control->policy.hears_thread_events)
        VEC_PUSH(&control->unreported_ends, stop);
    if (control->policy.non_stop && control->policy.hears_no_resumed && was_resumed && !control_is_running(control))
        VEC_PUSH(&control->unreported_ends, (struct stop){.kind = STOP_NO_RESUMED});
}

static void on_exec(struct process *process, const struct target_event *event)
{
    const struct thread *former = process_find_thread(process, event->former_tid);
    enum want want = former ? former->want : WANT_STOP;
    if (!former && newcomers_run(process))
        want = WANT_CONTINUE;
    step_overs_forget(process);
    process_reset_for_exec(process);
    struct thread *thread = thread_new(process, event->tid);
    thread->want = want;

    struct error err;
    if (process->phase == PHASE_LIVE && !process_describe(process, &err)) {
        log_notice("detaching from process %d after its exec: %s", process->pid, err.text);
        if (process_is_attended(process))
            VEC_PUSH(&process->control->unreported_ends, (struct stop){.kind = STOP_EXITED, .pid = process->pid});
        release_child(process);
    } else if (process->control->policy.hears_execs) {
        stop_pend(thread, (struct stop){.kind = STOP_EXEC});
    }
}

static void on_started(struct process *process)
{
    struct stop stop = {.kind = STOP_STARTED, .pid = process->pid, .answers_request = true};
    struct error err;
    if (process->phase != PHASE_STARTING)
        return;
    if (!process_describe(process, &err))
        log_notice("%s", err.text);
    if (process->info.warning[0])
        log_notice("%s", process->info.warning);
    process->phase = PHASE_LIVE;
    process->state->halt_sent = true;
    if (process->threads.count) {
        stop.tid = process->threads.items[0]->tid;
        process->threads.items[0]->last_stop = stop;
    }
    if (process->state->detaches_when_started)
        control_detach(process);
    else
        report_now(process->control, &stop);
}

static void on_end(struct process *process, const struct target_event *event)
{
    struct control *control = process->control;
    struct stop stop = {
        .kind = event->kind == EVENT_EXITED ? STOP_EXITED : STOP_DETACHED,
        .pid = process->pid,
        .signal = event->signal,
        .status = event->status,
        .answers_request = process->phase != PHASE_LIVE,
    };
    if (process->state->note)
        copy_text(stop.note, sizeof stop.note, process->state->note);
    bool is_heard = process->state->visibility == VISIBLE;
    step_overs_forget(process);
    process_free(process);
    if (is_heard && (stop.answers_request || control->unattended))
        report_now(control, &stop);
    else if (is_heard)
        VEC_PUSH(&control->unreported_ends, stop);
}

static void on_notice(const struct control *control, const char *note)
{
    char line[256];
    snprintf(line, sizeof line, "rspd: %s\n", note);
    if (control->awaiting && control->listener.print)
        control->listener.print(control->listener.context, line, strlen(line));
    else
        log_notice("%s", note);
}

static void on_event(struct process *process, struct target_event *event)
{
    struct thread *thread = process_find_thread(process, event->tid);
    switch (event->kind) {
    case EVENT_STARTED:
        on_started(process);
        break;
    case EVENT_NOTICE:
        on_notice(process->control, event->note);
        break;
    case EVENT_EXITED:
    case EVENT_DETACHED:
        on_end(process, event);
        break;
    case EVENT_EXECED:
        on_exec(process, event);
        break;
    case EVENT_THREAD_BORN:
        on_thread_born(process, event->tid, event->is_stuck);
        break;
    case EVENT_THREAD_GONE:
        if (thread)
            on_thread_gone(thread, event->status);
        break;
    default:
        if (thread)
            on_thread_event(thread, event);
        if (thread)
            sequence_follow(thread);
    }
}

void take_events(struct control *control)
{
    for (struct target_event event; target_next_event(&event);) {
        log_debug("event %d: process %d, thread %llu, signal %d", event.kind, event.pid, (unsigned long long)event.tid,
                  event.signal);
        struct process *process = process_with_pid(control, event.pid);
        if (process && event.note && event.kind != EVENT_NOTICE)
            process->state->note = event.note;
        if (process)
            on_event(process, &event);
    }
}
