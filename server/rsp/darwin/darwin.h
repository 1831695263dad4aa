/* The packets of Apple's debugserver that only make sense for a Darwin target. Elsewhere they are unsupported. */
#pragma once

#include "rsp/client/packets.h"

/* Append a thread's dispatch queue, if it is on one: as keys of a stop reply, or as members of an open JSON object. */
void darwin_put_queue_keys(struct program *program, const struct thread_info *info, struct buf *out);
void darwin_put_queue_json(struct program *program, const struct thread_info *info, struct buf *json);

/* For both files of handlers: answers a packet that asks in JSON about the current process, or lldb's probe for it. */
typedef bool darwin_json_writer(struct program *program, struct json request, struct buf *json, struct error *err);
bool darwin_answer_json(struct client *client, struct cursor *args, darwin_json_writer *write, struct error *err);
