/* The state of a stopped thread. */
#include <errno.h>
#include <inttypes.h>

#include "target/linux/cpu.h"

static bool fail_thread(struct error *err, const char *action, uint64_t tid)
{
    if (errno == ESRCH)
        return fail(err, ERROR_NOT_FOUND, "thread %" PRIu64 " has exited", tid);
    return fail_errno(err, "cannot %s of thread %" PRIu64, action, tid);
}

bool target_get_general(int pid, uint64_t tid, union general_regs *regs, struct error *err)
{
    struct tracee *tracee = tracee_stopped(pid, tid, err);
    if (!tracee)
        return false;
    if (!tracee_regs(tracee))
        return fail_thread(err, "read the registers", tid);
    *regs = tracee->regs;
    return true;
}

bool target_set_general(int pid, uint64_t tid, const union general_regs *regs, struct error *err)
{
    struct tracee *tracee = tracee_stopped(pid, tid, err);
    if (!tracee)
        return false;
    if (!tracee_regs(tracee))
        return fail_thread(err, "read the registers", tid);

    /* x86 restarts a call by moving pc back, wherever pc is by then. A thread that is sent elsewhere has left its
     * call; putting back all the old registers returns it there. */
    union general_regs wanted = *regs;
    const union general_regs before = tracee->regs;
    bool is_x86 = arch_of(HOST_CPU)->cpu == CPU_X86_64;
    if (is_x86 && wanted.x86_64.rip != before.x86_64.rip && wanted.x86_64.orig_rax == before.x86_64.orig_rax)
        wanted.x86_64.orig_rax = UINT64_MAX;
    if (tracee_set_regs(tracee, &wanted))
        return true;

    fail_thread(err, "write the registers", tid);
    tracee_set_regs(tracee, &before); /* the kernel keeps those that came before the one that it refused */
    return false;
}

bool target_get_vector(int pid, uint64_t tid, union vector_regs *regs, struct error *err)
{
    if (!tracee_stopped(pid, tid, err))
        return false;
    memset(regs, 0, sizeof *regs);
    return cpu_get_vector((int)tid, regs) || fail_thread(err, "read the vector registers", tid);
}

bool target_set_vector(int pid, uint64_t tid, const union vector_regs *regs, struct error *err)
{
    if (!tracee_stopped(pid, tid, err))
        return false;
    return cpu_set_vector((int)tid, regs) || fail_thread(err, "write the vector registers", tid);
}

static bool same_slots(const struct debug_slots *a, const struct debug_slots *b)
{
    if (a->count != b->count)
        return false;
    for (size_t i = 0; i < a->count; i++) {
        const struct debug_slot *x = &a->slots[i], *y = &b->slots[i];
        if (x->address != y->address || x->length != y->length || x->kind != y->kind)
            return false;
    }
    return true;
}

bool target_set_debug(int pid, uint64_t tid, const struct debug_slots *slots, struct error *err)
{
    struct tracee *tracee = tracee_stopped(pid, tid, err);
    if (!tracee)
        return false;
    if (!tracee->slots && slots->count == 0)
        return true;
    if (!tracee->slots)
        tracee->slots = xcalloc(1, sizeof *tracee->slots);
    if (same_slots(tracee->slots, slots))
        return true;
    /* Noted first, so that a crash finds them. */
    const struct debug_slots before = *tracee->slots;
    if (slots->count > 0)
        *tracee->slots = *slots;
    if (cpu_set_debug(tracee->tid, &before, slots)) {
        *tracee->slots = *slots;
        return true;
    }

    if (errno == ENOSPC)
        error_set(err, ERROR_LIMIT, "the kernel has no debug register left: a profiler may be using them");
    else if (errno == EINVAL)
        error_set(err, ERROR_MEMORY, "the kernel refuses to watch that address: it must be in user space");
    else
        fail_thread(err, "set the debug registers", tid);
    cpu_set_debug(tracee->tid, slots, &before);
    *tracee->slots = before;
    return false;
}

void target_set_default_debug(int pid UNUSED, const struct debug_slots *slots UNUSED)
{
}

/* The layouts are those of ptrace_rseq_configuration and rseq_cs, which older headers lack. */
bool target_find_sequence(int pid, uint64_t tid, struct restartable_sequence *sequence)
{
    const int get_rseq_configuration = 0x420f;
    struct {
        uint64_t area;
        uint32_t size, signature, flags, padding;
    } rseq = {0};
    struct {
        uint32_t version, flags;
        uint64_t start, length;
    } section;
    if (trace(get_rseq_configuration, (int)tid, sizeof rseq, (uintptr_t)&rseq) <= 0 || !rseq.area)
        return false;
    uint64_t marker_address = rseq.area + 8, marker;
    if (target_read(pid, marker_address, &marker, sizeof marker) != sizeof marker || !marker ||
        target_read(pid, marker, &section, sizeof section) != sizeof section)
        return false;
    *sequence = (struct restartable_sequence){section.start, section.start + section.length, marker_address, marker};
    return true;
}

bool target_get_siginfo(int pid, uint64_t tid, struct buf *out, struct error *err)
{
    siginfo_t info;
    const struct tracee *tracee = tracee_stopped(pid, tid, err);
    if (!tracee)
        return false;
    if (trace(PTRACE_GETSIGINFO, (int)tid, 0, (uintptr_t)&info) != 0)
        return fail_thread(err, "read the signal", tid);
    if (is_event_stop(&info, PTRACE_EVENT_STOP)) /* our halt, which other debuggers make with this signal */
        info = (siginfo_t){.si_signo = SIGSTOP, .si_code = SI_TKILL};
    if (tracee->process->cpu == CPU_I386)
        i386_narrow_siginfo(&info);
    buf_put(out, &info, sizeof info);
    return true;
}

bool target_set_siginfo(int pid, uint64_t tid, const void *bytes, size_t len, struct error *err)
{
    siginfo_t info;
    struct tracee *tracee = tracee_stopped(pid, tid, err);
    if (!tracee)
        return false;
    if (len != sizeof info)
        return fail(err, ERROR_MALFORMED, "a siginfo has %zu bytes, not %zu", sizeof info, len);
    memcpy(&info, bytes, sizeof info);
    if (tracee->process->cpu == CPU_I386)
        i386_widen_siginfo(&info);
    if (trace(PTRACE_SETSIGINFO, tracee->tid, 0, (uintptr_t)&info) != 0)
        return fail_thread(err, "write the signal", tid);
    tracee->siginfo = info;
    return true;
}
