/* linux_guarded seccomp: calls `guarded` in seccomp's strict mode.
 * linux_guarded undumpable: makes itself undumpable, calls `guarded`, and has a child call it too.
 * Exits with 7 if all went as it does alone. */
#include "program.h"

#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

int number = 41;

KEEP void guarded(void)
{
    USE(number);
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "seccomp") == 0) {
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT);
        guarded();
        syscall(SYS_exit, 7);
    }
    prctl(PR_SET_DUMPABLE, 0);
    guarded();
    if (fork() == 0) {
        guarded();
        _exit(prctl(PR_GET_DUMPABLE) == 0 ? 7 : 1);
    }
    int status;
    wait(&status);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 2;
}
