/* Resuming and halting threads, and giving them signals. */
#include "target/mach/backend.h"

#include <dlfcn.h>
#include <signal.h>

#include "base/log.h"

/* kill leaves the choice of thread to the kernel. The system call behind pthread_kill takes a thread of any task,
 * though none of a work queue. */
bool thread_raise(const struct mach_process *process, const struct mach_thread *thread, int signal)
{
    static int (*kill_thread)(mach_port_t, int);
    if (!kill_thread)
        kill_thread = (int (*)(mach_port_t, int))dlsym(RTLD_DEFAULT, "__pthread_kill");
    if (kill_thread && kill_thread(thread->port.name, signal) == 0)
        return true;
    kill(process->pid, signal);
    return false;
}

static void raise_and_pass(struct mach_process *process, struct mach_thread *thread, int signal)
{
    if (thread_raise(process, thread, signal))
        thread->signals_to_pass |= SIGNAL_BIT(signal);
    else
        process->signals_to_pass |= SIGNAL_BIT(signal);
}

static bool any_thread_runs(const struct mach_process *process)
{
    EACH_THREAD (thread, process) {
        if (thread->running)
            return true;
    }
    return false;
}

/* While one signal exception is unanswered, any other thread with a signal blocks in sig_try_locked, and no signal
 * wakes a sleeping one. So the signal is dropped now, and raised again if it is wanted. */
void signal_set_aside(struct mach_process *process)
{
    struct mach_thread *thread = thread_named(process, process->signal_holder);
    if (!thread || thread->running || thread->queued_stops > 0 || !any_thread_runs(process))
        return;
    if (thread->hold.kind != HOLD_SIGNAL)
        thread->signals_to_raise |= SIGNAL_BIT(thread->hold.signal);
    if (thread->hold.kind == HOLD_SIGNAL_TO_PASS)
        thread->signals_to_pass |= SIGNAL_BIT(thread->hold.signal);
    thread_hold(thread);
    hold_release(process, thread, 0);
}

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
            raise_and_pass(process, thread, how.signal);
        if (thread->queued_stops == 0)
            hold_tell_signal(process, thread);
        return;
    }
    thread->resume = how;
    thread->running = true;
    process->stays_stopped = false;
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
    if (!prepare_step(process, thread))
        return;

    /* The held exception can carry one signal. Any other is raised before the thread can run. */
    int wanted = thread->resume.signal;
    int carried = 0;
    if (thread->hold.kind == HOLD_SIGNAL_TO_PASS)
        carried = thread->hold.signal;
    else if (thread->hold.kind == HOLD_SIGNAL || (thread->hold.kind == HOLD_TRAP && wanted == thread->hold.signal))
        carried = wanted;
    if (wanted != carried && wanted)
        thread->signals_to_raise |= SIGNAL_BIT(wanted);

    if (thread->signals_to_raise) {
        thread_hold(thread);
        hold_release(process, thread, carried);
    }
    for (int signal = 1; thread->signals_to_raise; signal++) {
        uint32_t bit = SIGNAL_BIT(signal);
        if (!(thread->signals_to_raise & bit))
            continue;
        thread->signals_to_raise &= ~bit;
        if (signal == wanted || (thread->signals_to_pass & bit)) {
            thread->signals_to_pass &= ~bit;
            raise_and_pass(process, thread, signal);
        } else {
            thread_raise(process, thread, signal);
        }
    }
    if (!thread->is_entering_handler)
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

    /* The signal exception goes first, so that the signals raised below can wake their threads. */
    signal_set_aside(process);
    VEC_EACH (id, &process->resumed) {
        if (*id == process->signal_holder) {
            *id = process->resumed.items[0];
            process->resumed.items[0] = process->signal_holder;
        }
    }
    VEC_EACH (id, &process->resumed) {
        struct mach_thread *thread = thread_named(process, *id);
        if (thread && thread->running)
            start_thread(process, thread);
    }
    process->resumed.count = 0;

    if (process->task_is_held && any_thread_runs(process)) {
        hold_stopped_threads(process);
        task_unhold(process);
    }
}

static void report_halted(struct mach_process *process, struct mach_thread *thread)
{
    /* The end of its step will be its stop. Were it called halted now, it would be stepped a second time. */
    if (thread->is_entering_handler || (!thread->step_may_be_late && step_trap_is_coming(process, thread)))
        return;
    handlers_reclaim(process);
    thread->step_may_be_late |= thread->resume.step;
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

bool target_send_signal(int pid, int signal, struct error *err)
{
    if (kill(pid, signal) != 0)
        return fail_errno(err, "cannot send %s to process %d", signal_name(OS_DARWIN, signal), pid);
    return true;
}

void target_leave_syscall(int pid, uint64_t tid)
{
    struct mach_process *process;
    struct mach_thread *thread;
    if (thread_lookup(pid, tid, &process, &thread, NULL) && thread->hold.kind == HOLD_NONE)
        thread_abort_safely(thread->port.name);
}
