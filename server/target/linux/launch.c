/* Starting a program. It is seized between fork and exec, so it never gets a signal of ours. */
#include <errno.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/errand.h"
#include "base/retry.h"
#include "target/linux/tracee.h"
#include "target/linux/waiting.h"
#include "target/program.h"

#define LAUNCH_FAILED 127

enum stage {
    STAGE_STDIO,
    STAGE_DIRECTORY,
    STAGE_EXEC,
};

struct failure {
    enum stage stage;
    int number;
};

static _Noreturn void give_up(int channel, enum stage stage)
{
    struct failure failure = {stage, errno};
    send(channel, &failure, sizeof failure, MSG_NOSIGNAL);
    _exit(LAUNCH_FAILED);
}

/* The C library neither shows nor sets its own two signals, though posix_spawn leaves them ignored, and it takes one
 * over with the first thread. So the kernel is asked about them before main. */
static uint64_t ignored_unseen;

__attribute__((constructor)) static void note_unseen_signals(void)
{
    for (int number = SIGSYS + 1; number < SIGRTMIN; number++) {
        uintptr_t action[8] = {0};
        syscall(SYS_rt_sigaction, number, NULL, action, sizeof(uint64_t));
        ignored_unseen |= (uint64_t)(action[0] == (uintptr_t)SIG_IGN) << (number - 1);
    }
}

static void set_signals(const struct inheritance *inheritance)
{
    struct inheritance signals = inheritance ? *inheritance : (struct inheritance){0};
    signals.ignored |= inheritance ? ignored_unseen : 0;
    for (int number = 1; number <= SIGNAL_MAX; number++) {
        uintptr_t action[8] = {(uintptr_t)(signals.ignored >> (number - 1) & 1 ? SIG_IGN : SIG_DFL)};
        syscall(SYS_rt_sigaction, number, action, NULL, sizeof(uint64_t));
    }
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &signals.blocked, NULL, sizeof(uint64_t));
}

/* By way of copies, since one of the three may be another's destination. */
static bool install_stdio(const int stdio[3])
{
    int copies[3];
    for (int i = 0; i < 3; i++) {
        copies[i] = fcntl(stdio[i], F_DUPFD_CLOEXEC, 3);
        if (copies[i] < 0 && errno != EBADF)
            return false;
    }
    for (int i = 0; i < 3; i++) {
        if (copies[i] < 0)
            close(i);
        else if (dup2(copies[i], i) < 0)
            return false;
    }
    return true;
}

static void close_from(int first, bool at_exec)
{
    const unsigned close_range_cloexec = 1U << 2; /* Linux 5.11 */
    if (syscall(SYS_close_range, first, ~0U, at_exec ? close_range_cloexec : 0) == 0)
        return;
    long limit = sysconf(_SC_OPEN_MAX);
    for (int fd = first; fd < limit; fd++)
        at_exec ? fcntl(fd, F_SETFD, FD_CLOEXEC) : close(fd);
}

/* As a shell does, it takes the foreground back when the program has ended. So the SIGHUP that goes there when the
 * leader of a session exits does not reach the program's children. */
static _Noreturn void lead_session(int program_pidfd)
{
    prctl(PR_SET_NAME, "rspd-terminal");
    dup2(program_pidfd, STDIN_FILENO);
    close_from(1, false);
    RETRY(poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, -1));
    tcsetpgrp(open("/dev/tty", O_RDONLY | O_NONBLOCK), getpid());
    _exit(EXIT_SUCCESS);
}

/* Makes a session, whose terminal this becomes unless it is somebody's already. In that session it returns as another
 * child of rspd's, in the foreground. Every signal must be blocked. */
static void take_terminal(int terminal)
{
    int pidfd;
    if (setsid() < 0 || ioctl(terminal, TIOCSCTTY, 0) != 0)
        return;
    long program = syscall(SYS_clone, CLONE_PARENT | CLONE_PIDFD | SIGCHLD, NULL, &pidfd, NULL, NULL);
    if (program > 0)
        lead_session(pidfd);
    setpgid(0, 0);
    tcsetpgrp(terminal, getpid());
}

/* When such a process exits, its group gets SIGHUP, which would kill a program that it had just detached from. */
static bool leads_terminal(int pid)
{
    int terminal = getsid(0) == pid ? open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    return terminal >= 0 && close(terminal) == 0;
}

/* A background group of our session would be stopped when it reads the terminal; another session is not. */
static void leave_group(void)
{
    if (isatty(STDIN_FILENO))
        setsid();
    else
        setpgid(0, 0);
}

