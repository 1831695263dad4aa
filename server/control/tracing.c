/* Has threads stop at tracepoints, and after each step that `while-stepping` asks for, unseen by the client. */
#include "control/tracing.h"

#include "control/internal.h"

/* Of one thread. It takes a loop with fewer instructions than steps to have more than one under way. */
enum {
    TRACED_STEPS_MAX = 256
};

struct trace *control_trace(struct control *control)
{
    if (!control->trace)
        control->trace = trace_new();
    return control->trace;
}

static bool is_running(const struct control *control)
{
    return control->traced && control->trace->state == TRACE_RUNNING;
}

static void clear_up_if_ended(struct control *control)
{
    if (!control->traced || is_running(control))
        return;
    sites_remove(control->traced, ACTION_TRACE, control->traced);
    VEC_EACH (thread, &control->traced->threads)
        VEC_FREE(&(*thread)->state->traced_steps);
}

struct trace *tracing_catch_up(struct control *control)
{
    if (is_running(control)) {
        trace_collect_captures(control->trace, &control->traced->state->space->captures);
        clear_up_if_ended(control);
    }
    return control_trace(control);
}

void tracing_stop(struct control *control, enum trace_state why)
{
    tracing_catch_up(control);
    if (!is_running(control))
        return;
    trace_end_run(control->trace, why, 0);
    clear_up_if_ended(control);
}

/* gdb does not say whether it is Thumb code, and the wrong trap would kill the program. */
static bool find_trap_kind(struct process *process, uint64_t address, unsigned *kind, struct error *err)
{
    if (process->arch->mode_bits) {
        struct module *module = modules_find(program_modules(&process->program), address);
        const struct image_symbol *symbol = module ? module_symbol_at(module, address) : NULL;
        if (!symbol)
            return fail(err, ERROR_NOT_FOUND, "no symbol on the device says whether %#llx is ARM or Thumb code",
                        (unsigned long long)address);
        address |= symbol->is_thumb;
    }
    *kind = arch_trap_kind(process->arch, &process->program.memory, address);
    return true;
}

bool tracing_update(struct control *control, struct tracepoint *tracepoint, struct error *err)
{
    struct process *process = control->traced;
    tracing_catch_up(control);
    if (!is_running(control))
        return true;
    tracepoint->serial = ++control->clock;
    uint64_t address = arch_code_address(process->arch, tracepoint->address);
    struct site *site = site_find(process, address);
    for (size_t i = site ? site->actions.count : 0; i-- > 0;) {
        if (site->actions.items[i].tracepoint == tracepoint) {
            site_remove(process, site, &site->actions.items[i]);
            break;
        }
    }
    if (!tracepoint->is_enabled)
        return true;
    unsigned kind;
    return (find_trap_kind(process, address, &kind, err) &&
            site_add(process, address, kind, (struct action){ACTION_TRACE, process, .tracepoint = tracepoint}, err)) ||
           fail(err, err->kind, "tracepoint %u: %s", tracepoint->number, err->text);
}

bool tracing_start(struct process *process, const struct register_table *registers, struct error *err)
{
    struct control *control = process->control;
    struct trace *trace = control_trace(control);
    tracing_stop(control, TRACE_STOPPED);
    control->traced = process;
    trace_begin_run(trace, registers);
    VEC_EACH (tracepoint, &trace->tracepoints) {
        if (!tracing_update(control, *tracepoint, err)) {
            trace->failure = *err;
            tracing_stop(control, TRACE_FAILED);
            return false;
        }
    }
    return true;
}

void tracing_on_hit(struct thread *thread, uint64_t address)
{
    struct process *process = thread->process;
    struct trace *trace = process->control->trace;
    const struct site *site = site_find(process, address);
    if (process != process->control->traced || !site_action(site, ACTION_TRACE))
        return;
    trace_collect_captures(trace, &process->state->space->captures);
    VEC_EACH (action, &site->actions) {
        struct tracepoint *tracepoint = action->tracepoint;
        uint64_t steps = tracepoint ? trace_collect_hit(trace, tracepoint, &process->program, thread->tid) : 0;
        if (steps && thread->state->traced_steps.count < TRACED_STEPS_MAX) {
            VEC_PUSH(&thread->state->traced_steps, (struct traced_steps){tracepoint, steps});
        } else if (steps && trace->state == TRACE_RUNNING) {
            error_set(&trace->failure, ERROR_LIMIT, "a thread is stepping for %d hits at once", TRACED_STEPS_MAX);
            trace_end_run(trace, TRACE_FAILED, tracepoint->number);
        }
    }
    clear_up_if_ended(process->control);
}

void tracing_on_step(struct thread *thread)
{
    struct process *process = thread->process;
    struct thread_state *state = thread->state;
    size_t kept = 0;
    if (!state->traced_steps.count)
        return;
    state->has_made_traced_step = true;
    trace_collect_captures(process->control->trace, &process->state->space->captures);
    VEC_EACH (steps, &state->traced_steps) {
        trace_collect_step(process->control->trace, steps->tracepoint, &process->program, thread->tid, !--steps->left);
        if (steps->left)
            state->traced_steps.items[kept++] = *steps;
    }
    state->traced_steps.count = kept;
    clear_up_if_ended(process->control);
}

void tracing_forget(struct process *process)
{
    struct control *control = process->control;
    if (control->traced != process)
        return;
    if (is_running(control))
        error_set(&control->trace->failure, ERROR_NOT_FOUND, "the program has exited, or executed another");
    trace_end_run(control->trace, TRACE_FAILED, 0);
    control->traced = NULL;
}

bool tracing_goes_on_alone(struct process *process)
{
    struct control *control = process->control;
    if (control->traced == process && !control->trace->outlives_client)
        tracing_stop(control, TRACE_DISCONNECTED);
    return control->traced == process && is_running(control);
}

bool tracing_awaits_client(const struct control *control)
{
    return is_running(control) && control->trace->outlives_client;
}
