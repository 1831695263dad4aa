/* `monitor record`: what an expression was at each hit of an address, and how the program got there. */
#pragma once

#include "rsp/client/client.h"

bool record_command(struct client *client, struct cursor words, struct buf *out, struct error *err);
