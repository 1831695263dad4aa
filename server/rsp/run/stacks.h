/* The stacks that lldb is sent before it asks, since a round trip costs more than a few kilobytes.
 *
 * Where such a block overlaps a read of over 512 bytes, a write drops only one of the two from lldb's cache, and the
 * other goes stale. So a block ends with a frame, and the thread that stopped, which people read and write, gets none.
 */
#pragma once

#include "rsp/client/client.h"

/* The bytes of stack that each thread may bring in the thread list that is about to be made. It is 0 when the user
 * is unlikely to look at the other threads, so that steps and false conditions stay cheap. */
size_t stacks_plan_list(struct client *client, const struct process *process);

/* Appends "memory", with what a backtrace of the thread reads, to an open JSON object. */
void stacks_put_json(struct thread *thread, size_t budget, struct buf *json);
