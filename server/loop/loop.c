#include "loop/loop.h"

#include <errno.h>
#include <unistd.h>

#include "base/log.h"
#include "loop/rescue.h"

enum {
    SCAN_MS = 100,
    CALL_GRACE_MS = 2000, /* for a lost client's call in the program to return before the process is released */
    CALL_POLL_MS = 10,
    QUIT_MS = 3000,    /* for processes to stop and be released, before they are abandoned */
    STUCK_SECONDS = 4, /* from a signal to quit until the loop itself is given up */
};

/* The first two come from a failed write, and are only ignored. */
static const int signals[] = {SIGPIPE, SIGXFSZ, SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU};
static struct sigaction earlier_actions[COUNT(signals)];
static struct loop *current;

static void on_target_ready(uv_poll_t *poll UNUSED, int status UNUSED, int events UNUSED)
{
    loop_advance(current);
}

static void on_more_work(uv_idle_t *idle UNUSED)
{
    loop_advance(current);
}

static void on_scan(uv_timer_t *timer UNUSED)
{
    control_scan_threads(&current->control);
    loop_advance(current);
}

static void pump(struct loop *loop)
{
    bool has_more = loop->listener.report && control_pump(&loop->control);
    if (loop->state == LOOP_STOPPED)
        return;
    if (loop->stalled)
        uv_poll_stop(&loop->target_poll);
    else if (!uv_is_active((uv_handle_t *)&loop->target_poll))
        uv_poll_start(&loop->target_poll, UV_READABLE, on_target_ready);
    if (has_more && !loop->stalled)
        uv_idle_start(&loop->more_work, on_more_work);
    else
        uv_idle_stop(&loop->more_work);
    if (!control_needs_scans(&loop->control))
        uv_timer_stop(&loop->scan_timer);
    else if (!uv_is_active((uv_handle_t *)&loop->scan_timer))
        uv_timer_start(&loop->scan_timer, on_scan, SCAN_MS, 0);
    if (loop->state == LOOP_QUITTING && !loop->control.processes.count)
        loop_stop(loop);
}

void loop_advance(struct loop *loop)
{
    if (loop->state != LOOP_STOPPED)
        pump(loop);
    if (loop->on_advance)
        loop->on_advance(loop->owner);
}

static void on_release_due(uv_timer_t *timer)
{
    if (control_has_unfinished_calls(&current->control) && uv_now(timer->loop) < current->calls_due) {
        uv_timer_start(timer, on_release_due, CALL_POLL_MS, 0);
        return;
    }
    control_release_all(&current->control);
    loop_advance(current);
}

void loop_release_after(struct loop *loop, uint64_t milliseconds)
{
    if (!uv_is_active((uv_handle_t *)&loop->release_timer))
        loop->calls_due = uv_now(&loop->uv) + CALL_GRACE_MS;
    uv_timer_start(&loop->release_timer, on_release_due, milliseconds, 0);
}

void loop_keep(struct loop *loop)
{
    uv_timer_stop(&loop->release_timer);
}

static void on_quit_overdue(uv_timer_t *timer UNUSED)
{
    log_notice("a process did not stop within %d seconds, and is released as it is", QUIT_MS / 1000);
    control_rescue(&current->control);
    current->gave_up = true;
    loop_stop(current);
    loop_advance(current);
}

void loop_quit(struct loop *loop)
{
    if (loop->state != LOOP_RUNNING)
        return;
    loop->state = LOOP_QUITTING;
    loop_release_after(loop, 0);
    uv_timer_start(&loop->deadline, on_quit_overdue, QUIT_MS, 0);
}

static void on_signalled(uv_async_t *async UNUSED)
{
    log_debug("told to quit by signal %d", current->quit_signal);
    loop_quit(current);
    loop_advance(current);
}

/* The last resort, for a loop that is stuck in a call. One that has stopped only waits for a peer to read. */
static void on_stuck(int number UNUSED)
{
    if (current->state == LOOP_STOPPED)
        _exit(current->gave_up);
    signal(current->quit_signal, SIG_DFL);
    rescue_and_die(current->quit_signal, 1);
}

/* libuv's own signal handles do not say who sent the signal. */
static void on_signal(int number, siginfo_t *info, void *context UNUSED)
{
    if (current->shares_terminal && !info->si_pid && (number == SIGINT || number == SIGQUIT))
        return;
    int saved_errno = errno;
    if (!current->quit_signal) {
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_stuck}, NULL);
        alarm(STUCK_SECONDS);
    }
    current->quit_signal = number;
    if (current->state != LOOP_STOPPED)
        uv_async_send(&current->signalled);
    errno = saved_errno;
}

/* One that was ignored when we started, as under nohup, stays ignored. */
static void take_signals(void)
{
    const struct sigaction quit = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    for (size_t i = 0; i < COUNT(signals); i++) {
        sigaction(signals[i], NULL, &earlier_actions[i]);
        if (earlier_actions[i].sa_handler != SIG_IGN)
            sigaction(signals[i], i < 2 ? &(struct sigaction){.sa_handler = SIG_IGN} : &quit, NULL);
    }
}

bool loop_open(struct loop *loop, struct error *err)
{
    if (!target_open(err))
        return false;
    int status = uv_loop_init(&loop->uv);
    status = status ? status : uv_poll_init(&loop->uv, &loop->target_poll, target_fd());
    status = status ? status : uv_async_init(&loop->uv, &loop->signalled, on_signalled);
    if (status != 0)
        return fail(err, ERROR_SYSTEM, "cannot start the event loop: %s", uv_strerror(status));
    uv_idle_init(&loop->uv, &loop->more_work);
    uv_timer_init(&loop->uv, &loop->scan_timer);
    uv_timer_init(&loop->uv, &loop->release_timer);
    uv_timer_init(&loop->uv, &loop->deadline);
    control_open(&loop->control, loop->listener);
    current = loop;
    if (loop->listener.report) {
        take_signals();
        rescue_on_crash(&loop->control);
    }
    return true;
}

void loop_stop(struct loop *loop)
{
    if (loop->state == LOOP_STOPPED)
        return;
    loop->state = LOOP_STOPPED;
    void *handles[] = {&loop->target_poll, &loop->more_work,     &loop->signalled,
                       &loop->scan_timer,  &loop->release_timer, &loop->deadline};
    for (size_t i = 0; i < COUNT(handles); i++)
        uv_close(handles[i], NULL);
}

static void on_wait_over(uv_timer_t *timer)
{
    uv_stop(timer->loop);
}

void loop_wait(struct loop *loop, uint64_t milliseconds)
{
    loop_advance(loop);
    uv_update_time(&loop->uv);
    uv_timer_start(&loop->deadline, on_wait_over, milliseconds, 0);
    uv_run(&loop->uv, UV_RUN_ONCE);
}

void loop_run(struct loop *loop)
{
    loop_advance(loop);
    uv_run(&loop->uv, UV_RUN_DEFAULT);
    alarm(0);
    for (size_t i = 0; loop->listener.report && i < COUNT(signals); i++)
        sigaction(signals[i], &earlier_actions[i], NULL);
    rescue_on_crash(NULL);
    control_close(&loop->control);
    uv_loop_close(&loop->uv);
    target_close();
}
