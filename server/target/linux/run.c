/* Resuming and halting threads, and giving them signals. */
#include <sys/syscall.h>
#include <unistd.h>

#include "target/linux/cpu.h"

/* Copies that are still blocked when this many more have been sent are reported when they arrive. */
#define INJECTED_MAX 1024

static void restart(struct tracee *tracee, int signal)
{
    int request = PTRACE_CONT;
    if (tracee->how.step)
        request = PTRACE_SINGLESTEP;
    else if (tracee->how.catch_syscalls || tracee->broken.timed.pc)
        request = PTRACE_SYSCALL;
    bool reports_calls = tracee->how.catch_syscalls && !tracee->how.step;
    if (!reports_calls)
        tracee->traced_call = -1;
    if (!reports_calls || signal)
        tracee->hides_reentry = false;

    /* This fails only for a thread that has been killed, and that is on its way to tell us. */
    trace(request, tracee->tid, 0, signal);
    tracee_set_place(tracee, PLACE_RUNNING);
}

void tracee_proceed(struct tracee *tracee, int signal)
{
    /* Every stop uses up a pending interrupt. */
    if (tracee->halt_wanted)
        trace(PTRACE_INTERRUPT, tracee->tid, 0, 0);
    restart(tracee, signal);
}

static bool is_synchronous(const siginfo_t *info)
{
    int signal = info->si_signo;
    if (signal == SIGTRAP && info->si_code == SI_USER)
        return info->si_pid == 0; /* how arm64 ends a step over a system call */
    return info->si_code > 0 && (signal == SIGTRAP || signal == SIGSEGV || signal == SIGBUS || signal == SIGILL ||
                                 signal == SIGFPE || signal == SIGSYS);
}

static bool is_blocked(const struct tracee *tracee, int signal)
{
    uint64_t mask = 0;
    trace(PTRACE_GETSIGMASK, tracee->tid, sizeof mask, (uintptr_t)&mask);
    return (mask >> (signal - 1)) & 1;
}

/* The kernel looks for an interrupt before it looks for signals, so a thread can halt with its trap still queued. */
bool tracee_fetch_pending_trap(struct tracee *tracee)
{
    siginfo_t pending[16];
    struct {
        uint64_t offset;
        uint32_t flags;
        int32_t count;
    } range = {.count = COUNT(pending)};
    for (;; range.offset += COUNT(pending)) {
        long count = trace(PTRACE_PEEKSIGINFO, tracee->tid, (uintptr_t)&range, (uintptr_t)pending);
        for (long i = 0; i < count; i++) {
            if (is_synchronous(&pending[i]) && !is_blocked(tracee, pending[i].si_signo)) {
                restart(tracee, 0);
                return true;
            }
        }
        if (count < (long)COUNT(pending))
            return false;
    }
}

static bool take_dropped(struct tracee *tracee, int signal, siginfo_t *info)
{
    for (size_t i = 0; i < tracee->dropped.count; i++) {
        if (tracee->dropped.items[i].si_signo == signal) {
            *info = tracee->dropped.items[i];
            VEC_REMOVE(&tracee->dropped, i);
            return true;
        }
    }
    return false;
}

void tracee_exchange_signal(struct tracee *tracee, int signal)
{
    if (signal == tracee->siginfo.si_signo)
        return;
    siginfo_t earlier;
    if (tracee->siginfo.si_signo != SIGTRAP || !is_synchronous(&tracee->siginfo)) {
        take_dropped(tracee, tracee->siginfo.si_signo, &earlier);
        VEC_PUSH(&tracee->dropped, tracee->siginfo);
    }
    if (signal && take_dropped(tracee, signal, &earlier))
        trace(PTRACE_SETSIGINFO, tracee->tid, 0, (uintptr_t)&earlier);
}

/* Only a thread that is stopped for a signal can be resumed with one. Any other is sent it, and stops for it. */
static void inject(struct tracee *tracee, int signal)
{
    siginfo_t info = {.si_signo = signal, .si_code = SI_USER};
    if (!take_dropped(tracee, signal, &info)) {
        info.si_pid = getpid();
        info.si_uid = getuid();
    }
    if (syscall(SYS_tgkill, tracee->group, tracee->tid, signal) != 0)
        return;
    if (tracee->injected.count == INJECTED_MAX)
        VEC_REMOVE(&tracee->injected, 0);
    VEC_PUSH(&tracee->injected, info);
}

