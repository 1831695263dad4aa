/* queued N: a thread sends main N signals. Exits with 0 if each came once and in order. Linux queues real-time signals
 * with a value; Darwin has none, so there each SIGUSR1 waits for the one before. */
#include "program.h"

static pthread_t receiver;
static int count;
static volatile int received, misplaced, sent_all;

static void on_signal(int number, siginfo_t *info, void *context)
{
    USE(number);
    USE(info);
    USE(context);
#ifndef __APPLE__
    misplaced |= info->si_value.sival_int != received;
#endif
    received++;
}

static void *send_all(void *unused)
{
    for (int i = 0; i < count; i++) {
#ifdef __APPLE__
        pthread_kill(receiver, SIGUSR1);
        while (received <= i)
            usleep(100);
#else
        pthread_sigqueue(receiver, 40, (union sigval){.sival_int = i});
        if (i % 4 == 3)
            usleep(300);
#endif
    }
    sent_all = 1;
    return unused;
}

volatile int stepping = 1;

KEEP void idle(void)
{
    while (stepping)
        continue;
}

int main(int argc, char **argv)
{
    struct sigaction action = {.sa_flags = SA_SIGINFO};
    action.sa_sigaction = on_signal;
    sigaction(SIGUSR1, &action, NULL);
#ifndef __APPLE__
    sigaction(40, &action, NULL);
#endif
    count = number_argument(argc, argv, 1, 100);
    receiver = pthread_self();
    pthread_t sender;
    pthread_create(&sender, NULL, send_all, NULL);
    idle();
    pthread_join(sender, NULL);
    SAY("received %d\n", received);
    return misplaced || received != count;
}
