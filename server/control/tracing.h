/* Runs of gdb's trace experiment. There is one experiment, which outlasts its client, and a run is of one process. */
#pragma once

#include "control/control.h"
#include "trace/trace.h"

struct trace *control_trace(struct control *control);

/* The same, with the frames that the program has collected for itself. */
struct trace *tracing_catch_up(struct control *control);

/* `registers` are those that a frame is to have. A run that is under way gives way. */
bool tracing_start(struct process *process, const struct register_table *registers, struct error *err);
void tracing_stop(struct control *control, enum trace_state why);

/* After a tracepoint has been defined, enabled or disabled. */
bool tracing_update(struct control *control, struct tracepoint *tracepoint, struct error *err);

/* Whether a trace is running for a client that means to come back for its frames. */
bool tracing_awaits_client(const struct control *control);
