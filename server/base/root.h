/* Paths as a process with another root directory means them. */
#pragma once

#include "base/util.h"

/* Gives the path by which we reach what `path` names under `root`, which may be empty. Symbolic links are followed as
 * that process would follow them, the last only if `follows_last`: the kernel would take an absolute one to our own
 * root. What does not exist is left as it is. False, with errno set, if links loop or the result does not fit. */
bool path_under_root(const char *root, const char *path, bool follows_last, char *out, size_t size);
