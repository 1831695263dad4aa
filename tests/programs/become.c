/* become [--masked] PROGRAM [ARGS...]: replaces itself with that program. With --masked it first blocks every signal,
 * which the program inherits. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    char *environment[] = {NULL};
    if (argc > 1 && strcmp(argv[1], "--masked") == 0) {
        sigset_t all;
        sigfillset(&all);
        sigprocmask(SIG_BLOCK, &all, NULL);
        argv++;
    }
    if (argc > 1 && argv[1])
        execve(argv[1], argv + 1, environment);
    return 1;
}
