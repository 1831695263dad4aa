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
    char *path;               /* on the host */
    atomic_bool is_cancelled; /* then the result means nothing */
    struct buf device_path;   /* the result */
};

/* Copies a program and its own libraries to the device, unless they are there already, and on iOS signs them. */
bool upload_program(struct upload *upload, struct error *err);
