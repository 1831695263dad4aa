/* The ways in which a process leaves us: detach, kill and exit.
 *
 * PT_DETACH works only at a signal stop, and any exception that is on its way once our handlers are gone becomes a
 * fatal signal. So a detach keeps the task suspended, obtains a signal stop, waits until no thread is busy in the
 * kernel, and only then lets go. */
#include "target/mach/backend.h"

#include <errno.h>
#include <signal.h>
#include <sys/event.h>
#include <sys/sysctl.h>
#include <sys/wait.h>

#include "base/log.h"

enum {
    ABANDON_ATTEMPTS_MAX = 200,
    ABANDON_POLL_MILLISECONDS = 10,
};

static void add_parting_signal(struct mach_process *process, const struct mach_thread *thread, int signal)
{
    VEC_PUSH(&process->parting, (struct parting_signal){thread->id, signal});
}

/* Takes a thread out of our copies and off our traps. Everything but x86's int3 leaves pc where it should go on. */
static void mend_thread(struct mach_process *process, struct mach_thread *thread, bool is_unseen)
{
    const struct mach_exception *exception = &thread->hold.exception;
    bool is_at_int3 = process->info.cpu == CPU_X86_64 && exception->type == EXC_BREAKPOINT &&
                      exception->codes[0] == CODE_X86_INT3 && !thread->sleeper.was_written;
    union general_regs regs;
    struct task_memory memory;
    task_memory_open(&memory, process->task.name, &process->info);
    if (!journal_is_empty(process->journal) && registers_read(process, thread, &regs, NULL) &&
        journal_mend_thread(process->journal, &memory.access.memory, thread->id, is_at_int3, &regs))
        registers_write(process, thread, &regs, NULL);
    else if (is_at_int3 && is_unseen)
        add_parting_signal(process, thread, SIGNAL_TRAP);
}

/* Removes the first parting signal of a thread from the list, and returns it or 0. */
static int take_parting_signal(struct mach_process *process, uint64_t tid)
{
    for (size_t i = 0; i < process->parting.count; i++) {
        struct parting_signal parting = process->parting.items[i];
        if (parting.tid == tid) {
            VEC_REMOVE(&process->parting, i);
            return parting.signal;
        }
    }
    return 0;
}

void process_on_detach(struct mach_process *process)
{
    /* One that we launched is still our child, and will need reaping. */
    if (!process->launched)
        unwatch_process(process->pid);
    emit_process_event(process, (struct target_event){.kind = EVENT_DETACHED});
    children_bequeath(process);
    process_forget(process);
}

static void finish_detach(struct mach_process *process, struct mach_thread *holder)
{
    EACH_THREAD (thread, process) {
        if (thread->hold.kind == HOLD_NONE)
            mend_thread(process, thread, false);
        for (int signal = 1; signal <= DARWIN_SIGNAL_MAX; signal++) {
            if (thread->signals_to_raise & SIGNAL_BIT(signal))
                add_parting_signal(process, thread, signal);
        }
    }
    signals_open_gate(process);
    debug_clear(process);
    scratch_release(process);
    handlers_restore(process, process->task.name);

    /* At an unanswered signal exception, PT_DETACH lifts one suspension. */
    bool has_spare_hold = task_suspend(process->task.name) == KERN_SUCCESS;
    if (ptrace(TRACE_DETACH, process->pid, (char *)1, take_parting_signal(process, holder->id)) != 0) {
        if (errno != ESRCH)
            log_notice("cannot detach from process %d: %s", process->pid, strerror(errno));
        if (has_spare_hold)
            task_resume(process->task.name);
    }
    EACH_THREAD (thread, process) {
        hold_answer(process, thread, KERN_SUCCESS);
        thread_unhold(thread);
    }
    VEC_EACH (parting, &process->parting) {
        struct mach_thread *thread = thread_named(process, parting->tid);
        if (thread)
            thread_raise(process, thread, parting->signal);
        else
            kill(process->pid, parting->signal);
    }
    task_unhold(process);
    process_on_detach(process);
}

