#include "daemon/waiter.h"

#include "base/log.h"

/* The program runs unobserved for up to this long. */
enum {
    POLL_MS = 2
};

void waiter_init(struct waiter *waiter, uv_loop_t *loop, waiter_callback *on_found, void *context)
{
    *waiter = (struct waiter){.on_found = on_found, .context = context};
    uv_timer_init(loop, &waiter->timer);
    waiter->timer.data = waiter;
}

static bool ran_earlier(const struct waiter *waiter, int pid)
{
    VEC_EACH (earlier, &waiter->earlier.pids) {
        if (*earlier == pid)
            return true;
    }
    return false;
}

static void on_poll(uv_timer_t *timer)
{
    struct waiter *waiter = timer->data;
    struct pid_list found = {0};
    int newcomer = 0;
    search_processes(waiter->name, &found);
    VEC_EACH (pid, &found.pids) {
        if (!newcomer && !ran_earlier(waiter, *pid))
            newcomer = *pid;
    }
    VEC_FREE(&found.pids);
    if (newcomer) {
        waiter_cancel(waiter);
        waiter->on_found(waiter->context, newcomer, false, &(struct error){0});
    }
}

void waiter_start(struct waiter *waiter, const char *name, bool only_new)
{
    waiter_cancel(waiter);
    waiter->name = xstrdup(name);
    if (only_new)
        search_processes(name, &waiter->earlier);
    log_notice("waiting for a process named %s to start", name);
    uv_timer_start(&waiter->timer, on_poll, POLL_MS, POLL_MS);
}

static void on_app_poll(uv_timer_t *timer)
{
    struct waiter *waiter = timer->data;
    struct error err;
    int pid;
    if (!target_app_is_open(waiter->app, &pid, &err))
        return;
    waiter->app = NULL;
    uv_timer_stop(timer);
    waiter->on_found(waiter->context, pid, true, &err);
}

bool waiter_open_app(struct waiter *waiter, const struct launch *launch, struct error *err)
{
    waiter_cancel(waiter);
    waiter->app = target_open_app(launch, err);
    if (waiter->app)
        uv_timer_start(&waiter->timer, on_app_poll, POLL_MS, POLL_MS);
    return waiter->app;
}

bool waiter_cancel(struct waiter *waiter)
{
    if (!waiter->name && !waiter->app)
        return false;
    uv_timer_stop(&waiter->timer);
    if (waiter->app)
        target_cancel_app(waiter->app);
    waiter->app = NULL;
    free(waiter->name);
    waiter->name = NULL;
    VEC_FREE(&waiter->earlier.pids);
    return true;
}

void waiter_close(struct waiter *waiter)
{
    waiter_cancel(waiter);
    if (!uv_is_closing((uv_handle_t *)&waiter->timer))
        uv_close((uv_handle_t *)&waiter->timer, NULL);
}
