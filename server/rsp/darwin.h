/* The packets of Apple's debugserver that only make sense for a Darwin target. Elsewhere they are unsupported. */
#pragma once

#include "rsp/packets.h"

extern const struct packet darwin_image_packets[], darwin_thread_packets[];

/* Append a thread's dispatch queue, if it is on one: as keys of a stop reply, or as members of an open JSON object. */
void darwin_put_queue_keys(struct process *process, const struct thread_info *info, struct buf *out);
void darwin_put_queue_json(struct process *process, const struct thread_info *info, struct buf *json);

/* For both files of handlers. lldb probes for a JSON packet by sending it with nothing after the colon. Returns
 * whether that has been answered, or the target is not Darwin, so that the handler has nothing left to do. */
bool darwin_answers_probe(struct client *client, struct cursor *args);
