/* Letting go of threads, with nothing of ours left in them. */
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#include "base/retry.h"
#include "target/linux/cpu.h"
#include "target/linux/proc.h"

#define ABANDON_POLLS 1000 /* of a millisecond each */

static size_t read_file(void *fd, uint64_t address, void *out, size_t len)
{
    ssize_t got = RETRY(pread(*(int *)fd, out, len, (off_t)address));
    return got > 0 ? (size_t)got : 0;
}

static bool write_file(void *fd, uint64_t address, const void *bytes, size_t len, struct error *err UNUSED)
{
    return RETRY(pwrite(*(int *)fd, bytes, len, (off_t)address)) == (ssize_t)len;
}

void detach_undo_traps(const struct journal *journal, int tid)
{
    int fd = journal_is_empty(journal) ? -1 : proc_open(tid, "mem", O_RDWR);
    if (fd < 0)
        return;
    journal_undo(journal, &(struct writable_memory){{read_file, &fd}, write_file}, UNDO_TRAPS, 0);
    close(fd);
}

/* A trampoline's frame lies on the stack, in whole words. */
static size_t read_stack(void *tid, uint64_t address, void *out, size_t len)
{
    size_t done = 0;
    while (done < len && trace(PTRACE_PEEKDATA, *(int *)tid, address + done, (uintptr_t)out + done) == 0)
        done += sizeof(long);
    return done;
}

static void mend_registers(struct tracee *tracee)
{
    const struct journal *journal = tracee->process ? journal_of(tracee->process->pid) : tracee->journal;
    if (tracee->loan)
        borrow_cancel(tracee);
    if (journal_is_empty(journal) || !tracee_regs(tracee))
        return;
    union general_regs regs = tracee->regs;
    if (journal_mend_thread(journal, &(struct memory){read_stack, &tracee->tid}, (uint64_t)tracee->tid,
                            tracee->is_past_trap, &regs))
        tracee_set_regs(tracee, &regs);
}

/* False if the thread has been killed, and has yet to be reaped. */
static bool release(struct tracee *tracee, int signal)
{
    mend_registers(tracee);
    if (tracee->slots && tracee->slots->count > 0)
        cpu_set_debug(tracee->tid, tracee->slots, &(struct debug_slots){0});
    return trace(PTRACE_DETACH, tracee->tid, 0, signal) == 0;
}

/* The signal that a stopped thread has in hand, unless debugging caused it. */
static int own_signal(struct tracee *tracee)
{
    if (tracee->place != PLACE_SIGNAL)
        return 0;
    struct target_event event = {.kind = EVENT_SIGNAL};
    bool was_past_trap = tracee->is_past_trap;
    if (tracee->siginfo.si_signo == SIGTRAP)
        cpu_explain_trap(tracee, &event);
    tracee->is_past_trap = was_past_trap;
    return event.kind == EVENT_SIGNAL ? tracee->siginfo.si_signo : 0;
}

/* For a stop that nobody has looked at. False if the thread has been sent on to another one. */
static bool release_at(struct tracee *tracee, int status)
{
    int event = status_event(status);
    tracee_set_place(tracee, PLACE_HALTED);
    if (event == PTRACE_EVENT_STOP && tracee_fetch_pending_trap(tracee))
        return false;
    if (WSTOPSIG(status) == SYSCALL_STOP) {
        /* A call that our interrupt broke into can be mended only at the stop that follows. */
        trace(PTRACE_INTERRUPT, tracee->tid, 0, 0);
        trace(PTRACE_CONT, tracee->tid, 0, 0);
        tracee_set_place(tracee, PLACE_RUNNING);
        return false;
    }
    if (event == PTRACE_EVENT_CLONE || event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_VFORK)
        family_disown_child(tracee, event);
    if (!event && WSTOPSIG(status) <= SIGNAL_MAX &&
        trace(PTRACE_GETSIGINFO, tracee->tid, 0, (uintptr_t)&tracee->siginfo) == 0) {
        tracee_set_place(tracee, PLACE_SIGNAL);
        struct target_event trap = {.kind = EVENT_SIGNAL};
        if (WSTOPSIG(status) == SIGTRAP)
            cpu_explain_trap(tracee, &trap);
    }
    if (event == PTRACE_EVENT_STOP || tracee->place == PLACE_SIGNAL)
        blocking_mend(tracee);
    release(tracee, own_signal(tracee));
    return true;
}

void detach_on_stop(struct tracee *tracee, int status)
{
    if (release_at(tracee, status))
        tracee_forget(tracee);
}

