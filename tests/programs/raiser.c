/* raiser [abort]: raises SIGUSR1 twice, and prints and exits with the number that it handled; or aborts. */
#include "program.h"

static volatile int handled;

KEEP static void on_signal(int number)
{
    USE(number);
    handled++;
}

int main(int argc, char **argv)
{
    USE(argv);
    if (argc > 1)
        abort();
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
    raise(SIGUSR1);
    SAY("handled %d\n", handled);
    return handled;
}
