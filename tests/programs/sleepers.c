/* sleepers CALL: the main thread and a worker each make that system call once, and sleep in it. Prints `ready`. At a
 * line of input a third thread wakes them, and prints how many got their call's true result. Exits with its input. */
#include "program.h"

#include <mach/mach.h>
#include <sched.h>
#include <sys/event.h>
#include <time.h>

struct sleeper {
    pthread_t thread;
    int pipe[2];
    mach_port_t port;
    volatile int is_ready, is_woken, is_back, is_right;
};

static struct sleeper sleepers[2];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static sigset_t awaited;
static const char *call;

KEEP int twice(int n)
{
    return 2 * n;
}

static int is(const char *name)
{
    return strcmp(call, name) == 0;
}

/* Taking the descriptor out of the queue a second time would be an error. */
static int in_kevent(const struct sleeper *self)
{
    int queue = kqueue();
    struct kevent event,
        changes[] = {{(uintptr_t)self->pipe[0], EVFILT_READ, EV_ADD, 0, 0, NULL}, {0, EVFILT_READ, EV_ADD, 0, 0, NULL}};
    kevent(queue, &changes[1], 1, NULL, 0, NULL);
    changes[1].flags = EV_DELETE;
    return kevent(queue, changes, 2, &event, 1, NULL) == 1 && event.ident == changes[0].ident;
}

static int in_condition(const struct sleeper *self)
{
    int error = pthread_mutex_lock(&lock);
    while (!error && !self->is_woken)
        error = pthread_cond_wait(&changed, &lock);
    return !error && !pthread_mutex_unlock(&lock);
}

static int in_short_sleeps(const struct sleeper *self)
{
    int error = 0;
    while (!error && !self->is_woken)
        error = nanosleep(&(struct timespec){0, 20000000}, NULL);
    return !error;
}

KEEP static int sleep_in_call(const struct sleeper *self)
{
    mach_msg_header_t message[8];
    char byte = 0;
    int number = 0;
    if (is("read"))
        return read(self->pipe[0], &byte, 1) == 1 && byte == '!';
    if (is("mach_msg"))
        return !mach_msg(message, MACH_RCV_MSG, 0, sizeof message, self->port, 0, 0) && message->msgh_id == '!';
    if (is("sigwait"))
        return !sigwait(&awaited, &number) && number == SIGUSR1;
    if (is("nanosleep"))
        return nanosleep(&(struct timespec){100000, 0}, NULL) & 0;
    return is("kevent") ? in_kevent(self) : is("condition") ? in_condition(self) : in_short_sleeps(self);
}

static void *sleep_once(void *context)
{
    struct sleeper *self = context;
    self->thread = pthread_self();
    self->is_ready = 1;
    self->is_right = sleep_in_call(self) && self->is_woken;
    self->is_back = 1;
    for (;;)
        pause();
}

/* The true result of a long nanosleep is that it does not end. */
static int wake(struct sleeper *sleeper)
{
    pthread_mutex_lock(&lock);
    sleeper->is_woken = 1;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    write(sleeper->pipe[1], "!", 1);
    mach_msg_header_t message = {MACH_MSG_TYPE_MAKE_SEND, sizeof message, sleeper->port, 0, 0, '!'};
    mach_msg(&message, MACH_SEND_MSG, sizeof message, 0, 0, 0, 0);
    if (is("sigwait"))
        pthread_kill(sleeper->thread, SIGUSR1);
    do
        usleep(20000);
    while (!sleeper->is_back && !is("nanosleep"));
    return sleeper->is_right || !sleeper->is_back;
}

static void *direct(void *unused)
{
    char line[8];
    do
        sched_yield();
    while (!sleepers[0].is_ready || !sleepers[1].is_ready);
    SAY("ready\n");
    while (read_line(line, sizeof line))
        SAY("true results: %d\n", wake(&sleepers[0]) + wake(&sleepers[1]));
    exit(0);
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    call = argv[argc - 1];
    sigaddset(&awaited, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &awaited, NULL);
    for (int i = 0; i < 2; i++)
        if (pipe(sleepers[i].pipe) || mach_port_allocate(mach_task_self(), MACH_PORT_RIGHT_RECEIVE, &sleepers[i].port))
            return 2;
    pthread_create(&thread, NULL, sleep_once, &sleepers[1]);
    pthread_create(&thread, NULL, direct, NULL);
    sleep_once(&sleepers[0]);
}
