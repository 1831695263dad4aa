/* Entering, sleeping in and leaving a system call, after unix_syscall and _sleep of bsd/kern/kern_synch.c. */
#include "syscall.h"

int64_t long_argument(const struct thread *thread, uint64_t argument)
{
    return thread->task->machine->word == 4 ? (int32_t)argument : (int64_t)argument;
}

bool copyin_words(const struct thread *thread, uint64_t address, uint64_t *words, size_t count)
{
    unsigned word = thread->task->machine->word;
    for (size_t i = 0; i < count; i++) {
        words[i] = 0;
        if (!copyin(&thread->task->map, address + i * word, &words[i], word))
            return false;
    }
    return true;
}

bool copyout_words(struct thread *thread, uint64_t address, const uint64_t *words, size_t count)
{
    unsigned word = thread->task->machine->word;
    for (size_t i = 0; i < count; i++)
        if (!copyout(&thread->task->map, address + i * word, &words[i], word))
            return false;
    return true;
}

/* bsd/sys/errno.h. The first 34 agree with the host's, but for these. */
static uint64_t darwin_errno(int error)
{
    static const int pairs[][2] = {{EAGAIN, 35},       {EDEADLK, 11},   {ENOTSUP, 45}, {ETIMEDOUT, 60}, {ELOOP, 62},
                                   {ENAMETOOLONG, 63}, {ENOTEMPTY, 66}, {ENOSYS, 78},  {EOVERFLOW, 84}};
    for (size_t i = 0; i < COUNT(pairs); i++)
        if (pairs[i][0] == error)
            return (uint64_t)pairs[i][1];
    return (uint64_t)error;
}

/* The result overwrites whatever a debugger put in those registers while the thread slept. */
static void finish(struct thread *thread, int64_t result)
{
    if (thread->phase == THREAD_DEAD)
        return;
    if (thread->call.number == MACH_MSG_TRAP) /* which sets no second result, and no carry flag */
        thread->registers.r[0] = (uint64_t)result;
    else if (result != CALL_SET_REGISTERS)
        thread->task->machine->syscall_return(&thread->registers, result < 0,
                                              result < 0 ? darwin_errno((int)-result) : (uint64_t)result,
                                              thread->call.second_result);
    if (thread->pending & ~thread->mask)
        thread->signal_ast = true;
    thread_return_to_user(thread);
}

static const struct syscall *find(int number)
{
    static const struct syscall *const tables[] = {thread_syscalls, file_syscalls, process_syscalls, mach_syscalls};
    for (size_t i = 0; i < COUNT(tables); i++)
        for (const struct syscall *syscall = tables[i]; syscall->run; syscall++)
            if (syscall->number == number)
                return syscall;
    return NULL;
}

void syscall_enter(struct thread *thread)
{
    struct call *call = &thread->call;
    *call = (struct call){.deadline = NEVER};
    call->number = thread->task->machine->syscall_arguments(&thread->registers, call->argument);
    TRACE("thread %#" PRIx64 ": system call %d (%#" PRIx64 ", %#" PRIx64 ", %#" PRIx64 ")", thread->id, call->number,
          call->argument[0], call->argument[1], call->argument[2]);
    syscall_continue(thread);
}

/* Woken safely with no signal, _sleep returns 0, and a caller that loops on its condition sleeps again. False then. */
static bool end_interrupted(struct thread *thread)
{
    const struct call *call = &thread->call;
    int signal = thread->aborted ? 0 : signal_to_take(thread);
    bool restarts = signal && thread->task->proc->actions[signal].flags & D_SA_RESTART;
    if (!thread->aborted && !signal && call->loops)
        return false;
    if (call->awaited_signals) {
        finish(thread, sigwait_end(thread, !thread->aborted && (restarts || !signal)));
    } else if (call->progress || call->interrupted_result) {
        finish(thread, call->progress ? (int64_t)call->progress : call->interrupted_result);
    } else if (restarts && call->restartable) {
        thread->task->machine->syscall_restart(&thread->registers);
        thread->step_due = false;
        finish(thread, CALL_SET_REGISTERS);
    } else {
        finish(thread, -EINTR);
    }
    return true;
}

void syscall_continue(struct thread *thread)
{
    struct call *call = &thread->call;
    const struct syscall *syscall = find(call->number);
    thread->phase = THREAD_WOKEN;
    if (!syscall && call->number < 0) { /* mach_syscall, for a bad trap number */
        exception_raise(thread, (struct exception){EXC_SYSCALL, -call->number, 1});
        return;
    }
    if (!syscall) /* nosys */
        signal_post(thread->task->proc, thread, D_SIGSYS);
    if (call->interrupted && end_interrupted(thread))
        return;

    call->fd_count = 0;
    call->interrupted = false;
    int64_t result = syscall ? syscall->run(thread, call->argument) : -ENOSYS;
    if (result != CALL_SLEEPS) {
        finish(thread, result);
        return;
    }
    call->slept = thread->has_blocked = true;
    thread->phase = THREAD_ASLEEP;
    host_wait_changed();
    if (thread->aborted || signal_to_take(thread))
        thread_interrupt(thread, true);
}
