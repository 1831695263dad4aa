/* Threads and their waits. The numbers are Darwin's; where its arguments serve only libpthread, they are the
 * stand-in libSystem's instead. */
#include "loader.h"
#include "syscall.h"

#include "../guest/loader_calls.h"

enum {
    WORKER_STACK = 512 << 10,
    WORKER_RECORD = 4096
};

/* (thread start, workqueue thread start, offset of the dispatch queue slot, the caller's TLS base) */
static int64_t sys_bsdthread_register(struct thread *thread, const uint64_t *argument)
{
    thread->task->thread_start = argument[0];
    thread->task->workqueue_start = argument[1];
    thread->task->queue_slot = argument[2];
    thread->registers.tls = argument[3];
    return 0;
}

static struct thread *start_thread(struct task *task, uint64_t function, uint64_t stack, uint64_t record)
{
    struct thread *thread = thread_create(task);
    task->machine->enter(&thread->registers, function, record);
    thread->registers.r[task->machine->sp] = stack;
    thread->registers.tls = record;
    return thread;
}

/* (function, argument, stack, record, flags). Returns the new thread's id. */
static int64_t sys_bsdthread_create(struct thread *thread, const uint64_t *argument)
{
    if (!thread->task->thread_start)
        return -EINVAL;
    struct thread *made = start_thread(thread->task, thread->task->thread_start, argument[2], argument[3]);
    made->mask = thread->mask;
    return (int64_t)made->id;
}

static int64_t end_thread(struct thread *thread, struct range stack)
{
    struct task *task = thread->task;
    loader_thread_ended(thread);
    if (stack.start < stack.end && !((stack.start | stack.end) % task->map.page))
        vm_remove(&task->map, stack.start, stack.end - stack.start);
    thread_terminate(thread);
    if (!task->threads && !task->workers_wanted)
        proc_exit(task->proc, 0);
    return CALL_SET_REGISTERS;
}

/* (stack, its size, port, a word to set to 1 and wake) */
static int64_t sys_bsdthread_terminate(struct thread *thread, const uint64_t *argument)
{
    if (argument[3] && copyout(&thread->task->map, argument[3], &(uint32_t){1}, 4))
        wakeup(thread->task, argument[3], true);
    return end_thread(thread, (struct range){argument[0], argument[0] + argument[1]});
}

/* Rounds of the scheduler before the kernel adds a thread that was asked for. */
enum {
    WORKER_SOON = 30,
    WORKER_LATE = 50000
};

static unsigned choose_worker_delay(void)
{
    return seeded_chance(2) ? WORKER_LATE : (unsigned)seeded(1, 0, WORKER_SOON);
}

/* workq_add_new_idle_thread: the kernel makes the thread in its own time, even in a suspended task. A late one comes at
 * the worst moment: soon after a suspension, when the debugger has listed the threads. */
void workqueue_advance(struct task *task)
{
    if (task->suspend_count && task->worker_delay > WORKER_SOON)
        task->worker_delay = WORKER_SOON;
    if (!task->workers_wanted || task->worker_delay--)
        return;
    uint64_t base = vm_allocate_anywhere(&task->map, WORKER_STACK, VM_MEMORY_STACK);
    uint64_t record = base + WORKER_STACK - WORKER_RECORD;
    task->workers_wanted--;
    task->worker_delay = choose_worker_delay();
    if (base)
        start_thread(task, task->workqueue_start, record, record)->workqueue_stack =
            (struct range){base, base + WORKER_STACK};
}

static int64_t sys_workq_kernreturn(struct thread *thread, const uint64_t *argument)
{
    enum {
        THREAD_RETURN = 4,
        REQUEST_THREADS = 0x20
    };
    if ((int)argument[0] == THREAD_RETURN && thread->workqueue_stack.end)
        return end_thread(thread, thread->workqueue_stack);
    if ((int)argument[0] != REQUEST_THREADS || !thread->task->workqueue_start)
        return -EINVAL;
    if (!thread->task->workers_wanted++)
        thread->task->worker_delay = choose_worker_delay();
    return 0;
}

static int64_t sys_thread_selfid(struct thread *thread, const uint64_t *argument)
{
    (void)argument;
    return (int64_t)thread->id;
}

