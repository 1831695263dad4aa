/* `monitor catch`: stopping where a C++ or Objective-C exception is thrown or caught. */
#pragma once

#include "control/process.h"

enum catch_mode {
    CATCH_OFF,
    CATCH_ON,
    CATCH_THROWS_TOO,
};

/* It covers libraries that are loaded later, and lasts until the process execs or the client leaves.
 * Appends a line for the user to `out`. */
bool catch_set(struct process *process, enum catch_mode mode, struct buf *out, struct error *err);
