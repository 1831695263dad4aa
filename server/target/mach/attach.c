/* Taking a process over: its task port, our exception handlers, the ptrace attach, and the same again after an exec. */
#include "target/mach/backend.h"

#include <sys/sysctl.h>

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
    bool was_stopped = !launched && process_record(pid, &record) && record.kp_proc.p_stat == SSTOP;
    if (!watch_process(pid, err) || !handlers_install(process, err) || !access_trace(pid, err)) {
        handlers_restore(process);
        unwatch_process(pid);
        process_forget(process);
        return false;
    }

    /* A signal to a process that is marked as stopped wakes no sleeping thread (psignal_internal). */
    if (threads_scan(process) && was_stopped)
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

void start_on_exception(struct mach_process *process, struct mach_thread *thread)
{
    task_hold(process);
    if (!hold_is_signal(&thread->hold) || thread->hold.signal != SIGNAL_STOP) {
        stop_keep_waiting(process, thread);
        return;
    }
    process_survey(process, thread->port.name);
    if (!threads_scan(process))
        return;
    process->phase = PHASE_ACTIVE;
    uint64_t first = announce_threads(process);
    emit_stop(process, thread_named(process, first), (struct target_event){.kind = EVENT_STARTED});
}

bool exec_adopt_task(struct mach_process *process, task_t task)
{
    task_t current;
    if (task_for_pid(mach_task_self(), process->pid, &current) != KERN_SUCCESS) {
        /* The new image may be one whose port we are refused, but the message has brought it. */
        if (mach_port_mod_refs(mach_task_self(), task, MACH_PORT_RIGHT_SEND, 1) != KERN_SUCCESS)
            return false;
        current = task;
    }
    /* Without Developer Mode, messages carry read-only ports (exception_deliver). */
    process->lacks_developer_mode = current != task;
    if (current == process->task.name) {
        right_add_reference(&process->task);
        return false;
    }

    threads_forget(process);
    traps_forget(process);
    task_unhold(process);
    right_release(&process->task);
    process->task = (struct right){current, 1};
    process->resumed.count = 0;
    process->scratch = 0;
    process->default_slots.count = 0;
    process->has_default_debug_state = false;
    process->stepped_into_handler = false;
    process->awaits_exec_trap = true;

    /* POSIX_SPAWN_SETEXEC with POSIX_SPAWN_START_SUSPENDED leaves a suspension that nobody else would lift. */
    process->task_is_held = task_hold_count(current) > 0;
    task_hold(process);
    return true;
}

void exec_announce(struct mach_process *process, struct mach_thread *thread)
{
    process_survey(process, thread->port.name);
    /* A pending signal with a lower number overtakes the SIGTRAP of the exec. */
    process->awaits_exec_trap = hold_is_signal(&thread->hold) && thread->hold.signal != SIGNAL_TRAP;
    if (process->awaits_exec_trap)
        thread->hold.kind = HOLD_SIGNAL_TO_TELL;
    emit_stop(process, thread, (struct target_event){.kind = EVENT_EXECED});
}
