/* Births, execs and deaths, put into the order that target.h promises. */
#include <errno.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "target/linux/cpu.h"
#include "target/linux/proc.h"
#include "target/linux/waiting.h"

#define FIRST_STOP_PATIENCE_MS 500

/* A child's first stop and its parent's event come in either order. This is whichever has come. */
struct newborn {
    int tid;
    enum {
        NEWBORN_STOPPED,  /* its parent has yet to tell of it */
        NEWBORN_EXPECTED, /* by `parent` */
        NEWBORN_DISOWNED, /* to be released when it stops */
    } state;
    int parent;
};

static void announce_child(struct tracee *parent, int tid);

static void keep_newborn(struct newborn newborn)
{
    struct newborn *kept = xcalloc(1, sizeof *kept);
    *kept = newborn;
    free(map_remove(&backend.newborns, newborn.tid));
    map_put(&backend.newborns, newborn.tid, kept);
}

/* Forgets a newborn, and returns the thread that is waiting for it. */
static struct tracee *take_parent(int tid)
{
    struct newborn *newborn = map_remove(&backend.newborns, tid);
    struct tracee *parent = newborn ? map_get(&backend.tracees, newborn->parent) : NULL;
    free(newborn);
    return parent && parent->unborn_child == tid && !parent->is_dying ? parent : NULL;
}

static void lose_newborn(int tid)
{
    struct tracee *parent = take_parent(tid);
    if (parent)
        announce_child(parent, 0);
}

void family_note_newborn(int tid, int status)
{
    if (status_event(status) == PTRACE_EVENT_EXIT) {
        lose_newborn(tid);
        trace(PTRACE_CONT, tid, 0, 0);
        return;
    }
    const struct newborn *known = map_get(&backend.newborns, tid);
    bool is_disowned = known && known->state == NEWBORN_DISOWNED;
    struct tracee *parent = take_parent(tid);
    if (parent)
        announce_child(parent, tid);
    else if (is_disowned)
        trace(PTRACE_DETACH, tid, 0, 0);
    else
        keep_newborn((struct newborn){tid, NEWBORN_STOPPED, 0});
}

static void disown(int tid, const struct journal *parents)
{
    detach_undo_traps(parents, tid);
    const struct newborn *newborn = map_get(&backend.newborns, tid);
    if (newborn && newborn->state == NEWBORN_STOPPED) {
        free(map_remove(&backend.newborns, tid));
        trace(PTRACE_DETACH, tid, 0, 0);
    } else {
        keep_newborn((struct newborn){tid, NEWBORN_DISOWNED, 0});
    }
}

static bool disown_if_orphan(int pid, void *context)
{
    const struct traced_process *parent = context;
    int its_parent, tracer;
    if (!map_get(&backend.tracees, pid) && !process_held(pid, NULL) && proc_parents(pid, &its_parent, &tracer) &&
        tracer == getpid() && (its_parent == parent->pid || !process_held(its_parent, NULL)))
        disown(pid, journal_of(parent->pid));
    return true;
}

/* A child is never announced if its parent is killed in the middle of the fork, as by another thread's exit or exec.
 * It may not have stopped yet either, so only a search finds it. */
void family_release_orphans(struct traced_process *parent)
{
    proc_each(0, disown_if_orphan, parent);
}

void family_abandon_newborns(void)
{
    uint64_t deadline = now_ms() + FIRST_STOP_PATIENCE_MS;
    size_t position = 0;
    int status;
    for (const struct newborn *newborn; (newborn = map_next(&backend.newborns, &position));) {
        if (trace(PTRACE_DETACH, newborn->tid, 0, 0) != 0 && wait_until(newborn->tid, deadline, &status) > 0)
            trace(PTRACE_DETACH, newborn->tid, 0, 0);
    }
}

/* 0 if the parent has been killed, for the message is then its status. */
static int child_of(const struct tracee *parent, int event)
{
    unsigned long child = 0;
    siginfo_t stop;
    bool is_still_there = trace(PTRACE_GETEVENTMSG, parent->tid, 0, (uintptr_t)&child) == 0 &&
                          trace(PTRACE_GETSIGINFO, parent->tid, 0, (uintptr_t)&stop) == 0 &&
                          is_event_stop(&stop, event);
    return is_still_there ? (int)child : 0;
}

void family_disown_child(struct tracee *parent, int event)
{
    int child = parent->unborn_child ? parent->unborn_child : child_of(parent, event);
    parent->unborn_child = 0;
    if (child)
        disown(child, parent->process ? journal_of(parent->process->pid) : parent->journal);
}

