/* Waits for a program to start: one of a given name, which no system announces, or an app that the launcher has been
 * asked for. Both are polled. */
#pragma once

#include <uv.h>

#include "control/search.h"
#include "target/apps.h"

/* `pid` is 0 if an app could not be launched, and `err` then says why. */
typedef void waiter_callback(void *context, int pid, bool is_app, struct error *err);

struct waiter {
    uv_timer_t timer;
    char *name; /* null unless it waits for one */
    struct app_launch *app;
    struct pid_list earlier;
    waiter_callback *on_found;
    void *context;
};

void waiter_init(struct waiter *waiter, uv_loop_t *loop, waiter_callback *on_found, void *context);

/* With `only_new`, processes of that name that already run are passed over. */
void waiter_start(struct waiter *waiter, const char *name, bool only_new);

bool waiter_open_app(struct waiter *waiter, const struct launch *launch, struct error *err);

/* Returns whether it was waiting. */
bool waiter_cancel(struct waiter *waiter);

void waiter_close(struct waiter *waiter);
