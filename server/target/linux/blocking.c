/* Keeps blocking system calls unaware of the debugger.
 *
 * The kernel restarts most calls that a stop breaks into. Some fail with EINTR instead: epoll_wait, sigtimedwait,
 * semop, and those on a socket with a timeout (see signal(7)). They also do so for a signal that the program ignores,
 * which wakes it only because it is traced. Here they are restarted too. A restarted call would wait its whole time
 * again, so it is traced until it returns, and ended when that time has passed since it was first broken into. */
#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "target/linux/cpu.h"
#include "target/linux/proc.h"
#include "target/linux/waiting.h"

/* The kernel's own codes for a call that is to be restarted: ERESTARTSYS to ERESTART_RESTARTBLOCK. */
#define RESTART_FIRST 512
#define RESTART_LAST 516

/* An ARM kernel settles whether to restart a call before the thread stops. So we move pc back ourselves, and must then
 * also see to it that a signal with a handler still gives EINTR. */
#define RESTARTS_BY_HAND (HOST_CPU != CPU_X86_64)

#define FOREVER UINT64_MAX

/* io_uring_enter's flags. With the first, its fifth argument points to three words, of which the last is a timeout. */
#define RING_HAS_TIMEOUT 8
#define RING_TIMEOUT_IS_ABSOLUTE 32

enum timeout_form {
    TIMEOUT_NONE,
    TIMEOUT_MILLISECONDS,
    TIMEOUT_TIMESPEC,
    TIMEOUT_RING,
    TIMEOUT_RECEIVE, /* of the socket that the argument names */
    TIMEOUT_SEND,
};

/* Calls that have done nothing when they fail with EINTR. Any other keeps that result. */
static const struct restartable {
    long number;
    enum timeout_form form;
    unsigned argument;
    long on_timeout;
} restartables[] = {
#ifdef SYS_epoll_wait
    {SYS_epoll_wait, TIMEOUT_MILLISECONDS, 3, 0},
#endif
#ifdef SYS_epoll_pwait2
    {SYS_epoll_pwait2, TIMEOUT_TIMESPEC, 3, 0},
#endif
#ifdef SYS_recv
    {SYS_recv, TIMEOUT_RECEIVE, 0, -EAGAIN},
    {SYS_send, TIMEOUT_SEND, 0, -EAGAIN},
#endif
    {SYS_epoll_pwait, TIMEOUT_MILLISECONDS, 3, 0},
    {SYS_rt_sigtimedwait, TIMEOUT_TIMESPEC, 2, -EAGAIN},
    {SYS_semop, TIMEOUT_NONE, 0, 0},
    {SYS_semtimedop, TIMEOUT_TIMESPEC, 3, -EAGAIN},
    {SYS_io_getevents, TIMEOUT_TIMESPEC, 4, 0},
    {SYS_io_uring_enter, TIMEOUT_RING, 4, -ETIME},
    {SYS_accept, TIMEOUT_RECEIVE, 0, -EAGAIN},
    {SYS_accept4, TIMEOUT_RECEIVE, 0, -EAGAIN},
    {SYS_read, TIMEOUT_RECEIVE, 0, -EAGAIN},
    {SYS_readv, TIMEOUT_RECEIVE, 0, -EAGAIN},
    {SYS_recvfrom, TIMEOUT_RECEIVE, 0, -EAGAIN},
    {SYS_recvmsg, TIMEOUT_RECEIVE, 0, -EAGAIN},
    {SYS_recvmmsg, TIMEOUT_RECEIVE, 0, -EAGAIN},
    {SYS_connect, TIMEOUT_SEND, 0, -EINPROGRESS},
    {SYS_write, TIMEOUT_SEND, 0, -EAGAIN},
    {SYS_writev, TIMEOUT_SEND, 0, -EAGAIN},
    {SYS_sendto, TIMEOUT_SEND, 0, -EAGAIN},
    {SYS_sendmsg, TIMEOUT_SEND, 0, -EAGAIN},
    {SYS_sendmmsg, TIMEOUT_SEND, 0, -EAGAIN},
    {SYS_sendfile, TIMEOUT_SEND, 0, -EAGAIN},
};

