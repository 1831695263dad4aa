/* A child crashes, a grandchild aborts and another child is terminated. Then it exits with 3, having said how each
 * ended. With an argument it first waits for a line, with the first child already there. */
#include <sys/wait.h>

#include "program.h"

KEEP void faulty_worker(void)
{
    *(volatile int *)0x1230 = 1;
}

KEEP void aborting_worker(void)
{
    abort();
}

static void await(pid_t child)
{
    int status;
    while (waitpid(child, &status, 0) != child)
        continue;
    if (WIFSIGNALED(status))
        fprintf(stderr, "%d died of %d\n", child, WTERMSIG(status));
}

int main(int argc, char **argv)
{
    char line[8];
    USE(argv);
    pid_t child = fork();
    if (!child && argc > 1) {
        SAY("ready\n");
        read_line(line, sizeof line);
    }
    if (!child)
        faulty_worker();
    await(child);
    if (!(child = fork())) {
        if (!(child = fork()))
            aborting_worker();
        await(child);
        _exit(0);
    }
    await(child);
    if (!(child = fork()))
        raise(SIGTERM);
    await(child);
    return 3;
}
