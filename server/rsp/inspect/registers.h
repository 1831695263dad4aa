/* Registers as the client numbers them. */
#pragma once

#include "rsp/client/client.h"

/* The program's registers, less those that this client cannot be told of. They keep their numbers. */
const struct register_table *client_registers(const struct client *client);

/* A register's number. After a failure, the first register. */
const struct register_info *parse_register(const struct client *client, struct cursor *args);
