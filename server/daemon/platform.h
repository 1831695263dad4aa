/* The sessions beside the daemon's own, when it has no process and so serves as lldb's platform. A platform connection
 * debugs nothing, and is served here. Each session that debugs is served by a worker, so that it can harm no other. */
#pragma once

#include "daemon/channel.h"

struct platform {
    struct session *own; /* the daemon's */
    VEC(struct session *) connections;
    VEC(struct worker_handle *) workers;
    uv_timer_t turn_timer;
    bool is_closed;
};

void platform_open(struct platform *platform, struct session *own);

/* lldb's name for this system. */
const char *platform_name(void);

/* For the gate: whether a peer belongs here or is the daemon's own client, and taking one that does. */
enum admission platform_judge(struct platform *platform, const struct arrival *arrival, struct error *reason);
void platform_accept(struct platform *platform, struct stream *stream, struct newcomer *newcomer);

/* For the loop's on_advance. When the loop quits, so does every session. */
void platform_advance(struct platform *platform);

bool platform_is_idle(const struct platform *platform);
