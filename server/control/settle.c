/* Closes the gap between what is wanted of each thread and what it is doing. Nothing here waits. */
#include "control/internal.h"

/* Rounds of one pump. A hot conditional breakpoint never runs out of work, and must not starve ^C. */
enum {
    PUMP_ROUNDS = 64
};

static void await_halt(struct thread *thread)
{
    struct thread_state *state = thread->state;
    if (state->motion == MOTION_RUNNING || state->motion == MOTION_IN_VFORK)
        state->awaited_since_ms = now_ms();
    if (state->motion == MOTION_RUNNING)
        state->motion = MOTION_HALTING;
    thread->process->control->unsettled = true;
}

static void halt(struct thread *thread)
{
    target_halt_thread(thread->process->pid, thread->tid);
    await_halt(thread);
}

bool bring_to_rest(struct process *process)
{
    if (process->state->halt_sent)
        return process_is_stopped(process);
    /* Even if no known thread runs, there may be unknown ones. Their events come in the next round. */
    target_halt_process(process->pid);
    VEC_EACH (thread, &process->threads)
        await_halt(*thread);
    process->state->halt_sent = true;
    process->control->unsettled = true;
    return false;
}

static bool waits_in_followed_syscall(const struct thread *thread)
{
    return thread->state->motion == MOTION_RUNNING && thread->state->syscall == SYSCALL_FOLLOWED;
}

/* For a step in place. A thread that will stop as its system call returns is left in it: a halt would restart the call,
 * and if that has a breakpoint too, the two threads would take turns for ever. */
static bool hold_back(struct process *process)
{
    bool spares_any = false;
    VEC_EACH (thread, &process->threads)
        spares_any = spares_any || waits_in_followed_syscall(*thread);
    if (!spares_any)
        return bring_to_rest(process);
    bool quiet = true;
    VEC_EACH (thread, &process->threads) {
        if (waits_in_followed_syscall(*thread))
            continue;
        if ((*thread)->state->motion == MOTION_RUNNING)
            halt(*thread);
        quiet = quiet && !thread_is_running(*thread);
    }
    return quiet;
}

static bool bring_space_to_rest(const struct space *space)
{
    bool quiet = true;
    VEC_EACH (user, &space->users)
        quiet = ((*user)->phase >= PHASE_RELEASED || hold_back(*user)) && quiet;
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
    judged_watch(thread, &how);
    bool is_followed = state->syscall == SYSCALL_AT_ENTRY && how.catch_syscalls && !how.step;
    state->syscall = is_followed ? SYSCALL_FOLLOWED : SYSCALL_UNSEEN;
    state->resumed_at = journal_now();
    if (process->state->space->exclusive_thread == thread || state->motion == MOTION_STOPPED_AT_VFORK)
        state->awaited_since_ms = now_ms();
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
    state->request_is_fresh = state->has_made_traced_step = false;
    process->state->halt_sent = false;
    process->control->unsettled = true;
}

static void await_quiet(struct thread *thread)
{
    thread->process->state->space->exclusive_thread = thread;
    thread->process->control->unsettled = true;
}

/* Resumes a thread, unless it has to step in place first and is not `alone`: then it becomes the exclusive thread. */
static void start(struct thread *thread, bool alone)
{
    struct process *process = thread->process;
    struct thread_state *state = thread->state;
    /* From here a signal would reach its handler after the call, unseen. A halt follows, and it is given there. */
    bool defers_signal = state->syscall == SYSCALL_AT_ENTRY && state->judged.count;
    struct resume how = {
        .step = thread_is_stepped(thread) || state->must_leave_breakpoint,
        .catch_syscalls = process->state->catches_syscalls,
        .job_control = process->control->policy.keeps_job_control || !state->request_is_fresh,
        .signal = state->signals.count && !defers_signal ? state->signals.items[0].number : 0,
    };
    thread_update_slots(thread);

    /* A handler must see the true pc, so a signal goes first. The thread comes back to the breakpoint, already judged.
     */
    if (how.signal)
        sequence_give_up(thread);
    struct site *site = how.signal ? NULL : judged_site(thread);
    struct restartable_sequence sequence;
    enum sequence_place place = how.signal ? NOT_IN_SEQUENCE : sequence_locate(thread, site, &sequence);
    if (place == AT_SEQUENCE_START && !alone) {
        await_quiet(thread);
        return;
    }
    if (place == AT_SEQUENCE_START)
        sequence_begin(thread, &sequence);
    how.step |= state->sequence.marker != 0;
    if (!site || place == IN_BROKEN_SEQUENCE) {
        judged_leave(thread, &how, site != NULL);
        if (how.step)
            step_plan(thread, &how);
        resume(thread, how);
        return;
    }
    enum step_over_start outcome = step_over_begin(thread, site, alone, &how);
    if (outcome == STEP_OVER_NEEDS_QUIET) {
        await_quiet(thread);
    } else if (outcome == STEP_OVER_EMULATED && how.step) {
        state->must_leave_breakpoint = false;
        sequence_follow(thread);
        tracing_on_step(thread);
        finish_step(thread);
        process->control->unsettled = true;
    } else {
        resume(thread, how);
    }
}

static bool any_may_start(const struct space *space, bool reporting)
{
    VEC_EACH (user, &space->users) {
        VEC_EACH (thread, &(*user)->threads) {
            if (may_start(*thread, reporting))
                return true;
        }
    }
    return false;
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
    else if (any_may_start(space, reporting))
        sequence_give_up(thread);
    if (thread->state->step_over.way != OVER_IN_PLACE && !thread->state->sequence.marker) {
        space->exclusive_thread = NULL;
        thread->process->control->unsettled = true;
    }
}

static bool needs_halt(const struct thread *thread)
{
    const struct thread_state *state = thread->state;
    if (state->motion != MOTION_RUNNING || state->step_over.way >= OVER_IN_PLACE)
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
        if (!process->state->halt_sent && needs_halt(*thread))
            halt(*thread);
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
    if (control->policy.non_stop)
        aim_interrupt(control);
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
        if (!control->unsettled || round == PUMP_ROUNDS - 1)
            stuck_check(control);
        if (!control->unsettled)
            return false;
    }
    return true;
}
