/* Closes the gap between what is wanted of each thread and what it is doing. Nothing here waits. */
#include "control/internal.h"

/* Rounds of one pump. A hot conditional breakpoint never runs out of work, and must not starve ^C. */
enum {
    PUMP_ROUNDS = 64
};

bool bring_to_rest(struct process *process)
{
    if (process->state->halt_sent)
        return process_is_stopped(process);
    /* Even if no known thread runs, there may be unknown ones. Their events come in the next round. */
    target_halt_process(process->pid);
    process->state->halt_sent = true;
    process->control->unsettled = true;
    return false;
}

static bool bring_space_to_rest(const struct space *space)
{
    bool quiet = true;
    VEC_EACH (user, &space->users)
        quiet = ((*user)->phase >= PHASE_RELEASED || bring_to_rest(*user)) && quiet;
    return quiet;
}

static bool wants_to_run(const struct thread *thread)
{
    return (thread->want == WANT_CONTINUE || thread->want == WANT_STEP) && thread->process->phase == PHASE_LIVE &&
           !thread->state->pending.count && !thread_waits_for_vfork(thread);
}

/* `reporting` holds back all but the threads that must leave a breakpoint first. */
static bool may_start(const struct thread *thread, bool reporting)
{
    return thread_is_at_rest(thread) && wants_to_run(thread) &&
           (!reporting || !process_is_visible(thread->process) || thread->state->must_leave_breakpoint);
}

static void resume(struct thread *thread, struct resume how)
{
    struct process *process = thread->process;
    struct thread_state *state = thread->state;
    if (how.signal)
        VEC_REMOVE(&state->signals, 0);
    patching_before_resume(thread, how);
    if (how.step)
        step_note_start(thread);
    thread_flush(thread);
    /* The kernel will not show a thread that waits in vfork, though a report may come meanwhile. */
    bool enters_vfork = state->motion == MOTION_STOPPED_AT_VFORK;
    if (enters_vfork) {
        thread_general(thread, NULL);
        thread_vector(thread, NULL);
    } else {
        thread_forget_registers(thread);
    }
    target_resume(process->pid, thread->tid, how);
    state->motion = enters_vfork ? MOTION_IN_VFORK : MOTION_RUNNING;
    state->request_is_fresh = false;
    process->state->halt_sent = false;
    process->control->unsettled = true;
}

/* Resumes a thread, unless it has to step in place first and is not `alone`: then it becomes the exclusive thread. */
static void start(struct thread *thread, bool alone)
{
    struct process *process = thread->process;
    struct thread_state *state = thread->state;
    struct resume how = {
        .step = thread->want == WANT_STEP || state->must_leave_breakpoint,
        .catch_syscalls = process->state->catches_syscalls,
        .job_control = process->control->policy.keeps_job_control || !state->request_is_fresh,
        .signal = state->signals.count ? state->signals.items[0].number : 0,
    };
    thread_update_slots(thread);

    /* A handler must see the true pc, so a signal goes first. The thread comes back to the breakpoint, already judged.
     */
    struct site *site = how.signal ? NULL : judged_site(thread);
    if (!site) {
        judged_leave(thread, how.signal != 0);
        if (how.step)
            step_plan(thread, &how);
        resume(thread, how);
        return;
    }
    enum step_over_start outcome = step_over_begin(thread, site, alone, &how);
    if (outcome == STEP_OVER_NEEDS_QUIET) {
        process->state->space->exclusive_thread = thread;
        process->control->unsettled = true;
    } else if (outcome == STEP_OVER_EMULATED && how.step) {
        state->must_leave_breakpoint = false;
        finish_step(thread);
        process->control->unsettled = true;
    } else {
        resume(thread, how);
    }
}

static void advance_exclusive_thread(struct space *space, bool reporting)
{
    struct thread *thread = space->exclusive_thread;
    if (!thread_is_at_rest(thread))
        return;
    if (may_start(thread, reporting) && !bring_space_to_rest(space))
        return;
    if (may_start(thread, reporting))
        start(thread, true);
    if (thread->state->step_over.way != OVER_IN_PLACE) {
        space->exclusive_thread = NULL;
        thread->process->control->unsettled = true;
    }
}

static bool needs_halt(const struct thread *thread)
{
    const struct thread_state *state = thread->state;
    if (state->motion != MOTION_RUNNING || state->step_over.way == OVER_IN_PLACE)
        return false;
    return !wants_to_run(thread) || state->signals.count ||
           state->debug_version != thread->process->state->debug_version;
}

static void run_threads(struct process *process, bool reporting)
{
    struct space *space = process->state->space;
    if (space->exclusive_thread && space->exclusive_thread->process == process)
        advance_exclusive_thread(space, reporting);
    /* Those on breakpoints go first: if one needs quiet, the rest are spared a resume and a halt. */
    VEC_EACH (thread, &process->threads) {
        if (!space->exclusive_thread && (*thread)->state->judged.count && may_start(*thread, reporting))
            start(*thread, false);
    }
    VEC_EACH (thread, &process->threads) {
        if (!space->exclusive_thread && may_start(*thread, reporting))
            start(*thread, false);
    }
    if (!process->state->halt_sent)
        target_commit(process->pid);

    VEC_EACH (thread, &process->threads) {
        if (!process->state->halt_sent && needs_halt(*thread)) {
            target_halt_thread(process->pid, (*thread)->tid);
            (*thread)->state->motion = MOTION_HALTING;
            process->control->unsettled = true;
        }
    }
}

static bool has_breakpoints_to_leave(const struct process *process)
{
    VEC_EACH (thread, &process->threads) {
        if ((*thread)->state->must_leave_breakpoint && wants_to_run(*thread))
            return true;
    }
    return false;
}

static void settle(struct control *control)
{
    for (size_t i = 0; i < control->processes.count; i++) {
        struct process *process = control->processes.items[i];
        advance_release(process);
        VEC_EACH (thread, &process->threads) {
            if ((*thread)->want != WANT_STOP)
                drop_stale_stops(*thread);
        }
    }
    if (control->policy.non_stop)
        report_non_stop(control);

    bool reporting = !control->policy.non_stop && report_is_due(control);
    bool quiet = true;
    VEC_EACH (entry, &control->processes) {
        struct process *process = *entry;
        if (process->phase != PHASE_LIVE)
            continue;
        if (process->state->arriving)
            process->state->arriving = !bring_to_rest(process);
        if (reporting && process_is_visible(process))
            quiet = !has_breakpoints_to_leave(process) && bring_to_rest(process) && quiet;
        run_threads(process, reporting);
    }
    if (reporting && quiet)
        report_all_stop(control);
}

bool control_pump(struct control *control)
{
    for (int round = 0; round < PUMP_ROUNDS; round++) {
        take_events(control);
        control->unsettled = false;
        settle(control);
        if (!control->unsettled)
            return false;
    }
    return true;
}
