#include "trace/trace.h"

#include <sys/time.h>

static uint64_t microseconds(void)
{
    struct timeval now;
    gettimeofday(&now, NULL);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_usec;
}

static void collection_clear(struct collection *collection)
{
    collection->registers = 0;
    bytecodes_free(&collection->expressions);
}

void tracepoint_clear(struct tracepoint *tracepoint)
{
    free(tracepoint->condition.bytes);
    tracepoint->condition = (struct bytecode){0};
    collection_clear(&tracepoint->at_hit);
    collection_clear(&tracepoint->at_step);
    VEC_EACH (source, &tracepoint->sources)
        free(*source);
    VEC_FREE(&tracepoint->sources);
}

static void free_contents(struct trace *trace)
{
    VEC_EACH (tracepoint, &trace->tracepoints) {
        tracepoint_clear(*tracepoint);
        free(*tracepoint);
    }
    VEC_EACH (variable, &trace->variables)
        free(variable->name);
    VEC_FREE(&trace->tracepoints);
    VEC_FREE(&trace->variables);
    frames_free(&trace->frames);
}

void trace_reset(struct trace *trace)
{
    free_contents(trace);
    trace->state = TRACE_NOT_RUN;
    trace->definitions_size = 0;
    trace->frames_created = trace->start_time = trace->stop_time = 0;
    trace_define_variable(trace, (struct trace_variable){1, xstrdup(TRACE_CLOCK_NAME), .is_builtin = true}, NULL);
}

struct trace *trace_new(void)
{
    struct trace *trace = xcalloc(1, sizeof *trace);
    trace->buffer_size = TRACE_BUFFER_DEFAULT;
    trace_reset(trace);
    return trace;
}

void trace_free(struct trace *trace)
{
    if (trace)
        free_contents(trace);
    free(trace);
}

struct tracepoint *trace_find_tracepoint(const struct trace *trace, uint64_t number, uint64_t address)
{
    VEC_EACH (tracepoint, &trace->tracepoints) {
        if ((*tracepoint)->number == number && (*tracepoint)->address == address)
            return *tracepoint;
    }
    return NULL;
}

struct trace_variable *trace_find_variable(const struct trace *trace, uint64_t number)
{
    VEC_EACH (variable, &trace->variables) {
        if (variable->number == number)
            return variable;
    }
    return NULL;
}

bool trace_define_variable(struct trace *trace, struct trace_variable variable, struct error *err)
{
    for (size_t i = trace->variables.count; i-- > 0;) {
        struct trace_variable *other = &trace->variables.items[i];
        if (other->number == variable.number || (variable.name[0] && strcmp(other->name, variable.name) == 0)) {
            free(other->name);
            VEC_REMOVE(&trace->variables, i);
        }
    }
    if (trace->variables.count == TRACE_VARIABLES_MAX) {
        free(variable.name);
        return fail(err, ERROR_LIMIT, "a trace takes at most %d state variables", TRACE_VARIABLES_MAX);
    }
    variable.value = variable.initial_value;
    VEC_PUSH(&trace->variables, variable);
    return true;
}

uint64_t trace_variable_value(const struct trace_variable *variable)
{
    return variable->is_builtin && strcmp(variable->name, TRACE_CLOCK_NAME) == 0 ? microseconds() : variable->value;
}

static uint64_t *find_value(void *trace, uint64_t number)
{
    struct trace_variable *variable = trace_find_variable(trace, number);
    if (!variable)
        return NULL;
    variable->value = trace_variable_value(variable);
    return &variable->value;
}

struct bytecode_tracer trace_variables_only(struct trace *trace)
{
    return (struct bytecode_tracer){.variable = find_value, .variables = trace};
}

void trace_begin_run(struct trace *trace, const struct register_table *registers)
{
    frames_free(&trace->frames);
    VEC_EACH (tracepoint, &trace->tracepoints)
        (*tracepoint)->hits = (*tracepoint)->bytes_used = 0;
    trace->state = TRACE_RUNNING;
    trace->start_time = microseconds();
    trace->frames_created = trace->stop_time = 0;
    trace->registers = registers;
    trace->registers_size = 0;
    for (size_t i = 0; i < registers->count; i++)
        trace->registers_size += registers->registers[i].size;
    trace->frame_registers = 0;
    for (const char *const *role = (const char *const[]){"pc", "sp", "fp", NULL}; *role; role++)
        trace->frame_registers |= UINT64_C(1) << register_named(registers, *role);
}

void trace_end_run(struct trace *trace, enum trace_state why, unsigned tracepoint)
{
    if (trace->state != TRACE_RUNNING)
        return;
    trace->state = why;
    trace->last_tracepoint = tracepoint;
    trace->stop_time = microseconds();
}