/* Its breakpoints could not be removed otherwise. */
static void open_undumpable_memory(struct traced_process *child)
{
    int pid = child->pid;
    if (!borrow_set_dumpable(tracee_find(pid, pid), true))
        return;
    process_open_memory(child);
    borrow_set_dumpable(tracee_find(pid, pid), false);
}

static uint64_t clone_flags(struct tracee *parent, bool is_vfork)
{
    const union general_regs *regs = tracee_regs(parent);
    struct system_call call = regs ? call_as_native(parent, cpu_system_call(regs)) : (struct system_call){.number = -1};
    uint64_t flags = is_vfork ? CLONE_VM : 0;
    if (call.number == SYS_clone)
        flags = call.args[0];
    else if (call.number == SYS_clone3)
        target_read(parent->process->pid, call.args[0], &flags, sizeof flags);
    return flags;
}

/* The kind of ptrace event follows from the child's exit signal, and does not say whether it is a thread. Any child
 * that goes on in the same memory meets the same breakpoints, so it is shown as one. */
static void announce_child(struct tracee *parent, int tid)
{
    bool is_vfork = parent->child_is_vforked;
    parent->unborn_child = 0;
    tracee_set_place(parent, is_vfork ? PLACE_IN_VFORK : PLACE_IN_CALL);
    if (!tid) {
        tracee_proceed(parent, 0);
        return;
    }
    uint64_t flags = clone_flags(parent, is_vfork);
    bool is_thread = syscall(SYS_tgkill, parent->group, tid, 0) == 0 || errno == EPERM;
    if (is_thread || ((flags & CLONE_VM) && !is_vfork)) {
        struct tracee *thread = tracee_add(parent->process, tid);
        thread->group = is_thread ? parent->group : tid;
        parent->process->has_sharers |= !is_thread;
        tracee_set_place(thread, PLACE_HALTED);
        tracee_report(thread, (struct target_event){.kind = EVENT_THREAD_BORN});
        tracee_proceed(parent, 0);
        return;
    }

    struct traced_process *child = process_add(tid);
    child->inherited = journal_hold(journal_of(parent->process->pid));
    child->was_launched = parent->process->was_launched;
    tracee_set_place(tracee_add(child, tid), PLACE_HALTED);
    process_open_memory(child);
    tracee_report(parent,
                  (struct target_event){
                      .kind = EVENT_FORKED, .child = tid, .is_vfork = is_vfork, .shares_memory = flags & CLONE_VM});
    if (child->memory_fd < 0)
        open_undumpable_memory(child);
}

void family_on_child(struct tracee *parent, int event)
{
    int tid = child_of(parent, event), status = 0;
    if (!tid)
        return;
    parent->unborn_child = tid;
    parent->child_is_vforked = event == PTRACE_EVENT_VFORK;
    bool has_stopped = map_get(&backend.newborns, tid);
    keep_newborn((struct newborn){tid, NEWBORN_EXPECTED, parent->tid});
    int found = has_stopped ? 0 : trace_poll(tid, &status);
    if (found > 0)
        events_handle_status(tid, status);
    else if (found < 0)
        lose_newborn(tid); /* killed, and reaped already */
    else if (has_stopped)
        announce_child(take_parent(tid), tid);
}

/* The threads that made these stops are dead, and nothing more can be learnt of them. */
static void drop_queued_stops(int pid)
{
    struct event_queue kept = {0};
    for (struct target_event event; event_queue_pop(&backend.events, &event);) {
        enum event_kind kind = event.kind;
        if (event.pid != pid || kind == EVENT_STARTED || kind == EVENT_THREAD_BORN || kind == EVENT_THREAD_GONE ||
            kind == EVENT_FORKED || kind == EVENT_VFORK_DONE || kind == EVENT_EXECED)
            event_queue_push(&kept, event);
    }
    event_queue_free(&backend.events);
    backend.events = kept;
}

/* They keep the old memory, so they are no longer part of this process. */
static void release_sharers(struct traced_process *process)
{
    size_t position = 0;
    for (struct tracee *tracee; (tracee = map_next(&process->tracees, &position));) {
        if (tracee->group == process->pid)
            continue;
        detach_undo_traps(journal_of(process->pid), tracee->tid);
        detach_thread(tracee);
    }
    process->has_sharers = false;
}

