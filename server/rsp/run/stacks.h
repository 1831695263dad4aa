/* Memory that lldb is sent before it asks, since a round trip costs more than a few kilobytes. */
#pragma once

#include "rsp/client/client.h"

/* Appends `memory:` fields for what a step needs: the top of the stack and the code at pc. */
void stacks_put_stop_fields(struct thread *thread, struct buf *out);

/* The bytes of stack that each thread may bring in the thread list that is about to be made. It is 0 when the user
 * is unlikely to look at the other threads, so that steps and false conditions stay cheap. */
size_t stacks_plan_list(struct client *client, const struct process *process);

/* Appends "memory", with what a backtrace of the thread reads, to an open JSON object. */
void stacks_put_json(struct thread *thread, size_t budget, struct buf *json);
