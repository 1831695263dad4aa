#include "target/linux/waiting.h"

#include <errno.h>
#include <setjmp.h>
#include <time.h>
#include <unistd.h>

#include "target/linux/tracee.h"

#define SEIZE_PATIENCE_MS 20
#define ESCAPE_SIGNAL SIGRTMIN

static struct {
    bool is_open;
    timer_t wake, escape;
    uint64_t wake_ms; /* 0 if not set */
    sigjmp_buf way_out;
    volatile sig_atomic_t is_seizing;
} timers;

/* The kernel restarts a seize after any handler, so the only way out of it is a jump. */
static void escape_seize(int number UNUSED)
{
    if (timers.is_seizing)
        siglongjmp(timers.way_out, 1);
}

bool waiting_open(struct error *err)
{
    sigaction(ESCAPE_SIGNAL, &(struct sigaction){.sa_handler = escape_seize, .sa_flags = SA_NODEFER | SA_RESTART},
              NULL);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, ESCAPE_SIGNAL);
    sigprocmask(SIG_UNBLOCK, &signals, NULL);

    struct sigevent wake = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCHLD};
    struct sigevent escape = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = ESCAPE_SIGNAL};
    escape._sigev_un._tid = gettid();
    timers.is_open = timer_create(CLOCK_MONOTONIC, &wake, &timers.wake) == 0 &&
                     timer_create(CLOCK_MONOTONIC, &escape, &timers.escape) == 0;
    return timers.is_open || fail_errno(err, "cannot create a timer");
}

void waiting_close(void)
{
    if (timers.is_open) {
        timer_delete(timers.wake);
        timer_delete(timers.escape);
    }
    timers.is_open = false;
    timers.wake_ms = 0;
}

static struct timespec timespec_of(uint64_t ms)
{
    return (struct timespec){.tv_sec = (time_t)(ms / 1000), .tv_nsec = (long)(ms % 1000 * 1000000)};
}

static void set_timer(timer_t timer, int flags, uint64_t ms)
{
    timer_settime(timer, flags, &(struct itimerspec){.it_value = timespec_of(ms)}, NULL);
}

void wake_at(uint64_t time_ms)
{
    if (timers.wake_ms && timers.wake_ms <= time_ms)
        return;
    timers.wake_ms = time_ms;
    set_timer(timers.wake, TIMER_ABSTIME, time_ms);
}

bool wake_is_due(void)
{
    if (!timers.wake_ms || now_ms() < timers.wake_ms)
        return false;
    timers.wake_ms = 0;
    return true;
}

int wait_until(int tid, uint64_t deadline_ms, int *status)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    int found;
    for (uint64_t now; (found = trace_poll(tid, status)) == 0 && (now = now_ms()) < deadline_ms;) {
        struct timespec left = timespec_of(deadline_ms - now);
        sigtimedwait(&signals, NULL, &left);
    }
    kill(getpid(), SIGCHLD); /* what was taken here may have stood for other threads too */
    return found;
}

bool seize_promptly(int tid, unsigned options)
{
    if (sigsetjmp(timers.way_out, 0)) {
        timers.is_seizing = false;
        bool was_in_time = trace(PTRACE_INTERRUPT, tid, 0, 0) == 0;
        errno = EAGAIN;
        return was_in_time;
    }
    timers.is_seizing = true;
    set_timer(timers.escape, 0, SEIZE_PATIENCE_MS);
    bool seized = trace(PTRACE_SEIZE, tid, 0, options) == 0;
    timers.is_seizing = false;
    set_timer(timers.escape, 0, 0);
    return seized;
}
