/* The scheduler. The model has no host threads: guests run, a turn each, inside the debugger's calls. */
#include "proc.h"

enum {
    SYSCALL_COST = 50,
    AWHILE = 200000
};

static uint64_t last_call;

bool thread_is_held(const struct thread *thread)
{
    return thread->suspend_count || thread->task->suspend_count;
}

/* ast_taken_user looks at signals before it parks a held thread. */
void thread_return_to_user(struct thread *thread)
{
    thread->phase = THREAD_USER;
    thread->unparked = true;
}

/* sig_try_locked: one thread at a time may report a signal. */
static bool queues_for_signal(const struct thread *thread)
{
    return thread->signal_ast && thread->pending & ~thread->mask && thread->task->proc->signal_waiter;
}

static bool can_advance(const struct thread *thread)
{
    if (thread->phase != THREAD_USER)
        return thread->phase == THREAD_WOKEN || thread->phase == THREAD_TRAPPED || thread->phase == THREAD_ANSWERED;
    return !queues_for_signal(thread) && (!thread_is_held(thread) || (thread->signal_ast && thread->unparked));
}

static bool is_exiting(const struct proc *proc)
{
    return proc->exit_phase == EXIT_TASK_GONE || proc->exit_phase == EXIT_ANNOUNCED;
}

bool anything_runnable(void)
{
    for (const struct proc *proc = procs; proc; proc = proc->next) {
        if (is_exiting(proc) || (proc->task && proc->task->workers_wanted))
            return true;
        for (const struct thread *thread = proc->task ? proc->task->threads : NULL; thread; thread = thread->next)
            if (can_advance(thread))
                return true;
    }
    return false;
}

void wakeup(const struct task *task, uint64_t channel, bool all)
{
    for (struct thread *thread = task->threads; thread; thread = thread->next) {
        if (thread->phase == THREAD_ASLEEP && thread->call.channel == channel) {
            thread->phase = THREAD_WOKEN;
            host_wait_changed();
            if (!all)
                return;
        }
    }
}

/* A step over a system call ends when the call returns. With a debug register armed, an arm64 thread that is
 * continued after a step sometimes reports one more (see lldb's StopInfoMachException::WasContinueInterrupted). */
static bool steps_without_running(struct thread *thread, const struct triggers *triggers)
{
    bool due = thread->step_due, just_stepped = thread->just_stepped;
    thread->step_due = thread->just_stepped = false;
    if (triggers->step)
        return due;
    return just_stepped && triggers->break_count + triggers->watch_count && seeded_chance(8);
}

static uint64_t run_user_code(struct thread *thread, uint64_t budget)
{
    struct task *task = thread->task;
    struct triggers triggers = {0};
    task->machine->set_triggers(thread, &triggers);
    if (!task->proc->may_change_code)
        triggers.invalid_page = task->invalid_page;

    struct stop stop = {.kind = STOP_STEP};
    if (!steps_without_running(thread, &triggers))
        stop = engine_run(&task->engine, task->machine, &task->map, &thread->registers, &triggers, budget);

    if (stop.kind == STOP_SYSCALL) {
        thread->step_due = triggers.step;
        syscall_enter(thread);
    } else if (stop.kind == STOP_INVALID_PAGE) { /* cs_invalid_page, with CS_KILL */
        report(false, "pid %d ran a page whose code signature is invalid", task->proc->pid);
        proc_exit(task->proc, D_SIGKILL);
    } else if (stop.kind != STOP_BUDGET) {
        struct exception exception;
        thread->just_stepped = stop.kind == STOP_STEP && stop.executed && task->machine == &machine_arm64;
        task->machine->trap(thread, &stop, &exception);
        exception_raise(thread, exception);
    }
    return stop.executed;
}

/* One turn. Returns its cost, in instructions. */
static uint64_t advance(struct thread *thread, uint64_t budget)
{
    uint64_t cost = 0;
    thread->yielded = false;
    for (; cost < budget && !thread->yielded && can_advance(thread); cost += SYSCALL_COST) {
        if (thread->phase == THREAD_TRAPPED) {
            if (!thread->raised.delay--)
                exception_send(thread);
            return cost + SYSCALL_COST;
        }
        if (thread->phase == THREAD_ANSWERED) {
            exception_resume(thread);
        } else if (thread->phase == THREAD_WOKEN) {
            syscall_continue(thread);
        } else if (thread->signal_ast) {
            signals_take(thread);
        } else {
            thread->unparked = false;
            cost += run_user_code(thread, budget - cost);
        }
    }
    return cost;
}

static uint64_t turn_length(bool brief)
{
    static const uint64_t longest[] = {20, 300, 3000, 20000};
    return seeded(brief ? 200 : 10000, 1, longest[seeded(0, 0, brief ? 1 : 3)]);
}

/* Gives a turn to each thread that can use one; under a seed, to most of them, in any order. */
static uint64_t run_round(bool brief)
{
    static struct thread **turns;
    static size_t capacity;
    size_t count = 0;
    for (struct proc *proc = procs; proc; proc = proc->next) {
        if (is_exiting(proc))
            proc_continue_exit(proc);
        if (!proc->task)
            continue;
        if (proc->exec_delay) {
            proc->exec_delay--;
            continue;
        }
        workqueue_advance(proc->task);
        for (struct thread *thread = proc->task->threads; thread; thread = thread->next) {
            if (!can_advance(thread) || seeded_chance(4))
                continue;
            if (count == capacity)
                turns = reallocate(turns, (capacity += 64) * sizeof *turns);
            size_t place = seeded(count, 0, count);
            turns[count++] = thread;
            turns[count - 1] = turns[place];
            turns[place] = thread;
        }
    }
    uint64_t cost = SYSCALL_COST;
    for (size_t i = 0; i < count; i++)
        cost += advance(turns[i], turn_length(brief));
    bury_the_dead();
    return cost;
}

void run_awhile(bool (*done)(void *), void *context)
{
    host_wait(0);
    uint64_t end = now() + 2 * MILLISECOND; /* Some system calls, such as fork, cost far more than they are charged. */
    for (uint64_t cost = 0; cost < AWHILE && anything_runnable() && !(done && done(context));) {
        cost += run_round(false);
        if (now() > end)
            break;
    }
}

bool run_until(bool (*done)(void *), void *context, uint64_t timeout, const char *name)
{
    uint64_t deadline = timeout == NEVER ? NEVER : now() + timeout;
    while (!done(context)) {
        if (!timeout || now() >= deadline)
            return false;
        if (anything_runnable())
            run_awhile(done, context);
        else if (!host_wait_is_hopeless() || (name && deadline != NEVER))
            host_wait(deadline);
        else if (name)
            panic("deadlock: nothing can end this wait in %s", name);
        else
            return false;
    }
    return true;
}

int call_begin(const char *name, bool mach)
{
    int saved = errno;
    TRACE("%s", name);
    statistics.calls += mach;
    /* On a real machine the guests would have run while the debugger slept. */
    if (now() - last_call > 5 * MILLISECOND)
        run_awhile(NULL, NULL);
    else
        run_round(true);
    errno = saved;
    return 0;
}

void call_end(const int *scope)
{
    int saved = errno;
    (void)scope;
    host_wait_update();
    kqueues_update(anything_runnable());
    last_call = now();
    errno = saved;
}
