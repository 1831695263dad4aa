/* Threads that sleep in a system call.
 *
 * A halt leaves such a thread asleep, showing the registers that it went in with. It would not act on new ones, and the
 * call's result would overwrite them. So a write is kept back until the thread is to run. The thread is then taken out
 * of the call; and when the registers that were shown are written back, it gets those with which the call goes on. */
#include "target/mach/backend.h"

#include <errno.h>
#include <inttypes.h>

enum {
    LEFT_CALLS_MAX = 16,
    ARM_CARRY = 1 << 29,
    THUMB_STATE = 0x20,
    X86_CARRY = 1,
    X86_MACH_CLASS = 1,
};

/* Of bsd/kern/syscalls.master and, negated, of osfmk/kern/syscall_sw.c. */
enum {
    CALL_SEMAPHORE_WAIT = -36,
    CALL_SEMAPHORE_TIMEDWAIT = -38,
    CALL_CLOCK_SLEEP = -62,
    CALL_WAIT_UNTIL = -90,
    CALL_CLOSE = 6,
    CALL_CONNECT = 98,
    CALL_PSYNCH_FIRST = 297,
    CALL_PSYNCH_LAST = 312,
    CALL_SIGWAIT = 330,
    CALL_SEMWAIT_SIGNAL = 334,
    CALL_THREAD_TERMINATE = 361,
    CALL_KEVENT = 363,
    CALL_WORKQ_RETURN = 368,
    CALL_KEVENT64 = 369,
    CALL_KEVENT_QOS = 374,
    CALL_CLOSE_NOCANCEL = 399,
    CALL_CONNECT_NOCANCEL = 409,
    CALL_SIGWAIT_NOCANCEL = 422,
    CALL_SEMWAIT_SIGNAL_NOCANCEL = 423,
    CALL_GUARDED_CLOSE = 442,
    CALL_CONNECTX = 447,
    WORKQ_PARKING_OPERATIONS = 0x144,
};

/* The registers, as the calling convention of system calls sees them. */
struct call_view {
    int number;
    uint64_t first_argument, second_argument;
    uint64_t result;
    bool has_failed;
};

static struct call_view view_of(enum cpu cpu, const union general_regs *regs)
{
    const struct x86_64_general *x86 = &regs->x86_64;
    const struct arm64_general *wide = &regs->arm64;
    const struct armv7_general *narrow = &regs->armv7;
    if (cpu == CPU_ARM64)
        return (struct call_view){(int)wide->x[16], wide->x[0], wide->x[1], wide->x[0], wide->cpsr & ARM_CARRY};
    if (cpu == CPU_ARMV7)
        return (struct call_view){(int)narrow->r[12], narrow->r[0], narrow->r[1], narrow->r[0],
                                  narrow->cpsr & ARM_CARRY};
    int number = (int)(x86->rax & 0xffffff);
    return (struct call_view){x86->rax >> 24 == X86_MACH_CLASS ? -number : number, x86->rdi, x86->rsi, x86->rax,
                              x86->eflags & X86_CARRY};
}

static void clear_third_argument(enum cpu cpu, union general_regs *regs)
{
    if (cpu == CPU_ARM64)
        regs->arm64.x[2] = 0;
    else if (cpu == CPU_ARMV7)
        regs->armv7.r[2] = 0;
    else
        regs->x86_64.rdx = 0;
}

static union general_regs rewound(enum cpu cpu, union general_regs regs)
{
    if (cpu == CPU_ARM64)
        regs.arm64.pc -= 4;
    else if (cpu == CPU_ARMV7)
        regs.armv7.r[15] -= regs.armv7.cpsr & THUMB_STATE ? 2 : 4;
    else
        regs.x86_64.rip -= 2;
    return regs;
}

/* Each set begins as a zeroed one that was read from the kernel, so the padding agrees. */
static bool are_same(const void *regs, const void *other)
{
    return memcmp(regs, other, sizeof(union general_regs)) == 0;
}

static bool follows_system_call(struct mach_process *process, const union general_regs *regs)
{
    union general_regs before = rewound(process->info.cpu, *regs);
    struct task_memory memory;
    task_memory_open(&memory, process->task.name, &process->info);
    return arch_at_system_call(arch_of(process->info.cpu), &before, &memory.access.memory);
}

/* The calls that have done part of their work by the time they sleep keep their EINTR. libSystem expects it of the
 * locks, and retries mach_msg by itself. */
