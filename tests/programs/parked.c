/* Usage: parked THREADS DEPTH. Each thread blocks under DEPTH calls of `descend`. Echoes its input until that ends. */
#include "program.h"

static int never[2];
static int parked;

KEEP void park(void)
{
    char byte;
    __atomic_add_fetch(&parked, 1, __ATOMIC_SEQ_CST);
    while (read(never[0], &byte, 1) != 0)
        continue;
}

KEEP void descend(int depth)
{
    if (depth > 1)
        descend(depth - 1);
    else
        park();
    USE(depth);
}

KEEP void *worker(void *depth)
{
    name_thread("worker");
    descend((int)(intptr_t)depth);
    USE(depth);
    return NULL;
}

KEEP void announce(void)
{
    SAY("ready\n");
    USE(0);
}

int main(int argc, char **argv)
{
    int threads = number_argument(argc, argv, 1, 2);
    intptr_t depth = number_argument(argc, argv, 2, 3);
    pthread_t thread;
    char line[64];
    if (pipe(never) != 0)
        return 1;
    for (int i = 0; i < threads; i++)
        pthread_create(&thread, NULL, worker, (void *)depth);
    while (__atomic_load_n(&parked, __ATOMIC_SEQ_CST) < threads)
        usleep(1000);
    announce();
    while (read_line(line, sizeof line))
        SAY("%s\n", line);
    return 0;
}
