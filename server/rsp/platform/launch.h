/* What the other platform packets need of the settings for a launch. */
#pragma once

#include "rsp/client/packets.h"

/* The client's working directory, or null for ours. */
const char *launch_directory(struct client *client);

/* On lldb's platform connection, the last program that it launched, or 0. */
int launch_last_spawned(struct client *client);
