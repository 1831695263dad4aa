/* Keeps blocking system calls unaware of the debugger.
 *
 * The kernel restarts most calls that a stop breaks into. Some fail with EINTR instead: epoll_wait, sigtimedwait,
 * semop, and those on a socket with a timeout (see signal(7)). They also do so for a signal that the program ignores,
 * which wakes it only because it is traced. Here they are restarted too. */
#include <errno.h>
#include <sys/syscall.h>

#include "target/linux/cpu.h"
#include "target/linux/proc.h"

/* The kernel's own codes for a call that is to be restarted: ERESTARTSYS to ERESTART_RESTARTBLOCK. */
#define RESTART_FIRST 512
#define RESTART_LAST 516

/* An ARM kernel settles whether to restart a call before the thread stops. So we move pc back ourselves, and must then
 * also see to it that a signal with a handler still gives EINTR. */
#define RESTARTS_BY_HAND (HOST_CPU != CPU_X86_64)

#define FOREVER UINT64_MAX

static const struct timed_call {
    long number;
    unsigned argument;
    bool is_timespec; /* else milliseconds */
    long on_timeout;
} timed_calls[] = {
#ifdef SYS_epoll_wait
    {SYS_epoll_wait, 3, false, 0},
#endif
#ifdef SYS_epoll_pwait2
    {SYS_epoll_pwait2, 3, true, 0},
#endif
    {SYS_epoll_pwait, 3, false, 0},     {SYS_rt_sigtimedwait, 2, true, -EAGAIN},
    {SYS_semtimedop, 3, true, -EAGAIN}, {SYS_io_getevents, 4, true, 0},
};

bool blocking_was_broken(long result)
{
    return result == -EINTR || (result <= -RESTART_FIRST && result >= -RESTART_LAST);
}

void blocking_before_resume(struct tracee *tracee)
{
    if (tracee->broken.is_restarting)
        tracee->broken.last_ms = now_ms();
    tracee->broken.is_restarting = false;
}

static uint64_t timeout_ms(const struct tracee *tracee, const struct timed_call *timed, const struct system_call *call)
{
    uint64_t argument = call->args[timed->argument];
    if (!timed->is_timespec)
        return (int)argument < 0 ? FOREVER : (uint64_t)(int)argument;
    long timespec[2];
    if (!argument || !tracee->process ||
        target_read(tracee->process->pid, argument, timespec, sizeof timespec) != sizeof timespec ||
        timespec[0] > INT32_MAX)
        return FOREVER;
    return (uint64_t)timespec[0] * 1000 + ((uint64_t)timespec[1] + 999999) / 1000000;
}

static bool same_site(const struct call_site *a, const struct call_site *b)
{
    return a->pc == b->pc && a->sp == b->sp && a->call.number == b->call.number &&
           memcmp(a->call.args, b->call.args, sizeof a->call.args) == 0;
}

/* A restarted call waits its whole time again, so under frequent halts it would never time out. Returns its entry if
 * that time has passed since it was first broken into. */
static const struct timed_call *overdue(struct tracee *tracee, const struct call_site *site)
{
    struct broken_call *broken = &tracee->broken;
    for (const struct timed_call *timed = timed_calls; timed < timed_calls + COUNT(timed_calls); timed++) {
        if (timed->number != site->call.number)
            continue;
        uint64_t timeout = timeout_ms(tracee, timed, &site->call);
        uint64_t now = now_ms();
        if (!same_site(site, &broken->timed) || now - broken->last_ms >= timeout) {
            broken->timed = *site;
            broken->first_ms = now;
        }
        return now - broken->first_ms > timeout ? timed : NULL;
    }
    return NULL;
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
    return here->pc == signalled->pc && here->sp == signalled->sp && !same_site(here, signalled);
}

void blocking_mend(struct tracee *tracee)
{
    const struct arch *arch = arch_of(HOST_CPU);
    struct broken_call *broken = &tracee->broken;
    if (!tracee_regs(tracee))
        return;
    union general_regs regs = tracee->regs;
    struct call_site here = {cpu_system_call(&regs), arch_pc(arch, &regs), arch_sp(arch, &regs)};
    if (RESTARTS_BY_HAND && cancel_restart(tracee, &here))
        return;
    if (here.call.result != -EINTR) {
        if (!blocking_was_broken(here.call.result) && here.pc != broken->restart_pc)
            broken->timed.pc = 0;
        return;
    }
    /* close has released the descriptor whatever it returns. */
    if (here.call.number == SYS_close || !cpu_recover_call(tracee, &here.call) ||
        (RESTARTS_BY_HAND && failed_for_a_handler(tracee, &here)))
        return;

    const struct timed_call *timed = overdue(tracee, &here);
    if (timed) {
        cpu_set_call_result(&regs, timed->on_timeout);
        broken->timed.pc = 0;
    } else {
        cpu_restart_call(&regs, &here.call);
        broken->restarted = here;
        broken->restart_pc = arch_pc(arch, &regs);
        broken->is_restarting = true;
    }
    tracee_set_regs(tracee, &regs);
}
