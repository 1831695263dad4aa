/* Turns wait statuses into events, and carries threads past the stops that mean nothing to control. */
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/retry.h"
#include "target/linux/cpu.h"
#include "target/linux/waiting.h"

/* What PTRACE_GETEVENTMSG gives at a system call stop, since Linux 5.3. */
enum {
    MESSAGE_CALL_ENTRY = 1,
    MESSAGE_CALL_RETURN = 2,
};

static void report_halt(struct tracee *tracee)
{
    if (tracee->process->is_starting)
        tracee->halt_wanted = false;
    else
        tracee_report(tracee, (struct target_event){.kind = EVENT_HALTED});
}

/* The answer to an interrupt, ours or a stale one, or a change of job control: `signal` is SIGTRAP unless the process
 * is stopped in its parent's eyes, which it stays even while we make it run. */
static void on_interrupt(struct tracee *tracee, int signal)
{
    tracee_set_place(tracee, signal == SIGTRAP ? PLACE_HALTED : PLACE_GROUP_STOP);
    if (tracee->halt_wanted && tracee_fetch_pending_trap(tracee))
        return;
    blocking_mend(tracee);
    if (tracee->halt_wanted) {
        report_halt(tracee);
    } else if (signal != SIGTRAP && tracee->process->obeys_job_control) {
        trace(PTRACE_LISTEN, tracee->tid, 0, 0);
        tracee_set_place(tracee, PLACE_RUNNING);
    } else {
        tracee_proceed(tracee, 0);
    }
}

static void on_call_entry(struct tracee *tracee, struct system_call call)
{
    long number = call.number;
    bool is_reentry = tracee->hides_reentry &&
                      (number == tracee->traced_call || call_as_native(tracee, call).number == SYS_restart_syscall);
    tracee->hides_reentry = false;
    if (is_reentry) {
        tracee_proceed(tracee, 0);
        return;
    }
    tracee->traced_call = number;
    tracee_report(tracee, (struct target_event){.kind = EVENT_SYSCALL_ENTRY, .syscall = (int)number});
}

static void on_call_return(struct tracee *tracee, struct system_call call)
{
    /* The program has not left a call that our halt broke off: it will start again. */
    if (tracee->halt_wanted && tracee->traced_call >= 0 && blocking_was_broken(call.result)) {
        tracee->hides_reentry = true;
        tracee_proceed(tracee, 0);
        return;
    }
    /* After sigreturn and exec the registers no longer hold the number. */
    long number = tracee->traced_call >= 0 ? tracee->traced_call : call.number;
    tracee->traced_call = -1;
    tracee_report(tracee, (struct target_event){.kind = EVENT_SYSCALL_RETURN, .syscall = (int)number});
}

static void on_call(struct tracee *tracee)
{
    unsigned long message = 0;
    trace(PTRACE_GETEVENTMSG, tracee->tid, 0, (uintptr_t)&message);
    bool is_entry = message == MESSAGE_CALL_ENTRY;
    if (message != MESSAGE_CALL_ENTRY && message != MESSAGE_CALL_RETURN)
        is_entry = tracee->traced_call < 0 || tracee->hides_reentry;

    tracee_set_place(tracee, is_entry ? PLACE_CALL_ENTRY : PLACE_IN_CALL);
    blocking_on_call(tracee, is_entry);
    const union general_regs *regs = tracee_regs(tracee);
    if (!regs)
        tracee_set_place(tracee, PLACE_RUNNING);
    else if (!tracee->how.catch_syscalls)
        tracee_proceed(tracee, 0);
    else if (is_entry)
        on_call_entry(tracee, cpu_system_call(regs));
    else
        on_call_return(tracee, cpu_system_call(regs));
}

static struct target_event describe_signal(const siginfo_t *info)
{
    int signal = info->si_signo;
    struct target_event event = {.kind = EVENT_SIGNAL, .signal = signal};
    bool can_fault = signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE;
    if (can_fault && info->si_code > 0) {
        event.is_fault = true;
        event.fault_code = info->si_code;
        event.address = (uintptr_t)info->si_addr;
    }
    return event;
}

