/* The birth and death of processes, tasks and threads, after bsd/kern/kern_fork.c and kern_exit.c and
 * osfmk/kern/task.c and thread.c. */
#include "loader.h"

#include <sys/event.h>
#include <sys/wait.h>

struct proc *procs;
int debugger_pid;

/* A record may be in use further up the stack when its owner dies, so it is freed between rounds. */
static void **dead;
static size_t dead_count;

static void bury_later(void *record)
{
    dead = reallocate(dead, (dead_count + 1) * sizeof *dead);
    dead[dead_count++] = record;
}

void bury_the_dead(void)
{
    while (dead_count)
        free(dead[--dead_count]);
    for (struct proc **link = &procs; *link;) {
        struct proc *proc = *link;
        if (proc->exit_phase != EXIT_REAPED) {
            link = &proc->next;
            continue;
        }
        *link = proc->next;
        free(proc->path);
        free(proc->strings);
        free(proc->directory);
        free(proc);
    }
}

static struct port *read_port_create(enum port_kind kind, void *object)
{
    struct port *port = settings.lacks & LACKS_DEVELOPER_MODE ? port_create(kind, object) : NULL;
    if (port)
        port->read_only = true;
    return port;
}

uint64_t debug_block_allocate(void)
{
    static uint64_t last;
    return ++last;
}

struct thread *thread_create(struct task *task)
{
    static uint64_t last_id = 0x1000;
    struct thread *thread = allocate(sizeof *thread), **last = &task->threads;
    thread->task = task;
    thread->id = ++last_id;
    thread->port = port_create(PORT_THREAD, thread);
    thread->read_port = read_port_create(PORT_THREAD, thread);
    thread->registers = task->machine->initial;
    thread->debug = task->debug; /* machine_thread_inherit_taskwide */
    thread->debug.block = task->debug.block ? debug_block_allocate() : 0;
    while (*last)
        last = &(*last)->next;
    return *last = thread;
}

void thread_terminate(struct thread *thread)
{
    struct thread **link = &thread->task->threads;
    while (*link != thread)
        link = &(*link)->next;
    *link = thread->next;
    thread->phase = THREAD_DEAD;
    port_destroy(thread->port);
    port_destroy(thread->read_port);
    port_destroy(thread->reply_port);
    host_wait_changed();
    bury_later(thread);
}

/* ipc_task_init: a task inherits its parent's exception ports, across exec too. */
struct task *task_create(struct proc *proc, const struct machine *machine, const struct task *parent)
{
    struct task *task = allocate(sizeof *task);
    task->proc = proc;
    task->machine = machine;
    task->port = port_create(PORT_TASK, task);
    task->read_port = read_port_create(PORT_TASK, task);
    if (parent)
        memcpy(task->actions, parent->actions, sizeof task->actions);
    return task;
}

void task_destroy(struct task *task)
{
    while (task->threads)
        thread_terminate(task->threads);
    port_destroy(task->port);
    port_destroy(task->read_port);
    for (size_t i = 0; i < COUNT(task->own_ports); i++)
        port_destroy(task->own_ports[i]);
    engine_destroy(task->engine);
    loader_destroy(task->loader);
    vm_destroy(&task->map);
    bury_later(task);
}

/* release_task_hold: anyone's resume releases anyone's hold. */
kern_return_t task_release_hold(struct task *task)
{
    if (!task->suspend_count)
        return KERN_FAILURE;
    task->suspend_count--;
    return KERN_SUCCESS;
}

struct proc *proc_find_any(int pid)
{
    struct proc *proc = procs;
    while (proc && (proc->pid != pid || proc->exit_phase == EXIT_REAPED))
        proc = proc->next;
    return proc;
}

struct proc *proc_find(int pid)
{
    struct proc *proc = proc_find_any(pid);
    return proc && proc->task ? proc : NULL;
}

bool proc_is_hardened(const struct proc *proc)
{
    return (proc->traits & TRAIT_HARDENED && settings.kernel >= XNU_11417) ||
           (proc->traits & TRAIT_ENHANCED_SECURITY && settings.kernel >= XNU_12377);
}

struct proc *proc_create(int pid, int parent)
{
    static int last_pid = 500;
    while (!pid || pid == debugger_pid || proc_find_any(pid))
        pid = ++last_pid;
    struct proc *proc = allocate(sizeof *proc), **last = &procs;
    proc->pid = proc->group = pid;
    proc->parent = parent;
    proc->state = SRUN;
    proc->started_at = time(NULL);
    proc->traits = settings.traits;
    for (size_t i = 0; i < MAX_FILES; i++)
        proc->files[i].host = -1;
    for (size_t i = 0; i < D_NSIG; i++)
        proc->actions[i].flags = D_SA_RESTART; /* ps_sigintr starts empty */
    while (*last)
        last = &(*last)->next;
    return *last = proc;
}

void proc_close(struct proc *proc, int fd)
{
    if (proc->files[fd].host < 0)
        return;
    host_wait_forget(proc->files[fd].host);
    host_wait_changed();
    close(proc->files[fd].host);
    proc->files[fd] = (struct file){.host = -1};
}

void proc_give_file(struct proc *proc, int fd, int host_fd)
{
    proc_close(proc, fd);
    proc->files[fd].host = host_fd;
}

bool proc_path(const struct proc *proc, const char *path, char resolved[PATH_MAX])
{
    bool relative = path[0] && path[0] != '/';
    return snprintf(resolved, PATH_MAX, "%s%s%s", relative ? proc->directory : "", relative ? "/" : "", path) <
           PATH_MAX;
}

