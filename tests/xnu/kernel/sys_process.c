/* Processes, signals and clocks. */
#include "loader.h"
#include "syscall.h"

#include "../guest/loader_calls.h"

#include <sys/ptrace.h>
#include <time.h>

static int64_t sys_exit(struct thread *thread, const uint64_t *argument)
{
    proc_exit(thread->task->proc, (int)(argument[0] & 0xff) << 8);
    return CALL_SET_REGISTERS;
}

/* The second result tells the child from the parent. */
static int64_t sys_fork(struct thread *thread, const uint64_t *argument)
{
    const struct proc *child = proc_fork(thread);
    (void)argument;
    thread->yielded = true;
    thread->task->machine->syscall_return(&child->task->threads->registers, false, (uint64_t)child->pid, 1);
    return child->pid;
}

static void free_list(char **list)
{
    for (size_t i = 0; list && list[i]; i++)
        free(list[i]);
    free(list);
}

static char **copyin_list(const struct thread *thread, uint64_t address)
{
    static char text[1 << 16];
    char **list = allocate(sizeof *list);
    uint64_t pointer;
    for (size_t count = 0; address; count++, address += thread->task->machine->word) {
        if (!copyin_words(thread, address, &pointer, 1) ||
            (pointer && !copyin_text(&thread->task->map, pointer, text, sizeof text))) {
            free_list(list);
            return NULL;
        }
        if (!pointer)
            break;
        list = reallocate(list, (count + 2) * sizeof *list);
        list[count] = copy_text(text);
        list[count + 1] = NULL;
    }
    return list;
}

static int64_t sys_execve(struct thread *thread, const uint64_t *argument)
{
    char path[PATH_MAX], **argv = copyin_list(thread, argument[1]), **envp = copyin_list(thread, argument[2]);
    bool readable = argv && envp && copyin_text(&thread->task->map, argument[0], path, sizeof path);
    int error = readable ? exec_image(thread->task->proc, thread, path, argv, envp, CPU_TYPE_ANY) : EFAULT;
    free_list(argv);
    free_list(envp);
    return error ? -error : CALL_SET_REGISTERS;
}

static int64_t sys_wait4(struct thread *thread, const uint64_t *argument)
{
    int status, pid = proc_wait(thread->task->proc->pid, (int)argument[0], (int)argument[2], &status);
    if (pid > 0 && argument[1] && !copyout(&thread->task->map, argument[1], &status, sizeof status))
        return -EFAULT;
    if (pid || argument[2] & 1) /* WNOHANG */
        return pid;
    thread->call.channel = CHILD_CHANNEL;
    thread->call.loops = thread->call.restartable = true;
    return CALL_SLEEPS;
}

static int64_t sys_getpid(struct thread *thread, const uint64_t *argument)
{
    (void)argument;
    return thread->task->proc->pid;
}

static int64_t sys_getppid(struct thread *thread, const uint64_t *argument)
{
    (void)argument;
    return thread->task->proc->parent;
}

static int64_t sys_getuid(struct thread *thread, const uint64_t *argument)
{
    (void)argument;
    return thread->task->proc->traits & TRAIT_OTHER_USER ? OTHER_USER_ID : geteuid();
}

static int64_t sys_ptrace(struct thread *thread, const uint64_t *argument)
{
    struct proc *proc = thread->task->proc;
    if ((int)argument[0] != PT_DENY_ATTACH)
        return -EPERM;
    proc->traits |= TRAIT_DENY_ATTACH;
    if (proc->traced)
        proc_exit(proc, 45 << 8); /* ENOTSUP */
    return 0;
}

/* Only on itself: CS_OPS_MARKKILL, and CS_OPS_MARKINVALID, which kills a process that is so marked. */
static int64_t sys_csops(struct thread *thread, const uint64_t *argument)
{
    enum {
        MARK_INVALID = 1,
        MARK_KILL = 3
    };
    struct proc *proc = thread->task->proc;
    if ((int)argument[1] == MARK_KILL) {
        proc->may_change_code = false;
    } else if ((int)argument[1] != MARK_INVALID) {
        return -EINVAL;
    } else if (!proc->may_change_code) {
        proc->was_killed_for_signature = true;
        signal_post(proc, NULL, D_SIGKILL);
    }
    return 0;
}

/* Only MEMORYSTATUS_CMD_SET_MEMLIMIT_PROPERTIES, with a fatal limit for the caller. */
static int64_t sys_memorystatus_control(struct thread *thread, const uint64_t *argument)
{
    int32_t limit[2];
    if ((int)argument[0] != 7 || !copyin(&thread->task->map, argument[3], limit, sizeof limit) || !limit[1])
        return -EINVAL;
    thread->task->proc->memory_limit = (uint64_t)limit[0] << 20;
    return 0;
}

