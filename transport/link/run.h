/* A debugger's request to run a program of the host's, which waits while the program is copied to the device. */
#pragma once

#include <uv.h>

#include "base/cursor.h"
#include "transport/link/upload.h"

#define RUN_PACKET "vRun;"

/* gdb has a setting for the program's path on the device. With this in front, the path is the host's. */
#define RUN_HOST_MARK "host:"

struct run;

struct run_request {
    const struct route *route;
    const struct link_hello *hello;
    bool needs_mark; /* otherwise any path at which the host has a file is the host's */
    bool has_apps;   /* the device runs its own copy of a program in a .app folder */

    /* Called once, with the packet for rspd or, after a failure, the reply for the debugger. */
    void (*on_done)(void *context, struct cursor packet, bool failed);
    void *context;
};

/* `packet` is what follows RUN_PACKET. Null if it names a program of the device's, and may go as it is. */
struct run *run_start(uv_loop_t *loop, const struct run_request *request, struct cursor packet);

/* Only before on_done, which is then not called. */
void run_cancel(struct run *run);

/* Each that is under way fails soon, and launches nothing. */
void run_interrupt_all(void);
