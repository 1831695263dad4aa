/* Judging a thread that has reached a site. Only that thread is stopped meanwhile. */
#include <stdio.h>

#include "control/internal.h"
#include "control/tracing.h"
#include "trace/recording.h"

static bool evaluate(struct thread *thread, const struct site *site, const struct bytecode *code, uint64_t *result,
                     struct error *err)
{
    struct process *process = thread->process;
    const struct control_listener *listener = &process->control->listener;
    struct buf output = {0};
    struct bytecode_tracer tracer = trace_variables_only(control_trace(process->control));
    struct bytecode_scope scope = {
        .program = &process->program,
        .hits = site_filter(site) ? site_filter(site)->last_hit : 0,
        .tid = thread->tid,
        .output = &output,
        .tracer = &tracer,
    };
    bool ran = bytecode_run(code, &scope, result, err);
    if (output.len && listener->print)
        listener->print(listener->context, (const char *)output.data, output.len);
    buf_free(&output);
    return ran;
}

static void note_failure(struct stop *stop, const char *what, const struct error *err)
{
    snprintf(stop->note, sizeof stop->note, "the %s at %#llx cannot be evaluated: %.180s", what,
             (unsigned long long)stop->address, err->text);
}

/* One that cannot be evaluated counts as true, so that the user gets to see why. */
static bool holds(struct thread *thread, const struct site *site, const struct bytecode *condition, struct stop *stop)
{
    struct error err;
    uint64_t value;
    if (evaluate(thread, site, condition, &value, &err))
        return value != 0;
    note_failure(stop, "condition", &err);
    return true;
}

static bool breakpoint_stops(struct thread *thread, const struct site *site, enum action_kind kind, bool is_repeat,
                             struct stop *stop)
{
    const struct action *breakpoint = site_action(site, kind);
    if (!breakpoint)
        return false;
    bool counts = !breakpoint->conditions.list.count;
    VEC_EACH (condition, &breakpoint->conditions.list)
        counts = counts || holds(thread, site, condition, stop);
    if (!counts || !breakpoint->commands.list.count || stop->note[0])
        return counts;
    if (is_repeat)
        return false;
    VEC_EACH (command, &breakpoint->commands.list) {
        struct error err;
        uint64_t ignored;
        if (!evaluate(thread, site, command, &ignored, &err)) {
            note_failure(stop, "command", &err);
            return true;
        }
    }
    return false;
}

static enum stop_kind judge_for_client(struct thread *thread, struct site *site, uint64_t number, struct stop *stop)
{
    bool is_repeat = judged_here(thread);
    struct filter *filter = site_filter(site);
    if (filter && (filter->stands_alone || site_action(site, ACTIONS_REPORTING))) {
        if (!is_repeat)
            filter->last_hit = number ? number : filter_count_hit(thread->process, filter);
        struct error err;
        if (!untyped_check(&filter->untyped, &thread->process->program.memory, &err))
            note_failure(stop, "condition", &err);
        else if (!holds(thread, site, &filter->code, stop))
            return STOP_NONE;
        if (filter->stands_alone && !stop->note[0])
            snprintf(stop->note, sizeof stop->note, "the condition at %#llx holds at hit %llu: %.160s",
                     (unsigned long long)site->address, (unsigned long long)filter->last_hit, filter->text);
        if (filter->stands_alone)
            return STOP_HOOK;
    }
    if (breakpoint_stops(thread, site, ACTION_REPORT, is_repeat, stop))
        return STOP_BREAKPOINT;
    return breakpoint_stops(thread, site, ACTION_REPORT_HARDWARE, is_repeat, stop) ? STOP_HW_BREAKPOINT : STOP_NONE;
}

/* A hook may add and remove hooks, so they are run from a copy. Returns whether any asked for a stop. */
static bool run_hooks(struct thread *thread, const struct site *site)
{
    VEC(struct hook) hooks = {0};
    uint64_t address = site->address;
    VEC_EACH (action, &site->actions) {
        if (action->kind == ACTION_HOOK && action->owner == thread->process)
            VEC_PUSH(&hooks, action->hook);
    }
    bool stops = false;
    VEC_EACH (hook, &hooks) {
        struct stop stop = {.kind = STOP_HOOK, .pid = thread->process->pid, .tid = thread->tid, .address = address};
        if (hook->hit(hook->context, thread, &stop)) {
            stop_pend(thread, stop);
            stops = true;
        }
    }
    VEC_FREE(&hooks);
    return stops;
}

void judge_hit(struct thread *thread, uint64_t address, uint64_t number)
{
    /* A hit that the client has had, and has let the thread come back to, is reported again but has no other effect. */
    bool is_new = !judged_here(thread);
    bool reported = is_new && run_hooks(thread, site_find(thread->process, address));
    if (!thread_is_at(thread, address))
        return;
    const struct action *record = site_action(site_find(thread->process, address), ACTION_RECORD);
    if (is_new && record && record->owner == thread->process)
        recording_add_hit(record->recording, &thread->process->program, thread->tid);
    if (is_new)
        tracing_on_hit(thread, address);
    struct stop stop = {.address = address};
    if (process_is_attended(thread->process))
        stop.kind = judge_for_client(thread, site_find(thread->process, address), number, &stop);
    if (stop.kind != STOP_NONE)
        stop_pend(thread, stop);
    judged_note(thread, address, reported || stop.kind != STOP_NONE);
}