/* A thread that cannot leave its system call keeps the registers that it has. */
static bool registers_are_settled(struct mach_process *process)
{
    bool is_settled = true;
    EACH_THREAD (thread, process)
        is_settled &= syscall_settle(process, thread) || thread->is_known_stuck;
    if (!is_settled)
        threads_are_quiet(process);
    return is_settled;
}

void detach_advance(struct mach_process *process)
{
    watch_timer(process);
    if (!threads_scan(process) || !registers_are_settled(process))
        return;
    struct mach_thread *holder = thread_named(process, process->signal_holder);
    if (!holder && !process->stop.taker)
        debug_clear(process); /* a hardened process lets its state be set only while the exceptions are held */
    if (!holder)
        stop_advance(process);
    else if (threads_are_quiet(process) && !exceptions_are_waiting())
        finish_detach(process, holder);
}

/* We are inside a drain, so the rest is left to the next tick. */
void detach_on_exception(struct mach_process *process, struct mach_thread *thread)
{
    task_hold(process);
    mend_thread(process, thread, true);
    if (thread->hold.kind == HOLD_TRAP) {
        if (process->stop.taker)
            hold_release(process, thread, 0); /* a fault comes again when the thread runs */
    } else if (process->stop.taker) {
        stop_has_come(process, thread);
    } else if (thread->hold.signal != SIGNAL_TRAP || !process->awaits_exec_trap) {
        add_parting_signal(process, thread, thread->hold.signal);
    }
}

/* Lists the signal that the thread is stopped at, unless it is for control to name. */
static void settle_thread(struct mach_process *process, struct mach_thread *thread, bool has_unseen_stop)
{
    struct hold *hold = &thread->hold;
    thread->running = thread->waits_to_start = false;
    if (hold->kind != HOLD_NONE)
        mend_thread(process, thread, has_unseen_stop);
    if (hold_is_signal(hold) && (has_unseen_stop || hold->kind != HOLD_SIGNAL))
        add_parting_signal(process, thread, hold->signal);
}

static bool has_unseen_stop(const struct mach_process *process, const struct mach_thread *thread)
{
    if (thread->queued_stops == 0)
        return false;
    EVENT_QUEUE_EACH (event, backend_events()) {
        if (event->pid == process->pid && event->tid == thread->id &&
            (event->kind == EVENT_SIGNAL || event->kind == EVENT_TRAP))
            return true;
    }
    return false;
}

/* A fault comes again by itself, and then reaches the program's own exception handler with all its details. */
static bool will_recur(const struct mach_thread *thread, int signal)
{
    return thread && hold_is_fault(&thread->hold) && thread->hold.signal == signal;
}

void target_detach(int pid, const struct parting_signal *signals, size_t count)
{
    struct mach_process *process = process_named(pid);
    if (!process || process->phase == PHASE_DETACHING || process->phase == PHASE_DYING)
        return;
    process->phase = PHASE_DETACHING;
    task_hold(process);
    handlers_reclaim(process);

    for (size_t i = 0; i < count; i++) {
        int signal = signals[i].signal;
        if (signal > 0 && signal <= DARWIN_SIGNAL_MAX && !will_recur(thread_named(process, signals[i].tid), signal))
            VEC_PUSH(&process->parting, signals[i]);
    }
    EACH_THREAD (thread, process)
        settle_thread(process, thread, has_unseen_stop(process, thread));
    event_queue_drop(backend_events(), pid, 0);
    detach_advance(process);
}

/* A crash may have come in the middle of an attach, or of a tick. */
static void abandon(struct mach_process *process)
{
    struct kinfo_proc record;
    if (process->phase == PHASE_STARTING && process_record(process->pid, &record) &&
        !(record.kp_proc.p_flag & P_TRACED)) {
        process_unseize(process);
        return;
    }
    process->has_timer = false;
    watch_timer(process);
    target_detach(process->pid, NULL, 0);
}

