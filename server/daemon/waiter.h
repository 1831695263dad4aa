/* Waits for a program of a given name to start. No system announces that, so the process list is polled. */
#pragma once

#include <uv.h>

#include "control/search.h"

struct waiter {
    uv_timer_t timer;
    char *name; /* null while idle */
    struct pid_list earlier;
    void (*on_found)(void *context, int pid);
    void *context;
};

void waiter_init(struct waiter *waiter, uv_loop_t *loop, void (*on_found)(void *context, int pid), void *context);

/* With `only_new`, processes of that name that already run are passed over. */
void waiter_start(struct waiter *waiter, const char *name, bool only_new);

/* Returns whether it was waiting. */
bool waiter_cancel(struct waiter *waiter);

void waiter_close(struct waiter *waiter);
