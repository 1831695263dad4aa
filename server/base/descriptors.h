/* Passing descriptors over a Unix socket. Each call returns what sendmsg or recvmsg does. */
#pragma once

#include <sys/types.h>

#include "base/util.h"

/* Where a process that rspd starts finds its end of the socket. */
#define DESCRIPTOR_PASSED 3

ssize_t descriptors_send(int socket, const void *bytes, size_t len, const int *fds, size_t count);

/* `fds` is left as it is unless that many, which is at most three, come with the bytes. They are closed on exec. */
ssize_t descriptors_receive(int socket, void *bytes, size_t len, int *fds, size_t count);
