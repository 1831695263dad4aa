/* What identifies a program or library on the device, so that lldb fetches it once and then finds it in its cache. */
#pragma once

#include "rsp/client/packets.h"

/* qModuleInfo */
bool modules_describe_one(struct client *client, struct cursor *args, struct error *err);