static _Noreturn void become_program(const struct launch *launch, const char *path, int channel)
{
    set_signals(launch->inheritance);
    if (!launch->inheritance) {
        if (!install_stdio(launch->stdio))
            give_up(channel, STAGE_STDIO);
        close_from(3, true);
        if (launch->own_group || leads_terminal(getppid()))
            leave_group();
    }
    if (launch->directory && *launch->directory && chdir(launch->directory) != 0)
        give_up(channel, STAGE_DIRECTORY);
    if (!launch->keep_aslr)
        personality((unsigned)personality(0xffffffff) | ADDR_NO_RANDOMIZE);

    char go;
    if (recv(channel, &go, 1, 0) != 1)
        _exit(LAUNCH_FAILED);
    (launch->inheritance ? execvpe : execve)(path, launch->argv, launch->envp ? launch->envp : environ);
    give_up(channel, STAGE_EXEC);
}

static bool explain_failure(const struct launch *launch, int channel, struct error *err)
{
    const char *name = launch->argv[0];
    struct failure failure;
    if (recv(channel, &failure, sizeof failure, MSG_DONTWAIT) != sizeof failure)
        return fail(err, ERROR_SYSTEM, "cannot run %s: it was killed as it started", name);
    errno = failure.number;
    if (failure.stage == STAGE_STDIO)
        return fail_errno(err, "cannot give %s its input and output", name);
    if (failure.stage == STAGE_DIRECTORY)
        return fail_errno(err, "cannot use %s as the working directory", launch->directory);
    if (errno == ENOEXEC)
        return fail(err, ERROR_UNSUPPORTED,
                    "cannot run %s: Exec format error. It must be an ELF program for this CPU, or start with #!", name);
    if (errno == ENOENT)
        return fail(err, ERROR_NOT_FOUND,
                    "cannot run %s: the interpreter that it names does not exist. Install that, or link it statically",
                    name);
    return fail_errno(err, "cannot run %s", name);
}

enum outcome {
    EXEC_DONE,
    EXEC_FAILED, /* and the child has been reaped */
    EXEC_SLOW,   /* events will tell */
};

static enum outcome run_to_exec(int pid)
{
    uint64_t deadline = now_ms() + ERRAND_PATIENCE_MS;
    int status, found;
    while ((found = wait_until(pid, deadline, &status)) == pid && WIFSTOPPED(status)) {
        if (status_event(status) == PTRACE_EVENT_EXEC)
            return EXEC_DONE;
        trace(PTRACE_CONT, pid, 0, status_event(status) ? 0 : WSTOPSIG(status));
    }
    return found == 0 ? EXEC_SLOW : EXEC_FAILED;
}

static void destroy(int pid)
{
    kill(pid, SIGKILL);
    run_to_exec(pid);
}

static bool take_over(const struct launch *launch, struct traced_process *process, int channel, struct error *err)
{
    if (trace(PTRACE_SEIZE, process->pid, 0, trace_options(process)) != 0) {
        error_set(err, ERROR_DENIED,
                  "cannot debug %s: ptrace: %s. Check that rspd is not itself being traced, that "
                  "kernel.yama.ptrace_scope is below 2, and that a container allows ptrace (--cap-add SYS_PTRACE)",
                  launch->argv[0], strerror(errno));
        destroy(process->pid);
        return false;
    }
    send(channel, "", 1, MSG_NOSIGNAL);
    enum outcome outcome = run_to_exec(process->pid);
    if (outcome == EXEC_FAILED)
        return explain_failure(launch, channel, err);
    if (outcome == EXEC_SLOW) {
        tracee_add(process, process->pid);
        return true;
    }
    if (!attach_check_cpu(process->pid, launch->argv[0], err)) {
        destroy(process->pid);
        return false;
    }
    family_on_exec(process);
    return true;
}

bool target_launch(const struct launch *launch, int *pid, struct error *err)
{
    char path[TARGET_PATH_MAX];
    if (!program_find(launch, path, err))
        return false;
    int channel[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) != 0)
        return fail_errno(err, "cannot run %s", launch->argv[0]);

    /* Our handlers must not run in the child. */
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    bool has_terminal = launch->own_group && !launch->inheritance && isatty(launch->stdio[0]);
    *pid = fork();
    if (*pid == 0) {
        close(channel[0]);
        if (has_terminal) {
            take_terminal(launch->stdio[0]);
            send(channel[1], &(int){getpid()}, sizeof(int), MSG_NOSIGNAL);
        }
        become_program(launch, path, fcntl(channel[1], F_DUPFD_CLOEXEC, 3));
    }
    bool started = *pid > 0 || fail_errno(err, "cannot run %s", launch->argv[0]);
    sigprocmask(SIG_SETMASK, &before, NULL);
    close(channel[1]);
    if (started && has_terminal)
        RETRY(recv(channel[0], pid, sizeof *pid, 0));

    if (started) {
        struct traced_process *process = process_add(*pid);
        process->was_launched = process->is_starting = true;
        process->execs_to_skip = launch->is_wrapped;
        started = take_over(launch, process, channel[0], err);
        if (!started)
            process_forget(process);
    }
    close(channel[0]);
    return started;
}
