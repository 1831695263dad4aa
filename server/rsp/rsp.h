/* The remote protocol, as the server around it sees it. */
#pragma once

#include "rsp/client/client.h"
#include "rsp/run/stops.h"

struct client *client_new(struct control *control, struct client_host host);
