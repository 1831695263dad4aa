/* darwin MODE: one of the situations below, which matter on Darwin. Each exits with 0 if it went as it should. */
#include "program.h"

#include <dispatch/dispatch.h>
#include <mach/mach.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define PAGE 16384

volatile int shared, finished, go_on;
char *volatile edge;
static pthread_t handlers[32];

KEEP void ready(void)
{
    USE(edge);
}

KEEP void on_queue(void *unused)
{
    USE(unused);
    shared = 77;
    __atomic_fetch_add(&finished, 1, __ATOMIC_SEQ_CST);
}

KEEP void counted(void)
{
    USE(finished);
}

/* The kernel makes the threads that serve a queue. */
static int use_queue(void)
{
    dispatch_async_f(dispatch_queue_create("org.example.work", NULL), NULL, on_queue);
    ready();
    for (int i = 0; i < 10; i++)
        USE(i);
    counted();
    while (!finished)
        usleep(1000);
    return 0;
}

/* `edge` is the first byte of a hole, and the byte before it is 0x5a. */
static int make_hole(void)
{
    char *pages = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    memset(pages, 0x5a, PAGE);
    edge = pages + PAGE;
    munmap(edge, PAGE);
    ready();
    return 0;
}

static void note_thread(int number)
{
    handlers[number] = pthread_self();
}

KEEP static void *signal_later(void *unused)
{
    while (!go_on)
        usleep(1000);
    raise(SIGUSR2);
    ready();
    return unused;
}

/* The main thread takes SIGUSR1 and, once a debugger sets `go_on`, another takes SIGUSR2. */
static int signal_two_threads(void)
{
    pthread_t other;
    signal(SIGUSR1, note_thread);
    signal(SIGUSR2, note_thread);
    pthread_create(&other, NULL, signal_later, NULL);
    raise(SIGUSR1);
    pthread_join(other, NULL);
    return handlers[SIGUSR1] == pthread_self() && handlers[SIGUSR2] == other ? 0 : 1;
}

KEEP void in_child(void)
{
    SAY("the child lived\n");
}

/* The child goes on when the input ends, by when the debugger has gone. */
static int fork_slow_child(void)
{
    char line[8];
    if (fork() == 0) {
        while (read_line(line, sizeof line))
            continue;
        in_child();
        _exit(0);
    }
    ready();
    int status;
    while (waitpid(-1, &status, 0) < 0)
        continue;
    return status != 0;
}

static int fault_far_away(void)
{
    *(volatile int *)(uintptr_t)(sizeof(void *) == 8 ? 0x7654321000 : 0xf4321000) = 1;
    return 1;
}

static int overflow_stack(void)
{
    volatile char frame[4000];
    frame[0] = 1;
    return finished ? 0 : overflow_stack() + frame[0];
}

/* As a crash reporter does. It goes on for each line of input. */
static int replace_handlers(void)
{
    char line[8];
    task_set_exception_ports(mach_task_self(), EXC_MASK_ALL, MACH_PORT_NULL, EXCEPTION_DEFAULT, 0);
    SAY("replaced\n");
    while (read_line(line, sizeof line))
        ready();
    SAY("finished\n");
    return 0;
}

/* A child stops it, as job control would, and prints `ready`. It continues it for each line of input. At the end of the
 * input the child says whether it has run since, and continues it. */
static int be_stopped(void)
{
    int call[2], echo[2];
    char line[8];
    pid_t self = getpid();
    if (pipe(call) || pipe(echo))
        return 1;
    if (fork() == 0) {
        kill(self, SIGSTOP);
        write(call[1], "", 1);
        SAY("ready\n");
        int patience = 0;
        for (; read_line(line, sizeof line); patience = 10000)
            SAY("continued %d\n", kill(self, SIGCONT));
        SAY("it %s\n", poll(&(struct pollfd){echo[0], POLLIN, 0}, 1, patience) > 0 ? "ran" : "stayed stopped");
        kill(self, SIGCONT);
        _exit(0);
    }
    while (read(call[0], line, 1) != 1)
        continue;
    write(echo[1], "", 1);
    ready();
    while (waitpid(-1, NULL, 0) < 0)
        continue;
    return 0;
}

static int kill_self(void)
{
    return kill(getpid(), SIGKILL);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        int (*run)(void);
    } modes[] = {
        {"queue", use_queue},
        {"hole", make_hole},
        {"signals", signal_two_threads},
        {"child", fork_slow_child},
        {"far", fault_far_away},
        {"sigkill", kill_self},
        {"overflow", overflow_stack},
        {"handlers", replace_handlers},
        {"stopped", be_stopped},
    };
    for (size_t i = 0; argc > 1 && i < sizeof modes / sizeof modes[0]; i++) {
        if (strcmp(argv[1], modes[i].name) == 0)
            return modes[i].run();
    }
    return 2;
}
