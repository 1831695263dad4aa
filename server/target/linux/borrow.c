/* Borrows a stopped thread to make a system call, and gives it back as it was. */
#include <errno.h>
#include <inttypes.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/errand.h"
#include "target/linux/cpu.h"
#include "target/linux/proc.h"
#include "target/linux/waiting.h"

enum goal {
    UNTIL_HALTED,
    UNTIL_TRAP,
    UNTIL_CALL_ENTRY,
    UNTIL_CALL_RETURN,
};

/* All that is to be put back. It outlives the request only if the thread is stuck in the kernel. */
struct loan {
    enum goal goal;
    bool owes_stop;
    bool has_state;
    union general_regs regs;
    siginfo_t siginfo;
    uint64_t mask;
    bool was_past_trap;
    uint64_t site; /* where cpu_call_code lies, or 0 */
    uint8_t code[sizeof cpu_call_code];
    long result;

    bool was_resumed; /* by control, meanwhile */
    struct resume how;
};

static void run_on(struct tracee *tracee)
{
    enum goal goal = tracee->loan->goal;
    if (goal == UNTIL_HALTED)
        trace(PTRACE_INTERRUPT, tracee->tid, 0, 0);
    trace(goal >= UNTIL_CALL_ENTRY ? PTRACE_SYSCALL : PTRACE_CONT, tracee->tid, 0, 0);
    tracee_set_place(tracee, PLACE_RUNNING);
}

/* A trap of ours takes the place of any signal that the thread had in hand. */
static void repay(struct tracee *tracee, const struct loan *loan)
{
    if (loan->has_state) {
        tracee_set_regs(tracee, &loan->regs);
        trace(PTRACE_SETSIGMASK, tracee->tid, sizeof loan->mask, (uintptr_t)&loan->mask);
        trace(PTRACE_SETSIGINFO, tracee->tid, 0, (uintptr_t)&loan->siginfo);
        tracee->siginfo = loan->siginfo;
        tracee->is_past_trap = loan->was_past_trap;
    }
    if (loan->site && tracee->process)
        target_write(tracee->process->pid, loan->site, loan->code, sizeof loan->code, NULL);
    if (tracee->process)
        trace(PTRACE_SETOPTIONS, tracee->tid, 0, trace_options(tracee->process));
    if (loan->owes_stop)
        kill(tracee->group, SIGSTOP);
}

void borrow_cancel(struct tracee *tracee)
{
    repay(tracee, tracee->loan);
}

/* Whether this stop ends the loan. If not, the thread is sent on. */
static bool reaches_goal(struct tracee *tracee, int status)
{
    struct loan *loan = tracee->loan;
    int event = status_event(status), signal = WSTOPSIG(status);
    bool is_call = signal == SYSCALL_STOP;
    bool is_reached = event     ? loan->goal == UNTIL_HALTED
                      : is_call ? loan->goal == UNTIL_CALL_RETURN
                                : signal != SIGSTOP;
    if (!is_reached) {
        loan->owes_stop |= !event && signal == SIGSTOP; /* the one signal that cannot be blocked */
        if (is_call)
            loan->goal = UNTIL_CALL_RETURN;
        run_on(tracee);
        return false;
    }
    tracee_set_place(tracee, event ? PLACE_HALTED : is_call ? PLACE_IN_CALL : PLACE_SIGNAL);
    bool has_returned = (is_call || signal == SIGTRAP) && tracee_regs(tracee);
    loan->result = has_returned ? cpu_system_call(&tracee->regs).result : -EPERM;
    repay(tracee, loan);
    return true;
}

static bool is_fatal(int status)
{
    return !WIFSTOPPED(status) || status_event(status) == PTRACE_EVENT_EXIT ||
           status_event(status) == PTRACE_EVENT_EXEC;
}

/* If the thread dies instead, that is handled as usual and `tracee` may have been freed. */
static bool lend(struct tracee *tracee, const struct loan *terms, long *result, struct error *err)
{
    struct loan *loan = tracee->loan = xcalloc(1, sizeof *loan);
    *loan = *terms;
    int tid = tracee->tid, status = 0, found;
    uint64_t deadline = now_ms() + ERRAND_PATIENCE_MS;
    run_on(tracee);
    while ((found = wait_until(tid, deadline, &status)) > 0 && !is_fatal(status)) {
        if (reaches_goal(tracee, status)) {
            *result = loan->result;
            free(loan);
            tracee->loan = NULL;
            return true;
        }
    }
    if (found == 0)
        return fail(err, ERROR_BUSY, "thread %d is stuck in the kernel, and cannot make a system call for us", tid);
    if (found > 0)
        events_handle_status(tid, status);
    return fail(err, ERROR_NOT_FOUND, "thread %d has exited", tid);
}

