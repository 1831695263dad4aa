/* Resuming and halting threads. */
#include "target/mach/backend.h"

#include "base/log.h"

void target_resume(int pid, uint64_t tid, struct resume how)
{
    struct mach_process *process;
    struct mach_thread *thread;
    if (!thread_lookup(pid, tid, &process, &thread, NULL) || process->phase != PHASE_ACTIVE || thread->running)
        return;
    if (how.signal < 0 || how.signal > DARWIN_SIGNAL_MAX)
        how.signal = 0;

    if (thread->queued_stops > 0 || thread->hold.kind == HOLD_SIGNAL_TO_TELL) {
        /* It has its next stop already. */
        if (how.signal)
            signal_owe(thread, how.signal, true);
        syscall_settle(process, thread);
        if (thread->queued_stops == 0)
            hold_tell_signal(process, thread);
        return;
    }
    thread->resume = how;
    thread->running = true;
    VEC_PUSH(&process->resumed, tid);
}

static bool prepare_step(struct mach_process *process, struct mach_thread *thread)
{
    struct error err;
    if (thread->resume.step && thread->step_may_be_late)
        thread->step_origin = state_pc(process, thread->port.name);
    if (thread->resume.halts_in_syscall)
        steps_watch_syscall(process, thread);
    /* A step bit that cannot be cleared now raises a stale trap, at which it can. */
    if (step_set(process, thread, thread->resume.step, &err) || err.kind == ERROR_NOT_FOUND || !thread->resume.step)
        return true;
    log_notice("%s", err.text);
    emit_stop(process, thread, (struct target_event){.kind = EVENT_SIGNAL, .signal = SIGNAL_STOP});
    return false;
}

static void start_thread(struct mach_process *process, struct mach_thread *thread)
{
    /* The held exception can carry one signal. Any other is raised before the thread can run. */
    int wanted = thread->resume.signal;
    int carried = 0;
    if (thread->hold.kind == HOLD_SIGNAL_TO_PASS)
        carried = thread->hold.signal;
    else if (thread->hold.kind == HOLD_SIGNAL || (thread->hold.kind == HOLD_TRAP && wanted == thread->hold.signal))
        carried = wanted;
    if (wanted && wanted != carried)
        signal_owe(thread, wanted, true);
    thread->resume.signal = 0;

    thread->waits_to_start = !syscall_settle(process, thread);
    if (thread->waits_to_start) {
        thread_hold(thread);
        watch_timer(process);
        return;
    }
    if (!prepare_step(process, thread))
        return;
    if (thread->signals_to_raise)
        signals_close_gate(process);
    thread_unhold(thread);
    hold_release(process, thread, carried);
}

/* Takes over from the task's suspension for the threads that are to stay stopped. The kernel adds work-queue threads
 * even to a suspended task, so there may be some although every known thread is to run. */
static void hold_stopped_threads(struct mach_process *process)
{
    threads_scan(process);
    EACH_THREAD (thread, process) {
        if (!thread->running && thread->hold.kind == HOLD_NONE)
            thread_hold(thread);
    }
}

void target_commit(int pid)
{
    struct mach_process *process = process_named(pid);
    if (!process || process->phase != PHASE_ACTIVE)
        return;

    signal_set_aside(process);
    VEC_EACH (id, &process->resumed) {
        struct mach_thread *thread = thread_named(process, *id);
        if (thread && thread->running)
            start_thread(process, thread);
    }
    process->resumed.count = 0;

    if (process->task_is_held && threads_any_runs(process)) {
        hold_stopped_threads(process);
        task_unhold(process);
    }
    signals_advance(process);
}

static void report_halted(struct mach_process *process, struct mach_thread *thread)
{
    /* The end of its step will be its stop. Were it called halted now, it would be stepped a second time. */
    if (thread->is_entering_handler || (!thread->step_may_be_late && step_trap_is_coming(process, thread)))
        return;
    /* Its registers must not change under control's eyes. */
    thread->waits_to_halt = thread->may_be_in_sendsig && thread_is_busy(thread) && thread_hold(thread);
    /* Nor may it vanish from the list of a stopped process. Its exit will answer for it. */
    thread->waits_to_halt |= process->threads_by_id.count > 1 && syscall_ends_thread(process, thread);
    if (thread->waits_to_halt) {
        watch_timer(process);
        return;
    }
    thread->may_be_in_sendsig = false;
    handlers_reclaim(process);
    thread->step_may_be_late |= thread->resume.step && !thread->waits_to_start;
    emit_stop(process, thread, (struct target_event){.kind = EVENT_HALTED});
}

void target_halt_thread(int pid, uint64_t tid)
{
    struct mach_process *process;
    struct mach_thread *thread;
    if (!thread_lookup(pid, tid, &process, &thread, NULL) || process->phase != PHASE_ACTIVE || !thread->running)
        return;
    if (process->resumed.count > 0)
        target_commit(pid);
    if (!thread_lookup(pid, tid, &process, &thread, NULL))
        return;

    bool is_held = thread_hold(thread);
    exceptions_drain();
    if (!thread_lookup(pid, tid, &process, &thread, NULL) || process->phase != PHASE_ACTIVE || !thread->running)
        return;
    if (is_held)
        report_halted(process, thread);
    else
        thread_forget_dying(process, thread);
}

void target_halt_process(int pid)
{
    struct mach_process *process = process_named(pid);
    if (!process || process->phase != PHASE_ACTIVE)
        return;
    if (process->resumed.count > 0)
        target_commit(pid);

    /* Where a call fails, the task is dying or being replaced, and that event answers for all its threads. */
    if (!task_hold(process))
        return;
    exceptions_drain();
    process = process_named(pid);
    if (!process || process->phase != PHASE_ACTIVE || !threads_scan(process))
        return;
    EACH_THREAD (thread, process) {
        if (thread->running)
            report_halted(process, thread);
    }
}

static bool any_waits_to_halt(const struct mach_process *process)
{
    EACH_THREAD (thread, process) {
        if (thread->waits_to_halt)
            return true;
    }
    return false;
}

void run_advance(struct mach_process *process)
{
    if (any_waits_to_halt(process))
        threads_scan(process);
    EACH_THREAD (thread, process) {
        if (thread->waits_to_halt)
            report_halted(process, thread);
        else if (thread->waits_to_start)
            start_thread(process, thread);
    }
    signals_advance(process);
}
