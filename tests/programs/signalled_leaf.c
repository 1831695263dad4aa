/* Takes a signal inside a function that has no frame. The handler exits with status 9. */
#include "program.h"

int *volatile nowhere;

KEEP void in_handler(int number)
{
    _exit(number == SIGSEGV ? 9 : 1);
}

KEEP int frameless(int n)
{
    return *nowhere + n;
}

KEEP int caller(int n)
{
    int result = frameless(n + 1);
    USE(result);
    return result + n;
}

int main(int argc, char **argv)
{
    (void)argv;
    struct sigaction action = {.sa_handler = in_handler};
    sigaction(SIGSEGV, &action, NULL);
    int status = caller(argc);
    USE(status);
    return status;
}
