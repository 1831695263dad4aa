/* linux_restless exec: prints `ready`, and a second thread executes the program again and again, until its input ends.
 * linux_restless exit MICROSECONDS: threads make threads until the first exits with 0. */
#include "program.h"

#include <poll.h>

static char **arguments;

static void *idle(void *unused)
{
    for (;;)
        pause();
    return unused;
}

static void *execute_again(void *unused)
{
    if (poll(&(struct pollfd){.events = POLLIN}, 1, 1) > 0)
        _exit(0);
    execv(arguments[0], (char *[]){arguments[0], "again", NULL});
    return unused;
}

static void *nothing(void *unused)
{
    return unused;
}

static void *breed(void *unused)
{
    for (pthread_t thread;;) {
        if (pthread_create(&thread, NULL, nothing, NULL) == 0)
            pthread_detach(thread);
    }
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    if (argc > 2) {
        for (int i = 0; i < 3; i++)
            pthread_create(&thread, NULL, breed, NULL);
        usleep(atoi(argv[2]));
        _exit(0);
    }
    if (strcmp(argv[1], "exec") == 0)
        SAY("ready\n");
    arguments = argv;
    pthread_create(&thread, NULL, idle, NULL);
    pthread_create(&thread, NULL, execute_again, NULL);
    idle(NULL);
}
