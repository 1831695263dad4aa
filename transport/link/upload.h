/* What the link asks of rspd for itself, on a connection of its own. These calls block. */
#pragma once

#include <stdatomic.h>

#include "base/buf.h"
#include "transport/link/device.h"
#include "transport/link_protocol.h"

#define PLATFORM_NAME_MAX 32

/* Greets rspd, without becoming its client. `platform` gets lldb's name for it, or is empty if it has a process. */
bool upload_probe(struct route *route, const struct link_hello *hello, char platform[PLATFORM_NAME_MAX],
                  struct error *err);

struct upload {
    struct route route;
    struct link_hello hello;
    char *path; /* on the host */
    atomic_bool is_cancelled;
    struct buf device_path; /* the result */
};

/* Copies a program to the device unless it is there already, and on iOS signs it. */
bool upload_program(struct upload *upload, struct error *err);
