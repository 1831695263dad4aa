/* Reaches a port of the device, through usbmuxd or over TCP. These calls block. */
#pragma once

#include "base/error.h"

struct route {
    const char *tcp_host; /* null for usbmux */
    char udid[64]; /* empty for the only cabled device, or else the only one; once one has been found, the route keeps
                      to it */
    uint16_t port;
    bool is_on_wifi; /* at the last connection, and the user has been told */
};

/* Prints a line for each device. */
bool device_print_list(struct error *err);

/* Whether usbmuxd has the route's device. ERROR_BUSY means that waiting may cure the failure. */
bool device_check(struct route *route, struct error *err);

/* Returns a descriptor, or -1 with an error as above. */
int device_connect(struct route *route, struct error *err);
