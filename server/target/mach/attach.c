/* Taking a process over: its task port, our exception handlers, the ptrace attach, and the same again after an exec. */
#include "target/mach/backend.h"

#include <signal.h>
#include <sys/sysctl.h>

/* EXC_RESOURCE and the like are not stops, and belong to the system's own handlers. */
#define HANDLED_EXCEPTIONS                                                                                             \
    (EXC_MASK_BAD_ACCESS | EXC_MASK_BAD_INSTRUCTION | EXC_MASK_ARITHMETIC | EXC_MASK_EMULATION | EXC_MASK_SOFTWARE |   \
     EXC_MASK_BREAKPOINT | EXC_MASK_SYSCALL | EXC_MASK_GUARD)

static exception_mask_t ignored_exceptions;

static void restore_some_handlers(const struct mach_process *process, exception_mask_t mask)
{
    const struct saved_handlers *saved = &process->saved;
    for (mach_msg_type_number_t i = 0; i < saved->count; i++) {
        if (!(saved->masks[i] & mask))
            continue;
        /* Our own port is there if the process is a child of one that we debug. */
        bool is_usable = MACH_PORT_VALID(saved->ports[i]) && saved->ports[i] != exception_port();
        if (!is_usable || task_set_exception_ports(process->task.name, saved->masks[i] & mask, saved->ports[i],
                                                   saved->behaviors[i], saved->flavors[i]) != KERN_SUCCESS)
            task_set_exception_ports(process->task.name, saved->masks[i] & mask, MACH_PORT_NULL, EXCEPTION_DEFAULT, 0);
    }
}

void handlers_restore(const struct mach_process *process)
{
    restore_some_handlers(process, HANDLED_EXCEPTIONS & ~ignored_exceptions);
}

void handlers_release(struct mach_process *process)
{
    for (mach_msg_type_number_t i = 0; i < process->saved.count; i++)
        port_release(process->saved.ports[i]);
    process->saved.count = 0;
}

static kern_return_t install_handlers(const struct mach_process *process)
{
    return task_set_exception_ports(process->task.name, HANDLED_EXCEPTIONS & ~ignored_exceptions, exception_port(),
                                    (exception_behavior_t)(EXCEPTION_DEFAULT | MACH_EXCEPTION_CODES), 0);
}

static bool replace_handlers(struct mach_process *process, struct error *err)
{
    struct saved_handlers *saved = &process->saved;
    mach_msg_type_number_t count = COUNT(saved->masks);
    kern_return_t result = task_get_exception_ports(process->task.name, HANDLED_EXCEPTIONS, saved->masks, &count,
                                                    saved->ports, saved->behaviors, saved->flavors);
    if (result == KERN_SUCCESS) {
        saved->count = count;
        result = install_handlers(process);
    }
    if (result != KERN_SUCCESS)
        return fail(err, ERROR_DENIED, "cannot take the exception ports of process %d: %s", process->pid,
                    mach_error_string(result));
    return true;
}

bool target_ignore_exceptions(uint32_t mask, struct error *err)
{
    if (mask & (EXC_MASK_SOFTWARE | EXC_MASK_BREAKPOINT))
        return fail(err, ERROR_UNSUPPORTED, "EXC_SOFTWARE and EXC_BREAKPOINT cannot be ignored: rspd works by them");
    exception_mask_t given_back = mask & ~ignored_exceptions;
    ignored_exceptions = mask;

    struct mach_process *process;
    for (size_t i = 0; (process = process_at(i)); i++) {
        restore_some_handlers(process, given_back);
        install_handlers(process);
    }
    return true;
}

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
    if (!watch_process(pid, err) || !replace_handlers(process, err) || !access_trace(pid, err)) {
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