/* One that waits in vfork, for instance, cannot be stopped and so cannot be detached until its child lets it go. */
void detach_thread(struct tracee *tracee)
{
    if (tracee->unborn_child) {
        family_disown_child(tracee, 0);
        tracee_set_place(tracee, PLACE_IN_CALL);
    }
    if (tracee->place != PLACE_RUNNING && release(tracee, tracee->parting_signal))
        return;
    tracee_halt(tracee);
    tracee->journal = journal_hold(journal_of(tracee->process->pid));
    tracee->process = NULL;
}

void detach_process(struct traced_process *process)
{
    detach_undo_traps(process->inherited, process->pid);
    size_t position = 0;
    for (struct tracee *tracee; (tracee = map_next(&process->tracees, &position));)
        detach_thread(tracee);
    process_forget(process);
}

static void give_parting_signal(struct tracee *tracee, int signal)
{
    if (!tracee || signal <= 0 || signal > SIGNAL_MAX)
        return;
    if (tracee->place == PLACE_SIGNAL && !tracee->parting_signal) {
        tracee_exchange_signal(tracee, signal);
        tracee->parting_signal = signal;
    } else {
        tracee_send_parting(tracee, signal);
    }
}

void target_detach(int pid, const struct parting_signal *signals, size_t count)
{
    struct traced_process *process = process_held(pid, NULL);
    if (!process)
        return;
    journal_release(process->inherited);
    process->inherited = NULL;
    /* Control has put pc right for the traps that it has heard of. */
    size_t position = 0;
    for (struct tracee *tracee; (tracee = map_next(&process->tracees, &position));)
        tracee->is_past_trap = false;
    VEC(int) children = {0};
    EVENT_QUEUE_EACH(event, &backend.events)
    {
        struct tracee *tracee = event->pid == pid ? tracee_find(pid, event->tid) : NULL;
        if (tracee && event->kind == EVENT_TRAP)
            tracee->is_past_trap = true;
        if (event->kind == EVENT_SIGNAL)
            give_parting_signal(tracee, event->signal);
        if (event->pid == pid && event->kind == EVENT_FORKED)
            VEC_PUSH(&children, event->child);
    }
    for (size_t i = 0; i < count; i++)
        give_parting_signal(tracee_find(pid, signals[i].tid), signals[i].signal);
    detach_process(process);
    event_queue_drop(&backend.events, pid, 0);
    VEC_EACH (child, &children) {
        struct traced_process *unannounced = process_held(*child, NULL);
        if (unannounced)
            detach_process(unannounced);
    }
    VEC_FREE(&children);
    event_queue_push(&backend.events, (struct target_event){.kind = EVENT_DETACHED, .pid = pid, .tid = pid});
}

/* The crash may have come between a request and our note of it, so the kernel is asked what has become of a thread.
 * False while it runs. *status is 0 if it is where our notes have it. */
static bool find_stop(const struct tracee *tracee, int *status)
{
    siginfo_t info;
    *status = 0;
    int found = trace_poll(tracee->tid, status);
    if (found != 0) {
        *status = found > 0 && WIFSTOPPED(*status) ? *status : SIGKILL;
        return true;
    }
    if (trace(PTRACE_GETSIGINFO, tracee->tid, 0, (uintptr_t)&info) != 0)
        return false;
    bool is_notice = info.si_code == SYSCALL_STOP || (info.si_code > 0xff && (info.si_code & 0xff) == info.si_signo);
    if (tracee->place == PLACE_RUNNING)
        *status = W_STOPCODE(is_notice ? info.si_code : info.si_signo);
    return true;
}

/* Returns whether any thread is still to be released. Marks the others as dying, since nothing may be freed. */
static bool abandon_stopped(void)
{
    bool any_left = false;
    size_t position = 0;
    for (struct tracee *tracee; (tracee = map_next(&backend.tracees, &position));) {
        int status;
        if (!tracee->is_dying && find_stop(tracee, &status)) {
            if (!status)
                release(tracee, own_signal(tracee));
            tracee->is_dying = !WIFSTOPPED(status) || release_at(tracee, status);
        }
        any_left |= !tracee->is_dying;
    }
    return any_left;
}

void target_abandon_all(void)
{
    size_t position = 0;
    for (struct traced_process *process; (process = map_next(&backend.processes, &position));)
        detach_undo_traps(process->inherited, process->pid);
    position = 0;
    for (struct tracee *tracee; (tracee = map_next(&backend.tracees, &position));)
        trace(PTRACE_INTERRUPT, tracee->tid, 0, 0);
    for (int i = 0; i < ABANDON_POLLS && abandon_stopped(); i++)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    /* A child that was just being announced is in none of our notes. This comes last, since finding one allocates. */
    position = 0;
    for (struct traced_process *process; (process = map_next(&backend.processes, &position));)
        family_release_orphans(process);
    family_abandon_newborns();
}
