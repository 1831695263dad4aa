/* A listening link holds the token, and loopback is open to every account on the host. */
#pragma once

#include "base/error.h"

/* Whether the other end of the connection is held by a process of our own user, or of root, who can read the token
 * anyway. A Unix socket passes: its permissions have already decided. */
bool peer_is_own_user(int fd, struct error *err);
