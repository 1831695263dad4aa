/* Recognises the protocols that a web page can make a browser speak to a port. The page chooses part of what follows
 * the opening, and could hide a packet there. */
#pragma once

#include "base/util.h"

/* No more than this many of a connection's first bytes matter. */
#define OPENING_MAX 64

/* "HTTP", "TLS" or "STUN"; null if the bytes so far are none of them. */
const char *opening_foreign_protocol(const uint8_t *bytes, size_t len);
