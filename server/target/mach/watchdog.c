/* iOS ends an app that is slow to start or to answer, as any stopped one is, unless someone holds an assertion for it.
 * Taking and releasing one waits for a daemon, so each has a thread. That ends when a pipe is closed, which a signal
 * handler can do too. */
#include "target/mach/apps.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/log.h"
#include "target/mach/backend.h"

struct guard {
    int pid, pipe;
};

static void warn(int pid, const struct error *err)
{
    log_notice("iOS may end process %d while it is stopped: %s", pid, err->text);
}

static void hold_assertion(void *state)
{
    struct guard *guard = state;
    struct error err;
    void *assertion;
    bool ok = frameworks_assert(guard->pid, &assertion, &err);
    if (!assertion && (!apps_are_permitted(USE_WATCHDOG, &err) || !ok))
        warn(guard->pid, &err);
    char nothing;
    if (assertion && RETRY(read(guard->pipe, &nothing, 1)) <= 0)
        frameworks_release(assertion);
    close(guard->pipe);
    free(guard);
}

void watchdog_hold_off(struct mach_process *process)
{
    int ends[2];
    struct error err;
    if (!target_has_apps(NULL) || !strstr(process->info.path, ".app/"))
        return;
    if (pipe(ends) != 0) {
        error_set_errno(&err, "cannot make a pipe");
        warn(process->pid, &err);
        return;
    }
    fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    process->watchdog_pipe = ends[1];
    struct guard *guard = xcalloc(1, sizeof *guard);
    *guard = (struct guard){process->pid, ends[0]};
    if (apps_start_work(hold_assertion, guard, &err))
        return;
    warn(process->pid, &err);
    close(ends[0]);
    free(guard);
}

void watchdog_release(struct mach_process *process)
{
    if (process->watchdog_pipe)
        close(process->watchdog_pipe);
    process->watchdog_pipe = 0;
}
