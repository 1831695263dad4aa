/* Output that never holds up the loop, though its reader has stopped reading or its disk has hung. The descriptor is
 * left blocking, since a program may share it, and a thread does the writing. */
#pragma once

#include "base/util.h"

/* As a rule the bytes are written when it returns. Otherwise they wait their turn, and it returns false if too many
 * already do and these are dropped. It serves the standard output and error, and one other descriptor, from
 * any thread. */
bool outlet_write(int fd, const void *bytes, size_t len);
