/* hot ROUNDS [THREADS [ALARMS]]: each thread calls `work` ROUNDS times, under a timer's signals if ALARMS is 1.
 * hot fork: calls `work`, has a child do so too, and calls it again.
 * hot serve: prints `ready`, and calls `work` until its input ends.
 * Exits with 0 if every call gave the right result, and left errno alone. */
#include "program.h"

#include <errno.h>
#include <poll.h>
#include <sys/time.h>
#include <sys/wait.h>

struct item {
    long id;
    long *volatile weight;
};

long divisor = 1, one = 1;
static long rounds = 1000;
static volatile int wrong, wants_alarm;

KEEP long work(struct item *item, long round)
{
    return item->id * 3 + round; /* working */
}

KEEP void done(void)
{
    USE(wrong);
}

static void *worker(void *unused)
{
    struct item item = {0, &one};
    for (long round = 0; round < rounds; round++) {
        /* One at a time, so that a slow machine still gets on with its rounds. */
        if (round % 512 == 0 && wants_alarm) {
            wants_alarm = 0;
            setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 200}}, NULL);
        }
        item.id = round + 1;
        item.weight = round == 700 ? (long *)0x5000 : round == 800 ? NULL : &one;
        errno = 42; /* checking */
        if (work(&item, round) != 4 * round + 3 || errno != 42)
            wrong = 1;
    }
    return unused;
}

static void on_alarm(int number)
{
    wants_alarm = number;
}

static int fork_in_between(void)
{
    worker(NULL);
    int status = 1;
    if (fork() == 0) {
        rounds = 3000;
        worker(NULL);
        _exit(wrong);
    }
    wait(&status);
    worker(NULL);
    return status ? 100 + (status & 63) : wrong;
}

static int serve(void)
{
    SAY("ready\n");
    while (poll(&(struct pollfd){.events = POLLIN}, 1, 0) <= 0)
        worker(NULL);
    rounds = 3000;
    worker(NULL);
    return wrong;
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "fork") == 0)
        return fork_in_between();
    if (argc > 1 && strcmp(argv[1], "serve") == 0)
        return serve();
    rounds = number_argument(argc, argv, 1, 1000);
    if (number_argument(argc, argv, 3, 0)) {
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL);
        wants_alarm = 1;
    }
    pthread_t threads[64];
    int count = number_argument(argc, argv, 2, 1);
    for (int i = 1; i < count; i++)
        pthread_create(&threads[i], NULL, worker, NULL);
    worker(NULL);
    for (int i = 1; i < count; i++)
        pthread_join(threads[i], NULL);
    done();
    return wrong;
}
