/* The debugger's BSD calls on a process, after bsd/kern/mach_process.c, kern_sig.c and kern_exit.c. */
#include "proc.h"

#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

static int result_of(int error)
{
    if (error)
        errno = error;
    return error ? -1 : 0;
}

static int attach(struct proc *proc)
{
    if (proc->traits & TRAIT_DENY_ATTACH) {
        report(false, "pid %d denies attach: the debugger gets SIGSEGV", proc->pid);
        raise(SIGSEGV);
        return EBUSY;
    }
    if (proc->traits & TRAIT_RESTRICTED || (proc->traits & TRAIT_OTHER_USER && settings.lacks & LACKS_ROOT))
        return EPERM;
    if (proc->traced)
        return EBUSY;

    proc->traced = proc->debugged = proc->of_interest = true;
    proc->was_stopped = proc->state == SSTOP && proc->parent != debugger_pid;
    proc->may_change_code = true; /* cs_allow_invalid */
    proc->original_parent = proc->parent;
    proc->parent = debugger_pid;
    proc->status = 0;
    signal_post(proc, NULL, D_SIGSTOP);
    task_release_hold(proc->task);
    return 0;
}

static int update_thread(struct proc *proc, mach_port_name_t name, int signal)
{
    struct thread *thread;
    if (signal < 0 || signal >= D_NSIG)
        return EINVAL;
    if (thread_named(name, true, &thread) != KERN_SUCCESS)
        return ESRCH;
    if (signal)
        thread->pending |= SIGNAL_BIT(signal);
    proc->status = signal;
    proc->state = SRUN;
    return 0;
}

static int control(struct proc *proc, int request, uintptr_t address, int data)
{
    switch (request) {
    case PT_THUPDATE:
        return update_thread(proc, (mach_port_name_t)address, data);
    case PT_DETACH:
        proc->parent = proc->original_parent == debugger_pid || proc_find(proc->original_parent) ? proc->original_parent
                                                                                                 : LAUNCHD_PID;
        proc->original_parent = 0;
        proc->traced = false;
        if (proc->awaits_debugger)
            task_release_hold(proc->task);
        break;
    case PT_KILL:
        signal_post(proc, NULL, D_SIGKILL);
        break;
    case PT_CONTINUE:
        if (address != 1)
            return ENOTSUP;
        if (data < 0 || data >= D_NSIG)
            return EINVAL;
        if (data)
            signal_post(proc, NULL, data);
        break;
    case PT_STEP:
        panic("PT_STEP is not modelled");
    default:
        return EINVAL;
    }
    proc->status = data;
    proc->state = SRUN;
    return 0;
}

int ptrace(int request, pid_t pid, char *address, int data)
{
    BSD_CALL();
    TRACE("  request %d, pid %d, data %d", request, pid, data);
    struct proc *proc = proc_find(pid);
    if (request == PT_TRACE_ME || request == PT_SIGEXC || pid == debugger_pid)
        return result_of(EINVAL);
    if (pid < 2)
        return result_of(EPERM);
    if (!proc)
        return result_of(ESRCH);
    if (request == PT_ATTACH)
        return result_of(ENOTSUP);
    if (request == PT_ATTACHEXC)
        return result_of(attach(proc));
    if (!proc->traced)
        return result_of(EPERM);
    if (proc->parent != debugger_pid || proc->state != SSTOP)
        return result_of(EBUSY);
    return result_of(control(proc, request, (uintptr_t)address, data));
}

int kill(int pid, int signal)
{
    BSD_CALL();
    TRACE("  pid %d, signal %d", pid, signal);
    if (pid == debugger_pid || pid == LAUNCHD_PID)
        return result_of(signal ? EPERM : 0);
    return result_of(signal_send(debugger_pid, pid, signal));
}

struct wait {
    int pid, options, status, result;
};

static bool wait_is_over(void *context)
{
    struct wait *wait = context;
    if (!wait->result)
        wait->result = proc_wait(debugger_pid, wait->pid, wait->options, &wait->status);
    return wait->result;
}

int waitpid(int pid, int *status, int options)
{
    BSD_CALL();
    struct wait wait = {.pid = pid, .options = options};
    run_until(wait_is_over, &wait, options & WNOHANG ? 0 : NEVER, "waitpid");
    if (wait.result < 0)
        return result_of(-wait.result);
    if (wait.result && status)
        *status = wait.status;
    return wait.result;
}

/* kern_sig.c: it takes a thread of any task. */
int __pthread_kill(mach_port_t name, int signal)
{
    BSD_CALL();
    struct thread *thread;
    TRACE("  signal %d", signal);
    if (thread_named(name, true, &thread) != KERN_SUCCESS)
        return result_of(ESRCH);
    if (signal < 0 || signal >= D_NSIG)
        return result_of(EINVAL);
    if (thread->workqueue_stack.end)
        return result_of(ENOTSUP);
    if (signal)
        signal_post(thread->task->proc, thread, signal);
    return 0;
}
