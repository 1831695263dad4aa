/* Sleeping guests wait for host descriptors and deadlines. One epoll descriptor stands for them all inside each
 * kqueue, so that the debugger's own loop sleeps until one of them can run. */
#include "proc.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

enum {
    MAX_WATCHED = 1024
};

static int epoll_fd = -1, timer_fd;
static struct pollfd watched[MAX_WATCHED];
static unsigned watched_count;
static uint64_t next_deadline = NEVER;
static bool stale = true;

#define EACH_SLEEPER(proc, thread)                                                                                     \
    for (struct thread *thread = (proc)->task ? (proc)->task->threads : NULL; thread; thread = thread->next)           \
        if (thread->phase == THREAD_ASLEEP)

int host_wait_fd(void)
{
    if (epoll_fd < 0) {
        epoll_fd = host_fd_adopt(epoll_create1(0));
        timer_fd = host_fd_adopt(timerfd_create(CLOCK_MONOTONIC, 0));
        if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, timer_fd, &(struct epoll_event){.events = EPOLLIN}))
            panic("cannot watch a timer: %s", strerror(errno));
    }
    return epoll_fd;
}

void host_wait_changed(void)
{
    stale = true;
}

static unsigned index_of(const struct pollfd *list, unsigned count, int fd)
{
    unsigned i = 0;
    while (i < count && list[i].fd != fd)
        i++;
    return i;
}

void host_wait_forget(int fd)
{
    unsigned i = index_of(watched, watched_count, fd);
    if (i < watched_count) {
        epoll_ctl(epoll_fd, EPOLL_CTL_DEL, fd, NULL);
        watched[i] = watched[--watched_count];
    }
}

static void watch_exactly(const struct pollfd *wanted, unsigned count)
{
    for (unsigned i = watched_count; i--;) {
        unsigned at = index_of(wanted, count, watched[i].fd);
        if (at == count || wanted[at].events != watched[i].events)
            host_wait_forget(watched[i].fd);
    }
    for (unsigned i = 0; i < count; i++) {
        if (index_of(watched, watched_count, wanted[i].fd) < watched_count)
            continue;
        epoll_ctl(epoll_fd, EPOLL_CTL_ADD, wanted[i].fd, &(struct epoll_event){.events = (uint32_t)wanted[i].events});
        watched[watched_count++] = wanted[i];
    }
}

void host_wait_update(void)
{
    static struct pollfd wanted[MAX_WATCHED];
    unsigned count = 0;
    if (!stale)
        return;
    stale = false;
    host_wait_fd();

    uint64_t deadline = MIN(next_start(), kqueues_next_timer());
    for (const struct proc *proc = procs; proc; proc = proc->next) {
        if (proc->task && proc->alarm)
            deadline = MIN(deadline, proc->alarm);
        EACH_SLEEPER(proc, thread)
        {
            deadline = MIN(deadline, thread->call.deadline);
            for (unsigned i = 0; i < thread->call.fd_count && count < MAX_WATCHED; i++) {
                unsigned at = index_of(wanted, count, thread->call.fds[i].fd);
                if (at == count)
                    wanted[count++] = (struct pollfd){.fd = thread->call.fds[i].fd};
                wanted[at].events |= thread->call.fds[i].events;
            }
        }
    }
    watch_exactly(wanted, count);
    if (deadline != next_deadline) {
        struct itimerspec timer = {0};
        if (deadline != NEVER)
            timer.it_value = (struct timespec){(time_t)(deadline / SECOND), (long)(deadline % SECOND)};
        timerfd_settime(timer_fd, TFD_TIMER_ABSTIME, &timer, NULL);
        next_deadline = deadline;
    }
}

bool host_wait_is_hopeless(void)
{
    host_wait_update();
    return !watched_count && next_deadline == NEVER;
}

static bool is_ready(const struct call *call, uint64_t time)
{
    for (unsigned i = 0; i < call->fd_count; i++) {
        unsigned at = index_of(watched, watched_count, call->fds[i].fd);
        if (at == watched_count || watched[at].revents & (call->fds[i].events | POLLERR | POLLHUP | POLLNVAL))
            return true;
    }
    return call->deadline <= time;
}

void host_wait(uint64_t deadline)
{
    host_wait_update();
    uint64_t time = now(), until = MIN(deadline, next_deadline), span = until > time ? until - time : 0;
    struct timespec timeout = {(time_t)(span / SECOND), (long)(span % SECOND)};
    int ready = watched_count || span ? ppoll(watched, watched_count, until == NEVER ? NULL : &timeout, NULL) : 0;
    time = now();
    if (ready < 0 || (!ready && time < next_deadline))
        return;

    stale = true;
    for (struct proc *proc = procs; proc; proc = proc->next) {
        EACH_SLEEPER(proc, thread)
        {
            if (is_ready(&thread->call, time))
                thread->phase = THREAD_WOKEN;
        }
        if (proc->task && proc->alarm && proc->alarm <= time) { /* realitexpire */
            proc->alarm = proc->alarm_interval ? time + proc->alarm_interval : 0;
            signal_post(proc, NULL, D_SIGALRM);
        }
    }
    start_due_processes();
}
