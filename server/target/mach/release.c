/* The ways in which a process leaves us: detach, kill and exit.
 *
 * PT_DETACH works only at a signal stop, and any exception that is on its way once our handlers are gone becomes a
 * fatal signal. So a detach keeps the task suspended, obtains a signal stop, waits until no thread is busy in the
 * kernel, and only then lets go. */
#include "target/mach/backend.h"

#include <errno.h>
#include <signal.h>
#include <sys/wait.h>

#include "base/log.h"

enum {
    /* Each is about a millisecond. A thread can be busy for long in a system call, where it has no trap to report. */
    QUIET_ATTEMPTS_MAX = 250,
    ABANDON_ATTEMPTS_MAX = 200,
    ABANDON_POLL_MILLISECONDS = 10,
};

void stop_keep_waiting(struct mach_process *process, struct mach_thread *thread)
{
    if (!hold_is_signal(&thread->hold)) {
        hold_release(process, thread, 0); /* a fault comes again when the thread runs */
        return;
    }
    if (thread->hold.signal == SIGNAL_TRAP && process->awaits_exec_trap) {
        process->awaits_exec_trap = false;
        thread->hold.signal = 0;
    }
    /* A SIGSTOP that was sent during this signal's stop woke nobody, and a SIGCONT has cancelled it. Until the reply
     * no thread can take a signal, so sending it again cannot make two. */
    ptrace(TRACE_UPDATE_THREAD, process->pid, (char *)(uintptr_t)thread->port.name, thread->hold.signal);
    kill(process->pid, SIGNAL_STOP);
    exception_answer(thread->hold.reply_port, KERN_SUCCESS);
    thread->hold = (struct hold){0};
    process->signal_holder = 0;
}

static void add_parting_signal(struct mach_process *process, const struct mach_thread *thread, int signal)
{
    VEC_PUSH(&process->parting, (struct parting_signal){thread->id, signal});
}

/* Settles a trap that control has not seen. Everything but x86's int3 leaves pc where the thread should go on. */
static void settle_unseen_trap(struct mach_process *process, struct mach_thread *thread)
{
    const struct mach_exception *exception = &thread->hold.exception;
    bool is_int3 =
        process->info.cpu == CPU_X86_64 && exception->type == EXC_BREAKPOINT && exception->codes[0] == CODE_X86_INT3;
    if (is_int3 && !trap_undo(process, process->task.name, thread->port.name))
        add_parting_signal(process, thread, SIGNAL_TRAP);
}

static bool is_quiet(const struct mach_process *process)
{
    EACH_THREAD (thread, process) {
        if (thread->hold.kind == HOLD_NONE && thread_is_busy(thread))
            return false;
    }
    return true;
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
    process_forget(process);
}

static void finish_detach(struct mach_process *process, struct mach_thread *holder)
{
    debug_clear(process);
    scratch_release(process);
    children_repair(process);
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
        if (thread->hold.kind != HOLD_NONE)
            exception_answer(thread->hold.reply_port, KERN_SUCCESS);
        thread->hold = (struct hold){0};
        thread_unhold(thread);
    }
    VEC_EACH (parting, &process->parting) {
        struct mach_thread *thread = thread_named(process, parting->tid);
        if (thread)
            thread_raise(process, thread, parting->signal);
        else
            kill(process->pid, parting->signal);
    }
    if (process->stays_stopped)
        kill(process->pid, SIGNAL_STOP); /* the attach lifted job control's suspension */
    task_unhold(process);
    process_on_detach(process);
}

void detach_advance(struct mach_process *process)
{
    int pid = process->pid;
    if (!process->signal_holder || !threads_scan(process))
        return;
    if (!is_quiet(process) && process->detach_attempts++ < QUIET_ATTEMPTS_MAX) {
        watch_timer(pid);
        return;
    }
    exceptions_drain();
    process = process_named(pid);
    struct mach_thread *holder = process ? thread_named(process, process->signal_holder) : NULL;
    if (holder && process->phase == PHASE_DETACHING)
        finish_detach(process, holder);
}

void detach_on_exception(struct mach_process *process, struct mach_thread *thread)
{
    task_hold(process);
    if (hold_is_signal(&thread->hold) && thread->hold.signal == SIGNAL_STOP) {
        watch_timer(process->pid); /* we are inside a drain, so the rest is left to the loop */
        return;
    }
    if (thread->hold.kind == HOLD_TRAP)
        settle_unseen_trap(process, thread);
    if (thread->hold.kind == HOLD_TRAP && process->signal_holder)
        return;
    stop_keep_waiting(process, thread);
}

