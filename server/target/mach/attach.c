/* Taking a process over: its task port, our exception handlers, and the ptrace attach. */
#include "target/mach/backend.h"

#include <signal.h>
#include <sys/sysctl.h>
#include <unistd.h>

enum {
    START_ATTEMPTS_MAX = 50,
    START_PAUSE_MICROSECONDS = 500,
};

/* The handlers come before the attach, or its SIGSTOP is lost. The attach also lifts one suspension: the spawn's, or
 * that of job control. We add none until the stop arrives, as a thread that is parked by then would sleep through it.
 */
bool process_seize(int pid, bool launched, struct error *err)
{
    task_t task;
    if (!access_open_task(pid, &task, err))
        return false;

    struct mach_process *process = xcalloc(1, sizeof *process);
    process->pid = pid;
    process->launched = launched;
    process->task = (struct right){task, 1};
    process->info.cpu = target_host()->cpu;
    process_register(process);

    struct kinfo_proc record;
    process->stays_stopped = !launched && process_record(pid, &record) && record.kp_proc.p_stat == SSTOP;
    if (!watch_process(pid, err) || !handlers_install(process, task, err) || !access_trace(pid, err)) {
        handlers_restore(process, task);
        unwatch_process(pid);
        process_forget(process);
        return false;
    }

    /* A signal to a process that is marked as stopped wakes no sleeping thread (psignal_internal). */
    if (threads_scan(process) && process->stays_stopped)
        thread_abort_safely(threads_oldest(process)->port.name);
    return true;
}

bool target_attach(int pid, struct error *err)
{
    if (process_named(pid))
        return fail(err, ERROR_BUSY, "process %d is already being debugged by this rspd", pid);
    return process_seize(pid, false, err);
}

static int compare_ids(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

/* Oldest first, so that the main thread is the client's first. */
static uint64_t announce_threads(struct mach_process *process)
{
    uint64_t *ids = xcalloc(process->threads_by_id.count, sizeof *ids);
    size_t count = 0;
    EACH_THREAD (thread, process)
        ids[count++] = thread->id;
    qsort(ids, count, sizeof *ids, compare_ids);
    for (size_t i = 0; i < count; i++)
        emit_stop(process, thread_named(process, ids[i]), (struct target_event){.kind = EVENT_THREAD_BORN});
    uint64_t first = ids[0];
    free(ids);
    return first;
}

static void stop_a_moment_later(struct mach_process *process, struct mach_thread *thread)
{
    hold_release(process, thread, 0);
    task_unhold(process);
    usleep(START_PAUSE_MICROSECONDS);
    kill(process->pid, SIGNAL_STOP);
}

void start_on_exception(struct mach_process *process, struct mach_thread *thread)
{
    task_hold(process);
    if (!hold_is_signal(&thread->hold) || thread->hold.signal != SIGNAL_STOP) {
        stop_keep_waiting(process, thread);
        return;
    }
    if (!process->stays_stopped && image_list_is_changing(process->task.name) &&
        process->start_attempts++ < START_ATTEMPTS_MAX) {
        stop_a_moment_later(process, thread);
        return;
    }
    process_survey(process, thread->port.name);
    if (!threads_scan(process))
        return;
    process->phase = PHASE_ACTIVE;
    uint64_t first = announce_threads(process);
    emit_stop(process, thread_named(process, first), (struct target_event){.kind = EVENT_STARTED});
}
