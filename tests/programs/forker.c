/* forker fork|vfork|exec [PROGRAM]: makes a child that calls in_child, or runs PROGRAM, and exits with the child's
 * status; or becomes PROGRAM. */
#include "program.h"

#include <sys/wait.h>

KEEP int in_child(void)
{
    return 5;
}

KEEP void in_parent(int status)
{
    USE(status);
}

int main(int argc, char **argv)
{
    static char *no_variables[] = {NULL};
    pid_t child = 0;
    if (strcmp(argv[1], "fork") == 0)
        child = fork();
#ifndef __APPLE__
    else if (strcmp(argv[1], "vfork") == 0)
        child = vfork();
#endif
    if (child == 0) {
        if (argc > 2)
            execve(argv[2], argv + 2, no_variables);
        _exit(in_child());
    }
    int status;
    while (waitpid(child, &status, 0) != child)
        continue;
    in_parent(status);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 100 + WTERMSIG(status);
}
