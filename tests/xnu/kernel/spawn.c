/* posix_spawn, after bsd/kern/kern_exec.c and libsyscall/wrappers/spawn/. */
#include "proc.h"

#include <spawn.h>

enum {
    DISABLE_ASLR = 0x100
};

struct attributes {
    short flags;
    pid_t group;
    sigset_t mask, defaults;
    cpu_type_t cpu;
};

struct action {
    enum {
        ACTION_OPEN,
        ACTION_CLOSE,
        ACTION_DUP2,
        ACTION_INHERIT,
        ACTION_CHDIR
    } kind;
    int fd, from, flags;
    mode_t mode;
    char *path;
};

struct actions {
    struct action *list;
    size_t count;
};

int posix_spawnattr_init(posix_spawnattr_t *handle)
{
    struct attributes *attributes = *handle = allocate(sizeof *attributes);
    attributes->cpu = CPU_TYPE_ANY;
    return 0;
}

int posix_spawnattr_destroy(posix_spawnattr_t *handle)
{
    free(*handle);
    *handle = NULL;
    return 0;
}

#define ATTRIBUTES(handle) ((struct attributes *)*(handle))

int posix_spawnattr_setflags(posix_spawnattr_t *handle, short flags)
{
    ATTRIBUTES(handle)->flags = flags;
    return 0;
}

int posix_spawnattr_setpgroup(posix_spawnattr_t *handle, pid_t group)
{
    ATTRIBUTES(handle)->group = group;
    return 0;
}

int posix_spawnattr_setsigmask(posix_spawnattr_t *handle, const sigset_t *set)
{
    ATTRIBUTES(handle)->mask = *set;
    return 0;
}

int posix_spawnattr_setsigdefault(posix_spawnattr_t *handle, const sigset_t *set)
{
    ATTRIBUTES(handle)->defaults = *set;
    return 0;
}

int posix_spawnattr_setbinpref_np(posix_spawnattr_t *handle, size_t count, cpu_type_t *types, size_t *taken)
{
    ATTRIBUTES(handle)->cpu = count == 1 ? types[0] : CPU_TYPE_ANY;
    if (taken)
        *taken = MIN(count, 4);
    return 0;
}

int posix_spawnattr_setarchpref_np(posix_spawnattr_t *handle, size_t count, cpu_type_t *types, cpu_subtype_t *subtypes,
                                   size_t *taken)
{
    (void)subtypes;
    return posix_spawnattr_setbinpref_np(handle, count, types, taken);
}

int posix_spawn_file_actions_init(posix_spawn_file_actions_t *handle)
{
    *handle = allocate(sizeof(struct actions));
    return 0;
}

int posix_spawn_file_actions_destroy(posix_spawn_file_actions_t *handle)
{
    struct actions *actions = *handle;
    for (size_t i = 0; i < actions->count; i++)
        free(actions->list[i].path);
    free(actions->list);
    free(actions);
    *handle = NULL;
    return 0;
}

static int add(posix_spawn_file_actions_t *handle, struct action action, const char *path)
{
    struct actions *actions = *handle;
    if (action.fd < 0 || action.from < 0)
        return EBADF;
    action.path = path ? copy_text(path) : NULL;
    actions->list = reallocate(actions->list, (actions->count + 1) * sizeof action);
    actions->list[actions->count++] = action;
    return 0;
}

int posix_spawn_file_actions_addopen(posix_spawn_file_actions_t *handle, int fd, const char *path, int flags,
                                     mode_t mode)
{
    return add(handle, (struct action){.kind = ACTION_OPEN, .fd = fd, .flags = flags, .mode = mode}, path);
}

int posix_spawn_file_actions_addclose(posix_spawn_file_actions_t *handle, int fd)
{
    return add(handle, (struct action){.kind = ACTION_CLOSE, .fd = fd}, NULL);
}

int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *handle, int fd, int new_fd)
{
    return add(handle, (struct action){.kind = ACTION_DUP2, .fd = new_fd, .from = fd}, NULL);
}

int posix_spawn_file_actions_addinherit_np(posix_spawn_file_actions_t *handle, int fd)
{
    return add(handle, (struct action){.kind = ACTION_INHERIT, .fd = fd}, NULL);
}

int posix_spawn_file_actions_addchdir_np(posix_spawn_file_actions_t *handle, const char *path)
{
    return add(handle, (struct action){.kind = ACTION_CHDIR}, path);
}

struct proc *proc_create_outside(int pid, int parent)
{
    struct proc *proc = proc_create(pid, parent);
    char directory[PATH_MAX];
    proc->directory = copy_text(getcwd(directory, sizeof directory) ? directory : "/");
    return proc;
}

/* The child starts with all of the debugger's descriptors; exec then closes those so marked. The model's own lie
 * above them. */