/* Lists the signals that the thread is owed, apart from those that control named. */
static void settle_thread(struct mach_process *process, struct mach_thread *thread, bool has_unseen_stop)
{
    struct hold *hold = &thread->hold;
    if (hold->kind == HOLD_TRAP && has_unseen_stop)
        settle_unseen_trap(process, thread);
    else if (hold_is_signal(hold) && (has_unseen_stop || hold->kind != HOLD_SIGNAL))
        add_parting_signal(process, thread, hold->signal);
    for (int signal = 1; signal <= DARWIN_SIGNAL_MAX; signal++) {
        if (thread->signals_to_raise & SIGNAL_BIT(signal))
            add_parting_signal(process, thread, signal);
    }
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
    bool awaits_stop = process->phase == PHASE_STARTING;
    process->phase = PHASE_DETACHING;
    if (!awaits_stop)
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

    if (process->signal_holder) {
        detach_advance(process);
        return;
    }
    /* A hardened process lets its state be set only while the exceptions are held. And the thread that is to take the
     * SIGSTOP cannot do so before it is answered. */
    debug_clear(process);
    EACH_THREAD (thread, process)
        hold_release(process, thread, 0);
    if (!awaits_stop)
        kill(pid, SIGNAL_STOP);
}

void target_abandon_all(void)
{
    struct mach_process *process;
    for (size_t i = 0; process_at(i); i++) {
        /* A detach may complete at once, and so remove the process from the table. */
        while ((process = process_at(i)) && process->phase < PHASE_DETACHING)
            target_detach(process->pid, NULL, 0);
    }
    for (int i = 0; i < ABANDON_ATTEMPTS_MAX && process_at(0); i++)
        backend_poll(ABANDON_POLL_MILLISECONDS);
}

/* A traced process reports even SIGKILL, and dies only when that is answered. The threads are held one by one: a task
 * that died under our suspension would leave us a dead name that we never learn (task_suspend). */
void process_let_die(struct mach_process *process)
{
    bool is_first_call = process->phase != PHASE_DYING;
    process->phase = PHASE_DYING;
    if (is_first_call || process->task_is_held) {
        threads_scan(process);
        EACH_THREAD (thread, process)
            thread_hold(thread);
        task_unhold(process);
    }
    EACH_THREAD (thread, process) {
        if (thread->hold.kind == HOLD_TRAP && thread_hold(thread))
            hold_release(process, thread, 0);
    }
    struct mach_thread *holder = thread_named(process, process->signal_holder);
    if (holder)
        hold_release(process, holder, SIGNAL_KILL);
}

void target_kill(int pid)
{
    struct mach_process *process = process_named(pid);
    if (!process || process->phase == PHASE_DYING)
        return;
    event_queue_drop(backend_events(), pid, 0);
    handlers_reclaim(process);
    bool is_at_signal = process->signal_holder != 0;
    if (process->phase == PHASE_STARTING)
        process->phase = PHASE_DYING; /* the SIGSTOP of the attach is on its way, and a hold could stall it */
    else
        process_let_die(process);
    if (!is_at_signal && kill(pid, SIGNAL_KILL) != 0 && errno != ESRCH)
        task_terminate(process->task.name);
}

/* waitpid also returns the stops of a traced child, and its first reaping only hands it back to its former parent,
 * which may be rspd again. NOTE_EXIT comes a moment before the process can be reaped, so this has to block. */
int reap(int pid)
{
    int result = 0;
    for (;;) {
        int status;
        if (waitpid(pid, &status, 0) == pid) {
            if (!WIFSTOPPED(status))
                result = status;
        } else if (errno != EINTR) {
            return result;
        }
    }
}

void process_on_exit(int pid)
{
    int status = reap(pid);
    exceptions_drain();
    struct mach_process *process = process_named(pid);
    if (!process)
        return;
    struct target_event event = {.kind = EVENT_EXITED};
    if (WIFSIGNALED(status))
        event.signal = WTERMSIG(status);
    else
        event.status = WEXITSTATUS(status);
    exec_explain_death(process, event.signal);
    task_unhold(process);
    emit_process_event(process, event);
    process_forget(process);
}
