/* Following an exec, which replaces the task and its threads.
 *
 * As a rule the new image raises SIGTRAP before its first instruction, and that exception brings its task port. It does
 * not if the program had the signal blocked, or if the security policy has reset the exception ports (ipc_task_reset).
 * NOTE_EXEC always comes, so from then on we hold the new task, and if nothing follows we send a SIGSTOP instead. */
#include "target/mach/backend.h"

#include <signal.h>

#include "base/log.h"

enum {
    GRACE_TICKS = 100,
    GIVE_UP_TICKS = 500,
};

void exec_stop_awaiting(struct mach_process *process)
{
    port_release(process->exec.task);
    process->exec = (struct awaited_exec){0};
}

/* Control still believes in the old image, so the new task is kept apart until its exception comes. */
static void catch_new_task(struct mach_process *process)
{
    task_t task;
    if (task_for_pid(mach_task_self(), process->pid, &task) != KERN_SUCCESS)
        return;
    if (task == process->task.name) {
        right_add_reference(&process->task);
        exec_stop_awaiting(process); /* the exception came first */
        return;
    }
    if (!handlers_install(process, task, NULL)) {
        port_release(task);
        return;
    }
    bool is_our_hold = task_hold_count(task) == 0 && task_suspend(task) == KERN_SUCCESS;
    if (is_our_hold && process->exec.ticks < GRACE_TICKS / 2 && image_list_is_changing(task)) {
        task_resume(task);
        port_release(task);
        return;
    }
    process->exec.task = task;
}

/* A signal that no port took leaves the process marked as stopped, which is all that PT_DETACH asks for. */
static bool give_up(struct mach_process *process)
{
    if (ptrace(TRACE_DETACH, process->pid, (char *)1, 0) != 0)
        return false;
    log_notice(
        "process %d cannot be debugged after its exec, and runs on: the system has closed the new program to rspd",
        process->pid);
    if (process->exec.task) {
        handlers_restore(process, process->exec.task);
        task_resume(process->exec.task);
    }
    kill(process->pid, SIGNAL_CONT); /* in case our SIGSTOP is still pending */
    process_on_detach(process);
    return true;
}

void exec_on_unreachable_signal(void)
{
    struct mach_process *process;
    for (size_t i = 0; (process = process_at(i)); i++) {
        if (!process->exec.task && !task_is_alive(process->task.name) && give_up(process))
            return;
    }
}

void exec_advance(struct mach_process *process)
{
    struct awaited_exec *exec = &process->exec;
    if (!exec->task)
        catch_new_task(process);
    if (!exec->is_awaited || process->phase == PHASE_DYING)
        return;

    if (++exec->ticks == GRACE_TICKS) {
        if (!exec->task && task_is_alive(process->task.name)) {
            exec_stop_awaiting(process); /* the exception came first, from a task whose port we are refused */
            return;
        }
        exec->has_sent_stop = true;
        kill(process->pid, SIGNAL_STOP);
    }
    if (exec->ticks < GIVE_UP_TICKS || !give_up(process))
        watch_timer(process);
}

void exec_on_notice(struct mach_process *process)
{
    if (process->phase != PHASE_ACTIVE && process->phase != PHASE_DETACHING)
        return;
    process->exec.is_awaited = true;
    exec_advance(process);
}

void exec_explain_death(const struct mach_process *process, int signal)
{
    if (process->exec.is_awaited && signal == SIGNAL_TRAP)
        log_notice("process %d died of the SIGTRAP that follows an exec, because the system took rspd's exception "
                   "ports from the new program; run rspd as root, or detach before the exec",
                   process->pid);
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
    children_bequeath(process);
    task_unhold(process);
    right_release(&process->task);
    process->task = (struct right){current, 1};
    process->resumed.count = 0;
    process->gate = (struct signal_gate){0};
    process->scratch = 0;
    map_free(&process->fetched_pages);
    process->default_slots.count = 0;
    process->has_default_debug_state = false;
    process->awaits_exec_trap = true;

    /* It is ours, or that of POSIX_SPAWN_SETEXEC with POSIX_SPAWN_START_SUSPENDED, which nobody else would lift. */
    process->task_is_held = task_hold_count(current) > 0;
    task_hold(process);
    process->has_stop_for_exec = process->exec.has_sent_stop;
    exec_stop_awaiting(process);
    return true;
}

void exec_announce(struct mach_process *process, struct mach_thread *thread)
{
    process_survey(process, thread);
    /* The SIGTRAP may be blocked, and a pending signal with a lower number overtakes it. */
    int signal = hold_is_signal(&thread->hold) ? thread->hold.signal : 0;
    bool is_our_stop = process->has_stop_for_exec && signal == SIGNAL_STOP;
    process->awaits_exec_trap = signal != SIGNAL_TRAP;
    if (signal && signal != SIGNAL_TRAP && !is_our_stop)
        thread->hold.kind = HOLD_SIGNAL_TO_TELL;
    if (process->has_stop_for_exec && !is_our_stop)
        kill(process->pid, SIGNAL_CONT); /* the only way to take a SIGSTOP back, which would outlast a detach */
    emit_stop(process, thread, (struct target_event){.kind = EVENT_EXECED});
}