void target_abandon_all(void)
{
    size_t count = 0;
    memory_finish_patch();
    while (process_at(count))
        count++;
    while (count > 0) /* from the end, since each may leave the table at once */
        abandon(process_at(--count));
    for (int i = 0; i < ABANDON_ATTEMPTS_MAX && (process_at(0) || children_are_unsettled() || apps_are_unsettled());
         i++)
        backend_poll(ABANDON_POLL_MILLISECONDS);
}

/* A traced process reports even SIGKILL, and dies only when that is answered. The threads are held one by one: a task
 * that died under our suspension would leave us a dead name that we never learn (task_suspend). */
void process_let_die(struct mach_process *process)
{
    bool is_first_call = process->phase != PHASE_DYING;
    process->phase = PHASE_DYING;
    if (is_first_call || process->task_is_held || process->gate.is_closed) {
        threads_scan(process);
        EACH_THREAD (thread, process)
            thread_hold(thread);
        task_unhold(process);
        signals_open_gate(process);
    }
    process->gate.has_arrival = false;
    EACH_THREAD (thread, process) {
        if (thread->hold.kind >= HOLD_ARRIVAL)
            signal_update(process, thread, SIGNAL_KILL);
        if (thread->hold.kind != HOLD_NONE && thread_hold(thread))
            hold_answer(process, thread, KERN_SUCCESS);
    }
}

void target_kill(int pid)
{
    struct mach_process *process = process_named(pid);
    if (!process || process->phase == PHASE_DYING)
        return;
    event_queue_drop(backend_events(), pid, 0);
    handlers_reclaim(process);
    if (process->phase == PHASE_STARTING && process->launched)
        process->phase = PHASE_DYING; /* a thread that is suspended before it has started takes no signal */
    else
        process_let_die(process);
    dying_advance(process);
}

/* A thread sleeps through even this signal if it is just parking, or if the process is marked as stopped. */
void dying_advance(struct mach_process *process)
{
    watch_timer(process);
    if (kill(process->pid, SIGNAL_KILL) != 0 && errno != ESRCH)
        task_terminate(process->task.name);
    if (threads_oldest(process))
        thread_abort_safely(threads_oldest(process)->port.name);
}

/* waitpid also returns the stops of a traced child, and its first reaping only hands it back to its former parent,
 * which may be rspd again. NOTE_EXIT comes a moment before the process can be reaped. */
static bool reap(int pid, int *status)
{
    int reaped;
    for (int found; (reaped = waitpid(pid, &found, WNOHANG)) == pid;) {
        if (!WIFSTOPPED(found))
            *status = found;
    }
    return reaped != 0;
}

/* Each of these looks like any SIGKILL. */
static const char *why_killed(uint32_t details)
{
    if (details & NOTE_EXIT_MEMORY)
        return "the system killed the program for its use of memory";
    if (details & NOTE_EXIT_CSERROR)
        return "the system killed the program for an invalid code signature";
    return details & NOTE_EXIT_DECRYPTFAIL ? "the system killed the program because it could not be decrypted" : NULL;
}

bool process_on_exit(int pid)
{
    int status = 0;
    if (!reap(pid, &status))
        return false;
    exceptions_drain();
    struct mach_process *process = process_named(pid);
    if (!process)
        return true;
    struct target_event event = {.kind = EVENT_EXITED};
    if (WIFSIGNALED(status))
        event.signal = WTERMSIG(status);
    else
        event.status = WEXITSTATUS(status);
    event.note = event.signal ? why_killed(process->exit_details) : NULL;
    exec_explain_death(process, event.signal);
    task_unhold(process);
    emit_process_event(process, event);
    children_bequeath(process);
    process_forget(process);
    return true;
}
