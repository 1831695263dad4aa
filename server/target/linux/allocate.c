/* Allocates memory in the program, by borrowing a stopped thread to make the system call. */
#include <errno.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "target/linux/cpu.h"

#ifdef SYS_mmap2
#define CALL_MMAP SYS_mmap2
#else
#define CALL_MMAP SYS_mmap
#endif

#define ERRNO_MAX 4095

enum goal {
    UNTIL_HALTED,
    UNTIL_TRAP,
};

/* Runs the thread for a moment. If it dies instead, that is handled as usual and `tracee` may have been freed. */
static bool run(struct tracee *tracee, enum goal goal, struct error *err)
{
    int pid = tracee->process->pid, tid = tracee->tid, status = 0;
    bool owes_stop = false;
    for (;;) {
        if (goal == UNTIL_HALTED)
            trace(PTRACE_INTERRUPT, tid, 0, 0);
        tracee_set_place(tracee, PLACE_RUNNING);
        if (trace(PTRACE_CONT, tid, 0, 0) != 0 || trace_wait(tid, 0, &status) != tid)
            break;
        int event = status_event(status);
        if (!WIFSTOPPED(status) || event == PTRACE_EVENT_EXIT || event == PTRACE_EVENT_EXEC) {
            events_handle_status(tid, status);
            break;
        }
        if (!event && WSTOPSIG(status) == SIGSTOP) {
            owes_stop = true; /* the one signal that cannot be blocked */
        } else if (!event || (goal == UNTIL_HALTED && event == PTRACE_EVENT_STOP)) {
            if (owes_stop)
                kill(pid, SIGSTOP);
            tracee_set_place(tracee, event ? PLACE_HALTED : PLACE_SIGNAL);
            return true;
        }
    }
    return fail(err, ERROR_NOT_FOUND, "thread %d has exited", tid);
}

/* Signals wait in the kernel meanwhile. Those that our code can raise stay open, or their handlers would be reset. */
static uint64_t block_signals(int tid)
{
    uint64_t before = 0;
    trace(PTRACE_GETSIGMASK, tid, sizeof before, (uintptr_t)&before);
    uint64_t mask = ~(UINT64_C(1) << (SIGTRAP - 1) | UINT64_C(1) << (SIGSYS - 1));
    trace(PTRACE_SETSIGMASK, tid, sizeof mask, (uintptr_t)&mask);
    return before;
}

/* The thread ends up stopped for our trap, which then takes the place of any signal that it had in hand. */
static bool call_at(struct tracee *tracee, uint64_t site, struct system_call *call, struct error *err)
{
    if (!tracee_regs(tracee))
        return fail_errno(err, "cannot read the registers of thread %d", tracee->tid);
    const union general_regs saved = tracee->regs;
    const bool was_past_trap = tracee->is_past_trap;
    siginfo_t siginfo = {0};
    trace(PTRACE_GETSIGINFO, tracee->tid, 0, (uintptr_t)&siginfo);
    uint64_t mask = block_signals(tracee->tid);

    union general_regs regs = saved;
    cpu_prepare_call(&regs, site, call);
    tracee_set_regs(tracee, &regs);
    if (!run(tracee, UNTIL_TRAP, err))
        return false;
    siginfo_t outcome = {0};
    trace(PTRACE_GETSIGINFO, tracee->tid, 0, (uintptr_t)&outcome);
    bool completed = outcome.si_signo == SIGTRAP && outcome.si_code > 0 && tracee_regs(tracee);
    call->result = completed ? cpu_system_call(&tracee->regs).result : -EPERM;

    tracee_set_regs(tracee, &saved);
    trace(PTRACE_SETSIGMASK, tracee->tid, sizeof mask, (uintptr_t)&mask);
    trace(PTRACE_SETSIGINFO, tracee->tid, 0, (uintptr_t)&siginfo);
    tracee->siginfo = siginfo;
    tracee->is_past_trap = was_past_trap;
    return true;
}

static bool call_in(int pid, uint64_t tid, struct system_call *call, struct error *err)
{
    struct tracee *tracee = tracee_stopped(pid, tid, err);
    if (!tracee)
        return false;
    if (tracee->place == PLACE_CALL_ENTRY || tracee->place == PLACE_IN_VFORK)
        return fail(err, ERROR_BUSY, "thread %" PRIu64 " is inside a system call: step out of it first", tid);
    if (tracee->place == PLACE_IN_CALL && !run(tracee, UNTIL_HALTED, err))
        return false;

    uint8_t original[sizeof cpu_call_code];
    uint64_t site = scratch_call_site(tracee->process);
    if (target_read(pid, site, original, sizeof original) != sizeof original)
        return fail(err, ERROR_MEMORY, "process %d has no room for a system call instruction", pid);
    if (!target_write(pid, site, cpu_call_code, sizeof cpu_call_code, err))
        return false;
    bool called = call_at(tracee, site, call, err);
    target_write(pid, site, original, sizeof original, NULL);
    return called;
}

static bool call_failed(const struct system_call *call)
{
    errno = (int)-call->result;
    return call->result < 0 && call->result >= -ERRNO_MAX;
}

bool target_allocate(int pid, uint64_t tid, uint64_t size, unsigned protection, uint64_t *address, struct error *err)
{
    if (size != (size_t)size)
        return fail(err, ERROR_LIMIT, "cannot allocate %" PRIu64 " bytes in a 32-bit process", size);
    uint64_t flags = (protection & PROTECT_READ ? PROT_READ : 0) | (protection & PROTECT_WRITE ? PROT_WRITE : 0) |
                     (protection & PROTECT_EXECUTE ? PROT_EXEC : 0);
    struct system_call call = {.number = CALL_MMAP, .args = {0, size, flags, MAP_PRIVATE | MAP_ANONYMOUS, UINT64_MAX}};
    if (!call_in(pid, tid, &call, err))
        return false;
    if (call_failed(&call))
        return fail_errno(err, "cannot allocate %" PRIu64 " bytes in process %d", size, pid);
    *address = (unsigned long)call.result;
    return true;
}

bool target_deallocate(int pid, uint64_t tid, uint64_t address, uint64_t size, struct error *err)
{
    struct system_call call = {.number = SYS_munmap, .args = {address, size}};
    if (!call_in(pid, tid, &call, err))
        return false;
    return !call_failed(&call) || fail_errno(err, "cannot free the memory at 0x%" PRIx64, address);
}
