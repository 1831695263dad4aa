/* gdb's trace experiment: its tracepoints and state variables, and the frames that a run has collected. It only reads
 * the program. control/tracing.h has threads stop where it needs them. */
#pragma once

#include "expression/capture_code.h"
#include "trace/frames.h"
#include "trace/ring.h"

enum {
    TRACEPOINTS_MAX = 4096,
    TRACE_VARIABLES_MAX = 4096,
    TRACE_DEFINITIONS_SIZE_MAX = 4 << 20, /* of the packets that define a run */
    TRACE_BUFFER_DEFAULT = 5 << 20,
    TRACE_BUFFER_MAX = 256 << 20,
    TRACE_TEXT_MAX = 1024, /* a name or a note */
};

/* The built-in variable that gdb's manual promises: microseconds since 1970. */
#define TRACE_CLOCK_NAME "trace_timestamp"

/* What goes into a frame. */
struct collection {
    uint64_t registers; /* a bit for each that is asked for, and the last for all beyond. A trap collects all or none */
    struct bytecodes expressions;
};

/* One location of what gdb calls a tracepoint. */
struct tracepoint {
    unsigned number;
    uint64_t address;
    bool is_enabled;
    bool is_incomplete; /* more of its actions are on their way */
    uint64_t step_count, pass_count;
    struct bytecode condition; /* empty if it has none */
    struct collection at_hit, at_step;
    bool defines_steps;  /* the actions that come now are for `at_step` */
    uint64_t fast_size;  /* not 0 for `ftrace` */
    VEC(char *) sources; /* kept for the next client: "TYPE:START:LENGTH:HEX" */
    uint64_t hits, bytes_used;
    uint64_t serial; /* changes whenever it is put in or taken out */
};

struct trace_variable {
    unsigned number;
    char *name;
    uint64_t initial_value, value;
    bool is_builtin;
};

enum trace_state {
    TRACE_NOT_RUN,
    TRACE_RUNNING,
    TRACE_STOPPED, /* by the client */
    TRACE_FULL,
    TRACE_DISCONNECTED,
    TRACE_PASSED, /* `last_tracepoint` has reached its pass count */
    TRACE_FAILED, /* at `last_tracepoint`, or at none if that is 0; `failure` says why */
};

struct trace {
    VEC(struct tracepoint *) tracepoints;
    VEC(struct trace_variable) variables;
    size_t definitions_size;

    uint64_t buffer_size;
    bool is_circular, outlives_client;
    char user[TRACE_TEXT_MAX], notes[TRACE_TEXT_MAX], stop_note[TRACE_TEXT_MAX];

    enum trace_state state;
    unsigned last_tracepoint;
    struct error failure;
    uint64_t start_time, stop_time;         /* as TRACE_CLOCK_NAME */
    const struct register_table *registers; /* those of a BLOCK_REGISTERS */
    size_t registers_size;
    uint64_t frame_registers; /* a bit each for pc, sp and fp */
    struct frames frames;
    uint64_t frames_created;
};

struct trace *trace_new(void);
void trace_free(struct trace *trace);

/* Forgets all but the settings and the notes. It must not be running. */
void trace_reset(struct trace *trace);

struct tracepoint *trace_find_tracepoint(const struct trace *trace, uint64_t number, uint64_t address);

/* Frees what it holds, and leaves it with no condition, action or source. */
void tracepoint_clear(struct tracepoint *tracepoint);

struct trace_variable *trace_find_variable(const struct trace *trace, uint64_t number);

/* Takes over the name, also on failure. Replaces any variable of that name or number. */
bool trace_define_variable(struct trace *trace, struct trace_variable variable, struct error *err);

/* For bytecode that runs outside a frame, such as a breakpoint's condition. */
struct bytecode_tracer trace_variables_only(struct trace *trace);

uint64_t trace_variable_value(const struct trace_variable *variable);

void trace_begin_run(struct trace *trace, const struct register_table *registers);

/* Does nothing unless it is running. */
void trace_end_run(struct trace *trace, enum trace_state why, unsigned tracepoint);

/* ---- collect.c. Collecting may end the run. ---- */

/* What the program could collect for itself at this tracepoint. */
struct capture trace_capture_of(const struct trace *trace, const struct tracepoint *tracepoint);

/* Takes in the frames that it has. */
void trace_collect_captures(struct trace *trace, struct ring *captures);

/* These two are for a stopped thread. The first returns how many steps of the thread are now to be collected. */
uint64_t trace_collect_hit(struct trace *trace, struct tracepoint *tracepoint, const struct program *program,
                           uint64_t tid);
void trace_collect_step(struct trace *trace, struct tracepoint *tracepoint, const struct program *program, uint64_t tid,
                        bool is_last);
