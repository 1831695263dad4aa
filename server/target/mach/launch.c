/* Starting a program suspended, before dyld's first instruction. */
#include "target/mach/backend.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/sysctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/errand.h"
#include "base/log.h"
#include "target/program.h"

static const struct slice {
    const char *name;
    cpu_type_t type;
    cpu_subtype_t subtype;
} slices[] = {
    {"arm64", CPU_TYPE_ARM64, CPU_SUBTYPE_ARM64_ALL},   {"aarch64", CPU_TYPE_ARM64, CPU_SUBTYPE_ARM64_ALL},
    {"arm64e", CPU_TYPE_ARM64, CPU_SUBTYPE_ARM64E},     {"x86_64", CPU_TYPE_X86_64, CPU_SUBTYPE_X86_64_ALL},
    {"x86_64h", CPU_TYPE_X86_64, CPU_SUBTYPE_X86_64_H}, {"armv7", CPU_TYPE_ARM, CPU_SUBTYPE_ARM_V7},
    {"armv7s", CPU_TYPE_ARM, CPU_SUBTYPE_ARM_V7S},      {"arm", CPU_TYPE_ARM, CPU_SUBTYPE_ARM_V7},
    {"thumbv7", CPU_TYPE_ARM, CPU_SUBTYPE_ARM_V7},
};

static bool prefer_slice(posix_spawnattr_t *attributes, const char *name, struct error *err)
{
    for (size_t i = 0; i < COUNT(slices); i++) {
        if (strcmp(slices[i].name, name) != 0)
            continue;
        cpu_type_t types[] = {slices[i].type, slices[i].type};
        cpu_subtype_t subtypes[] = {slices[i].subtype, CPU_SUBTYPE_ANY};
        int (*prefer)(posix_spawnattr_t *, size_t, cpu_type_t *, cpu_subtype_t *, size_t *) =
            (__typeof__(prefer))dlsym(RTLD_DEFAULT, "posix_spawnattr_setarchpref_np");
        size_t taken;
        if (prefer)
            prefer(attributes, COUNT(types), types, subtypes, &taken);
        else
            posix_spawnattr_setbinpref_np(attributes, 1, types, &taken);
        return true;
    }
    return fail(err, ERROR_UNSUPPORTED, "rspd cannot debug programs for %s", name);
}

/* XNU marks a signal that a spawn resets as one that ends system calls, and a child inherits that mark too. Traced, a
 * program wakes even for the signals that it ignores, so SIGCHLD would end its wait with EINTR. Hence only what we
 * ignore is reset, and we keep the mark off what we leave alone. The exec resets what we catch. */
static bool needs_reset(int number)
{
    struct sigaction own;
    if (sigaction(number, NULL, &own) != 0)
        return false;
    if (own.sa_handler == SIG_DFL && !(own.sa_flags & SA_RESTART))
        sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL, .sa_flags = SA_RESTART}, NULL);
    return own.sa_handler == SIG_IGN;
}

static int flags_for(const struct launch *launch)
{
    int flags = POSIX_SPAWN_START_SUSPENDED | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK;
    if (!launch->inheritance)
        flags |= POSIX_SPAWN_CLOEXEC_DEFAULT;
    if (launch->own_group)
        flags |= POSIX_SPAWN_SETPGROUP;
    if (!launch->keep_aslr)
        flags |= SPAWN_DISABLE_ASLR;
    return flags;
}

static bool set_attributes(posix_spawnattr_t *attributes, const struct launch *launch, struct error *err)
{
    posix_spawnattr_setflags(attributes, (short)flags_for(launch));
    struct inheritance signals = launch->inheritance ? *launch->inheritance : (struct inheritance){0};
    sigset_t blocked, defaults;
    sigemptyset(&blocked);
    sigemptyset(&defaults);
    for (int number = 1; number <= DARWIN_SIGNAL_MAX; number++) {
        if (signals.blocked >> (number - 1) & 1)
            sigaddset(&blocked, number);
        if (!(signals.ignored >> (number - 1) & 1) && needs_reset(number))
            sigaddset(&defaults, number);
    }
    posix_spawnattr_setsigmask(attributes, &blocked);
    posix_spawnattr_setsigdefault(attributes, &defaults);
    return !launch->arch_name || prefer_slice(attributes, launch->arch_name, err);
}

/* Where the system cannot change the child's directory, we change our own for the moment: *home leads back. */
static bool set_directory(posix_spawn_file_actions_t *actions, const char *directory, int *home, struct error *err)
{
    int (*add_chdir)(posix_spawn_file_actions_t *, const char *) =
        (__typeof__(add_chdir))dlsym(RTLD_DEFAULT, "posix_spawn_file_actions_addchdir_np");
    if (add_chdir && add_chdir(actions, directory) == 0)
        return true;
    *home = open(".", O_RDONLY | O_CLOEXEC);
    if (*home < 0 || chdir(directory) != 0)
        return fail_errno(err, "cannot change to the directory %s", directory);
    return true;
}