bool blocking_was_broken(long result)
{
    return result == -EINTR || (result <= -RESTART_FIRST && result >= -RESTART_LAST);
}

static const struct restartable *find_restartable(long number)
{
    for (size_t i = 0; i < COUNT(restartables); i++) {
        if (restartables[i].number == number)
            return &restartables[i];
    }
    return NULL;
}

static uint64_t milliseconds(uint64_t seconds, uint64_t nanoseconds)
{
    return seconds > INT32_MAX ? FOREVER : seconds * 1000 + (nanoseconds + 999999) / 1000000;
}

/* Two integers of `size` bytes. */
static uint64_t read_timespec(const struct tracee *tracee, uint64_t address, size_t size)
{
    uint8_t bytes[16];
    if (!address || !tracee->process || target_read(tracee->process->pid, address, bytes, 2 * size) != 2 * size)
        return FOREVER;
    return milliseconds(load_le(bytes, size), load_le(bytes + size, 4)); /* the rest may be padding */
}

static uint64_t read_ring_timeout(const struct tracee *tracee, uint64_t flags, uint64_t address)
{
    uint64_t words[3];
    if ((flags & (RING_HAS_TIMEOUT | RING_TIMEOUT_IS_ABSOLUTE)) != RING_HAS_TIMEOUT || !tracee->process ||
        target_read(tracee->process->pid, address, words, sizeof words) != sizeof words)
        return FOREVER;
    return read_timespec(tracee, words[2], sizeof words[2]);
}

/* False if it is no socket, or if the kernel will not lend it to us. */
static bool read_socket_timeout(const struct tracee *tracee, int theirs, int option, uint64_t *timeout)
{
    int process = (int)syscall(SYS_pidfd_open, tracee->group, 0);
    int ours = process < 0 ? -1 : (int)syscall(SYS_pidfd_getfd, process, theirs, 0);
    struct timeval time = {0};
    bool found = ours >= 0 && getsockopt(ours, SOL_SOCKET, option, &time, &(socklen_t){sizeof time}) == 0;
    if (ours >= 0)
        close(ours);
    if (process >= 0)
        close(process);
    *timeout = time.tv_sec || time.tv_usec ? milliseconds(time.tv_sec, time.tv_usec * UINT64_C(1000)) : FOREVER;
    return found;
}

static bool read_timeout(const struct tracee *tracee, const struct restartable *kind, const struct system_call *call,
                         uint64_t *timeout)
{
    uint64_t argument = call->args[kind->argument];
    *timeout = FOREVER;
    if (kind->form == TIMEOUT_RECEIVE || kind->form == TIMEOUT_SEND)
        return read_socket_timeout(tracee, (int)argument, kind->form == TIMEOUT_SEND ? SO_SNDTIMEO : SO_RCVTIMEO,
                                   timeout);
    if (kind->form == TIMEOUT_MILLISECONDS && (int)argument >= 0)
        *timeout = (uint64_t)(int)argument;
    else if (kind->form == TIMEOUT_TIMESPEC)
        *timeout = read_timespec(tracee, argument, call->has_narrow_time ? 4 : sizeof(long));
    else if (kind->form == TIMEOUT_RING)
        *timeout = read_ring_timeout(tracee, call->args[3], argument);
    return true;
}

static bool same_site(const struct call_site *a, const struct call_site *b)
{
    return a->pc == b->pc && a->sp == b->sp && a->call.number == b->call.number &&
           memcmp(a->call.args, b->call.args, sizeof a->call.args) == 0;
}

static struct call_site site_of(const union general_regs *regs)
{
    const struct arch *arch = arch_of(HOST_CPU);
    return (struct call_site){cpu_system_call(regs), arch_pc(arch, regs), arch_sp(arch, regs)};
}

/* For a thread whose timed call has just been broken into. */
static bool times_out(struct tracee *tracee)
{
    struct broken_call *broken = &tracee->broken;
    if (now_ms() < broken->deadline_ms)
        return false;
    union general_regs regs = tracee->regs;
    cpu_set_call_result(&regs, broken->on_timeout);
    broken->timed.pc = 0;
    tracee->hides_reentry = false;
    return tracee_set_regs(tracee, &regs);
}

