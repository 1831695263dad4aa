/* Finding the file that a launch names. */
#pragma once

#include "target/target.h"

/* The absolute path of the file to execute, by the rule in `struct launch`. The search path is the one in the
 * program's own environment, or else ours. */
bool program_find(const struct launch *launch, char path[TARGET_PATH_MAX], struct error *err);
