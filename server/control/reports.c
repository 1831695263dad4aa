/* Pending stops: which still hold, and which one the client hears of next. */
#include "control/internal.h"

void stop_pend(struct thread *thread, struct stop stop)
{
    struct process *process = thread->process;
    if (!process_is_attended(process))
        return;
    stop.pid = process->pid;
    stop.tid = thread->tid;
    stop.time = ++process->control->clock;
    VEC_PUSH(&thread->state->pending, stop);
}

void report_now(struct control *control, const struct stop *stop)
{
    control->unsettled = true;
    control->listener.report(control->listener.context, stop);
}

struct process *stop_child(const struct control *control, const struct stop *stop)
{
    return stop->child ? process_with_pid(control, stop->child) : NULL;
}

static bool still_holds(struct thread *thread, const struct stop *stop)
{
    const struct process *process = thread->process;
    switch (stop->kind) {
    case STOP_BREAKPOINT:
    case STOP_HW_BREAKPOINT:
        return breakpoint_is_set(process, stop->address) && thread_is_at(thread, stop->address);
    case STOP_STEPPED:
        return thread_step_ends_at(thread, stop->address) && thread_is_at(thread, stop->address);
    case STOP_WATCHPOINT:
        return watchpoint_is_set(process, &stop->watch);
    case STOP_SYSCALL_ENTRY:
    case STOP_SYSCALL_RETURN:
        return process->state->catches_syscalls;
    case STOP_THREAD_BORN:
        return process->control->policy.hears_thread_events;
    default:
        return true;
    }
}

/* Only for a thread that the client has resumed: gdb takes all its breakpoints out at a stop, and puts them back. */
void drop_stale_stops(struct thread *thread)
{
    struct thread_state *state = thread->state;
    for (size_t i = state->pending.count; i-- > 0;) {
        if (still_holds(thread, &state->pending.items[i]))
            continue;
        bool stepped = state->pending.items[i].stepped;
        VEC_REMOVE(&state->pending, i);
        if (stepped)
            finish_step(thread);
    }
    if (!state->pending.count && !thread_is_running(thread) && thread->want >= WANT_HALT)
        stop_pend(thread, (struct stop){.kind = thread->want == WANT_HALT ? STOP_HALTED : STOP_INTERRUPTED});
}

/* lldb takes its breakpoints out for the length of a vfork, and would miss the other threads' hits. */
bool thread_waits_for_vfork(const struct thread *thread)
{
    const struct thread *vfork_parent = thread->process->state->vfork_parent;
    return vfork_parent && vfork_parent != thread && vfork_parent->want != WANT_STOP;
}

static const struct stop *reportable_stop(const struct thread *thread)
{
    bool reportable = thread->state->pending.count && thread->want != WANT_STOP && !thread_waits_for_vfork(thread);
    return reportable ? &thread->state->pending.items[0] : NULL;
}

static enum pause pause_for(enum stop_kind kind)
{
    switch (kind) {
    case STOP_BREAKPOINT:
    case STOP_HW_BREAKPOINT:
    case STOP_WATCHPOINT:
    case STOP_HOOK:
    case STOP_LIBRARIES:
        return PAUSE_FOR_BREAKPOINT;
    case STOP_FORK:
    case STOP_VFORK:
    case STOP_VFORK_DONE:
    case STOP_EXEC:
    case STOP_SYSCALL_ENTRY:
    case STOP_SYSCALL_RETURN:
    case STOP_THREAD_BORN:
    case STOP_THREAD_GONE:
    case STOP_EXITED:
        return PAUSE_UNSEEN;
    default:
        return PAUSE_FOR_USER;
    }
}

/* Moves a thread's first pending stop to where the client can read it. */
static void publish(struct thread *thread)
{
    struct process *process = thread->process;
    thread->last_stop = thread->state->pending.items[0];
    VEC_REMOVE(&thread->state->pending, 0);
    thread->want = WANT_STOP;

    const struct stop *stop = &thread->last_stop;
    struct process *child = stop_child(process->control, stop);
    if (child) {
        child->state->visibility = VISIBLE;
        child->state->pause = PAUSE_UNSEEN;
    }
    process->state->pause = pause_for(stop->kind);
    if (process->state->note && !stop->note[0]) {
        copy_text(thread->last_stop.note, sizeof stop->note, process->state->note);
        process->state->note = NULL;
    }
    if (stop->kind == STOP_VFORK && process->control->policy.hears_all_threads)
        process->state->vfork_parent = thread;
    if (stop->kind == STOP_VFORK_DONE && process->state->vfork_parent == thread)
        process->state->vfork_parent = NULL;
}

