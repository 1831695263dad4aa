#include "daemon/spawned.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/errand.h"
#include "target/program.h"

enum {
    REAP_MS = 500,
};

/* Not libuv's processes: the Linux backend takes SIGCHLD, and reaps whichever child has ended. */
static VEC(int) children;
static uv_timer_t reaper;

static bool is_debugged(const struct loop *loop, int pid)
{
    VEC_EACH (process, &loop->control.processes) {
        if ((*process)->pid == pid)
            return true;
    }
    return false;
}

static void reap(uv_timer_t *timer)
{
    for (size_t i = children.count; i-- > 0;) {
        if (!is_debugged(timer->data, children.items[i]) && waitpid(children.items[i], NULL, WNOHANG) != 0)
            VEC_REMOVE(&children, i);
    }
    if (!children.count)
        uv_timer_stop(timer);
}

static _Noreturn void become(const char *path, const struct launch *launch, int passed_fd, int failure_fd)
{
    int fds[] = {launch->stdio[0], launch->stdio[1], launch->stdio[2], passed_fd};
    failure_fd = fcntl(failure_fd, F_DUPFD_CLOEXEC, DESCRIPTOR_PASSED + 1);
    for (int i = 0; i <= DESCRIPTOR_PASSED; i++)
        fds[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, DESCRIPTOR_PASSED + 1);
    for (int i = 0; i <= DESCRIPTOR_PASSED; i++)
        dup2(fds[i], i);
    /* In our own group, a signal that we ignore, as under nohup, must be ignored too. */
    for (int number = 1; number < NSIG; number++) {
        if (signal(number, SIG_DFL) == SIG_IGN && !launch->own_group)
            signal(number, SIG_IGN);
    }
    if (launch->own_group)
        setsid();
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (!launch->directory || chdir(launch->directory) == 0)
        execve(path, launch->argv, launch->envp);
    ssize_t written UNUSED = write(failure_fd, &errno, sizeof errno);
    _exit(127);
}

bool spawned_start(struct loop *loop, const struct launch *launch, int passed_fd, int *pid, struct error *err)
{
    char path[TARGET_PATH_MAX];
    int failure[2], number = 0;
    /* Not by the search for a program, which begins in the working directory. A rootless jailbreak has the second. */
    if (strcmp(launch->argv[0], "sh") == 0)
        copy_text(path, sizeof path,
                  access("/bin/sh", X_OK) == 0 || access("/var/jb", F_OK) != 0 ? "/bin/sh" : "/var/jb/bin/sh");
    else if (!program_find(launch, path, err))
        return false;
    if (uv_pipe(failure, 0, 0) != 0)
        return fail_errno(err, "cannot run %s", launch->argv[0]);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int child = fork();
    if (child == 0)
        become(path, launch, passed_fd, failure[1]);
    number = child < 0 ? errno : 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    close(failure[1]);
    if (child > 0) {
        if (!reaper.loop)
            uv_timer_init(&loop->uv, &reaper);
        reaper.data = loop;
        VEC_PUSH(&children, child);
        uv_timer_start(&reaper, reap, REAP_MS, REAP_MS);
        bool has_news = poll(&(struct pollfd){failure[0], POLLIN, 0}, 1, ERRAND_PATIENCE_MS) > 0;
        if (has_news && read(failure[0], &number, sizeof number) != sizeof number)
            number = 0;
    }
    close(failure[0]);
    errno = number;
    if (number)
        return fail_errno(err, "cannot run %s", launch->argv[0]);
    *pid = child;
    return true;
}

bool spawned_kill(int pid)
{
    if (children.count)
        reap(&reaper);
    VEC_EACH (child, &children) {
        if (*child == pid)
            return kill(-pid, SIGKILL) == 0;
    }
    return false;
}

const char *spawned_own_path(void)
{
    static char path[TARGET_PATH_MAX];
    return path[0] || uv_exepath(path, &(size_t){sizeof path}) == 0 ? path : "rspd";
}

void spawned_close(void)
{
    if (reaper.loop && !uv_is_closing((uv_handle_t *)&reaper))
        uv_close((uv_handle_t *)&reaper, NULL);
    VEC_FREE(&children);
}