static bool starts_again(struct call_view call, struct call_view end, bool by_signal)
{
    bool was_interrupted = end.has_failed && end.result == EINTR;
    switch (call.number) {
    case CALL_SEMAPHORE_WAIT:
    case CALL_SEMAPHORE_TIMEDWAIT:
    case CALL_CLOCK_SLEEP:
    case CALL_WAIT_UNTIL:
        return end.result == KERN_ABORTED;
    case CALL_SIGWAIT:
    case CALL_SIGWAIT_NOCANCEL:
        return was_interrupted || by_signal; /* in a traced process, any signal passes for one of the set */
    case CALL_SEMWAIT_SIGNAL:
    case CALL_SEMWAIT_SIGNAL_NOCANCEL:
        return was_interrupted && (uint32_t)call.second_argument == MACH_PORT_NULL;
    case CALL_CLOSE:
    case CALL_CLOSE_NOCANCEL:
    case CALL_GUARDED_CLOSE:
    case CALL_CONNECT:
    case CALL_CONNECT_NOCANCEL:
    case CALL_CONNECTX:
        return false;
    default:
        return was_interrupted && call.number > 0 &&
               (call.number < CALL_PSYNCH_FIRST || call.number > CALL_PSYNCH_LAST);
    }
}

/* The registers with which to go on, for a thread that had `inside` when we woke it, and has `outside` now. If the
 * result is unchanged, it was in no call, or the kernel has rewound it. */
static union general_regs onward_from(struct mach_process *process, const union general_regs *inside,
                                      const union general_regs *outside, bool by_signal)
{
    enum cpu cpu = process->info.cpu;
    struct call_view call = view_of(cpu, inside);
    struct call_view end = view_of(cpu, outside);
    if ((call.result == end.result && call.has_failed == end.has_failed) || !starts_again(call, end, by_signal) ||
        arch_pc(arch_of(cpu), inside) != arch_pc(arch_of(cpu), outside) || !follows_system_call(process, inside))
        return *outside;
    union general_regs again = rewound(cpu, *inside);
    if (call.number == CALL_KEVENT || call.number == CALL_KEVENT64 || call.number == CALL_KEVENT_QOS)
        clear_third_argument(cpu, &again); /* its changes have been made */
    return again;
}

void syscall_undo_interruption(struct mach_process *process, struct mach_thread *thread,
                               const union general_regs *inside)
{
    union general_regs outside;
    if (!registers_read(process, thread, &outside, NULL))
        return;
    union general_regs onward = onward_from(process, inside, &outside, true);
    if (!are_same(&onward, &outside))
        registers_write(process, thread, &onward, NULL);
}

bool syscall_ends_thread(struct mach_process *process, struct mach_thread *thread)
{
    union general_regs regs;
    struct error err;
    if (!registers_read(process, thread, &regs, &err))
        return err.kind == ERROR_NOT_FOUND;
    return view_of(process->info.cpu, &regs).number == CALL_THREAD_TERMINATE && follows_system_call(process, &regs);
}

bool target_get_general(int pid, uint64_t tid, union general_regs *regs, struct error *err)
{
    struct mach_process *process;
    struct mach_thread *thread;
    if (!thread_lookup(pid, tid, &process, &thread, err))
        return false;
    struct sleeper *sleeper = &thread->sleeper;
    if (sleeper->stage != SLEEPER_UNSEEN) {
        *regs = sleeper->stage == SLEEPER_SHOWN ? sleeper->shown : sleeper->wanted;
        return true;
    }
    if (!registers_read(process, thread, regs, err))
        return false;
    if (thread->hold.kind == HOLD_NONE && !thread->running && !sleeper->was_written) {
        sleeper->stage = SLEEPER_SHOWN;
        sleeper->shown = *regs;
    }
    return true;
}

