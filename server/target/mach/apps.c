/* Launching an app, on a thread, since each step waits for a daemon of the system's. */
#include "target/mach/apps.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include "base/errand.h"
#include "base/log.h"
#include "target/mach/backend.h"

extern char **environ;

enum {
    LAUNCH_SECONDS = 30, /* as debugserver */
    END_MILLISECONDS = 5000,
    SUSPENSION_MILLISECONDS = 2000,
    POLL_MICROSECONDS = 5000,
};

struct work {
    void (*run)(void *argument);
    void *argument;
};

static atomic_int works;

static void *do_work(void *state)
{
    struct work *work = state;
    work->run(work->argument);
    free(work);
    works--;
    return NULL;
}

bool apps_start_work(void (*run)(void *argument), void *argument, struct error *err)
{
    struct work *work = xcalloc(1, sizeof *work);
    *work = (struct work){run, argument};
    works++;
    if (errand_start_thread(do_work, work))
        return true;
    works--;
    free(work);
    return fail(err, ERROR_SYSTEM, "rspd cannot start another thread");
}

bool apps_are_unsettled(void)
{
    return works > 0;
}

bool target_has_apps(struct error *err)
{
    return strcmp(target_host()->os_type, "macosx") != 0 ||
           fail(err, ERROR_UNSUPPORTED,
                "only iOS starts apps through a launcher: name the executable in Contents/MacOS, or catch it with "
                "--waitfor NAME");
}

bool apps_are_permitted(unsigned uses, struct error *err)
{
    static const char *const for_launch[] = {LAUNCH_ENTITLEMENTS, NULL}, *const others[] = {WATCHDOG_ENTITLEMENTS,
                                                                                            NULL};
    const char *missing = uses & USE_LAUNCH ? access_missing_entitlement(for_launch) : NULL;
    if (!missing && (uses & (USE_LIST | USE_WATCHDOG)))
        missing = access_missing_entitlement(others);
    return !missing || fail(err, ERROR_DENIED,
                            "rspd lacks the entitlement %s; sign it with `ldid -Sios.entitlements rspd`", missing);
}

/* A refusal has no words, so the likely cause is looked for afterwards. */
static bool list_apps(struct apps *apps, struct error *err)
{
    if (frameworks_list_apps(apps, err))
        return true;
    apps_are_permitted(USE_LIST, err);
    return false;
}

bool target_list_apps(struct apps *apps, struct error *err)
{
    return target_has_apps(err) && list_apps(apps, err);
}

/* The app gets a path, which is opened for it as another user. The loop lends it and takes it back, since the thread
 * may never hear from the launcher. */
struct output {
    int fd; /* also keeps a terminal from hanging up meanwhile */
    char path[TARGET_PATH_MAX];
    bool was_private;
    mode_t mode;
};

struct app_launch {
    VEC(char *) argv, variables;
    struct output outputs[2];
    bool keep_aslr;
    uint64_t deadline;

    atomic_bool is_left; /* by the thread or by the loop. The second to leave frees it */
    int pid;
    struct error err;
};

static void lend_output(struct output *output, int fd)
{
    const mode_t for_others = S_IROTH | S_IWOTH | S_IRGRP | S_IWGRP;
    struct stat status;
    output->fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
    if (fstat(output->fd, &status) != 0 || !(S_ISCHR(status.st_mode) || S_ISREG(status.st_mode)) ||
        fcntl(output->fd, F_GETPATH, output->path) != 0) {
        copy_text(output->path, sizeof output->path, "/dev/null");
        return;
    }
    output->mode = status.st_mode & ALLPERMS;
    output->was_private = (~output->mode & for_others) && fchmod(output->fd, output->mode | for_others) == 0;
}

static void take_outputs_back(const struct app_launch *request)
{
    for (size_t i = 0; i < COUNT(request->outputs); i++) {
        const struct output *output = &request->outputs[i];
        if (output->was_private)
            fchmod(output->fd, output->mode);
        if (output->fd >= 0)
            close(output->fd);
    }
}

/* The launcher would only bring that one to the front. One that this rspd holds may be on its way out. */
static bool end_running_instance(struct app_launch *request, const char *id, struct error *err)
{
    int pid = frameworks_pid_of_app(id);
    struct kinfo_proc record;
    if (pid && !request->is_left && process_record(pid, &record) && record.kp_proc.p_stat != SZOMB) {
        if (!(record.kp_proc.p_flag & P_TRACED)) {
            log_notice("ending process %d, so that %s starts afresh", pid, id);
            kill(pid, SIGNAL_KILL);
        } else if (record.kp_eproc.e_ppid != getpid()) {
            return fail(err, ERROR_BUSY, "process %d is debugging it; end that session first", record.kp_eproc.e_ppid);
        }
    }
    for (uint64_t since = now_ms(); pid && !request->is_left && frameworks_pid_of_app(id) == pid;) {
        if (now_ms() - since > END_MILLISECONDS)
            return fail(err, ERROR_BUSY, "it still runs as process %d; end that first", pid);
        usleep(POLL_MICROSECONDS);
    }
    return !request->is_left;
}

