/* mixed_signals N: prints `ready`. For each line of input, four threads each raise a signal of their own N times, all
 * at once; it then prints `right` if each handler ran exactly that often, and only in its own thread. Ends with its
 * input. */
#include "program.h"

#include <sched.h>

#define THREADS 4

static const int numbers[THREADS] = {SIGHUP, SIGALRM, SIGUSR1, SIGUSR2};
static __thread volatile int own, caught;
static volatile int wrong, waiting;
static int rounds;

static void on_signal(int number)
{
    if (number == own)
        caught++;
    else
        wrong = 1;
}

static void *work(void *number)
{
    own = *(const int *)number;
    __atomic_fetch_sub(&waiting, 1, __ATOMIC_SEQ_CST);
    while (waiting)
        sched_yield();
    for (int i = 1; i <= rounds; i++)
        if (raise(own) || caught != i)
            wrong = 1;
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    char line[8];
    rounds = number_argument(argc, argv, 1, 5);
    for (int i = 0; i < THREADS; i++)
        signal(numbers[i], on_signal);
    SAY("ready\n");
    while (read_line(line, sizeof line)) {
        waiting = THREADS;
        for (int i = 0; i < THREADS; i++)
            pthread_create(&threads[i], NULL, work, (void *)&numbers[i]);
        for (int i = 0; i < THREADS; i++)
            pthread_join(threads[i], NULL);
        SAY("%s\n", wrong ? "wrong" : "right");
    }
    return 0;
}
