/* Crashes under two inlined calls or, with an argument, waits there until its input ends. */
#include "program.h"

struct order {
    int quantity;
    const char *item;
};

int *volatile nowhere = (int *)0x1230;
int changed_global = 1;
double changed_ratio;

static inline __attribute__((always_inline)) void innermost(int waits)
{
    char line[8];
    if (waits) {
        SAY("ready\n");
        while (read_line(line, sizeof line))
            continue;
    } else {
        *nowhere = 1; /* fault */
    }
}

static inline __attribute__((always_inline)) void middle(int waits)
{
    innermost(waits); /* in middle */
    USE(waits);
}

KEEP static void physical(struct order *order, int waits)
{
    volatile int doubled = order->quantity * 2;
    middle(waits); /* in physical */
    USE(doubled);
}

static void *idle(void *unused)
{
    for (;;)
        pause();
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    struct order *order = malloc(sizeof *order);
    *order = (struct order){21, "widget"};
    changed_global = 77;
    pthread_create(&thread, NULL, idle, argv);
    physical(order, argc > 1); /* in main */
    return 0;
}
