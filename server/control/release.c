/* Letting go without harm: kill, detach, a lost client, and rspd's own crash. */
#include "control/internal.h"
#include "control/tracing.h"

void control_kill(struct process *process)
{
    if (process->phase == PHASE_KILLED)
        return;
    process->phase = PHASE_KILLED;
    target_kill(process->pid);
    VEC_EACH (thread, &process->threads) {
        VEC_EACH (stop, &(*thread)->state->pending) {
            struct process *child = stop_child(process->control, stop);
            if (child)
                control_kill(child);
        }
    }
}

/* Signals that the client was told of and left undelivered become pending again. A fault needs no help to recur. */
static void recall_reported_signal(struct thread *thread)
{
    const struct stop *stop = &thread->last_stop;
    if (stop->kind == STOP_SIGNAL && !stop->is_fault && stop->signal != SIGNAL_TRAP &&
        !thread->process->control->policy.withheld[stop->signal])
        VEC_PUSH(&thread->state->pending, *stop);
    thread->last_stop.kind = STOP_NONE;
}

/* Empties the pending stops of all that concerned the client alone. Signals stay if `keep_signals`, and otherwise are
 * queued for the program. */
static void dissolve_stops(struct thread *thread, bool keep_signals)
{
    struct thread_state *state = thread->state;
    size_t kept = 0;
    /* The next client is told of a signal that the thread is stopped at, as the last one was. */
    const struct stop *last = &thread->last_stop;
    if (!keep_signals || last->kind != STOP_SIGNAL || thread->process->control->policy.withheld[last->signal])
        recall_reported_signal(thread);
    VEC_EACH (stop, &state->pending) {
        struct process *child = stop_child(thread->process->control, stop);
        if (child)
            release_child(child);
        if (stop->kind != STOP_SIGNAL || stop->is_fault)
            continue;
        if (keep_signals)
            state->pending.items[kept++] = *stop;
        else
            VEC_PUSH(&state->signals, (struct queued_signal){stop->signal, .is_unseen = true});
    }
    state->pending.count = kept;
    state->must_leave_breakpoint = false;
}

static void run_freely(struct process *process)
{
    process->state->vfork_parent = NULL;
    process->state->arriving = false;
    VEC_EACH (thread, &process->threads) {
        dissolve_stops(*thread, false);
        (*thread)->want = WANT_CONTINUE;
    }
}

void release_child(struct process *child)
{
    child->state->visibility = LET_GO;
    child->state->catches_syscalls = false;
    child->control->unsettled = true;
    watchpoints_clear_all(child);
    run_freely(child);
}

void control_detach(struct process *process)
{
    if (process == process->control->traced)
        tracing_stop(process->control, TRACE_DISCONNECTED);
    if (process->phase == PHASE_LIVE)
        process->phase = PHASE_DETACHING;
    process->state->detaches_when_started = true;
}

static bool waits_in_vfork(const struct process *process)
{
    VEC_EACH (thread, &process->threads) {
        if ((*thread)->state->motion == MOTION_IN_VFORK)
            return true;
    }
    return false;
}

static bool is_last_in_space(const struct process *process)
{
    VEC_EACH (user, &process->state->space->users) {
        if (*user != process && (*user)->phase < PHASE_RELEASED)
            return false;
    }
    return true;
}

static void undo_patches(const struct process *process, enum undo_scope scope)
{
    struct writable_memory memory = journal_raw_memory(process->pid);
    journal_undo(journal_of(process->pid), &memory, scope, journal_now());
}

static void detach_now(struct process *process)
{
    VEC(struct parting_signal) parting = {0};
    bool is_any_in_copy = false; /* a stuck one, which may wake after rspd has gone */
    VEC_EACH (thread, &process->threads) {
        calls_abandon(*thread);
        sequence_give_up(*thread);
        is_any_in_copy = is_any_in_copy || (*thread)->state->step_over.way == OVER_BY_COPY;
    }
    sites_remove(process, ACTIONS_OF_CLIENT, process);
    if (is_last_in_space(process)) {
        undo_patches(process, is_any_in_copy ? UNDO_TRAPS : UNDO_ALL);
        patching_release(process);
    }
    VEC_EACH (thread, &process->threads) {
        thread_flush(*thread);
        VEC_EACH (signal, &(*thread)->state->signals)
            VEC_PUSH(&parting, (struct parting_signal){(*thread)->tid, signal->number});
    }
    process->phase = PHASE_RELEASED;
    process->control->unsettled = true;
    target_detach(process->pid, parting.items, parting.count);
    VEC_FREE(&parting);
}

static void report_detach(const struct process *process)
{
    report_now(process->control, &(struct stop){.kind = STOP_DETACHED, .pid = process->pid, .answers_request = true});
}

