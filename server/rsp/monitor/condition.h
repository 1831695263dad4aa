/* `monitor condition`: conditions for a client that cannot send its own. */
#pragma once

#include "rsp/client/client.h"

bool condition_command(struct client *client, struct cursor words, struct buf *out, struct error *err);