bool borrow_takes_stop(struct tracee *tracee, int status)
{
    if (!tracee->loan || is_fatal(status))
        return false;
    if (!reaches_goal(tracee, status))
        return true;
    struct loan loan = *tracee->loan;
    free(tracee->loan);
    tracee->loan = NULL;
    if (!tracee->process) {
        detach_thread(tracee);
        tracee_forget(tracee);
        return true;
    }
    bool was_halted = tracee->halt_wanted;
    tracee->halt_wanted = false;
    if (loan.was_resumed)
        target_resume(tracee->process->pid, tracee->tid, loan.how);
    if (was_halted)
        tracee_halt(tracee);
    return true;
}

void borrow_defer_resume(struct tracee *tracee, struct resume how)
{
    tracee->loan->was_resumed = true;
    tracee->loan->how = how;
}

/* A filter may answer a call that its program never makes by killing it. One that rspd has itself came from a container
 * or a service manager, and spares such ordinary calls. */
static bool get_past_seccomp(const struct tracee *tracee, struct error *err)
{
    struct proc_status ours, theirs;
    if (!proc_status(tracee->tid, &theirs) || !theirs.seccomp_mode ||
        trace(PTRACE_SETOPTIONS, tracee->tid, 0, trace_options(tracee->process) | PTRACE_O_SUSPEND_SECCOMP) == 0)
        return true;
    if (proc_status(getpid(), &ours) && ours.seccomp_mode == theirs.seccomp_mode &&
        ours.seccomp_filters == theirs.seccomp_filters)
        return true;
    return fail(err, ERROR_DENIED,
                "process %d has a seccomp filter, which might kill it for a system call of ours. Run rspd with "
                "CAP_SYS_ADMIN, so that it can suspend the filter",
                tracee->process->pid);
}

/* Signals wait in the kernel meanwhile. Those that our code can raise stay open, or their handlers would be reset. */
static bool save_state(struct tracee *tracee, struct loan *loan, struct error *err)
{
    if (!tracee_regs(tracee))
        return fail_errno(err, "cannot read the registers of thread %d", tracee->tid);
    if (trace(PTRACE_GETSIGMASK, tracee->tid, sizeof loan->mask, (uintptr_t)&loan->mask) != 0 ||
        trace(PTRACE_GETSIGINFO, tracee->tid, 0, (uintptr_t)&loan->siginfo) != 0)
        return fail_errno(err, "cannot read the signals of thread %d", tracee->tid);
    if (!get_past_seccomp(tracee, err))
        return false;
    loan->has_state = true;
    loan->regs = tracee->regs;
    loan->was_past_trap = tracee->is_past_trap;
    return true;
}

static bool make_call(struct tracee *tracee, struct loan *loan, const union general_regs *regs, long *result,
                      struct error *err)
{
    uint64_t mask = ~(UINT64_C(1) << (SIGTRAP - 1) | UINT64_C(1) << (SIGSYS - 1));
    bool has_code =
        !loan->site || target_write(tracee->process->pid, loan->site, cpu_call_code, sizeof loan->code, err);
    if (has_code && trace(PTRACE_SETSIGMASK, tracee->tid, sizeof mask, (uintptr_t)&mask) == 0 &&
        tracee_set_regs(tracee, regs))
        return lend(tracee, loan, result, err);
    if (has_code)
        error_set_errno(err, "cannot prepare thread %d for a system call", tracee->tid);
    repay(tracee, loan);
    return false;
}

static bool leave_call(struct tracee *tracee, struct error *err)
{
    long result;
    return tracee->place != PLACE_IN_CALL || lend(tracee, &(struct loan){.goal = UNTIL_HALTED}, &result, err);
}

bool borrow_call(int pid, uint64_t tid, struct system_call *call, struct error *err)
{
    struct tracee *tracee = tracee_stopped(pid, tid, err);
    if (!tracee)
        return false;
    if (tracee->place == PLACE_CALL_ENTRY || tracee->place == PLACE_IN_VFORK)
        return fail(err, ERROR_BUSY, "thread %" PRIu64 " is inside a system call: step out of it first", tid);
    struct loan loan = {.goal = UNTIL_TRAP, .site = scratch_call_site(tracee->process)};
    if (target_read(pid, loan.site, loan.code, sizeof loan.code) != sizeof loan.code)
        return fail(err, ERROR_MEMORY, "process %d has no room for a system call instruction", pid);
    if (!leave_call(tracee, err) || !save_state(tracee, &loan, err))
        return false;
    union general_regs regs = loan.regs;
    cpu_prepare_call(&regs, loan.site, call);
    return make_call(tracee, &loan, &regs, &call->result, err);
}

/* Its memory is closed to us, so the instruction that forked it serves once more. */
bool borrow_set_dumpable(struct tracee *newborn, bool is_dumpable)
{
    struct loan loan = {.goal = UNTIL_CALL_ENTRY};
    if (!save_state(newborn, &loan, NULL))
        return false;
    union general_regs regs = loan.regs;
    cpu_repeat_call(&regs, &(struct system_call){.number = SYS_prctl, .args = {PR_SET_DUMPABLE, is_dumpable}});
    long result;
    return make_call(newborn, &loan, &regs, &result, NULL) && leave_call(newborn, NULL) && result == 0;
}
