#include "puppet.h"

#include <dispatch/dispatch.h>
#include <dlfcn.h>
#include <mach/mach.h>
#include <pthread.h>
#include <signal.h>
#include <sys/event.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

int ptrace(int request, pid_t pid, char *address, int data);

static volatile int ticks, caught, spins;
static _Alignas(8) volatile int watched;
static int *volatile nowhere;

__attribute__((noinline)) static void *tick(void *unused)
{
    __atomic_fetch_add(&ticks, 1, __ATOMIC_RELAXED);
    return unused;
}

static void *(*volatile call_tick)(void *) = tick;

static void *write_watched(void *unused)
{
    watched = watched + 1;
    return unused;
}

static void *spin(void *unused)
{
    while (spins >= 0)
        spins++;
    return unused;
}

static void *storm(void *unused)
{
    while (!raise(SIGUSR1))
        continue;
    return unused;
}

static void sleep_in(char command)
{
    mach_msg_header_t message[4];
    mach_port_t port;
    struct kevent event;
    sigset_t set = 1u << (SIGUSR2 - 1);
    int number;
    if (command == SLEEP_IN_MACH_MSG && !mach_port_allocate(mach_task_self(), MACH_PORT_RIGHT_RECEIVE, &port))
        mach_msg(message, MACH_RCV_MSG, 0, sizeof message, port, 0, 0);
    else if (command == SLEEP_IN_KEVENT)
        kevent(kqueue(), NULL, 0, &event, 1, NULL);
    else if (command == SLEEP_IN_SIGWAIT)
        sigwait(&set, &number);
    else if (command == SLEEP_IN_NANOSLEEP)
        nanosleep(&(struct timespec){1000, 0}, NULL);
    else
        read(dup2(0, 9), &number, 1); /* not a descriptor that looks like a result */
}

static void work(void *unused)
{
    call_tick(unused);
}

static void catch (int number)
{
    caught += number == SIGUSR1;
}

static void in_threads(void *(*function)(void *), int count)
{
    pthread_t threads[3];
    for (int i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, function, NULL);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static char obey(char command, char **argv)
{
    pthread_t thread;
    int status = 0;
    switch (command) {
    case TICK:
        call_tick(NULL);
        break;
    case TICK_IN_THREADS:
        in_threads(call_tick, 3);
        break;
    case TICK_IN_CHILD:
        if (!fork())
            _exit(call_tick(NULL) != NULL);
        while (wait(&status) < 0)
            continue;
        break;
    case TICK_IN_WORKER:
        dispatch_async_f(dispatch_get_global_queue(0, 0), NULL, work);
        __builtin_debugtrap();
        break;
    case WRITE_WATCHED:
        write_watched(NULL);
        break;
    case WRITE_WATCHED_IN_THREAD:
        in_threads(write_watched, 1);
        break;
    case START_SPINNER:
        pthread_create(&thread, NULL, spin, NULL);
        break;
    case FAULT:
        *nowhere = 1;
        break;
    case EXEC:
        execv(argv[0], argv);
        break;
    case TAKE_PORTS:
        task_set_exception_ports(mach_task_self(), EXC_MASK_BREAKPOINT, MACH_PORT_NULL, EXCEPTION_DEFAULT, 0);
        break;
    case DENY_ATTACH:
        ptrace(31, 0, NULL, 0);
        break;
    case START_SIGNAL_STORM:
        for (int i = 0; i < 4; i++)
            pthread_create(&thread, NULL, storm, NULL);
        break;
    case SLEEP_IN_READ ... SLEEP_IN_NANOSLEEP:
        sleep_in(command);
        break;
    case LOAD_LIBRARY:
        dlopen("/usr/lib/libSystem.B.dylib", RTLD_NOW);
        break;
    }
    return (char)WTERMSIG(status);
}

int main(int argc, char **argv)
{
    struct puppet_table table = {(uintptr_t)tick, (uintptr_t)&ticks, (uintptr_t)&caught, (uintptr_t)&watched,
                                 (uintptr_t)&spins};
    (void)argc;
    signal(SIGUSR1, catch);
    write(1, &table, sizeof table);
    for (char command; read(0, &command, 1) == 1 && command != QUIT;)
        write(1, &(char){obey(command, argv)}, 1);
    return 7;
}
