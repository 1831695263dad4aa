/* stacks [THREADS [DEPTH [MEGABYTES]]]: threads block DEPTH calls deep, then main calls ready() and steps through some
 * lines. `bulk` points to that many megabytes of noise. */
#include "program.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t arrived = PTHREAD_COND_INITIALIZER, never = PTHREAD_COND_INITIALIZER;
static int depth, waiting;
volatile int progress;
uint64_t *bulk;

KEEP static int descend(int left)
{
    volatile int local[8] = {left};
    if (left > 1)
        return descend(left - 1) + local[0];
    pthread_mutex_lock(&lock);
    waiting++;
    pthread_cond_signal(&arrived);
    while (waiting)
        pthread_cond_wait(&never, &lock);
    return 0;
}

KEEP static void *worker(void *argument)
{
    USE(descend(depth));
    return argument;
}

KEEP static int successor(int n)
{
    return n + 1;
}

KEEP void ready(void)
{
    progress = successor(0);
    progress = 2;
    progress = successor(progress);
    progress = progress > 2 ? 4 : 0;
    progress = 5;
    progress = 6;
}

/* tests/bench/works.py computes the same sequence. */
static void make_noise(size_t words)
{
    bulk = malloc(words * sizeof *bulk + 1);
    uint64_t state = 1;
    for (size_t i = 0; i < words; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        bulk[i] = state ^ state >> 32;
    }
}

int main(int argc, char **argv)
{
    int count = number_argument(argc, argv, 1, 64);
    depth = number_argument(argc, argv, 2, 40);
    make_noise((size_t)number_argument(argc, argv, 3, 0) << 17);
    for (int i = 0; i < count; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, worker, NULL);
    }
    pthread_mutex_lock(&lock);
    while (waiting < count)
        pthread_cond_wait(&arrived, &lock);
    ready();
    return 0;
}
