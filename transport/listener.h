/* Accepts connections on listening sockets, at the pace that its owner sets. */
#pragma once

#include <uv.h>

#include "transport/sockets.h"

struct listener;

/* Takes over the sockets. `on_connection` gets a new descriptor, or -1 if the process has none to spare.
 * NULL on failure. */
struct listener *listener_open(uv_loop_t *loop, const struct sockets *sockets, const struct address *address,
                               void (*on_connection)(void *context, int fd), void *context, struct error *err);

/* Meanwhile connections wait their turn in the kernel. A new listener is paused. */
void listener_pause(struct listener *listener, bool paused);

uint16_t listener_port(const struct listener *listener);

/* Whether another machine can reach it. */
bool listener_is_exposed(const struct listener *listener);

/* Prints where it listens and how to connect. */
void listener_announce(const struct listener *listener, bool has_token);

/* Also removes a Unix socket that it made. */
void listener_close(struct listener *listener);