static void break_in_when_due(const struct tracee *tracee)
{
    if (now_ms() >= tracee->broken.deadline_ms)
        trace(PTRACE_INTERRUPT, tracee->tid, 0, 0);
    else
        wake_at(tracee->broken.deadline_ms);
}

void blocking_on_call(struct tracee *tracee, bool is_entry)
{
    struct broken_call *broken = &tracee->broken;
    if (!broken->timed.pc || !tracee_regs(tracee))
        return;
    struct call_site here = site_of(&tracee->regs);
    if (is_entry ? !same_site(&here, &broken->timed) : here.call.result != -EINTR)
        broken->timed.pc = 0;
    else if (is_entry)
        break_in_when_due(tracee);
    else if (!times_out(tracee))
        trace(PTRACE_INTERRUPT, tracee->tid, 0, 0); /* for a stop at which it can be restarted */
}

void blocking_expire(void)
{
    size_t position = 0;
    for (const struct tracee *tracee; (tracee = map_next(&backend.tracees, &position));) {
        if (tracee->broken.timed.pc && tracee->place == PLACE_RUNNING)
            break_in_when_due(tracee);
    }
}

static bool handler_will_run(const struct tracee *tracee)
{
    struct proc_status status;
    return tracee->place == PLACE_SIGNAL && proc_status(tracee->tid, &status) &&
           ((status.caught >> (tracee->siginfo.si_signo - 1)) & 1);
}

/* If a handler is about to run in front of a call that we moved pc back to, the call fails after all. */
static bool cancel_restart(struct tracee *tracee, const struct call_site *here)
{
    struct broken_call *broken = &tracee->broken;
    if (here->pc != broken->restart_pc || here->sp != broken->restarted.sp ||
        here->call.number != broken->restarted.call.number || !handler_will_run(tracee))
        return false;
    union general_regs regs = tracee->regs;
    arch_set_pc(arch_of(HOST_CPU), &regs, broken->restarted.pc);
    cpu_set_call_result(&regs, -EINTR);
    broken->signalled = broken->restarted;
    return tracee_set_regs(tracee, &regs);
}

/* A thread that has just come back from the handler looks the same, but for the first argument: sigreturn's. */
static bool failed_for_a_handler(struct tracee *tracee, const struct call_site *here)
{
    struct call_site *signalled = &tracee->broken.signalled;
    if (handler_will_run(tracee)) {
        *signalled = *here;
        return true;
    }
    return RESTARTS_BY_HAND && here->pc == signalled->pc && here->sp == signalled->sp && !same_site(here, signalled);
}

/* False if the call is to keep its EINTR, or has timed out. */
static bool may_restart(struct tracee *tracee, struct call_site *here)
{
    struct broken_call *broken = &tracee->broken;
    const struct restartable *kind = find_restartable(call_as_native(tracee, here->call).number);
    if (!kind || !cpu_recover_call(tracee, &here->call) || failed_for_a_handler(tracee, here))
        return false;
    if (same_site(here, &broken->timed))
        return !times_out(tracee);
    uint64_t timeout;
    struct system_call native = call_as_native(tracee, here->call);
    if (!read_timeout(tracee, kind, &native, &timeout))
        return false;
    broken->on_timeout = kind->on_timeout;
    broken->timed = timeout == FOREVER ? (struct call_site){0} : *here;
    broken->deadline_ms = now_ms() + timeout + 1;
    return true;
}

void blocking_mend(struct tracee *tracee)
{
    struct broken_call *broken = &tracee->broken;
    if (!tracee_regs(tracee))
        return;
    union general_regs regs = tracee->regs;
    struct call_site here = site_of(&regs);
    if (broken->timed.pc && handler_will_run(tracee))
        broken->timed.pc = 0;
    if ((RESTARTS_BY_HAND && cancel_restart(tracee, &here)) || here.call.result != -EINTR)
        return;
    if (!may_restart(tracee, &here)) {
        broken->timed.pc = 0;
        return;
    }
    cpu_restart_call(&regs, &here.call);
    broken->restarted = here;
    broken->restart_pc = arch_pc(arch_of(HOST_CPU), &regs);
    tracee_set_regs(tracee, &regs);
}
