/* Keeps blocking system calls unaware of the debugger.
 *
 * The kernel restarts most calls that a stop breaks into. Some fail with EINTR instead: epoll_wait, sigtimedwait,
 * semop, and those on a socket with a timeout (see signal(7)). They also do so for a signal that the program ignores,
 * which wakes it only because it is traced. Here they are restarted too. */
#include <errno.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>

#include "target/linux/cpu.h"
#include "target/linux/proc.h"

/* The kernel's own codes for a call that is to be restarted: ERESTARTSYS to ERESTART_RESTARTBLOCK. */
#define RESTART_FIRST 512
#define RESTART_LAST 516

/* By the time that an ARM thread stops, its call's first argument is lost, with any sign that there was a call. */
#define KERNEL_FORGETS_CALL (HOST_CPU != CPU_X86_64)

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

static uint64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void blocking_before_halt(struct tracee *tracee)
{
    if (!KERNEL_FORGETS_CALL)
        return;
    /* The number, six arguments, sp and pc; or fewer fields if the thread is not blocked in a call. */
    struct buf text = {0};
    struct call_site *noted = &tracee->broken.noted;
    proc_read(tracee->tid, "syscall", &text);
    char *at = buf_text(&text);
    noted->call.number = strtol(at, &at, 10);
    for (size_t i = 0; i < COUNT(noted->call.args); i++)
        noted->call.args[i] = strtoull(at, &at, 16);
    noted->sp = strtoull(at, &at, 16);
    noted->pc = strtoull(at, &at, 16);
    buf_free(&text);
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
        if (!same_site(site, &broken->site) || now - broken->last_ms >= timeout) {
            broken->site = *site;
            broken->first_ms = now;
        }
        return now - broken->first_ms > timeout ? timed : NULL;
    }
    return NULL;
}

void blocking_mend(struct tracee *tracee)
{
    const struct arch *arch = arch_of(HOST_CPU);
    struct call_site noted = tracee->broken.noted;
    tracee->broken.noted.pc = 0;
    if ((KERNEL_FORGETS_CALL && !noted.pc) || !tracee_regs(tracee))
        return;

    union general_regs regs = tracee->regs;
    struct call_site site = {cpu_system_call(&regs), arch_pc(arch, &regs), arch_sp(arch, &regs)};
    if (site.call.result != -EINTR) {
        if (!blocking_was_broken(site.call.result))
            tracee->broken.site.pc = 0;
        return;
    }
    if (KERNEL_FORGETS_CALL) {
        site.call.args[0] = noted.call.args[0];
        if (!same_site(&site, &noted))
            return;
    }
    /* close has released the descriptor whatever it returns. */
    if (site.call.number < 0 || site.call.number == SYS_close)
        return;

    const struct timed_call *timed = overdue(tracee, &site);
    if (timed) {
        cpu_set_call_result(&regs, timed->on_timeout);
        tracee->broken.site.pc = 0;
    } else {
        cpu_restart_call(&regs, &site.call);
        tracee->broken.is_restarting = true;
    }
    tracee_set_regs(tracee, &regs);
}