/* launchd's helper has the pid first, and is suspended only when it has become the app. */
static void await_suspension(int pid)
{
    struct kinfo_proc record;
    for (uint64_t since = now_ms();
         process_record(pid, &record) && record.kp_proc.p_stat != SSTOP && now_ms() - since < SUSPENSION_MILLISECONDS;)
        usleep(POLL_MICROSECONDS);
}

static bool start_suspended(struct app_launch *request, const char *id, const char *folder, struct error *err)
{
    if (!end_running_instance(request, id, err))
        return false;
    const struct app_opening opening = {
        .id = id,
        .folder = folder,
        .arguments = request->argv.items + 1,
        .variables = request->variables.items,
        .output = request->outputs[0].path,
        .errors = request->outputs[1].path,
        .keep_aslr = request->keep_aslr,
    };
    if (!frameworks_open_app(&opening, err))
        return false;
    request->pid = frameworks_pid_of_app(id);
    if (!request->pid)
        return fail(err, ERROR_NOT_FOUND, "it ended as soon as it had started; see that it opens from its icon");
    await_suspension(request->pid);
    return true;
}

static bool find_and_start(struct app_launch *request, struct error *err)
{
    const char *name = request->argv.items[0];
    if (!frameworks_offer(USE_LAUNCH, err))
        return fail(err, err->kind, "%s; " WAITFOR_REMEDY, err->text);
    struct apps apps = {0};
    if (!list_apps(&apps, err) && strchr(name, '/'))
        return fail(err, err->kind, "%s. A bundle id needs no list of apps", err->text);
    const struct app *app;
    bool ok = app_choose(&apps, name, &app, err);
    char *folder = app_folder(app ? app->executable : "");
    ok = ok && start_suspended(request, app ? app->id : name, *folder ? folder : NULL, err);
    free(folder);
    apps_free(&apps);
    return ok;
}

static void free_request(struct app_launch *request)
{
    VEC_EACH (text, &request->argv)
        free(*text);
    VEC_EACH (text, &request->variables)
        free(*text);
    VEC_FREE(&request->argv);
    VEC_FREE(&request->variables);
    free(request);
}

static void leave_request(struct app_launch *request)
{
    if (!atomic_exchange(&request->is_left, true))
        return;
    if (request->pid)
        kill(request->pid, SIGNAL_KILL);
    free_request(request);
}

void target_cancel_app(struct app_launch *request)
{
    take_outputs_back(request);
    leave_request(request);
}

static void open_app(void *state)
{
    struct app_launch *request = state;
    find_and_start(request, &request->err);
    leave_request(request);
}

/* Those would put root's HOME and TMPDIR in the place of the app's container. */
static bool is_inherited(const char *variable)
{
    char **ours = environ;
    while (*ours && *ours != variable)
        ours++;
    return *ours;
}

struct app_launch *target_open_app(const struct launch *launch, struct error *err)
{
    if (!target_has_apps(err))
        return NULL;
    if (!apps_are_permitted(USE_LAUNCH, err)) {
        error_set(err, ERROR_DENIED, "cannot launch %s: %s", launch->argv[0], err->text);
        return NULL;
    }
    struct app_launch *request = xcalloc(1, sizeof *request);
    request->keep_aslr = launch->keep_aslr;
    request->deadline = now_ms() + LAUNCH_SECONDS * 1000ULL;
    for (char *const *text = launch->argv; *text; text++)
        VEC_PUSH(&request->argv, xstrdup(*text));
    for (char *const *text = launch->envp; *text; text++) {
        if (!is_inherited(*text))
            VEC_PUSH(&request->variables, xstrdup(*text));
    }
    VEC_PUSH(&request->argv, NULL);
    VEC_PUSH(&request->variables, NULL);
    for (size_t i = 0; i < COUNT(request->outputs); i++)
        lend_output(&request->outputs[i], launch->stdio[i + 1]);
    if (!apps_start_work(open_app, request, &request->err))
        leave_request(request);
    return request;
}

bool target_app_is_open(struct app_launch *request, int *pid, struct error *err)
{
    const char *name = request->argv.items[0];
    *pid = 0;
    if (request->is_left) {
        *pid = request->pid;
        if (!*pid)
            error_set(err, request->err.kind, "cannot launch %.100s: %s", name, request->err.text);
        take_outputs_back(request);
        free_request(request);
        return true;
    }
    if (now_ms() < request->deadline)
        return false;
    error_set(
        err, ERROR_BUSY,
        "cannot launch %.100s: the launcher has not answered in %d seconds. Unlock the device, and let SpringBoard "
        "run if a debugger has stopped it",
        name, LAUNCH_SECONDS);
    target_cancel_app(request);
    return true;
}