static void report_oldest_end(struct control *control)
{
    struct stop stop = control->unreported_ends.items[0];
    VEC_REMOVE(&control->unreported_ends, 0);
    report_now(control, &stop);
}

void report_non_stop(struct control *control)
{
    for (size_t p = 0; p < control->processes.count; p++) {
        struct process *process = control->processes.items[p];
        for (size_t t = 0; process_is_visible(process) && t < process->threads.count; t++) {
            struct thread *thread = process->threads.items[t];
            if (!reportable_stop(thread))
                continue;
            publish(thread);
            control->interrupted &= thread->last_stop.kind != STOP_INTERRUPTED;
            report_now(control, &thread->last_stop);
        }
    }
    while (control->unreported_ends.count)
        report_oldest_end(control);
}

static struct thread *find_thread_in(const struct process *process, bool (*visit)(struct thread *thread))
{
    VEC_EACH (thread, &process->threads) {
        if (process_is_visible(process) && visit(*thread))
            return *thread;
    }
    return NULL;
}

/* Calls `visit` for each thread that the client can see, until it returns true, and returns that thread. */
static struct thread *find_thread(const struct control *control, bool (*visit)(struct thread *thread))
{
    struct thread *thread = NULL;
    for (size_t i = 0; !thread && i < control->processes.count; i++)
        thread = find_thread_in(control->processes.items[i], visit);
    return thread;
}

/* As under gdbserver, ^C is for the program that the client started or attached to last. */
static struct thread *find_thread_to_interrupt(const struct control *control, bool (*suits)(struct thread *thread))
{
    const struct process *latest = process_with_pid(control, control->latest_pid);
    struct thread *thread = latest ? find_thread_in(latest, suits) : NULL;
    return thread ? thread : find_thread(control, suits);
}

static bool is_resumed(struct thread *thread)
{
    return thread->want != WANT_STOP;
}

static bool has_report(struct thread *thread)
{
    return reportable_stop(thread) != NULL;
}

/* The cache cannot tell whether a thread has been killed since it stopped. */
static bool is_alive(struct thread *thread)
{
    union general_regs regs;
    return !thread_is_at_rest(thread) || target_get_general(thread->process->pid, thread->tid, &regs, NULL);
}

static bool is_resumed_and_alive(struct thread *thread)
{
    return is_resumed(thread) && is_alive(thread);
}

static bool is_resumed_and_stoppable(struct thread *thread)
{
    return is_resumed_and_alive(thread) && thread->state->motion != MOTION_STUCK;
}

static bool is_being_interrupted(struct thread *thread)
{
    return thread->want == WANT_INTERRUPT;
}

static bool runs_on(struct thread *thread)
{
    return (thread->want == WANT_CONTINUE || thread->want == WANT_STEP) && !thread->state->pending.count;
}

void aim_interrupt(struct control *control)
{
    if (!control->interrupted || find_thread(control, is_being_interrupted))
        return;
    struct thread *thread = find_thread_to_interrupt(control, runs_on);
    if (thread)
        thread->want = WANT_INTERRUPT;
}

static void hold(struct process *process, enum pause pause)
{
    if (!process_is_visible(process))
        return;
    VEC_EACH (thread, &process->threads) {
        if (is_resumed(*thread))
            process->state->pause = pause;
        (*thread)->want = WANT_STOP;
    }
}

bool control_is_running(const struct control *control)
{
    return find_thread(control, is_resumed) != NULL;
}

bool control_has_live_thread(const struct control *control)
{
    return find_thread(control, is_alive) != NULL;
}

bool report_is_due(struct control *control)
{
    if (!control->awaiting)
        return false;
    if (control->unreported_ends.count || find_thread(control, has_report))
        return true;
    /* A process with no thread alive is about to report its exit, and that is the better answer. */
    return (control->interrupted || !control_is_running(control)) && control_has_live_thread(control);
}

/* Lower goes first. A stepping thread does, so that the others cannot starve it. */
static int rank(const struct thread *thread)
{
    enum stop_kind kind = reportable_stop(thread)->kind;
    if (thread->process->control->policy.hears_all_threads && kind == STOP_VFORK)
        return 3;
    /* gdb reads watched values afresh at its library breakpoint, and would then see no change to report. */
    if (thread->want != WANT_STEP)
        return kind == STOP_WATCHPOINT ? 1 : 2;
    return 0;
}

