/* Connects to the server and greets it, without blocking the loop. */
#pragma once

#include "transport/link/device.h"
#include "transport/link_protocol.h"
#include "transport/stream.h"

struct dial;

struct dial_request {
    struct route *route;
    const struct link_hello *hello;
    unsigned patience_ms; /* how long to wait for a device that is not there */

    /* Called once. `stream` is null on failure; otherwise the callee must start or close it. */
    void (*on_done)(void *context, struct stream *stream, bool is_rspd, const struct error *err);
    void *context;
};

struct dial *dial_start(uv_loop_t *loop, const struct dial_request *request);

/* Only before on_done, which is then not called. */
void dial_cancel(struct dial *dial);
