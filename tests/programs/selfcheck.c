/* Prints `ready`, while three threads keep working out a checksum that it knows. It answers a line of input with
 * `right` once each has done so twice more. A wrong sum, or any signal, ends it. Exits with 0 when its input ends. */
#include "program.h"

#define THREADS 3

static unsigned expected;
static volatile int finished, rounds[THREADS];
_Alignas(8) volatile unsigned latest;

KEEP unsigned mix(unsigned sum, unsigned i)
{
    return (sum << 5) + (sum >> 3) + i * 2654435761u;
}

KEEP unsigned checksum(void)
{
    unsigned sum = 1;
    for (unsigned i = 0; i < 8; i++) {
        sum = mix(sum, i);
        latest = sum;
    }
    return sum;
}

static void *work(void *argument)
{
    while (!finished) {
        if (checksum() != expected)
            _exit(1);
        rounds[(intptr_t)argument]++;
        usleep(100);
    }
    return NULL;
}

int main(void)
{
    pthread_t threads[THREADS];
    expected = checksum();
    for (intptr_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, work, (void *)i);
    SAY("ready\n");

    char line[16];
    while (read_line(line, sizeof line)) {
        for (int i = 0; i < THREADS; i++)
            for (int before = rounds[i]; rounds[i] < before + 2;)
                usleep(100);
        SAY("right\n");
    }
    finished = 1;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
