/* The SIGSTOP with which an attach begins and a detach ends, since ptrace acts only at a signal's exception.
 *
 * The thread that is to take it is suspended first, so that its system call can be put back as it was. But a thread
 * that is just parking sleeps through a signal (thread_apc_ast forgets the abort), so it is woken again at each tick.
 */
#include "target/mach/backend.h"

void stop_expect(struct mach_process *process, struct mach_thread *taker)
{
    struct awaited_stop *stop = &process->stop;
    *stop = (struct awaited_stop){.taker = taker->id, .since = now_ms()};
    stop->has_inside =
        thread_hold(taker) && taker->hold.kind == HOLD_NONE && registers_read(process, taker, &stop->inside, NULL);
    watch_timer(process);
}

/* A thread that is at a trap is best: it has no call to be interrupted, and looks at its signals once answered. */
bool stop_request(struct mach_process *process)
{
    struct mach_thread *oldest = NULL;
    EACH_THREAD (thread, process) {
        if (thread->hold.kind == HOLD_TRAP && !process->stop.taker && thread_kill(thread, SIGNAL_STOP))
            stop_expect(process, thread);
        if (thread->hold.kind == HOLD_TRAP && thread_hold(thread))
            hold_release(process, thread, 0);
        if ((!oldest || thread->id < oldest->id) && !thread_is_stuck(thread))
            oldest = thread;
    }
    if (!process->stop.taker && oldest) {
        stop_expect(process, oldest);
        thread_raise(process, oldest, SIGNAL_STOP);
    }
    return process->stop.taker != 0;
}

bool stop_has_come(struct mach_process *process, struct mach_thread *thread)
{
    struct awaited_stop *stop = &process->stop;
    struct mach_thread *taker = thread_named(process, stop->taker);
    int signal = thread->hold.signal;
    if (!taker) { /* after an exec, or at a launch */
        taker = thread;
        *stop = (struct awaited_stop){.taker = thread->id, .since = now_ms()};
    }
    taker->signals_to_raise &= ~SIGNAL_BIT(SIGNAL_STOP);
    if (signal == SIGNAL_STOP) {
        if (thread == taker && stop->has_inside)
            syscall_undo_interruption(process, thread, &stop->inside);
        *stop = (struct awaited_stop){0};
        return true;
    }

    if (signal == SIGNAL_TRAP && process->awaits_exec_trap) {
        process->awaits_exec_trap = false;
        signal = 0;
    }
    if (thread == taker && signal && process_catches_signal(process->pid, signal))
        stop->has_inside = false; /* its call has been interrupted in earnest */
    /* A SIGSTOP that was sent during this signal's stop woke nobody, and a SIGCONT has cancelled it. Until the reply
     * no thread can take a signal, so sending it again cannot make two. */
    signal_update(process, thread, signal);
    thread_raise(process, taker, SIGNAL_STOP);
    hold_answer(process, thread, KERN_SUCCESS);
    return false;
}

bool stop_advance(struct mach_process *process)
{
    struct awaited_stop *stop = &process->stop;
    watch_timer(process);
    if (process->gate.is_closed || process->gate.has_arrival || !threads_scan(process))
        return true;
    struct mach_thread *taker = thread_named(process, stop->taker);
    if (taker && !(thread_is_stuck(taker) && now_ms() - stop->since > STUCK_MILLISECONDS)) {
        if (!thread_is_busy(taker))
            thread_abort_safely(taker->port.name);
        return true;
    }
    /* The only way to take a SIGSTOP back, which would outlast a detach. */
    if (taker && thread_kill(taker, SIGNAL_CONT))
        taker->signals_to_pass |= SIGNAL_BIT(SIGNAL_CONT);
    *stop = (struct awaited_stop){0};
    return stop_request(process);
}
