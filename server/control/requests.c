/* What a client can ask of run control. Each request only records a wish; settle.c carries it out. */
#include "control/internal.h"
#include "trace/trace.h"

/* Signals that wait for one thread. Only a client that never lets the thread run can reach this. */
enum {
    SIGNALS_QUEUED_MAX = 1024
};

void control_open(struct control *control, struct control_listener listener)
{
    *control = (struct control){.listener = listener};
}

void control_close(struct control *control)
{
    while (control->processes.count) {
        struct process *process = control->processes.items[0];
        step_overs_forget(process);
        process_free(process);
    }
    VEC_FREE(&control->processes);
    VEC_FREE(&control->unreported_ends);
    trace_free(control->trace);
    control->trace = NULL;
}

static bool make_room(struct control *control, struct error *err)
{
    /* A wait or a ^C for a process that has since gone must not apply to the new one. */
    if (!control_is_running(control))
        control->awaiting = control->interrupted = false;
    if (control->processes.count >= PROCESSES_MAX)
        return fail(err, ERROR_LIMIT, "rspd already holds %d processes", PROCESSES_MAX);
    return true;
}

bool control_launch(struct control *control, const struct launch *launch, int *pid, struct error *err)
{
    if (!make_room(control, err) || !target_launch(launch, pid, err))
        return false;
    process_new(control, *pid, NULL, false)->launched = true;
    control->latest_pid = *pid;
    return true;
}

bool control_attach(struct control *control, int pid, struct error *err)
{
    if (process_with_pid(control, pid))
        return fail(err, ERROR_BUSY, "rspd is already attached to process %d", pid);
    if (!make_room(control, err) || !target_attach(pid, err))
        return false;
    process_new(control, pid, NULL, false);
    control->latest_pid = pid;
    return true;
}

/* A step that went into a handler unannounced would mislead the client, which may be stepping past a breakpoint. */
static void reveal_signals(struct thread *thread)
{
    struct thread_state *state = thread->state;
    size_t kept = 0;
    VEC_EACH (signal, &state->signals) {
        if (signal->is_unseen)
            stop_pend(thread, (struct stop){.kind = STOP_SIGNAL, .signal = signal->number});
        else
            state->signals.items[kept++] = *signal;
    }
    state->signals.count = kept;
}

void control_run(struct thread *thread, struct run_request request)
{
    struct thread_state *state = thread->state;
    thread->want = request.want;
    if (request.want != WANT_CONTINUE && request.want != WANT_STEP)
        return;
    enum stop_kind last = thread->last_stop.kind;
    state->request_leaves_hit = request.want == WANT_STEP && request.range_start == request.range_end &&
                                (last == STOP_BREAKPOINT || last == STOP_HW_BREAKPOINT || last == STOP_WATCHPOINT);
    thread->last_stop.kind = STOP_NONE;
    state->request_is_fresh = true;
    state->request = request;
    if (request.want == WANT_STEP)
        reveal_signals(thread);
    if (request.signal && state->signals.count < SIGNALS_QUEUED_MAX)
        VEC_PUSH(&state->signals, (struct queued_signal){.number = request.signal});
    calls_note_resume(thread);
}

void control_await(struct control *control)
{
    control->awaiting = !control->policy.non_stop;
}

void control_interrupt(struct control *control)
{
    bool is_running = control->policy.non_stop ? control_is_running(control) : control->awaiting;
    control->interrupted = is_running || control->policy.keeps_late_interrupt;
}

void control_client_paused(struct control *control)
{
    if (control->interrupted && !control->awaiting && !control_is_running(control))
        control->interrupted = false;
}

void control_stop_shown(struct control *control)
{
    if (control->awaiting)
        return;
    control->stop_shown = true;
    VEC_EACH (process, &control->processes) {
        if ((*process)->state->pause == PAUSE_UNSEEN)
            (*process)->state->pause = PAUSE_FOR_USER;
    }
}

bool control_has_unreported_end(const struct control *control)
{
    return control->unreported_ends.count > 0;
}

bool control_take_exit(struct control *control, int pid, struct stop *stop)
{
    for (size_t i = 0; i < control->unreported_ends.count; i++) {
        if (control->unreported_ends.items[i].kind == STOP_EXITED &&
            (pid <= 0 || control->unreported_ends.items[i].pid == pid)) {
            *stop = control->unreported_ends.items[i];
            VEC_REMOVE(&control->unreported_ends, i);
            return true;
        }
    }
    return false;
}

void control_scan_threads(struct control *control)
{
    if (target_host()->announces_threads)
        return;
    VEC_EACH (process, &control->processes) {
        if (process_is_visible(*process) && !(*process)->state->halt_sent)
            target_scan_threads((*process)->pid);
    }
    take_events(control);
}

bool control_needs_scans(const struct control *control)
{
    if (control->awaits_thread)
        return true;
    if (target_host()->announces_threads || control->unattended || !control_is_running(control))
        return false;
    VEC_EACH (process, &control->processes) {
        VEC_EACH (thread, &(*process)->threads) {
            if ((*thread)->want != WANT_CONTINUE || control->policy.hears_thread_events)
                return true;
        }
    }
    return false;
}

bool control_ignore_exceptions(uint32_t mask, struct error *err)
{
    return target_ignore_exceptions(mask, err);
}

void process_catch_syscalls(struct process *process, bool enabled, const int *numbers, size_t count)
{
    struct process_state *state = process->state;
    /* A running thread has to be stopped and resumed to take the change, as it is for new debug slots. */
    if (enabled && !state->catches_syscalls)
        state->debug_version = ++process->control->clock;
    state->catches_syscalls = enabled;
    state->syscalls.count = 0;
    for (size_t i = 0; i < count; i++)
        VEC_PUSH(&state->syscalls, numbers[i]);
}
