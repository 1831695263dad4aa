/* The device's files, for the other platform packets. */
#pragma once

#include "base/error.h"

/* The absolute path of the directory `named`, which may be relative to `from` or, if that is null, to ours. The caller
 * frees it. Null on failure. */
char *files_find_directory(const char *from, const char *named, struct error *err);
