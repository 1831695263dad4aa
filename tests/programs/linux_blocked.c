/* linux_blocked: threads wait in the calls that Linux fails with EINTR after a stop, and in some that it restarts.
 * Prints `ready` once all are asleep. A line of input starts a timed wait, which prints `timed out`; the end of the
 * input wakes them all. Exits with 0, or with 1 if any call ended otherwise than it should. */
#include "program.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>

enum {
    WAITERS = 5
};

static int sockets[2];
static _Atomic int tids[WAITERS];

static void expect(const char *call, long result, long expected)
{
    if (result != expected) {
        SAY("%s gave %ld, errno %d\n", call, result, errno);
        _exit(1);
    }
}

static void *waiter(void *argument)
{
    intptr_t index = (intptr_t)argument;
    int epoll = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    epoll_ctl(epoll, EPOLL_CTL_ADD, sockets[0], &event);
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    char byte;

    tids[index] = (int)syscall(SYS_gettid);
    if (index == 0)
        expect("sigtimedwait", sigtimedwait(&wanted, NULL, &(struct timespec){.tv_sec = 3600}), SIGUSR1);
    else if (index == 1)
        expect("epoll_wait", epoll_wait(epoll, &event, 1, -1), 1);
    else if (index == 2)
        expect("epoll_pwait", epoll_pwait(epoll, &event, 1, 3600000, &wanted), 1);
    else if (index == 3)
        expect("recv", recv(sockets[0], &byte, 1, MSG_PEEK), 1);
    else
        expect("poll", poll(&(struct pollfd){sockets[0], POLLIN, 0}, 1, 3600000), 1);
    return NULL;
}

static int is_asleep(int tid)
{
    char text[256] = "";
    snprintf(text, sizeof text, "/proc/self/task/%d/stat", tid);
    int fd = open(text, O_RDONLY);
    int found = fd >= 0 && read(fd, text, sizeof text - 1) > 0 && strstr(text, ") S ");
    close(fd);
    return found;
}

KEEP int twice(int n)
{
    return 2 * n;
}

int main(void)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
    setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 3600}, sizeof(struct timeval));

    pthread_t threads[WAITERS];
    for (intptr_t i = 0; i < WAITERS; i++) {
        pthread_create(&threads[i], NULL, waiter, (void *)i);
        while (!is_asleep(tids[i]))
            sched_yield();
    }
    SAY("ready\n");

    char line[16];
    while (read_line(line, sizeof line)) {
        struct epoll_event event;
        expect("timed epoll_wait", epoll_wait(epoll_create1(0), &event, 1, 500), 0);
        SAY("timed out\n");
    }
    expect("send", send(sockets[1], "", 1, 0), 1);
    pthread_kill(threads[0], SIGUSR1);
    for (int i = 0; i < WAITERS; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