bool target_set_general(int pid, uint64_t tid, const union general_regs *regs, struct error *err)
{
    struct mach_process *process;
    struct mach_thread *thread;
    union general_regs current;
    if (!thread_lookup(pid, tid, &process, &thread, err) || !state_may_set_general(process, thread, err))
        return false;
    struct sleeper *sleeper = &thread->sleeper;
    if (thread->hold.kind == HOLD_NONE && !target_get_general(pid, tid, &current, err))
        return false;
    if (sleeper->stage == SLEEPER_SHOWN && !follows_system_call(process, &sleeper->shown))
        sleeper->stage = SLEEPER_UNSEEN;
    if (sleeper->stage == SLEEPER_UNSEEN) {
        sleeper->was_written = true;
        return registers_write(process, thread, regs, err);
    }

    /* Woken, it would exit. */
    struct call_view call = view_of(process->info.cpu, &sleeper->shown);
    if (call.number == CALL_WORKQ_RETURN && (call.first_argument & WORKQ_PARKING_OPERATIONS))
        return fail(err, ERROR_BUSY,
                    "thread 0x%" PRIx64 " is an idle worker that the kernel has taken back; use another thread", tid);
    if (sleeper->stage == SLEEPER_SHOWN)
        sleeper->stage = SLEEPER_WRITTEN;
    sleeper->wanted = *regs;
    return true;
}

/* thread_abort_safely would leave a read asleep, and end a sigwait with a signal that never came. But thread_abort also
 * ends the wait for an exception's reply, so none may be on its way. */
static bool take_out_of_call(struct mach_process *process, struct mach_thread *thread, union general_regs *onward)
{
    struct sleeper *sleeper = &thread->sleeper;
    if (thread->hold.kind == HOLD_NONE && thread_is_busy(thread))
        return false;
    if (thread->hold.kind == HOLD_NONE && exceptions_are_waiting())
        return false;
    if (!registers_read(process, thread, onward, NULL))
        *onward = sleeper->shown;
    if (thread->hold.kind != HOLD_NONE)
        return true;
    if (sleeper->stage == SLEEPER_WRITTEN) {
        sleeper->stage = SLEEPER_ABORTED;
        sleeper->inside = *onward;
        thread_abort(thread->port.name);
        return false;
    }
    *onward = onward_from(process, &sleeper->inside, onward, false);
    return true;
}

/* What the client has changed for good stays changed. */
static void go_on_with_call(const struct left_call *call, union general_regs *regs)
{
    for (size_t at = 0; at < sizeof *regs; at += sizeof(uint32_t)) {
        if (memcmp((uint8_t *)regs + at, (const uint8_t *)&call->shown + at, sizeof(uint32_t)) == 0)
            memcpy((uint8_t *)regs + at, (const uint8_t *)&call->onward + at, sizeof(uint32_t));
    }
}

/* A client's call starts below the stack pointer or, for lldb on armv7, at it. A thread that is above it has been sent
 * away for good. */
static void return_to_calls(struct mach_process *process, struct mach_thread *thread)
{
    const struct arch *arch = arch_of(process->info.cpu);
    struct sleeper *sleeper = &thread->sleeper;
    union general_regs regs;
    if (!sleeper->left.count || !registers_read(process, thread, &regs, NULL))
        return;
    for (; sleeper->left.count > 0; sleeper->left.count--) {
        const struct left_call *call = &sleeper->left.items[sleeper->left.count - 1];
        if (arch_sp(arch, &regs) > arch_sp(arch, &call->shown))
            continue;
        if (arch_sp(arch, &regs) < arch_sp(arch, &call->shown) || arch_pc(arch, &regs) != arch_pc(arch, &call->shown))
            return;
        if (view_of(arch->cpu, &regs).result == view_of(arch->cpu, &call->shown).result) {
            go_on_with_call(call, &regs);
            registers_write(process, thread, &regs, NULL);
        }
    }
}

bool syscall_settle(struct mach_process *process, struct mach_thread *thread)
{
    struct sleeper *sleeper = &thread->sleeper;
    bool is_unchanged = sleeper->stage == SLEEPER_WRITTEN && are_same(&sleeper->wanted, &sleeper->shown);
    if (sleeper->stage >= SLEEPER_WRITTEN && !is_unchanged) {
        struct left_call call = {.shown = sleeper->shown};
        if (!take_out_of_call(process, thread, &call.onward))
            return false;
        if (sleeper->left.count == LEFT_CALLS_MAX)
            VEC_REMOVE(&sleeper->left, 0);
        VEC_PUSH(&sleeper->left, call);
        sleeper->was_written = registers_write(process, thread, &sleeper->wanted, NULL);
    }
    if (sleeper->was_written)
        return_to_calls(process, thread);
    sleeper->stage = SLEEPER_UNSEEN;
    sleeper->was_written = false;
    return true;
}