static int64_t sys_kill(struct thread *thread, const uint64_t *argument)
{
    return -signal_send(thread->task->proc->pid, (int)argument[0], (int)argument[1]);
}

/* The new action has a trampoline after its handler; the old one does not. */
static int64_t sys_sigaction(struct thread *thread, const uint64_t *argument)
{
    struct task *task = thread->task;
    int signal = (int)argument[0];
    unsigned word = task->machine->word;
    if (signal <= 0 || signal >= D_NSIG || SIGNAL_BIT(signal) & UNBLOCKABLE)
        return -EINVAL;
    struct signal_action *action = &task->proc->actions[signal], old = *action;
    if (argument[1]) {
        uint64_t functions[2];
        uint32_t rest[2];
        if (!copyin_words(thread, argument[1], functions, 2) ||
            !copyin(&task->map, argument[1] + 2 * word, rest, sizeof rest))
            return -EFAULT;
        *action = (struct signal_action){functions[0], functions[1], rest[0] & ~UNBLOCKABLE, rest[1]};
        for (struct thread *other = task->threads; other && signal_is_ignored(task->proc, signal); other = other->next)
            other->pending &= ~SIGNAL_BIT(signal);
    }
    if (argument[2] && (!copyout_words(thread, argument[2], &old.handler, 1) ||
                        !copyout(&task->map, argument[2] + word, (uint32_t[]){old.mask, old.flags}, 8)))
        return -EFAULT;
    return 0;
}

static int64_t change_mask(struct thread *thread, const uint64_t *argument, bool every_thread)
{
    enum {
        BLOCK = 1,
        UNBLOCK,
        SET
    };
    uint32_t old = thread->mask, set, how = (uint32_t)argument[0];
    if (argument[1]) {
        if (!copyin(&thread->task->map, argument[1], &set, sizeof set))
            return -EFAULT;
        if (how < BLOCK || how > SET)
            return -EINVAL;
        for (struct thread *other = thread->task->threads; other; other = other->next) {
            if (other != thread && !every_thread)
                continue;
            other->mask = (how == BLOCK ? other->mask | set : how == UNBLOCK ? other->mask & ~set : set) & ~UNBLOCKABLE;
            other->signal_ast |= (other->pending & ~other->mask) != 0;
        }
    }
    return !argument[2] || copyout(&thread->task->map, argument[2], &old, sizeof old) ? 0 : -EFAULT;
}

/* On Darwin this changes the mask of every thread: block_procsigmask. */
static int64_t sys_sigprocmask(struct thread *thread, const uint64_t *argument)
{
    return change_mask(thread, argument, true);
}

static int64_t sys_pthread_sigmask(struct thread *thread, const uint64_t *argument)
{
    return change_mask(thread, argument, false);
}

static int64_t sys_sigpending(struct thread *thread, const uint64_t *argument)
{
    return copyout(&thread->task->map, argument[0], &thread->pending, sizeof thread->pending) ? 0 : -EFAULT;
}

/* Any wake-up ends it, with EINTR: sigcontinue. */
static int64_t sys_sigsuspend(struct thread *thread, const uint64_t *argument)
{
    thread->mask_to_restore = thread->mask;
    thread->restore_mask = true;
    thread->mask = (uint32_t)argument[0] & ~UNBLOCKABLE;
    return CALL_SLEEPS;
}

/* A traced process does not narrow the set down to the signal that came, so any wake-up that is no error passes for the
 * lowest signal of the set: __sigwait_nocancel. */
int64_t sigwait_end(struct thread *thread, bool is_success)
{
    int signal = __builtin_ffs((int)thread->call.awaited_signals);
    thread->mask = thread->mask_to_restore;
    if (!is_success)
        return -EINTR;
    thread->pending &= ~SIGNAL_BIT(signal);
    return copyout(&thread->task->map, thread->call.argument[1], &signal, sizeof signal) ? 0 : -EFAULT;
}

static int64_t sys_sigwait(struct thread *thread, const uint64_t *argument)
{
    uint32_t set;
    if (thread->call.slept)
        return sigwait_end(thread, true);
    if (!copyin(&thread->task->map, argument[0], &set, sizeof set))
        return -EFAULT;
    if (!(set &= ~UNBLOCKABLE))
        return -EINVAL;
    thread->mask_to_restore = thread->mask;
    for (struct thread *other = thread->task->threads; other; other = other->next) {
        if ((thread->call.awaited_signals = other->pending & set)) {
            other->pending &= ~SIGNAL_BIT(__builtin_ffs((int)(other->pending & set)));
            return sigwait_end(thread, true);
        }
    }
    thread->mask = ~(set | UNBLOCKABLE);
    thread->call.awaited_signals = set;
    return CALL_SLEEPS;
}