static struct thread *choose_thread(const struct control *control)
{
    struct thread *best = NULL;
    VEC_EACH (process, &control->processes) {
        VEC_EACH (entry, &(*process)->threads) {
            struct thread *thread = *entry;
            if (!process_is_visible(*process) || !has_report(thread))
                continue;
            if (!best || rank(thread) < rank(best) ||
                (rank(thread) == rank(best) && reportable_stop(thread)->time < reportable_stop(best)->time))
                best = thread;
        }
    }
    return best;
}

/* A client that takes standing on a breakpoint for hitting it must not find a thread there whose condition is false.
 * So the thread is judged now, and steps off if it is not to stop. Returns whether the report has to wait. */
static bool clear_breakpoints_of_bystanders(struct process *process, bool judge_all)
{
    bool waits = false;
    VEC_EACH (entry, &process->threads) {
        struct thread *thread = *entry;
        uint64_t pc;
        if (!is_resumed(thread) || thread->state->pending.count || !thread_is_at_rest(thread) ||
            thread_waits_for_vfork(thread) || !thread_pc(thread, &pc))
            continue;
        if (!breakpoint_is_set(process, pc) || !(site_filter(site_find(process, pc)) || judge_all))
            continue;
        /* A signal that is waiting takes the thread to its handler first. */
        if (!thread->state->signals.count && !judged_site(thread))
            judge_hit(thread, pc, 0);
        thread->state->must_leave_breakpoint = thread->state->signals.count || judged_site(thread);
        waits = waits || thread->state->must_leave_breakpoint || thread->state->pending.count;
    }
    return waits;
}

static bool publish_alongside(struct thread *thread)
{
    const struct stop *stop = reportable_stop(thread);
    if (stop && stop->kind != STOP_VFORK && stop->kind != STOP_FORK)
        publish(thread);
    return false;
}

/* The thread to name when nothing happened to any, or null if the report needs none. */
static struct thread *pend_plain_stop(struct control *control)
{
    if (!control->interrupted && control->policy.hears_no_resumed) {
        VEC_PUSH(&control->unreported_ends, (struct stop){.kind = STOP_NO_RESUMED});
        return NULL;
    }
    struct thread *thread = find_thread_to_interrupt(control, is_resumed_and_stoppable);
    if (!thread)
        thread = find_thread(control, is_resumed_and_alive);
    if (!thread)
        thread = find_thread(control, is_alive);
    if (!thread)
        return NULL;
    stop_pend(thread, (struct stop){.kind = control->interrupted ? STOP_INTERRUPTED : STOP_HALTED});
    /* A thread that was not resumed may have older stops, which stay pending behind this one. */
    struct stop plain = thread->state->pending.items[--thread->state->pending.count];
    VEC_INSERT(&thread->state->pending, 0, plain);
    return thread;
}

void report_all_stop(struct control *control)
{
    const struct control_policy *policy = &control->policy;
    struct thread *chosen = control->unreported_ends.count ? NULL : choose_thread(control);
    bool is_vfork = chosen && reportable_stop(chosen)->kind == STOP_VFORK;
    VEC_EACH (process, &control->processes) {
        if (policy->hears_all_threads && process_is_visible(*process) &&
            clear_breakpoints_of_bystanders(*process, is_vfork)) {
            control->unsettled = true;
            return;
        }
    }
    if (!chosen && !control->unreported_ends.count)
        chosen = pend_plain_stop(control);
    if (!chosen && !control->unreported_ends.count)
        return;

    if (chosen) {
        publish(chosen);
        if (control->interrupted && policy->keeps_late_interrupt && chosen->last_stop.kind == STOP_STEPPED &&
            !chosen->state->recovery.client_step)
            chosen->last_stop.kind = STOP_INTERRUPTED;
        if (policy->hears_all_threads && !is_vfork)
            find_thread(control, publish_alongside);
    }
    if (!policy->keeps_late_interrupt || !chosen || chosen->last_stop.kind == STOP_INTERRUPTED)
        control->interrupted = false;
    enum pause pause = pause_for(chosen ? chosen->last_stop.kind : control->unreported_ends.items[0].kind);
    VEC_EACH (process, &control->processes)
        hold(*process, pause);
    control->awaiting = control->stop_shown = false;
    if (chosen)
        report_now(control, &chosen->last_stop);
    else
        report_oldest_end(control);
}
