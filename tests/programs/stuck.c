/* stuck main|worker|alone: that thread sleeps uninterruptibly, as only the model can make it, until there is input.
 * Prints `ready` before and `free` after; any other thread waits for it. Exits with 0. */
#include "program.h"

int xnu_hang(int descriptor);

KEEP static void *hang(void *unused)
{
    SAY("ready\n");
    xnu_hang(0);
    SAY("free\n");
    exit(0);
    return unused;
}

KEEP static void *wait_for_ever(void *unused)
{
    for (;;)
        pause();
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t other;
    int in_worker = strcmp(argv[argc - 1], "worker") == 0;
    if (strcmp(argv[argc - 1], "alone") != 0)
        pthread_create(&other, NULL, in_worker ? hang : wait_for_ever, NULL);
    (in_worker ? wait_for_ever : hang)(NULL);
}
