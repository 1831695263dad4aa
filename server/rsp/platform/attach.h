/* Taking hold of a process and letting it go: attach, detach and kill. */
#pragma once

#include "rsp/client/packets.h"

void kill_every_process(struct client *client);
