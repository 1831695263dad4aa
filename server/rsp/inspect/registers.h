/* Registers as the client numbers them. */
#pragma once

#include "rsp/client/client.h"

/* The program's registers, less those that this client cannot be told of. They keep their numbers. */
const struct register_table *client_registers(const struct client *client);

/* A register's number. After a failure, the first register. */
const struct register_info *parse_register(const struct client *client, struct cursor *args);

/* Appends a register's element of target.xml, as lldb wants it. False past the last, which may lie beyond the table. */
bool lldb_register_put_xml(const struct client *client, size_t number, struct buf *out);