/* (thread id, signal) */
static int64_t sys_pthread_kill(struct thread *thread, const uint64_t *argument)
{
    struct thread *target = thread->task->threads;
    uint32_t signal = (uint32_t)argument[1];
    while (target && target->id != (uint32_t)argument[0])
        target = target->next;
    if (!target || signal >= D_NSIG)
        return target ? -EINVAL : -ESRCH;
    thread->task->proc->signal_sender = thread->task->proc->pid;
    if (signal)
        signal_post(thread->task->proc, target, (int)signal);
    return 0;
}

/* Only proc_setcontrol with PROC_SELFSET_THREADNAME: (5, pid, 2, 0, name, length). */
static int64_t sys_proc_info(struct thread *thread, const uint64_t *argument)
{
    uint32_t length = (uint32_t)argument[5];
    if ((int)argument[0] != 5 || (int)argument[2] != 2)
        return -EINVAL;
    if (length >= sizeof thread->name)
        return -ENAMETOOLONG;
    memset(thread->name, 0, sizeof thread->name);
    return copyin(&thread->task->map, argument[4], thread->name, length) ? 0 : -EFAULT;
}

/* (operation, address, value, microseconds or 0) */
static int64_t sys_ulock_wait(struct thread *thread, const uint64_t *argument)
{
    struct call *call = &thread->call;
    uint32_t value, timeout = (uint32_t)argument[3];
    if (call->slept)
        return now() >= call->deadline ? -ETIMEDOUT : 0;
    if (!copyin(&thread->task->map, argument[1], &value, sizeof value))
        return -EFAULT;
    if (value != (uint32_t)argument[2])
        return 0;
    call->channel = argument[1];
    if (timeout)
        call->deadline = now() + timeout * MICROSECOND;
    return CALL_SLEEPS;
}

static int64_t sys_ulock_wake(struct thread *thread, const uint64_t *argument)
{
    enum {
        WAKE_ALL = 0x100
    };
    if (argument[1])
        wakeup(thread->task, argument[1], argument[0] & WAKE_ALL);
    return 0;
}

/* Only as nanosleep uses it: (0, 0, 1, 1, seconds, nanoseconds). */
static int64_t sys_semwait_signal(struct thread *thread, const uint64_t *argument)
{
    if (thread->call.slept)
        return -ETIMEDOUT;
    thread->call.deadline = now() + MIN(argument[4], UINT32_MAX) * SECOND + (uint32_t)argument[5];
    return CALL_SLEEPS;
}

/* Only as a timer, which is how a program without libraries sleeps. */
static int64_t sys_select(struct thread *thread, const uint64_t *argument)
{
    uint64_t time[2];
    if ((int)argument[0])
        return -ENOTSUP;
    if (thread->call.slept)
        return 0;
    if (argument[4] && !copyin_words(thread, argument[4], time, 2))
        return -EFAULT;
    if (argument[4])
        thread->call.deadline = now() + MIN(time[0], UINT32_MAX) * SECOND + (uint32_t)time[1] * MICROSECOND;
    thread->call.loops = true;
    return CALL_SLEEPS;
}

static int64_t trap_yield(struct thread *thread, const uint64_t *argument)
{
    (void)argument;
    thread->yielded = true;
    return 0;
}

static int64_t trap_absolute_time(struct thread *thread, const uint64_t *argument)
{
    uint64_t time = now();
    (void)argument;
    thread->call.second_result = time >> 32;
    return (int64_t)time;
}

static int64_t sys_thread_local(struct thread *thread, const uint64_t *argument)
{
    return (int64_t)loader_thread_local(thread, argument[0]);
}

const struct syscall thread_syscalls[] = {
    {515, sys_ulock_wait},
    {516, sys_ulock_wake},
    {SYS_THREAD_LOCAL, sys_thread_local},
    {93, sys_select},
    {328, sys_pthread_kill},
    {334, sys_semwait_signal},
    {336, sys_proc_info},
    {360, sys_bsdthread_create},
    {361, sys_bsdthread_terminate},
    {366, sys_bsdthread_register},
    {368, sys_workq_kernreturn},
    {372, sys_thread_selfid},
    {-3, trap_absolute_time},
    {-59, trap_yield},
    {-60, trap_yield},
    {-61, trap_yield},
    {0},
};
