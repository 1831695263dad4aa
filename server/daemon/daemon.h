/* The daemon owns the port and the gate, and hands each client to a session. */
#pragma once

#include "daemon/options.h"

/* Each returns the exit status. The second is `rspd session`, which the first starts. */
int daemon_run(const struct options *options);
int worker_run(char **argv);
