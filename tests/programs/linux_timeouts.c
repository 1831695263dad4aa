/* linux_timeouts: waits in the calls that Linux fails with EINTR under a debugger, while a thread pesters it with a
 * signal that it ignores. Exits with 0 if each wait ended as it would alone, and none early. */
#include "program.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>

enum {
    TIMEOUT_MS = 100,
    BEATS = 40,
};

static int sockets[2], epoll;
static pthread_t waiter;
static _Atomic int beats_left, signals_left;

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void *pester(void *unused)
{
    for (;;) {
        usleep(TIMEOUT_MS * 1000 / 20);
        if (signals_left-- > 0)
            pthread_kill(waiter, SIGWINCH);
        usleep(TIMEOUT_MS * 1000 / 20);
        if (beats_left-- > 0)
            send(sockets[1], "", 1, 0);
    }
    return unused;
}

/* Each returns 1 for a beat, 0 for a timeout, or -1. */
static int wait_in_epoll(void)
{
    struct epoll_event event;
    char byte;
    int count = epoll_wait(epoll, &event, 1, TIMEOUT_MS);
    return count > 0 ? (int)recv(sockets[0], &byte, 1, 0) : count;
}

static int wait_in_recv(void)
{
    char byte;
    return recv(sockets[0], &byte, 1, 0) > 0 ? 1 : errno == EAGAIN ? 0 : -1;
}

static int wait_for_signal(void)
{
    sigset_t none;
    sigemptyset(&none);
    return sigtimedwait(&none, NULL, &(struct timespec){.tv_nsec = TIMEOUT_MS * 1000000L}) < 0 && errno == EAGAIN ? 0
                                                                                                                  : -1;
}

static void wait_until_timeout(const char *name, int (*wait)(void), int beats, int signals)
{
    beats_left = beats;
    signals_left = signals;
    for (int result = 1; result;) {
        double start = now_ms();
        result = wait();
        /* A socket's timeout is counted in ticks of up to 10 ms. */
        if (result < 0 || (result == 0 && now_ms() - start < TIMEOUT_MS - 10)) {
            SAY("%s gave %d after %.0f ms, errno %d\n", name, result, now_ms() - start, errno);
            _exit(1);
        }
    }
}

static void wait_in_each(int beats, int signals)
{
    wait_until_timeout("epoll_wait", wait_in_epoll, beats, signals);
    wait_until_timeout("recv", wait_in_recv, beats, signals);
    wait_until_timeout("sigtimedwait", wait_for_signal, 0, signals);
}

int main(void)
{
    socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
    struct timeval timeout = {.tv_usec = TIMEOUT_MS * 1000L};
    setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    epoll = epoll_create1(0);
    epoll_ctl(epoll, EPOLL_CTL_ADD, sockets[0], &(struct epoll_event){.events = EPOLLIN});
    waiter = pthread_self();
    pthread_create(&(pthread_t){0}, NULL, pester, NULL);

    wait_in_each(0, 2);
    wait_in_each(BEATS, INT32_MAX);
    return 0;
}