static bool explain_failure(const char *path, int error, struct error *err)
{
    if (error == EBADARCH)
        return fail(err, ERROR_UNSUPPORTED, "cannot run %s: it has no code for this CPU", path);
    if (error == ENOEXEC || error == EBADMACHO || error == EBADEXEC)
        return fail(err, ERROR_MALFORMED, "cannot run %s: it is not a valid, signed Mach-O program", path);
    errno = error;
    return fail_errno(err, "cannot run %s", path);
}

/* The descriptors close in the middle of an exec. The path changes only once the new task has replaced the old one. */
static void await_new_task(pid_t pid)
{
    char ours[TARGET_PATH_MAX] = "", its[TARGET_PATH_MAX];
    proc_pidpath(getpid(), ours, sizeof ours);
    uint64_t deadline = now_ms() + ERRAND_PATIENCE_MS;
    while (proc_pidpath(pid, its, sizeof its) > 0 && strcmp(its, ours) == 0 && now_ms() < deadline)
        usleep(1000);
}

static _Noreturn void lead_session(const struct launch *launch, const char *path,
                                   const posix_spawn_file_actions_t *actions, posix_spawnattr_t *attributes,
                                   int failure_fd)
{
    setsid();
    ioctl(launch->stdio[0], TIOCSCTTY, 0); /* unless it is somebody's already */
    posix_spawnattr_setflags(attributes, (short)((flags_for(launch) & ~POSIX_SPAWN_SETPGROUP) | POSIX_SPAWN_SETEXEC));
    int error = posix_spawn(NULL, path, actions, attributes, launch->argv, launch->envp);
    UNUSED ssize_t written = write(failure_fd, &error, sizeof error);
    _exit(EXIT_FAILURE);
}

/* Only the leader of a session can make a terminal its controlling one, and a spawn opens its files before it makes a
 * session. So a fork does both, and then becomes the program. False if there can be no fork, as in a sandbox. */
static bool spawn_on_terminal(const struct launch *launch, const char *path, const posix_spawn_file_actions_t *actions,
                              posix_spawnattr_t *attributes, pid_t *pid, int *error)
{
    int failure[2];
    if (!launch->own_group || !isatty(launch->stdio[0]) || pipe(failure) != 0)
        return false;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    *pid = fork();
    if (*pid == 0)
        lead_session(launch, path, actions, attributes, failure[1]);
    close(failure[1]);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    while (read(failure[0], error, sizeof *error) < 0 && errno == EINTR)
        continue;
    close(failure[0]);
    if (*error)
        waitpid(*pid, NULL, 0);
    else if (*pid > 0)
        await_new_task(*pid);
    return *pid > 0;
}

static bool spawn(const struct launch *launch, const char *path, pid_t *pid, struct error *err)
{
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_init(&attributes);
    posix_spawn_file_actions_init(&actions);

    /* Copies, so that filling 0, 1 and 2 in turn cannot overwrite one that is still to be used. */
    int stdio[3];
    for (int i = 0; i < 3; i++) {
        stdio[i] = fcntl(launch->stdio[i], F_DUPFD_CLOEXEC, 3);
        if (stdio[i] >= 0 && !launch->inheritance)
            posix_spawn_file_actions_adddup2(&actions, stdio[i], i);
    }

    int home = -1;
    bool ok = set_attributes(&attributes, launch, err) &&
              (!launch->directory || set_directory(&actions, launch->directory, &home, err));
    int error = 0;
    if (ok && !spawn_on_terminal(launch, path, &actions, &attributes, pid, &error))
        error = posix_spawn(pid, path, &actions, &attributes, launch->argv, launch->envp);
    if (error)
        ok = explain_failure(path, error, err);

    if (home >= 0) {
        if (fchdir(home) != 0)
            log_notice("cannot return to rspd's own directory");
        close(home);
    }
    for (int i = 0; i < 3; i++) {
        if (stdio[i] >= 0)
            close(stdio[i]);
    }
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return ok;
}

bool target_launch(const struct launch *launch, int *pid, struct error *err)
{
    char path[TARGET_PATH_MAX];
    pid_t child = launch->started_pid;
    if (launch->is_wrapped)
        return fail(err, ERROR_UNSUPPORTED, "a wrapper works on Linux only; set the environment from the debugger");
    if (!child && (!program_find(launch, path, err) || !spawn(launch, path, &child, err)))
        return false;
    struct kinfo_proc record;
    bool has_run = launch->started_pid && process_record(child, &record) && record.kp_proc.p_stat != SSTOP;
    if (has_run)
        log_notice("the launcher did not hold process %d, so it has already run", child);
    if (!process_seize(child, !has_run, err)) {
        if (!watch_process(child, NULL))
            process_on_exit(child);
        else
            kill(child, SIGNAL_KILL);
        return false;
    }
    *pid = child;
    return true;
}