int proc_chdir(struct proc *proc, const char *path)
{
    char resolved[PATH_MAX + 2];
    if (!proc_path(proc, path, resolved))
        return ENAMETOOLONG;
    memcpy(resolved + strlen(resolved), "/.", 3);
    char *directory = realpath(resolved, NULL);
    if (!directory)
        return errno;
    free(proc->directory);
    proc->directory = directory;
    return 0;
}

/* The child has one thread, no tracing and no debug state. */
struct proc *proc_fork(struct thread *thread)
{
    const struct task *task = thread->task;
    const struct proc *parent = task->proc;
    struct proc *child = proc_create(0, parent->pid);
    child->group = parent->group;
    child->path = copy_text(parent->path);
    child->directory = copy_text(parent->directory);
    child->strings = memcpy(allocate(parent->strings_size), parent->strings, parent->strings_size);
    child->strings_size = parent->strings_size;
    child->argument_count = parent->argument_count;
    child->traits = parent->traits;
    child->may_change_code = parent->may_change_code;
    child->no_aslr = parent->no_aslr;
    child->of_interest = parent->of_interest;
    memcpy(child->actions, parent->actions, sizeof child->actions);
    for (size_t i = 0; i < MAX_FILES; i++)
        if (parent->files[i].host >= 0)
            child->files[i] = (struct file){host_fd_copy(parent->files[i].host), parent->files[i].close_on_exec};

    struct task *copy = child->task = task_create(child, task->machine, task);
    vm_fork(&copy->map, &task->map);
    copy->loader = loader_copy(task->loader);
    copy->signing_key = task->signing_key;
    copy->dyld_info = task->dyld_info;
    copy->thread_start = task->thread_start;
    copy->workqueue_start = task->workqueue_start;
    copy->queue_slot = task->queue_slot;

    struct thread *first = thread_create(copy);
    first->registers = thread->registers;
    first->mask = thread->mask;
    first->alternate_stack = thread->alternate_stack;
    proc_knote(parent, NOTE_FORK);
    report(false, "pid %d started: %s", child->pid, child->path);
    return child;
}

void proc_tell_parent(const struct proc *proc)
{
    struct proc *parent = proc_find(proc->parent);
    if (!parent)
        return;
    wakeup(parent->task, CHILD_CHANNEL, true);
    parent->signal_sender = proc->pid;
    if (proc->state == SZOMB || !(parent->actions[D_SIGCHLD].flags & D_SA_NOCLDSTOP))
        signal_post(parent, NULL, D_SIGCHLD);
}

static void tear_down(struct proc *proc)
{
    if (proc->task)
        task_destroy(proc->task);
    proc->task = NULL;
    for (int fd = 0; fd < MAX_FILES; fd++)
        proc_close(proc, fd);
}

void proc_discard(struct proc *proc)
{
    tear_down(proc);
    proc->exit_phase = EXIT_REAPED;
}

/* The task dies first, then NOTE_EXIT fires, then the process is a zombie. Under a seed the debugger sees each step. */
void proc_exit(struct proc *proc, int status)
{
    bool detached = proc->debugged && !proc->traced;
    if (status & 0x7f)
        report(detached, "pid %d was killed by signal %d", proc->pid, status & 0x7f);
    else
        report(detached, "pid %d exited with status %d", proc->pid, status >> 8 & 0xff);
    tear_down(proc);
    proc->status = status & 0xffff;
    proc->state = SRUN;
    proc->died_traced = proc->traced;
    proc->exit_phase = EXIT_TASK_GONE;
    proc->exit_delay = (unsigned)seeded(0, 0, 4);
    for (struct proc *child = procs; child; child = child->next) {
        if (child->parent != proc->pid)
            continue;
        child->parent = LAUNCHD_PID;
        if (child->exit_phase == EXIT_ZOMBIE)
            child->exit_phase = EXIT_REAPED;
    }
}

void proc_continue_exit(struct proc *proc)
{
    if (proc->exit_delay--)
        return;
    if (proc->exit_phase == EXIT_TASK_GONE) {
        proc_knote(proc, NOTE_EXIT);
        proc->exit_phase = EXIT_ANNOUNCED;
        proc->exit_delay = (unsigned)seeded(0, 0, 4);
        if (proc->exit_delay)
            return;
    }
    proc->state = SZOMB;
    proc->exit_phase = proc->parent == LAUNCHD_PID ? EXIT_REAPED : EXIT_ZOMBIE;
    proc_tell_parent(proc);
}

/* reap_child_locked: the first reap of a traced process only hands it back to its original parent. */
static void reap(struct proc *proc)
{
    int original = proc->original_parent;
    proc->original_parent = 0;
    if (original != debugger_pid && !proc_find(original)) {
        proc->exit_phase = EXIT_REAPED;
        return;
    }
    proc->parent = original;
    proc_tell_parent(proc);
}

/* wait4_nocancel */
int proc_wait(int waiter, int pid, int options, int *status)
{
    int result = -ECHILD;
    for (struct proc *proc = procs; proc; proc = proc->next) {
        if (proc->parent != waiter || proc->exit_phase == EXIT_REAPED || (pid > 0 && proc->pid != pid) ||
            (pid < -1 && proc->group != -pid))
            continue;
        result = 0;
        if (proc->exit_phase == EXIT_ZOMBIE) {
            *status = proc->status;
            reap(proc);
            return proc->pid;
        }
        if (proc->state == SSTOP && !proc->stop_reported && (proc->traced || options & WUNTRACED)) {
            proc->stop_reported = true;
            *status = proc->status << 8 | 0x7f;
            return proc->pid;
        }
    }
    return result;
}