static int64_t sys_sigaltstack(struct thread *thread, const uint64_t *argument)
{
    enum {
        ON_STACK = 1,
        DISABLE = 4,
        SMALLEST = 8192
    };
    uint64_t old[] = {thread->alternate_stack.base, thread->alternate_stack.size,
                      thread->alternate_stack.active    ? ON_STACK
                      : thread->alternate_stack.enabled ? 0
                                                        : DISABLE};
    uint64_t wanted[3];
    if ((argument[0] && !copyin_words(thread, argument[0], wanted, 3)) ||
        (argument[1] && !copyout_words(thread, argument[1], old, 3)))
        return -EFAULT;
    if (!argument[0])
        return 0;
    if (thread->alternate_stack.active)
        return -EPERM;
    if (!(wanted[2] & DISABLE) && wanted[1] < SMALLEST)
        return -ENOMEM;
    thread->alternate_stack.base = wanted[0];
    thread->alternate_stack.size = wanted[1];
    thread->alternate_stack.enabled = !(wanted[2] & DISABLE);
    return 0;
}

/* With no context, it only sets or clears the mark of being on the alternate stack, for longjmp. */
static int64_t sys_sigreturn(struct thread *thread, const uint64_t *argument)
{
    uint32_t style = (uint32_t)argument[1];
    if (style == 0x40000000 || style == 0x80000000) {
        thread->alternate_stack.active = style == 0x40000000;
        return 0;
    }
    return sigreturn_to(thread, argument[0]) ? CALL_SET_REGISTERS : -EFAULT;
}

/* Only ITIMER_REAL. The interval comes first. */
static int64_t sys_setitimer(struct thread *thread, const uint64_t *argument)
{
    struct proc *proc = thread->task->proc;
    uint64_t time = now(), left = proc->alarm > time ? proc->alarm - time : 0, wanted[4];
    uint64_t old[] = {proc->alarm_interval / SECOND, proc->alarm_interval % SECOND / MICROSECOND, left / SECOND,
                      left % SECOND / MICROSECOND};
    if ((int)argument[0])
        return -EINVAL;
    if (!copyin_words(thread, argument[1], wanted, 4) || (argument[2] && !copyout_words(thread, argument[2], old, 4)))
        return -EFAULT;
    uint64_t first = wanted[2] * SECOND + (uint32_t)wanted[3] * MICROSECOND;
    proc->alarm_interval = wanted[0] * SECOND + (uint32_t)wanted[1] * MICROSECOND;
    proc->alarm = first ? time + first : 0;
    host_wait_changed();
    return 0;
}

/* The third argument gets mach_absolute_time, whose unit here is a nanosecond. */
static int64_t sys_gettimeofday(struct thread *thread, const uint64_t *argument)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    if (argument[0] && !copyout_words(thread, argument[0],
                                      (uint64_t[]){(uint64_t)time.tv_sec, (uint64_t)time.tv_nsec / MICROSECOND}, 2))
        return -EFAULT;
    return !argument[2] || copyout(&thread->task->map, argument[2], &(uint64_t){now()}, 8) ? 0 : -EFAULT;
}

static int64_t sys_loader(struct thread *thread, const uint64_t *argument)
{
    return (int64_t)loader_call(thread, (unsigned)argument[0], argument[1], argument[2]);
}

const struct syscall process_syscalls[] = {
    {1, sys_exit},
    {2, sys_fork},
    {7, sys_wait4},
    {20, sys_getpid},
    {24, sys_getuid},
    {25, sys_getuid},
    {26, sys_ptrace},
    {37, sys_kill},
    {39, sys_getppid},
    {46, sys_sigaction},
    {48, sys_sigprocmask},
    {52, sys_sigpending},
    {53, sys_sigaltstack},
    {59, sys_execve},
    {66, sys_fork},
    {83, sys_setitimer},
    {111, sys_sigsuspend},
    {116, sys_gettimeofday},
    {184, sys_sigreturn},
    {329, sys_pthread_sigmask},
    {400, sys_wait4},
    {410, sys_sigsuspend},
    {330, sys_sigwait},
    {169, sys_csops},
    {440, sys_memorystatus_control},
    {SYS_LOADER, sys_loader},
    {0},
};
