/* daemonizer exit|twice|exec|return: forks, and the parent at once exits or execs itself; with `twice`, the child does
 * the same. A good while later, the last child calls serve and prints `served`. */
#include "program.h"

KEEP void serve(void)
{
    SAY("served\n");
}

int main(int argc, char **argv)
{
    static char *no_variables[] = {NULL};
    const char *how = argv[argc - 1];
    if (strcmp(how, "return") == 0)
        return 0;
    if (fork() != 0) {
        if (strcmp(how, "exec") == 0)
            execve(argv[0], (char *[]){argv[0], "return", NULL}, no_variables);
        _exit(0);
    }
    if (strcmp(how, "twice") == 0 && fork() != 0)
        _exit(0);
    usleep(300000);
    serve();
    return 0;
}
