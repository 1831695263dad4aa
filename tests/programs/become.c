/* become PROGRAM [ARGS...]: replaces itself with that program. */
#include <unistd.h>

int main(int argc, char **argv)
{
    char *environment[] = {NULL};
    if (argc > 1)
        execve(argv[1], argv + 1, environment);
    return 1;
}