bool tracee_claim_injected(struct tracee *tracee)
{
    /* A sender outside the program's pid namespace shows as 0. */
    const siginfo_t *arrived = &tracee->siginfo;
    if (arrived->si_code != SI_TKILL || (arrived->si_pid != 0 && arrived->si_pid != getpid()))
        return false;
    for (size_t i = 0; i < tracee->injected.count; i++) {
        if (tracee->injected.items[i].si_signo == arrived->si_signo) {
            trace(PTRACE_SETSIGINFO, tracee->tid, 0, (uintptr_t)&tracee->injected.items[i]);
            VEC_REMOVE(&tracee->injected, i);
            return true;
        }
    }
    return false;
}

void tracee_send_parting(struct tracee *tracee, int signal)
{
    /* The kernel lets us forge the contents of a queued signal, but not of one from itself or from kill. */
    siginfo_t info;
    int pid = tracee->group;
    if (!take_dropped(tracee, signal, &info) || syscall(SYS_rt_tgsigqueueinfo, pid, tracee->tid, signal, &info) != 0)
        syscall(SYS_tgkill, pid, tracee->tid, signal);
}

static bool is_stop_signal(int signal)
{
    return signal == SIGSTOP || signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU;
}

void target_resume(int pid, uint64_t tid, struct resume how)
{
    struct tracee *tracee = tracee_find(pid, tid);
    if (tracee && tracee->loan)
        borrow_defer_resume(tracee, how);
    if (!tracee_stopped(pid, tid, NULL))
        return;
    journal_release(tracee->process->inherited);
    tracee->process->inherited = NULL;
    int signal = how.signal > 0 && how.signal <= SIGNAL_MAX ? how.signal : 0;
    if (is_stop_signal(signal))
        tracee->process->obeys_job_control = how.job_control;
    else if (tracee->place == PLACE_GROUP_STOP && !how.job_control)
        tracee->process->obeys_job_control = false;

    tracee->how = how;
    tracee->how.signal = 0;
    if (tracee->place == PLACE_SIGNAL) {
        tracee_exchange_signal(tracee, signal);
        restart(tracee, signal);
        return;
    }
    if (signal)
        inject(tracee, signal);
    if (tracee->place == PLACE_GROUP_STOP && tracee->process->obeys_job_control)
        trace(PTRACE_INTERRUPT, tracee->tid, 0, 0); /* so that it stops afresh, and is left to wait for SIGCONT */
    restart(tracee, 0);
}

void target_commit(int pid UNUSED)
{
}

void tracee_halt(struct tracee *tracee)
{
    if (tracee->place != PLACE_RUNNING || tracee->halt_wanted)
        return;
    tracee->halt_wanted = true;
    trace(PTRACE_INTERRUPT, tracee->tid, 0, 0);
    VEC_PUSH(&backend.awaited, tracee->tid);
}

void target_halt_thread(int pid, uint64_t tid)
{
    struct tracee *tracee = tracee_find(pid, tid);
    if (tracee)
        tracee_halt(tracee);
}

void target_halt_process(int pid)
{
    struct traced_process *process = process_held(pid, NULL);
    if (!process || process->running_count == 0)
        return;
    size_t position = 0;
    for (struct tracee *tracee; (tracee = map_next(&process->tracees, &position));)
        tracee_halt(tracee);
}

void target_scan_threads(int pid UNUSED)
{
}

void target_kill(int pid)
{
    const struct traced_process *process = process_held(pid, NULL);
    if (!process)
        return;
    if (!process->was_reaped)
        kill(pid, SIGKILL);
    size_t position = 0;
    for (const struct tracee *tracee; (tracee = map_next(&process->tracees, &position));) {
        if (tracee->group != pid)
            kill(tracee->group, SIGKILL);
    }
}

bool target_send_signal(int pid, int signal, struct error *err)
{
    if (!process_held(pid, err))
        return false;
    return kill(process_spokesman(pid), signal) == 0 ||
           fail_errno(err, "cannot send signal %d to process %d", signal, pid);
}

bool target_ignore_exceptions(uint32_t mask UNUSED, struct error *err)
{
    return fail(err, ERROR_UNSUPPORTED, "Linux has no Mach exceptions");
}
