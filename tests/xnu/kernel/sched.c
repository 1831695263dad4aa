/* The scheduler. The model has no host threads: guests run, a turn each, inside the debugger's calls. */
#include "proc.h"

#include <pthread.h>

enum {
    SYSCALL_COST = 50,
    AWHILE = 200000
};

static uint64_t last_call;
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

bool thread_is_held(const struct thread *thread)
{
    return thread->suspend_count || thread->task->suspend_count || thread->task->crashing;
}

void thread_return_to_user(struct thread *thread)
{
    thread->phase = THREAD_USER;
    thread->parking = NOT_PARKED;
}

/* sig_try_locked: a thread waits here while another's signal is with the debugger. */
static bool queues_for_signal(const struct thread *thread)
{
    return thread->signal_ast && thread->pending & ~thread->mask && thread->task->proc->awaits_debugger &&
           !thread->wants_signal_lock && !thread->aborted && thread->parking == NOT_PARKED;
}

static bool can_advance(const struct thread *thread)
{
    if (thread->task->crashing && thread->task->crashing != thread)
        return false;
    if (thread->phase != THREAD_USER)
        return thread->phase == THREAD_WOKEN || thread->phase == THREAD_TRAPPED || thread->phase == THREAD_ANSWERED;
    return !queues_for_signal(thread) && !(thread->parking == PARKED && thread_is_held(thread));
}

/* retrieve_thread_basic_info */
int thread_run_state(const struct thread *thread)
{
    if (thread->wants_signal_lock || (thread->phase == THREAD_ASLEEP && thread->call.is_uninterruptible))
        return TH_STATE_UNINTERRUPTIBLE;
    return can_advance(thread) ? TH_STATE_RUNNING : TH_STATE_WAITING;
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

/* A step over a system call ends when the call returns. On arm64 a step also ends at once if the core still has the
 * step bit of the last one, since only loading the debug registers sets PSTATE.SS. */
static bool steps_without_running(struct thread *thread, const struct triggers *triggers)
{
    bool due = thread->step_due || thread->just_stepped;
    thread->step_due = thread->just_stepped = false;
    return triggers->step && due;
}

static uint64_t run_user_code(struct thread *thread, uint64_t budget)
{
    struct task *task = thread->task;
    struct triggers triggers = {0};
    if (task->machine == &machine_arm64)
        arm_triggers(arm_debug_load(thread), &triggers);
    else
        task->machine->set_triggers(thread, &triggers);
    if (task->machine == &machine_arm64 && triggers.step && settings.kernel < XNU_11417)
        triggers.break_count = triggers.watch_count = 0; /* arm_debug_set64 clears MDE, until xnu-10063 */
    thread->has_blocked = false;
    if (!task->proc->may_change_code)
        triggers.invalid_page = task->invalid_page;

    struct stop stop = {.kind = STOP_STEP};
    if (!steps_without_running(thread, &triggers))
        stop = engine_run(&task->engine, task->machine, &task->map, &thread->registers, &triggers, budget);
    if (task->machine == &machine_arm64 && stop.kind == STOP_FAULT && stop.access != VM_PROT_EXECUTE)
        arm64_ignore_tag(thread, &triggers, &stop);

    if (stop.kind == STOP_SYSCALL) {
        thread->step_due = triggers.step;
        syscall_enter(thread);
    } else if (stop.kind == STOP_INVALID_PAGE) { /* cs_invalid_page, with CS_KILL */
        report(false, "pid %d ran a page whose code signature is invalid", task->proc->pid);
        task->proc->was_killed_for_signature = true;
        proc_exit(task->proc, D_SIGKILL);
    } else if (stop.kind != STOP_BUDGET) {
        struct exception exception;
        thread->just_stepped = stop.kind == STOP_STEP && task->machine == &machine_arm64;
        task->machine->trap(thread, &stop, &exception);
        exception_raise(thread, exception);
    }
    return stop.executed;
}

/* ast_taken_user looks at signals before it parks a held thread. Returns the number of instructions run. */
static uint64_t leave_kernel(struct thread *thread, uint64_t budget)
{
    bool was_about_to_park = thread->parking == ABOUT_TO_PARK;
    thread->parking = NOT_PARKED;
    if (was_about_to_park) {
        thread->aborted = false;
        thread->parking = thread_is_held(thread) ? PARKED : NOT_PARKED;
        thread->has_blocked = true;
    } else if (thread->signal_ast && !queues_for_signal(thread)) {
        if (signals_take(thread))
            return 0;
        thread->parking = ABOUT_TO_PARK;
    } else if (thread_is_held(thread) || thread->aborted) {
        thread->parking = ABOUT_TO_PARK;
        thread->delay = seeded_chance(3) ? (unsigned)seeded(0, 1, 3) : 0;
    } else if (!thread->signal_ast) {
        return run_user_code(thread, budget);
    }
    return 0;
}

/* One turn. Returns its cost, in instructions. */
static uint64_t advance(struct thread *thread, uint64_t budget)
{
    uint64_t cost = 0;
    thread->yielded = false;
    if (thread->delay) {
        thread->delay--;
        return SYSCALL_COST;
    }
    /* The way through the kernel is short, whatever the budget. */
    for (; !thread->yielded && !thread->delay && can_advance(thread); cost += SYSCALL_COST) {
        if (thread->phase == THREAD_TRAPPED)
            exception_send(thread);
        else if (thread->phase == THREAD_ANSWERED)
            exception_resume(thread);
        else if (thread->phase == THREAD_WOKEN)
            syscall_continue(thread);
        else if (cost < budget || thread_is_held(thread))
            cost += leave_kernel(thread, budget - MIN(cost, budget));
        else
            break;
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

int model_lock(void)
{
    return pthread_mutex_lock(&lock);
}

void model_unlock(const int *scope)
{
    (void)scope;
    pthread_mutex_unlock(&lock);
}

void call_hang(void)
{
    model_unlock(NULL);
    for (;;)
        pause();
}

int call_begin(const char *name, bool mach)
{
    int saved = errno;
    model_lock();
    TRACE("%s", name);
    statistics.calls += mach;
    if (gettid() != debugger_pid) /* The guests run on the first thread, which has the stack for it. */
        return 0;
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
    host_wait_update();
    kqueues_update(anything_runnable());
    last_call = now();
    model_unlock(scope);
    errno = saved;
}
