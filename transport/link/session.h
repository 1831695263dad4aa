/* One debugger's time with the link: reaching the device, relaying, and explaining a failure. */
#pragma once

#include "transport/link/dial.h"

struct session_options {
    struct route route;
    struct link_hello hello;
    bool may_cache;
    bool on_stdio; /* gdb then shows our stderr by itself */
    enum {
        COPIES_NONE,
        COPIES_MARKED,
        COPIES_ANY,
    } copies;      /* which programs `run` brings from the host: see run.h */
    bool has_apps; /* likewise */
    unsigned live; /* how many sessions there are */
    void (*on_end)(bool failed);
};

/* Takes over the client's stream. `options` must outlive the session. */
void session_start(uv_loop_t *loop, struct stream *client, struct session_options *options);
