/* Run control with no client and no event loop, for the commands that hold one process themselves. */
#pragma once

#include "control/control.h"

struct standalone {
    struct control control;
    bool is_done;         /* set by the listener, once the process has been released or has ended */
    bool shares_terminal; /* the program gets the terminal's signals itself, and decides what they mean */
    int quit_signal;      /* that told rspd to quit, or 0 */
};

bool standalone_open(struct standalone *standalone, struct control_listener listener, struct error *err);

/* Runs until `is_done`. A signal that tells rspd to quit kills what it launched and detaches the rest. */
void standalone_run(struct standalone *standalone);

void standalone_close(struct standalone *standalone);

bool standalone_write(int fd, const struct buf *text, struct error *err);