void family_on_exec(struct traced_process *process)
{
    unsigned long former_tid = 0;
    trace(PTRACE_GETEVENTMSG, process->pid, 0, (uintptr_t)&former_tid);
    const struct tracee *former = tracee_find(process->pid, former_tid);
    long traced_call = former ? former->traced_call : -1;

    release_sharers(process);
    process_forget_threads(process);
    process->traces_leader = true;
    struct tracee *tracee = tracee_add(process, process->pid);
    tracee->traced_call = traced_call;
    tracee_set_place(tracee, PLACE_IN_CALL);
    if (process->is_starting) {
        tracee->halt_wanted = process->execs_to_skip == 0;
        process->execs_to_skip -= process->execs_to_skip > 0;
        tracee_proceed(tracee, 0);
        return;
    }
    enum cpu former_cpu = process->cpu;
    process_open_memory(process);
    /* The kernel has given the call the number that it has for the new program. */
    if (traced_call >= 0 && process->cpu != former_cpu && tracee_regs(tracee))
        tracee->traced_call = cpu_system_call(&tracee->regs).number;
    drop_queued_stops(process->pid);
    if (process->has_had_threads)
        family_release_orphans(process);
    process->exec_is_queued = true;
    tracee_report(tracee, (struct target_event){.kind = EVENT_EXECED, .former_tid = former_tid});
}

/* Otherwise the process is ending, or another thread is in exec, and one event will tell of all the deaths. */
static bool exits_alone(struct tracee *tracee, int status)
{
    if (WIFSIGNALED(status))
        return WTERMSIG(status) == SIGSYS; /* a seccomp filter can kill one thread */
    const union general_regs *regs = tracee_regs(tracee);
    return regs && call_as_native(tracee, cpu_system_call(regs)).number == SYS_exit;
}

/* This stop is the only news of a leader that leaves first: it cannot be reaped until the others have been. */
void family_on_exiting(struct tracee *tracee)
{
    tracee_set_place(tracee, PLACE_IN_CALL);
    unsigned long message = 0;
    trace(PTRACE_GETEVENTMSG, tracee->tid, 0, (uintptr_t)&message);
    int status = (int)message;
    struct traced_process *process = tracee->process;
    bool leaves_others =
        (process->has_sharers || exits_alone(tracee, status)) && (process->tracees.count > 1 || process->is_starting);

    /* We may detach from the others and exit before it is gone, and PTRACE_O_EXITKILL would then take them all. */
    if (leaves_others && process->was_launched)
        trace(PTRACE_SETOPTIONS, tracee->tid, 0, 0);
    trace(PTRACE_CONT, tracee->tid, 0, 0);
    tracee_set_place(tracee, PLACE_RUNNING);
    tracee->is_dying = true;
    if (!leaves_others)
        return;
    if (!process->is_starting)
        tracee_report(tracee, (struct target_event){.kind = EVENT_THREAD_GONE, .status = WEXITSTATUS(status)});
    tracee_forget(tracee);
}

static void end_process(struct traced_process *process, int status)
{
    struct target_event event = {.kind = EVENT_EXITED, .pid = process->pid, .tid = process->pid};
    if (process->was_reaped)
        status = process->exit_status;
    if (WIFSIGNALED(status))
        event.signal = WTERMSIG(status);
    else
        event.status = WEXITSTATUS(status);
    drop_queued_stops(process->pid);
    event_queue_push(&backend.events, event);
    if (process->has_had_threads || event.signal)
        family_release_orphans(process);
    process_forget(process);
}

/* For a thread that has died, or left in some other way, without family_on_exiting having told of it. */
static void lose_thread(struct tracee *tracee, int status)
{
    struct traced_process *process = tracee->process;
    if (process && process->has_sharers && process->tracees.count > 1)
        tracee_report(tracee, (struct target_event){.kind = EVENT_THREAD_GONE, .status = WEXITSTATUS(status)});
    tracee_forget(tracee);

    /* Without a leader to wait for, the last thread's death is the process's. It cannot be making way for an exec,
     * since the thread that called that would still be here. */
    if (process && !process->traces_leader && !process->is_starting && process->tracees.count == 0)
        end_process(process, status);
}

void family_on_sharers_exec(struct tracee *tracee)
{
    trace(PTRACE_DETACH, tracee->tid, 0, 0);
    lose_thread(tracee, 0);
}

void family_on_reaped(int tid, int status)
{
    lose_newborn(tid);
    struct traced_process *process = process_held(tid, NULL);
    struct tracee *tracee = map_get(&backend.tracees, tid);
    if (process && (!process->has_sharers || process->tracees.count == (tracee ? 1U : 0U))) {
        end_process(process, status);
        return;
    }
    if (process) {
        process->traces_leader = false;
        process->was_reaped = true;
        process->exit_status = status;
    }
    if (tracee)
        lose_thread(tracee, status);
}

bool target_watch_descendants(int pid UNUSED,
                              void (*on_crash)(void *context, const struct target_event *crash, const uint64_t *tids,
                                               size_t count) UNUSED,
                              void *context UNUSED, struct error *err)
{
    return fail(err, ERROR_UNSUPPORTED, "on Linux, descendants come as fork events");
}
