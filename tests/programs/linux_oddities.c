/* linux_oddities MODE: what only Linux lets a program do.
 *   leaderless  the first thread exits; a second prints `ready`, and at the end of the input exits with 7
 *   clone       a child that is no thread but shares the memory calls visit, and then the parent does; exits with 2
 *   queued      gets a signal that carries 42, and exits with the sum of what its handler was given
 *   woken       prints `ready` and waits in epoll_wait; exits with 9 if SIGUSR1's handler makes that fail
 *   stop        stops itself, then exits with 5 */
#include "program.h"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/wait.h>

volatile int total;

KEEP int visit(void *unused)
{
    total++;
    return unused != NULL;
}

static void *survivor(void *leader)
{
    pthread_join((pthread_t)leader, NULL);
    SAY("ready\n");
    char line[16];
    while (read_line(line, sizeof line))
        visit(NULL);
    exit(7);
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    USE(context);
    total += info->si_code == SI_QUEUE ? info->si_value.sival_int : number;
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    if (strcmp(mode, "leaderless") == 0) {
        pthread_t thread;
        pthread_create(&thread, NULL, survivor, (void *)pthread_self());
        pthread_exit(NULL);
    } else if (strcmp(mode, "clone") == 0) {
        static _Alignas(16) char stack[65536];
        int status = 1;
        waitpid(clone(visit, stack + sizeof stack, CLONE_VM, NULL), &status, __WALL);
        visit(NULL);
        return status ? 100 : total;
    } else if (strcmp(mode, "queued") == 0) {
        sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO}, NULL);
        sigqueue(getpid(), SIGUSR1, (union sigval){.sival_int = 42});
        return total;
    } else if (strcmp(mode, "woken") == 0) {
        sigset_t none, all;
        sigemptyset(&none);
        sigfillset(&all);
        sigprocmask(SIG_SETMASK, &all, NULL);
        sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO}, NULL);
        SAY("ready\n");
        return epoll_pwait(epoll_create1(0), &(struct epoll_event){0}, 1, -1, &none) < 0 && total ? 9 : 1;
    }
    raise(SIGSTOP);
    return 5;
}
