/* Registers as the client numbers them. */
#pragma once

#include "rsp/client/client.h"

/* The process's registers, less those that this client cannot be told of. They keep their numbers. */
const struct register_table *client_registers(const struct client *client, const struct process *process);

/* Appends the reply to `g`. */
bool registers_put_all(const struct client *client, struct thread *thread, struct buf *out, struct error *err);
