/* linux_i386_waits: waits through each of i386's ways into the calls that a debugger's signals would break off, while a
 * thread pesters it with one that it ignores. Exits with 0 if each wait timed out, and none early. */
#include "program.h"

#include <errno.h>
#include <linux/net.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

enum {
    TIMEOUT_MS = 60,
    SEMTIMEDOP = 4,
};

/* These exist only for i386. */
enum {
    SOCKETCALL = 102,
    IPC = 117,
    SEMTIMEDOP_TIME64 = 420,
    SIGTIMEDWAIT_TIME64 = 421,
};

static pthread_t waiter;
static double began;

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void *pester(void *unused)
{
    while (usleep(5000), pthread_kill(waiter, SIGWINCH) == 0)
        continue;
    return unused;
}

/* A socket's timeout is counted in ticks of up to 10 ms. */
static int timed_out(const char *name, long result)
{
    int is_right = result == -1 && errno == EAGAIN && now_ms() - began >= TIMEOUT_MS - 10;
    if (!is_right)
        SAY("%s gave %ld after %.0f ms, errno %d\n", name, result, now_ms() - began, errno);
    began = now_ms();
    return is_right;
}

int main(void)
{
    int sockets[2], semaphore = semget(IPC_PRIVATE, 1, 0600);
    socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
    struct timeval timeout = {.tv_usec = TIMEOUT_MS * 1000};
    setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    waiter = pthread_self();
    pthread_create(&(pthread_t){0}, NULL, pester, NULL);

    /* The kernel ignores the top half of a 64-bit count of nanoseconds. */
    const int32_t narrow[] = {0, TIMEOUT_MS * 1000000, -1, -1}, wide[] = {0, 0, TIMEOUT_MS * 1000000, -1};
    const uint64_t no_signals = 0;
    struct sembuf take = {.sem_op = -1};
    char byte;
    long arguments[] = {sockets[0], (long)&byte, 1, 0};
    began = now_ms();
    int right = timed_out("socketcall", syscall(SOCKETCALL, SYS_RECV, arguments));
    right &= timed_out("recvfrom", syscall(SYS_recvfrom, sockets[0], &byte, 1, 0, NULL, NULL));
    right &= timed_out("ipc", syscall(IPC, SEMTIMEDOP, semaphore, 1, 0, &take, narrow));
    right &= timed_out("semtimedop_time64", syscall(SEMTIMEDOP_TIME64, semaphore, &take, 1, wide));
    right &= timed_out("rt_sigtimedwait", syscall(SYS_rt_sigtimedwait, &no_signals, NULL, narrow, 8));
    right &= timed_out("rt_sigtimedwait_time64", syscall(SIGTIMEDWAIT_TIME64, &no_signals, NULL, wide, 8));
    semctl(semaphore, 0, IPC_RMID);
    return !right;
}
