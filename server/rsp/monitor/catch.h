/* `monitor catch`: stopping where a C++ exception is caught. */
#pragma once

#include "control/process.h"

/* It covers libraries that are loaded later, and lasts until the process execs or the client leaves.
 * Appends a line for the user to `out`. */
bool catch_set(struct process *process, bool enabled, struct buf *out, struct error *err);