static void on_signal(struct tracee *tracee, int signal)
{
    if (trace(PTRACE_GETSIGINFO, tracee->tid, 0, (uintptr_t)&tracee->siginfo) != 0 ||
        is_event_stop(&tracee->siginfo, PTRACE_EVENT_EXIT))
        return; /* killed since it stopped */

    /* A step into a handler is told by a bare notification, which is no signal and cannot be replaced by one. */
    if (signal == SIGTRAP && tracee->siginfo.si_code == SIGTRAP && tracee->how.step) {
        tracee_set_place(tracee, PLACE_HALTED);
        tracee_report(tracee, (struct target_event){.kind = EVENT_STEPPED});
        return;
    }

    tracee_set_place(tracee, PLACE_SIGNAL);
    if (tracee->process->is_starting || tracee_claim_injected(tracee)) {
        blocking_mend(tracee);
        tracee_proceed(tracee, signal);
        return;
    }

    struct target_event event = describe_signal(&tracee->siginfo);
    if (signal == SIGTRAP)
        cpu_explain_trap(tracee, &event);
    if (event.kind != EVENT_SIGNAL)
        event.signal = 0;
    /* A breakpoint on a call that is starting again: control steps it in place, and waits to hear of the entry. */
    if (event.kind == EVENT_TRAP || event.kind == EVENT_HW_BREAK)
        tracee->hides_reentry = false;
    if (event.kind == EVENT_HALTED || (event.kind == EVENT_SIGNAL && !event.is_fault))
        blocking_mend(tracee);
    else
        tracee->broken.timed.pc = 0;
    tracee_report(tracee, event);
}

static void on_stop(struct tracee *tracee, int status)
{
    if (tracee->lacks_options)
        trace(PTRACE_SETOPTIONS, tracee->tid, 0, trace_options(tracee->process));
    tracee->lacks_options = false;
    switch (status_event(status)) {
    case PTRACE_EVENT_STOP:
        on_interrupt(tracee, WSTOPSIG(status));
        break;
    case PTRACE_EVENT_CLONE:
    case PTRACE_EVENT_FORK:
    case PTRACE_EVENT_VFORK:
        family_on_child(tracee, status_event(status));
        break;
    case PTRACE_EVENT_VFORK_DONE:
        tracee_set_place(tracee, PLACE_IN_CALL);
        tracee_report(tracee, (struct target_event){.kind = EVENT_VFORK_DONE});
        break;
    case PTRACE_EVENT_EXEC:
        family_on_sharers_exec(tracee);
        break;
    case PTRACE_EVENT_EXIT:
        family_on_exiting(tracee);
        break;
    default:
        if (WSTOPSIG(status) == SYSCALL_STOP)
            on_call(tracee);
        else
            on_signal(tracee, WSTOPSIG(status));
    }
}

void events_handle_status(int tid, int status)
{
    if (!WIFSTOPPED(status)) {
        family_on_reaped(tid, status);
        return;
    }
    /* Whichever thread calls exec reports it under the leader's id, even if the leader is long gone. */
    struct traced_process *process = status_event(status) == PTRACE_EVENT_EXEC ? process_held(tid, NULL) : NULL;
    struct tracee *tracee = map_get(&backend.tracees, tid);
    if (process)
        family_on_exec(process);
    else if (!tracee)
        family_note_newborn(tid, status);
    else if (borrow_takes_stop(tracee, status))
        return;
    else if (!tracee->process)
        detach_on_stop(tracee, status);
    else
        on_stop(tracee, status);
}

static int first_awaited(void)
{
    for (; backend.awaited_head < backend.awaited.count; backend.awaited_head++) {
        const struct tracee *tracee = map_get(&backend.tracees, backend.awaited.items[backend.awaited_head]);
        if (tracee && tracee->halt_wanted)
            return tracee->tid;
    }
    backend.awaited_head = backend.awaited.count = 0;
    return 0;
}

/* Waiting for any thread makes the kernel walk all of them, so a halt of many would take quadratic time. Asking for
 * one by name does not. A thread that others overtake loses its place in the line. */
static int next_status(int *status)
{
    int awaited = first_awaited();
    int tid = awaited ? trace_poll(awaited, status) : 0;
    if (tid <= 0)
        tid = trace_poll(-1, status);
    if (tid > 0 && awaited)
        backend.awaited_head++;
    return tid;
}

/* Takes the status of every thread that has one, so that each gets its turn before any is resumed. */
static void collect(void)
{
    struct signalfd_siginfo notices[2];
    if (RETRY(read(backend.signal_fd, notices, sizeof notices)) <= 0)
        return;

    size_t budget = backend.tracees.count + 64;
    int status;
    for (int tid; (tid = next_status(&status)) > 0;) {
        events_handle_status(tid, status);
        if (--budget == 0) {
            kill(getpid(), SIGCHLD); /* to be woken for the rest */
            break;
        }
    }
    if (wake_is_due())
        blocking_expire();
    attach_advance();
}

bool target_next_event(struct target_event *event)
{
    /* One batch is followed by a pause, which saves a call: if there is more, the descriptor says so. */
    if (event_queue_is_empty(&backend.events) && !backend.is_in_batch)
        collect();
    backend.is_in_batch = event_queue_pop(&backend.events, event);
    if (!backend.is_in_batch)
        return false;
    struct traced_process *process = event->kind == EVENT_EXECED ? process_held(event->pid, NULL) : NULL;
    if (process)
        process->exec_is_queued = false;
    return true;
}
