#include "daemon/waiter.h"

/* The program runs unobserved for up to this long. */
enum {
    POLL_MS = 2
};

void waiter_init(struct waiter *waiter, uv_loop_t *loop, void (*on_found)(void *context, int pid), void *context)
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
        waiter->on_found(waiter->context, newcomer);
    }
}

void waiter_start(struct waiter *waiter, const char *name, bool only_new)
{
    waiter_cancel(waiter);
    waiter->name = xstrdup(name);
    if (only_new)
        search_processes(name, &waiter->earlier);
    uv_timer_start(&waiter->timer, on_poll, POLL_MS, POLL_MS);
}

bool waiter_cancel(struct waiter *waiter)
{
    if (!waiter->name)
        return false;
    uv_timer_stop(&waiter->timer);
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
