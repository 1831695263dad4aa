/* Signals, after bsd/kern/kern_sig.c and bsd/uxkern/ux_exception.c. */
#include "proc.h"

#define STOP_SIGNALS (SIGNAL_BIT(D_SIGSTOP) | SIGNAL_BIT(D_SIGTSTP) | SIGNAL_BIT(D_SIGTTIN) | SIGNAL_BIT(D_SIGTTOU))
#define CORE_SIGNALS 0x1df8 /* bit n for signal n: SIGQUIT to SIGSYS, but for SIGKILL */
#define QUIET_SIGNALS                                                                                                  \
    (SIGNAL_BIT(D_SIGURG) | SIGNAL_BIT(D_SIGCONT) | SIGNAL_BIT(D_SIGCHLD) | SIGNAL_BIT(D_SIGIO) |                      \
     SIGNAL_BIT(D_SIGWINCH) | SIGNAL_BIT(D_SIGINFO))

/* p_sigignore, which never holds SIGCONT. */
bool signal_is_ignored(const struct proc *proc, int signal)
{
    uint64_t handler = proc->actions[signal].handler;
    return signal != D_SIGCONT &&
           (handler == D_SIG_IGN || (handler == D_SIG_DFL && SIGNAL_BIT(signal) & QUIET_SIGNALS));
}

/* get_signalthread: the first that does not block it, workqueue threads last. An aborted thread gets no signal. */
static struct thread *choose_thread(const struct task *task, int signal)
{
    for (int pass = 0; pass < 3; pass++)
        for (struct thread *thread = task->threads; thread; thread = thread->next)
            if (!thread->aborted && (pass == 2 || !(thread->mask & SIGNAL_BIT(signal))) &&
                (pass || !thread->workqueue_stack.end))
                return thread;
    return NULL;
}

static void stop_process(struct proc *proc, int signal)
{
    if (proc->state == SSTOP)
        return;
    proc->state = SSTOP;
    proc->status = signal;
    proc->stop_reported = false;
    proc->task->suspend_count++;
    proc_tell_parent(proc);
}

/* The rest of psignal_internal, for a process that is not traced. */
static void post_untraced(struct proc *proc, struct thread *thread, int signal)
{
    uint32_t bit = SIGNAL_BIT(signal);
    bool caught = proc->actions[signal].handler > D_SIG_IGN;
    if (thread->phase == THREAD_ASLEEP && thread->call.awaited_signals & bit) {
        thread->pending &= ~bit;
        thread->call.awaited_signals = bit;
        thread->phase = THREAD_WOKEN;
    } else if (signal == D_SIGCONT) {
        task_release_hold(proc->task);
        proc->state = SRUN;
        if (!caught && !(thread->mask & bit))
            thread->pending &= ~bit;
        if (signal_to_take(thread))
            thread_interrupt(thread, true);
    } else if (caught) {
        if (proc->state != SSTOP)
            thread_interrupt(thread, true);
    } else if (bit & STOP_SIGNALS) {
        thread->pending &= ~bit;
        stop_process(proc, signal);
    } else {
        proc->state = SRUN;
        thread_interrupt(thread, false);
    }
}

/* psignal_internal */
void signal_post(struct proc *proc, struct thread *thread, int signal)
{
    uint32_t bit = SIGNAL_BIT(signal);
    if (!proc->task || (!proc->traced && signal_is_ignored(proc, signal)))
        return;
    if (thread ? thread->aborted : !(thread = choose_thread(proc->task, signal)))
        return;
    if (signal == D_SIGCONT)
        thread->pending &= ~STOP_SIGNALS;
    if (bit & STOP_SIGNALS)
        thread->pending &= ~SIGNAL_BIT(D_SIGCONT);
    thread->pending |= bit;
    thread->signal_ast = true;

    if (proc->traced) {
        if (proc->state != SSTOP)
            thread_interrupt(thread, true);
    } else if (!(thread->mask & bit) || (signal == D_SIGCONT && proc->state == SSTOP)) {
        post_untraced(proc, thread, signal);
    }
}

/* kill and killpg1. Returns an errno. */
int signal_send(int sender, int pid, int signal)
{
    const struct proc *from = proc_find(sender);
    int group = pid < -1 ? -pid : pid == 0 && from ? from->group : 0, error = ESRCH;
    if (signal < 0 || signal >= D_NSIG)
        return EINVAL;
    for (struct proc *proc = procs; proc; proc = proc->next) {
        if (proc->exit_phase == EXIT_REAPED || (pid > 0 ? proc->pid != pid : proc->group != group))
            continue;
        if (!from && proc->traits & TRAIT_OTHER_USER && settings.lacks & LACKS_ROOT)
            return EPERM;
        error = 0;
        proc->signal_sender = sender;
        if (signal)
            signal_post(proc, NULL, signal);
    }
    return error;
}

/* ux_exception and machine_exception */
static int signal_for(const struct task *task, const struct exception *exception)
{
    switch (exception->type) {
    case EXC_BAD_ACCESS:
        return exception->code == KERN_INVALID_ADDRESS ||
                       (task->machine == &machine_x86_64 && exception->code == EXC_I386_GPFLT)
                   ? D_SIGSEGV
                   : D_SIGBUS;
    case EXC_BAD_INSTRUCTION:
        return D_SIGILL;
    case EXC_ARITHMETIC:
        return D_SIGFPE;
    case EXC_BREAKPOINT:
        return D_SIGTRAP;
    default:
        return D_SIGSYS;
    }
}

