/* Wording a stop for the client. */
#pragma once

#include "rsp/client/client.h"

/* Appends the stop reply: T, W, X, w or N. */
void stop_reply_put(struct client *client, const struct stop *stop, struct buf *out);

/* What the client was last told of a stopped thread, or else a plain halt. */
struct stop stop_of_thread(const struct thread *thread);

/* Appends a thread's id and why it stopped to an open JSON object, as lldb's thread lists have them. */
void stop_put_json(const struct client *client, const struct thread *thread, struct buf *json);

/* Appends a thread's name as a terminal may show it, and gives the rest of its description. */
struct thread_info thread_put_name(const struct thread *thread, struct buf *out);
