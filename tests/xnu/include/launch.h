/* Socket activation. */
#ifndef XNU_LAUNCH_H
#define XNU_LAUNCH_H

#include <stddef.h>

int launch_activate_socket(const char *name, int **fds, size_t *count);

#endif