/* handle_ux_exception and threadsignal */
void signal_from_exception(struct thread *thread, const struct exception *exception)
{
    struct proc *proc = thread->task->proc;
    const struct machine *machine = thread->task->machine;
    int signal = signal_for(thread->task, exception);
    uint64_t depth = machine->stack_top - (uint64_t)exception->subcode;
    if (signal == D_SIGBUS && exception->code == KERN_PROTECTION_FAILURE && depth <= 2 * machine->stack_size) {
        struct signal_action *action = &proc->actions[signal = D_SIGSEGV];
        if (action->handler == D_SIG_IGN || thread->mask & SIGNAL_BIT(signal) || !(action->flags & D_SA_ONSTACK)) {
            action->handler = D_SIG_DFL;
            thread->mask &= ~SIGNAL_BIT(signal);
        }
    }
    if (!proc->traced && signal_is_ignored(proc, signal))
        return;
    thread->last_fault = *exception;
    thread->pending |= SIGNAL_BIT(signal);
    thread->signal_ast = true;
}

int signal_to_take(const struct thread *thread)
{
    const struct proc *proc = thread->task->proc;
    for (int signal = 1; signal < D_NSIG; signal++)
        if (thread->pending & ~thread->mask & SIGNAL_BIT(signal) && (proc->traced || !signal_is_ignored(proc, signal)))
            return signal;
    return 0;
}

/* proc_prepareexit. With no port to hear of the crash, nothing can tell that it was raised. */
static void die_of(struct thread *thread, int signal)
{
    const struct exception *fault = &thread->last_fault;
    if (!(CORE_SIGNALS >> signal & 1) || !thread->task->actions[EXC_CRASH].port) {
        proc_exit(thread->task->proc, signal);
        return;
    }
    thread->task->crashing = thread;
    thread->aborted = false;
    exception_raise(thread,
                    (struct exception){EXC_CRASH, signal << 24 | (fault->type & 0xf) << 20 | (fault->code & 0xfffff),
                                       fault->subcode});
}

/* The end of issignal_locked, and postsig_locked. */
static void act_on(struct thread *thread, int signal)
{
    struct proc *proc = thread->task->proc;
    struct signal_action action = proc->actions[signal];
    uint32_t bit = SIGNAL_BIT(signal);
    thread->pending &= ~bit;
    if (action.handler == D_SIG_IGN || (action.handler == D_SIG_DFL && bit & QUIET_SIGNALS))
        return;
    if (action.handler == D_SIG_DFL) {
        if (!(bit & STOP_SIGNALS))
            die_of(thread, signal);
        else if (!proc->traced)
            stop_process(proc, signal);
        return;
    }

    uint32_t old_mask = thread->restore_mask ? thread->mask_to_restore : thread->mask;
    thread->restore_mask = false;
    thread->mask |= action.mask | (action.flags & D_SA_NODEFER ? 0 : bit);
    if (action.flags & D_SA_RESETHAND && signal != D_SIGILL && signal != D_SIGTRAP)
        proc->actions[signal].handler = D_SIG_DFL;
    sendsig(thread, signal, &action, old_mask);
}

/* bsd_ast and issignal_locked: one signal, or the end of the AST. The wait for the signal lock comes after the test
 * that no other signal is with the debugger, so under a seed several threads get past that. */
bool signals_take(struct thread *thread)
{
    struct proc *proc = thread->task->proc;
    int signal = __builtin_ffs((int)(thread->pending & ~thread->mask));
    if (signal && proc->awaits_debugger && !thread->wants_signal_lock)
        return false;
    thread->wants_signal_lock = signal && proc->traced && !thread->wants_signal_lock && seeded_chance(2);
    if (thread->wants_signal_lock) {
        thread->delay = (unsigned)seeded(0, 1, 16);
    } else if (!signal) {
        thread->signal_ast = false;
    } else if (!proc->traced) {
        act_on(thread, signal);
    } else {
        thread->pending &= ~SIGNAL_BIT(signal);
        proc->status = signal;
        proc->awaits_debugger = true;
        proc->state = SSTOP;
        proc->stop_reported = false;
        exception_raise(thread, (struct exception){EXC_SOFTWARE, EXC_SOFT_SIGNAL, signal});
    }
    return true;
}

/* issignal_locked, after do_bsdexception: the signal to deliver is whatever p_xstat now holds, which all threads
 * share. An aborted thread takes none, and looks for no more. */
void signal_answered(struct thread *thread)
{
    struct proc *proc = thread->task->proc;
    int signal = proc->status;
    proc->awaits_debugger = false;
    if (thread->raised.exception.subcode == D_SIGKILL || thread->pending & SIGNAL_BIT(D_SIGKILL))
        signal = D_SIGKILL;
    else if (thread->aborted)
        signal = thread->signal_ast = false;
    if (signal <= 0 || signal >= D_NSIG)
        return;
    thread->pending |= SIGNAL_BIT(signal);
    if (!(thread->mask & SIGNAL_BIT(signal)))
        act_on(thread, signal);
}