static void inherit_files(struct proc *proc, bool close_by_default)
{
    for (int fd = 0; fd < FIRST_MODEL_FD; fd++) {
        int flags = fcntl(fd, F_GETFD);
        if (flags >= 0)
            proc->files[fd] = (struct file){host_fd_copy(fd), close_by_default || flags & FD_CLOEXEC};
    }
}

/* exec_handle_file_actions. Returns an errno. */
static int apply(struct proc *proc, const struct action *action)
{
    char path[PATH_MAX];
    if (action->fd >= MAX_FILES || action->from >= MAX_FILES)
        return EBADF;
    if (action->kind == ACTION_CHDIR)
        return proc_chdir(proc, action->path);
    if (action->kind == ACTION_OPEN) {
        if (!proc_path(proc, action->path, path))
            return ENAMETOOLONG;
        int fd = host_fd_adopt(open(path, action->flags | O_NOCTTY, action->mode));
        if (fd < 0)
            return errno;
        proc_give_file(proc, action->fd, fd);
        return 0;
    }

    int source = proc->files[action->kind == ACTION_DUP2 ? action->from : action->fd].host;
    if (source < 0)
        return EBADF;
    if (action->kind == ACTION_CLOSE)
        proc_close(proc, action->fd);
    else
        proc_give_file(proc, action->fd, host_fd_copy(source));
    return 0;
}

/* What the debugger ignores the child ignores too. SIGPIPE is the one that matters, and has one number on both. */
static void inherit_signals(struct proc *proc, const struct attributes *attributes)
{
    struct sigaction action;
    bool reset = attributes->flags & POSIX_SPAWN_SETSIGDEF && sigismember(&attributes->defaults, D_SIGPIPE) == 1;
    if (!reset && !sigaction(SIGPIPE, NULL, &action) && action.sa_handler == SIG_IGN)
        proc->actions[D_SIGPIPE].handler = D_SIG_IGN;
    for (int signal = 1; signal < D_NSIG && attributes->flags & POSIX_SPAWN_SETSIGDEF; signal++)
        if (sigismember(&attributes->defaults, signal) == 1)
            proc->actions[signal].flags = 0; /* posix_spawn calls setsigvec without SA_RESTART */
    for (int signal = 1; signal < D_NSIG && attributes->flags & POSIX_SPAWN_SETSIGMASK; signal++)
        if (sigismember(&attributes->mask, signal) == 1)
            proc->task->threads->mask |= SIGNAL_BIT(signal) & ~UNBLOCKABLE;
}

int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions_handle,
                const posix_spawnattr_t *handle, char *const argv[], char *const envp[])
{
    BSD_CALL();
    const struct attributes *attributes = handle ? *handle : &(struct attributes){.cpu = CPU_TYPE_ANY};
    const struct actions *actions = actions_handle ? *actions_handle : NULL;
    if (attributes->flags & POSIX_SPAWN_SETEXEC)
        return ENOTSUP;

    struct proc *proc = proc_create_outside(0, debugger_pid);
    proc->no_aslr = attributes->flags & DISABLE_ASLR;
    proc->of_interest = true;
    if (!(attributes->flags & (POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSID)))
        proc->group = debugger_pid;
    else if (attributes->group)
        proc->group = attributes->group;
    inherit_files(proc, attributes->flags & POSIX_SPAWN_CLOEXEC_DEFAULT);

    int error = 0;
    for (size_t i = 0; actions && i < actions->count && !error; i++)
        error = apply(proc, &actions->list[i]);
    if (error || (error = exec_image(proc, NULL, path, argv, envp ? envp : environ, attributes->cpu))) {
        proc_discard(proc);
        return error;
    }
    inherit_signals(proc, attributes);
    if (attributes->flags & POSIX_SPAWN_START_SUSPENDED) {
        proc->state = SSTOP;
        proc->task->suspend_count++;
    }
    report(false, "pid %d started: %s", proc->pid, proc->path);
    if (pid)
        *pid = proc->pid;
    return 0;
}

int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                 const posix_spawnattr_t *attributes, char *const argv[], char *const envp[])
{
    const char *search = getenv("PATH");
    if (strchr(file, '/'))
        return posix_spawn(pid, file, actions, attributes, argv, envp);
    for (search = search ? search : "/usr/bin:/bin"; *search; search += *search == ':') {
        char path[PATH_MAX];
        int length = (int)strcspn(search, ":");
        if (snprintf(path, sizeof path, "%.*s/%s", length ? length : 1, length ? search : ".", file) < PATH_MAX &&
            !access(path, X_OK))
            return posix_spawn(pid, path, actions, attributes, argv, envp);
        search += length;
    }
    return ENOENT;
}
