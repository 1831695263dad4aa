/* restartable: exits with 0 if SIGCHLD lets a system call start again, as it does until someone says otherwise. */
#include "program.h"

int main(void)
{
    struct sigaction action;
    return sigaction(SIGCHLD, NULL, &action) != 0 || !(action.sa_flags & SA_RESTART);
}
