/* signal_storm THREADS N: prints `ready` and waits for a line. Then each thread, N times, calls hit, signals itself and
 * faults on a page that its handler repairs. Exits with 0 if each thread handled exactly its own N of each. */
#include "program.h"

#include <sys/mman.h>

#define PAGE 16384

static int rounds;
static __thread volatile int signals, faults;
static __thread char *page;

KEEP void hit(void)
{
    USE(rounds);
}

static void on_signal(int number)
{
    if (number == SIGUSR1) {
        signals++;
        return;
    }
    faults++;
    mprotect(page, PAGE, PROT_READ | PROT_WRITE);
}

static void *work(void *unused)
{
    page = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    for (int i = 1; i <= rounds; i++) {
        hit();
        raise(SIGUSR1);
        mprotect(page, PAGE, PROT_NONE);
        *(volatile char *)page = 1;
        if (signals != i || faults != i)
            _exit(signals != i ? 1 : 2);
    }
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t threads[16];
    char line[8];
    int count = number_argument(argc, argv, 1, 4);
    rounds = number_argument(argc, argv, 2, 3);
    signal(SIGUSR1, on_signal);
    signal(SIGBUS, on_signal);
    signal(SIGSEGV, on_signal);
    SAY("ready\n");
    read_line(line, sizeof line);
    for (int i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
