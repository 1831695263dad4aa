/* Comes between rspd and the model in build/rspd-model-faulty, where the linker sends here each call named below.
 *
 *   XNU_CALL_LOG=FILE        gets the name of each call, one a line, and `exit` when rspd has ended
 *   XNU_FAULT="NAME N WHAT"  the Nth call of NAME fails (`fail`), waits WHAT milliseconds, or crashes rspd (`crash`)
 *
 * The model lives inside rspd, and would die with it. So SIGABRT is held until rspd is between calls, and once rspd has
 * dealt with it, the process exits with 134 for the model to run on. */
#include <errno.h>
#include <fcntl.h>
#include <mach/mach.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static char faulty_name[64], fault[16];
static int faulty_number, call_log = -1;
static sigset_t crash;

static void outlive_rspd(int number)
{
    exit(128 + number); // NOLINT(bugprone-signal-handler,cert-sig30-c): it comes only between calls
}

__attribute__((constructor)) static void prepare(void)
{
    char number[16];
    if (getenv("XNU_FAULT") && sscanf(getenv("XNU_FAULT"), "%63s %15s %15s", faulty_name, number, fault) == 3)
        faulty_number = atoi(number);
    if (getenv("XNU_CALL_LOG"))
        call_log = open(getenv("XNU_CALL_LOG"), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    sigaddset(&crash, SIGABRT);
    sigprocmask(SIG_BLOCK, &crash, NULL);
    signal(SIGABRT, outlive_rspd);
    signal(SIGTERM, outlive_rspd);
}

/* The model keeps its own descriptors from 100 up. */
static void end_rspd(void)
{
    for (int fd = STDERR_FILENO + 1; fd < 100; fd++)
        shutdown(fd, SHUT_RDWR);
    signal(SIGTERM, SIG_IGN);
    dprintf(call_log, "exit\n");
}

/* libuv's. The model's own never waits. */
int epoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout)
{
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    if (timeout != 0)
        sigdelset(&blocked, SIGABRT);
    return (int)syscall(SYS_epoll_pwait, epfd, events, maxevents, timeout, &blocked, _NSIG / 8);
}

static bool must_fail(const char *name)
{
    static bool has_begun, has_crashed;
    bool is_faulty = strcmp(name, faulty_name) == 0 && --faulty_number == 0;
    sigset_t pending;
    if (!has_begun)
        has_begun = atexit(end_rspd) == 0; /* after the model's own, so as to run before it */
    dprintf(call_log, "%s\n", name);
    if (is_faulty && strcmp(fault, "crash") == 0)
        raise(SIGABRT);
    for (int left = is_faulty ? atoi(fault) : 0; left > 0; left -= 10)
        usleep(10000);
    if (!has_crashed && sigpending(&pending) == 0 && sigismember(&pending, SIGABRT)) {
        has_crashed = true;
        sigprocmask(SIG_UNBLOCK, &crash, NULL);
    }
    return is_faulty && strcmp(fault, "fail") == 0;
}

/* None takes more than ten arguments, and each of those is a word. */
#define WORDS long a, long b, long c, long d, long e, long f, long g, long h, long i, long j
#define PASS(name) __real_##name(a, b, c, d, e, f, g, h, i, j)
#define WRAP(name, failure)                                                                                            \
    int __real_##name(WORDS);                                                                                          \
    int __wrap_##name(WORDS);                                                                                          \
    int __wrap_##name(WORDS)                                                                                           \
    {                                                                                                                  \
        return must_fail(#name) ? (failure) : PASS(name);                                                              \
    }

#define SHORTAGE KERN_RESOURCE_SHORTAGE
#define NO_MEMORY (errno = ENOMEM, -1)

WRAP(csops, NO_MEMORY)
WRAP(kevent, NO_MEMORY)
WRAP(kqueue, NO_MEMORY)
WRAP(mach_msg, b &MACH_SEND_MSG ? MACH_SEND_NO_BUFFER : PASS(mach_msg))
WRAP(mach_port_allocate, SHORTAGE)
WRAP(mach_port_insert_right, SHORTAGE)
WRAP(mach_port_move_member, SHORTAGE)
WRAP(mach_vm_allocate, SHORTAGE)
WRAP(mach_vm_deallocate, SHORTAGE)
WRAP(mach_vm_machine_attribute, SHORTAGE)
WRAP(mach_vm_protect, SHORTAGE)
WRAP(mach_vm_read_overwrite, SHORTAGE)
WRAP(mach_vm_region_recurse, SHORTAGE)
WRAP(mach_vm_write, SHORTAGE)
WRAP(proc_pidpath, (errno = ENOMEM, 0))
WRAP(sysctlbyname, NO_MEMORY)
WRAP(task_for_pid, SHORTAGE)
WRAP(task_get_exception_ports, SHORTAGE)
WRAP(task_info, SHORTAGE)
WRAP(task_resume, SHORTAGE)
WRAP(task_set_exception_ports, SHORTAGE)
WRAP(task_set_state, SHORTAGE)
WRAP(task_suspend, SHORTAGE)
WRAP(task_swap_exception_ports, SHORTAGE)
WRAP(task_threads, SHORTAGE)
WRAP(thread_abort, SHORTAGE)
WRAP(thread_abort_safely, SHORTAGE)
WRAP(thread_get_state, SHORTAGE)
WRAP(thread_info, SHORTAGE)
WRAP(thread_resume, SHORTAGE)
WRAP(thread_set_state, SHORTAGE)
WRAP(thread_suspend, SHORTAGE)
WRAP(xnu_posix_spawn, ENOMEM)
WRAP(xnu_ptrace, (int)a == PT_ATTACHEXC ? NO_MEMORY : PASS(xnu_ptrace))
WRAP(xnu_sysctl, NO_MEMORY)
