/* Tells a debugger why it will not be served, in the way that makes it show the reason to its user. No I/O. */
#pragma once

#include "base/cursor.h"

/* A zeroed one, with a reason, is ready. */
struct refusal {
    char reason[512];
    bool no_acks;
    bool awaits_launch; /* an lldb expects no process here, and will launch or attach */
    unsigned packets;
    bool is_lldb, asked_for_process;
};

/* Appends the acknowledgement and the answer to a packet. False once the connection should be closed. */
bool refusal_answer(struct refusal *refusal, struct cursor packet, struct buf *out);

/* The debugger's own packet, which rspd-link may have wrapped in a fetch. */
struct cursor debuggers_packet(struct cursor packet);
