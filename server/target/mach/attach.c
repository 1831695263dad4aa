/* Taking a process over: its task port, our exception handlers, and the ptrace attach. */
#include "target/mach/backend.h"

#include <sys/sysctl.h>
#include <time.h>

enum {
    START_ATTEMPTS_MAX = 50
};

/* The handlers come before the attach, or its SIGSTOP is lost. The attach also lifts one suspension of the task: the
 * spawn's, or that of job control. The kernel gives the signal to the oldest thread. */
static bool trace(struct mach_process *process, struct error *err)
{
    if (!watch_process(process->pid, err) || !handlers_install(process, process->task.name, err))
        return false;
    struct mach_thread *oldest = !process->launched && threads_scan(process) ? threads_oldest(process) : NULL;
    if (oldest) {
        state_probe_signing(process, oldest);
        stop_expect(process, oldest);
    }
    return access_trace(process->pid, err);
}

void process_unseize(struct mach_process *process)
{
    handlers_restore(process, process->task.name);
    EACH_THREAD (thread, process)
        thread_unhold(thread);
    unwatch_process(process->pid);
    process_forget(process);
}

bool process_seize(int pid, bool launched, struct error *err)
{
    task_t task;
    if (!access_open_task(pid, &task, err))
        return false;

    struct mach_process *process = xcalloc(1, sizeof *process);
    process->pid = pid;
    process->launched = launched;
    process->seized_at = time(NULL);
    process->task = (struct right){task, 1};
    process_glance(process);
    process_register(process);

    struct kinfo_proc record;
    process->was_stopped = !launched && process_record(pid, &record) && record.kp_proc.p_stat == SSTOP;
    if (!trace(process, err)) {
        process_unseize(process);
        return false;
    }
    watchdog_hold_off(process);
    return true;
}

bool target_attach(int pid, struct error *err)
{
    if (process_named(pid))
        return fail(err, ERROR_BUSY, "process %d is already being debugged by this rspd", pid);
    return process_seize(pid, false, err);
}

/* Oldest first, so that the main thread is the client's first. */
static uint64_t announce_threads(struct mach_process *process)
{
    uint64_t *ids = threads_by_age(process);
    for (size_t i = 0; i < process->threads_by_id.count; i++)
        emit_stop(process, thread_named(process, ids[i]), (struct target_event){.kind = EVENT_THREAD_BORN});
    uint64_t first = ids[0];
    free(ids);
    return first;
}

static void finish_start(struct mach_process *process, const struct mach_thread *stopped)
{
    process_survey(process, stopped);
    if (!task_hold(process) || !threads_scan(process))
        return;
    /* The attach lifted job control's suspension. A SIGSTOP that is left pending brings it back after a detach, unless
     * a SIGCONT has cancelled it. If the client resumes the process, a traced one takes that signal without effect. */
    struct mach_thread *holder = thread_named(process, process->signal_holder);
    if (process->was_stopped && holder && thread_kill(holder, SIGNAL_STOP))
        holder->signals_to_pass |= SIGNAL_BIT(SIGNAL_STOP);
    process->phase = PHASE_ACTIVE;
    uint64_t first = announce_threads(process);
    emit_stop(process, thread_named(process, first), (struct target_event){.kind = EVENT_STARTED});
}

void start_on_exception(struct mach_process *process, struct mach_thread *thread)
{
    task_hold(process);
    if (!hold_is_signal(&thread->hold)) {
        hold_release(process, thread, 0); /* a fault comes again when the thread runs */
        return;
    }
    if (!stop_has_come(process, thread))
        return;
    if (process->was_stopped || !image_list_is_changing(process->task.name) ||
        process->start_attempts++ >= START_ATTEMPTS_MAX) {
        finish_start(process, thread);
        return;
    }
    /* It runs on until the next tick. */
    hold_release(process, thread, 0);
    EACH_THREAD (other, process)
        thread_unhold(other);
    task_unhold(process);
    watch_timer(process);
}

/* If no thread can take a signal, none can run either, and the suspension will do. */
void start_advance(struct mach_process *process)
{
    bool is_awaited = process->stop.taker || process->start_attempts > 0;
    if (is_awaited && !stop_advance(process))
        finish_start(process, threads_oldest(process));
}
