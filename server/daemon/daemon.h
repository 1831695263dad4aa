/* The daemon owns the port and the gate, and hands each client to a session. */
#pragma once

#include "daemon/options.h"

/* Returns the exit status. */
int daemon_run(const struct options *options);
