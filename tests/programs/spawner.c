/* spawner N: one thread calls hit N times while another keeps making children, which must all exit with 0. */
#include "program.h"

#include <sys/wait.h>

static volatile int finished, failures;

KEEP void hit(int i)
{
    USE(i);
}

KEEP void done(void)
{
    USE(failures);
}

static void *spawn(void *unused)
{
    while (!finished) {
#ifdef __APPLE__
        pid_t child = fork();
#else
        pid_t child = vfork();
#endif
        if (child == 0)
            _exit(0);
        int status = 1;
        while (child > 0 && waitpid(child, &status, 0) != child)
            continue;
        failures += status != 0;
    }
    return unused;
}

int main(int argc, char **argv)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    pthread_sigmask(SIG_BLOCK, &blocked, NULL);

    pthread_t thread;
    pthread_create(&thread, NULL, spawn, NULL);
    for (int i = 0; i < number_argument(argc, argv, 1, 300); i++) {
        hit(i);
        usleep(100);
    }
    finished = 1;
    pthread_join(thread, NULL);
    done();
    return failures != 0;
}
