/* Signals, one at a time.
 *
 * The kernel keeps one answer for the whole process, which each thread reads when its exception is answered. While one
 * signal exception is unanswered no other thread starts on one, but some may be past that test already
 * (issignal_locked). They overwrite the answer, or take it for theirs. So an exception is admitted only once no thread
 * is at work in the kernel. If there are several by then, they are all aborted, which makes each thread drop its signal
 * without reading the answer, and the signals are raised again in turn. The task stays suspended meanwhile. */
#include "target/mach/backend.h"

#include <dlfcn.h>
#include <signal.h>

/* The system call behind pthread_kill takes a thread of any task, though none of a work queue. */
bool thread_kill(const struct mach_thread *thread, int signal)
{
    static int (*kill_thread)(mach_port_t, int);
    if (!kill_thread)
        kill_thread = (int (*)(mach_port_t, int))dlsym(RTLD_DEFAULT, "__pthread_kill");
    return kill_thread && kill_thread(thread->port.name, signal) == 0;
}

bool thread_raise(const struct mach_process *process, const struct mach_thread *thread, int signal)
{
    if (thread_kill(thread, signal))
        return true;
    kill(process->pid, signal);
    return false;
}

void signal_update(const struct mach_process *process, const struct mach_thread *thread, int signal)
{
    ptrace(TRACE_UPDATE_THREAD, process->pid, (char *)(uintptr_t)thread->port.name, signal);
}

void signal_owe(struct mach_thread *thread, int signal, bool is_passed)
{
    thread->signals_to_raise |= SIGNAL_BIT(signal);
    if (is_passed)
        thread->signals_to_pass |= SIGNAL_BIT(signal);
}

void signals_close_gate(struct mach_process *process)
{
    if (!process->gate.is_closed)
        process->gate.is_closed = task_suspend(process->task.name) == KERN_SUCCESS;
}

void signals_open_gate(struct mach_process *process)
{
    if (process->gate.is_closed)
        task_resume(process->task.name);
    process->gate = (struct signal_gate){0};
}

/* Outside PHASE_ACTIVE, the signals of the program wait for the first resume or for the end of the detach. */
static uint32_t signals_due(const struct mach_process *process, const struct mach_thread *thread)
{
    if (process->phase != PHASE_ACTIVE)
        return thread->id == process->stop.taker ? thread->signals_to_raise & SIGNAL_BIT(SIGNAL_STOP) : 0;
    return thread->running && !thread->waits_to_start ? thread->signals_to_raise : 0;
}

static struct mach_thread *first_owed(const struct mach_process *process)
{
    EACH_THREAD (thread, process) {
        if (signals_due(process, thread))
            return thread;
    }
    return NULL;
}

static void raise_owed(struct mach_process *process, struct mach_thread *thread)
{
    int signal = __builtin_ctz(signals_due(process, thread));
    uint32_t bit = SIGNAL_BIT(signal);
    thread->signals_to_raise &= ~bit;
    if (!thread_raise(process, thread, signal)) {
        process->signals_to_pass |= thread->signals_to_pass & bit;
        thread->signals_to_pass &= ~bit;
    }
}

static void take_back_arrivals(struct mach_process *process)
{
    EACH_THREAD (thread, process) {
        if (thread->hold.kind != HOLD_ARRIVAL)
            continue;
        signal_update(process, thread, 0); /* or else the process stays marked as stopped */
        thread_abort(thread->port.name);
        signal_owe(thread, thread->hold.signal, false);
        hold_answer(process, thread, KERN_SUCCESS);
    }
}

static size_t count_arrivals(const struct mach_process *process, struct mach_thread **last)
{
    size_t count = 0;
    EACH_THREAD (thread, process) {
        if (thread->hold.kind == HOLD_ARRIVAL) {
            *last = thread;
            count++;
        }
    }
    return count;
}

/* Without a suspension, a thread in user mode looks the same as one in the kernel. */
static bool comes_to_rest(struct mach_process *process)
{
    if (!process->gate.is_closed && !threads_are_quiet(process))
        signals_close_gate(process);
    return (!process->gate.is_closed || threads_are_quiet(process)) && !exceptions_are_waiting();
}

/* True if there may be more to do at once. */
static bool advance_gate(struct mach_process *process)
{
    struct signal_gate *gate = &process->gate;
    if (!gate->is_closed && !gate->has_arrival)
        return false;
    struct mach_thread *arrival = NULL;
    if (process->signal_holder || (!gate->has_arrival && !gate->is_unsettled)) {
        if (!first_owed(process)) {
            bool has_arrival = gate->has_arrival;
            signals_open_gate(process);
            gate->has_arrival = has_arrival;
            return false;
        }
        if (process->signal_holder)
            return false;
    }
    if (!threads_scan(process) || !comes_to_rest(process)) {
        watch_timer(process);
        return false;
    }

    size_t count = count_arrivals(process, &arrival);
    bool is_alone = count == 1 && !gate->has_aborted;
    gate->has_arrival = false;
    gate->is_unsettled = gate->has_aborted = count > 0 && !is_alone;
    if (is_alone) {
        exception_admit(process, arrival, false);
        return true;
    }
    struct mach_thread *owed = first_owed(process);
    if (count == 0 && !owed)
        return true;
    signals_close_gate(process);
    gate->is_unsettled = true;
    if (count > 0)
        take_back_arrivals(process);
    else
        raise_owed(process, owed);
    watch_timer(process);
    return false;
}

void signals_advance(struct mach_process *process)
{
    while (advance_gate(process))
        continue;
}

/* While one signal exception is unanswered, any other thread with a signal blocks in sig_try_locked, and no signal
 * wakes a sleeping one. So the signal is dropped now, and raised again if it is wanted. */
void signal_set_aside(struct mach_process *process)
{
    struct mach_thread *thread = thread_named(process, process->signal_holder);
    if (!thread || thread->running || thread->queued_stops > 0 || !threads_any_runs(process))
        return;
    if (thread->hold.kind != HOLD_SIGNAL)
        signal_owe(thread, thread->hold.signal, thread->hold.kind == HOLD_SIGNAL_TO_PASS);
    thread_hold(thread);
    hold_release(process, thread, 0);
}

bool target_send_signal(int pid, int signal, struct error *err)
{
    if (kill(pid, signal) != 0)
        return fail_errno(err, "cannot send %s to process %d", signal_name(OS_DARWIN, signal), pid);
    return true;
}
