/* hot_loop THREADS HITS: each thread calls `hit` that often. Then `elapsed` has the nanoseconds, and `done` is called.
 */
#include "program.h"

#include <time.h>

long elapsed;
static int hits;

/* Its first instruction is long enough for the jump of gdbserver's fast tracepoints. */
KEEP long hit(long index)
{
    long mixed = 0x123456789abcdef;
    __asm__ volatile("" : "+r"(mixed));
    return mixed ^ index;
}

KEEP void done(void)
{
    USE(elapsed);
}

static void *worker(void *unused)
{
    for (long i = 0; i < hits; i++)
        USE(hit(i));
    return unused;
}

static long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

int main(int argc, char **argv)
{
    pthread_t threads[64];
    int count = number_argument(argc, argv, 1, 1);
    hits = number_argument(argc, argv, 2, 1000);
    long start = now();
    for (int i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, worker, NULL);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    elapsed = now() - start;
    done();
    return 0;
}