void advance_release(struct process *process)
{
    if (process->state->owes_detach_report)
        report_detach(process);
    process->state->owes_detach_report = false;
    bool is_let_go = process->phase == PHASE_LIVE && process->state->visibility == LET_GO;
    if (process->phase != PHASE_DETACHING && !is_let_go)
        return;
    /* While it shares memory with a process that is being debugged, it would die at that one's breakpoints. So it is
     * only hidden, and we step it past them. */
    if (space_is_seen_elsewhere(process)) {
        if (is_let_go)
            return;
        process->phase = PHASE_LIVE;
        release_child(process);
        report_detach(process);
        return;
    }
    process->phase = PHASE_DETACHING;
    VEC_EACH (thread, &process->threads)
        dissolve_stops(*thread, false);
    if (bring_to_rest(process) && !waits_in_vfork(process))
        detach_now(process);
}

static bool is_held_at_breakpoint(const struct thread *thread)
{
    switch (thread->last_stop.kind) {
    case STOP_BREAKPOINT:
    case STOP_HW_BREAKPOINT:
    case STOP_WATCHPOINT:
    case STOP_HOOK:
    case STOP_LIBRARIES:
        return true;
    case STOP_STEPPED:
        /* Clients get past their own breakpoints with a step that the user never sees. */
        return thread->state->request_leaves_hit && !thread->process->control->stop_shown;
    default:
        return false;
    }
}

static void lose_client(struct process *process)
{
    enum pause pause = process->state->pause;
    bool runs = pause == PAUSE_UNSEEN || (pause == PAUSE_FOR_BREAKPOINT && !process->launched);
    process->state->pause = PAUSE_FOR_USER;
    VEC_EACH (thread, &process->threads)
        runs = runs || (*thread)->want != WANT_STOP || (!process->launched && is_held_at_breakpoint(*thread));
    sites_remove(process, ACTIONS_OF_CLIENT, process);
    watchpoints_clear_all(process);
    process_catch_syscalls(process, false, NULL, 0);
    program_forget(&process->program);
    VEC_FREE(&process->state->allocations);
    process->state->vfork_parent = NULL;
    VEC_EACH (thread, &process->threads) {
        VEC_FREE(&(*thread)->state->recovery.saved);
        client_step_finish(*thread);
        calls_orphan(*thread);
        if (runs)
            calls_undo_writes(*thread);
        else
            dissolve_stops(*thread, true);
    }
    if (runs)
        run_freely(process);
}

void control_leave(struct process *process)
{
    if (!tracing_goes_on_alone(process)) {
        control_detach(process);
        return;
    }
    lose_client(process);
    run_freely(process);
    process->launched = false;
    process->state->visibility = LEFT_TRACING;
    process->state->owes_detach_report = true;
}

void control_client_lost(struct control *control)
{
    VEC_EACH (process, &control->processes) {
        if ((*process)->state->visibility == LEFT_TRACING)
            (*process)->state->visibility = VISIBLE;
        if (!process_is_visible(*process))
            continue;
        tracing_goes_on_alone(*process);
        lose_client(*process);
    }
    control->policy = (struct control_policy){0};
    control->unattended = true;
    control->awaiting = control->interrupted = false;
    control->unreported_ends.count = 0;
}

void control_client_arrived(struct control *control)
{
    control->unattended = false;
    VEC_EACH (entry, &control->processes) {
        struct process *process = *entry;
        if (!process_is_visible(process))
            continue;
        process->state->arriving = true;
        VEC_EACH (thread, &process->threads) {
            if ((*thread)->want != WANT_STOP)
                process->state->pause = PAUSE_UNSEEN;
            (*thread)->want = WANT_STOP;
        }
    }
}

bool control_is_ready(const struct control *control)
{
    VEC_EACH (process, &control->processes) {
        if ((*process)->phase == PHASE_STARTING || (process_is_visible(*process) && (*process)->state->arriving))
            return false;
    }
    return true;
}

bool control_has_unfinished_calls(const struct control *control)
{
    VEC_EACH (process, &control->processes) {
        VEC_EACH (thread, &(*process)->threads) {
            if (!(*process)->launched && calls_are_unfinished(*thread))
                return true;
        }
    }
    return false;
}

void control_release_all(struct control *control)
{
    VEC_EACH (entry, &control->processes) {
        struct process *process = *entry;
        if (process->launched && process->state->visibility == VISIBLE && process->phase <= PHASE_LIVE) {
            control_kill(process);
        } else if (process->phase <= PHASE_LIVE) {
            VEC_EACH (thread, &process->threads)
                calls_undo_writes(*thread);
            control_detach(process);
        }
    }
}

/* Our data may be damaged, so this allocates nothing and takes no events. The scratch area stays, since threads may be
 * running in it. */
void control_rescue(struct control *control)
{
    VEC_EACH (entry, &control->processes) {
        struct process *process = *entry;
        if (process->launched && process->state->visibility == VISIBLE) {
            target_kill(process->pid);
            continue;
        }
        undo_patches(process, UNDO_TRAPS);
        VEC_EACH (thread, &process->threads) {
            const struct thread_state *state = (*thread)->state;
            sequence_give_up(*thread);
            if (thread_is_at_rest(*thread) && state->recovery.checkpoints.count)
                thread_put_registers(*thread, &state->recovery.checkpoints.items[0].regs, NULL);
            else if (thread_is_at_rest(*thread))
                thread_flush(*thread);
        }
    }
    target_abandon_all();
}
