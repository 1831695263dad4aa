/* Does what each line says, in ways that have left a debugger's changes where nobody answers for them.
 *   exit, exec: makes a victim, and prints its pid. At SIGUSR1 the victim's threads fork children that call `visit`,
 *               while its main thread exits or execs. Then prints how many of all those died.
 *   share:      the same, but the victim execs and leaves a clone in its old memory to call `visit`
 *   spin:       starts threads that call `library_function` until the input ends
 *   discard:    calls that ten times, discarding its own code pages each time
 *   replace:    overwrites `code`, forks a child that checks it, and prints its status */
#include "program.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

extern char __executable_start[], etext[];
int (*volatile library_function)(void) = getpagesize;
unsigned char code[1 << 16] __attribute__((aligned(1 << 16)));
static char stack[1 << 16] __attribute__((aligned(16)));
static int page_size, exec_signal[2];

KEEP void visit(void)
{
}

static void *fork_for_ever(void *unused)
{
    while (fork() != 0)
        continue;
    visit();
    _exit(unused != NULL);
}

static int visit_after_exec(void *unused)
{
    char byte;
    close(exec_signal[1]);
    USE(read(exec_signal[0], &byte, 1));
    visit();
    return unused != NULL;
}

static void be_victim(const char *mode)
{
    pthread_t thread;
    sigset_t start;
    int number;
    sigemptyset(&start);
    sigaddset(&start, SIGUSR1);
    sigprocmask(SIG_BLOCK, &start, NULL);
    SAY("victim %d\n", getpid());
    sigwait(&start, &number);
    if (strcmp(mode, "share") == 0) {
        USE(pipe2(exec_signal, O_CLOEXEC));
        clone(visit_after_exec, stack + sizeof stack, CLONE_VM | SIGCHLD, NULL);
    } else {
        pthread_create(&thread, NULL, fork_for_ever, NULL);
        pthread_create(&thread, NULL, fork_for_ever, NULL);
        usleep(1000 + (unsigned)getpid() % 16 * 250);
    }
    if (strcmp(mode, "exit") != 0)
        execl("/proc/self/exe", "survivor", "end", (char *)NULL);
    _exit(0);
}

static void count_deaths(void)
{
    int deaths = 0;
    for (int status; wait(&status) > 0;)
        deaths += status != 0;
    SAY("%d died\n", deaths);
}

static void *spin(void *unused)
{
    while (library_function() == page_size)
        continue;
    abort();
    return unused;
}

static void discard(void)
{
    uintptr_t start = (uintptr_t)__executable_start;
    int right = 0;
    for (int i = 0; i < 10; i++) {
        right += library_function() == page_size;
        madvise((void *)start, (uintptr_t)etext - start, MADV_DONTNEED);
    }
    SAY("%d right\n", right);
}

static void replace(void)
{
    memset(code, 0x11, 8);
    if (fork() == 0)
        _exit(code[0] != 0x11);
    count_deaths();
}

int main(int argc, char **argv)
{
    char line[32];
    pthread_t thread;
    USE(argv);
    if (argc > 1)
        return 0;
    page_size = library_function();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    SAY("ready\n");
    while (read_line(line, sizeof line)) {
        if (strcmp(line, "spin") == 0) {
            pthread_create(&thread, NULL, spin, NULL);
            pthread_create(&thread, NULL, spin, NULL);
        } else if (strcmp(line, "discard") == 0) {
            discard();
        } else if (strcmp(line, "replace") == 0) {
            replace();
        } else if (fork() == 0) {
            be_victim(line);
        } else {
            count_deaths();
        }
    }
    return 0;
}
