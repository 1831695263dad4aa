/* Before and after rspd's main: the processes of XNU_RUN, and the final reckoning. */
#include "proc.h"

#include <signal.h>

enum {
    MAX_WORDS = 64
};

struct planned {
    struct planned *next;
    int pid;
    unsigned traits;
    bool outlives;
    uint64_t time;
    const char *when, *input, *output;
    char *argv[MAX_WORDS + 1];
};

uint64_t xnu_peak_heap; /* kept by heap.c, where that is linked */

static struct planned *plans;

static bool take_word(struct planned *plan, const char *word)
{
    if (!strncmp(word, "pid=", 4))
        plan->pid = atoi(word + 4);
    else if (!strncmp(word, "after=", 6))
        plan->time = now() + strtoull(word + 6, NULL, 10) * MILLISECOND;
    else if (!strncmp(word, "when=", 5))
        plan->when = word + 5;
    else if (!strncmp(word, "stdin=", 6))
        plan->input = word + 6;
    else if (!strncmp(word, "stdout=", 7))
        plan->output = word + 7;
    else if (!strcmp(word, "outlives"))
        plan->outlives = true;
    else if (trait_named(word))
        plan->traits |= trait_named(word);
    else
        return false;
    return true;
}

static void read_plans(const char *setting)
{
    struct planned **last = &plans;
    static char *volatile plan_text; /* The plans point into it for good. */
    char *entries, *words;
    plan_text = copy_text(setting);
    for (char *entry = strtok_r(plan_text, ";", &entries); entry; entry = strtok_r(NULL, ";", &entries)) {
        struct planned plan = {0};
        size_t count = 0;
        for (char *word = strtok_r(entry, " \n", &words); word && count < MAX_WORDS;
             word = strtok_r(NULL, " \n", &words))
            if (count || !take_word(&plan, word))
                plan.argv[count++] = word;
        if (count) {
            *last = memcpy(allocate(sizeof plan), &plan, sizeof plan);
            last = &(*last)->next;
        }
    }
}

static int open_or_share(const char *path, int flags, int shared)
{
    if (!path)
        return host_fd_copy(shared);
    int fd = host_fd_adopt(open(path, flags, 0666));
    if (fd < 0)
        panic("XNU_RUN: cannot open %s: %s", path, strerror(errno));
    fcntl(fd, F_SETFL, flags & O_APPEND);
    return fd;
}

static void start(const struct planned *plan)
{
    struct proc *proc = proc_create_outside(plan->pid, LAUNCHD_PID);
    proc->traits |= plan->traits;
    proc->of_interest = plan->outlives;
    proc_give_file(proc, 0, open_or_share(plan->input, O_RDONLY | O_NONBLOCK, 0));
    proc_give_file(proc, 1, open_or_share(plan->output, O_WRONLY | O_CREAT | O_APPEND, 1));
    proc_give_file(proc, 2, host_fd_copy(2));
    int error = exec_image(proc, NULL, plan->argv[0], plan->argv, environ, CPU_TYPE_ANY);
    if (error)
        panic("XNU_RUN: cannot start %s: %s", plan->argv[0], strerror(error));
    report(false, "pid %d started: %s", proc->pid, proc->path);
}

void start_due_processes(void)
{
    launcher_advance();
    for (struct planned **link = &plans; *link;) {
        struct planned *plan = *link;
        bool due = plan->time <= now();
        if (due && plan->when && access(plan->when, F_OK)) {
            plan->time = now() + 5 * MILLISECOND;
            due = false;
        }
        if (due) {
            start(plan);
            *link = plan->next;
            free(plan);
        } else {
            link = &plan->next;
        }
    }
}

uint64_t next_start(void)
{
    uint64_t next = launcher_next_round();
    for (const struct planned *plan = plans; plan; plan = plan->next)
        next = MIN(next, plan->time);
    return next;
}

void kill_debugger(const char *why)
{
    report(true, "EXC_GUARD kills the debugger: %s", why);
    raise(SIGKILL);
    _exit(FAULT_STATUS);
}

static bool has_triggers(const struct thread *thread, const struct machine *machine)
{
    struct triggers triggers = {0};
    machine->set_triggers(thread, &triggers);
    return triggers.step || triggers.break_count || triggers.watch_count || triggers.only_in.end;
}

/* A forked child has the debugger's port through no fault of the debugger's, which may never hear of it. */
static void check_left_clean(const struct proc *proc)
{
    const struct task *task = proc->task;
    bool is_stopped_again = proc->was_stopped && proc->state == SSTOP;
    if (task->suspend_count != is_stopped_again)
        fault("pid %d is left with task suspend count %u", proc->pid, task->suspend_count);
    if (has_triggers(&(struct thread){.debug = task->debug}, task->machine))
        fault("pid %d is left with a task debug state", proc->pid);
    for (unsigned type = 1; type < EXC_TYPES_COUNT && proc->debugged; type++) {
        if (task->actions[type].port && task->actions[type].port->kind != PORT_GUEST) {
            fault("pid %d is left with the debugger's exception port", proc->pid);
            break;
        }
    }
    for (const struct thread *thread = task->threads; thread; thread = thread->next) {
        if (thread->suspend_count)
            fault("thread %#" PRIx64 " is left with suspend count %u", thread->id, thread->suspend_count);
        if (has_triggers(thread, task->machine))
            fault("thread %#" PRIx64 " is left with a debug register or step bit", thread->id);
    }
}

/* proc_exit, of the debugger. */
static void orphan(struct proc *proc)
{
    if (proc->parent != debugger_pid)
        return;
    if (proc->task && proc->traced) {
        fault("pid %d is still traced, so the kernel kills it", proc->pid);
        proc_exit(proc, D_SIGKILL);
    } else if (proc->died_traced && proc->exit_phase != EXIT_REAPED) {
        fault("pid %d was not reaped", proc->pid);
    }
    proc->parent = LAUNCHD_PID;
}

static bool all_have_ended(void *unused)
{
    (void)unused;
    for (const struct proc *proc = procs; proc; proc = proc->next)
        if (proc->task && proc->of_interest)
            return false;
    return true;
}

static void shut_down(void)
{
    if (getpid() != debugger_pid)
        return;
    MODEL_LOCK();
    fflush(NULL);
    launcher_shut_down();
    uint64_t live_rights = statistics.rights;
    rights_report_leaks();
    debugger_maps_report_leaks();
    for (struct proc *proc = procs; proc; proc = proc->next) {
        orphan(proc);
        if (proc->task)
            check_left_clean(proc);
    }
    ipc_shut_down();

    bool clean = !statistics.faults;
    run_until(all_have_ended, NULL, settings.drain, NULL);
    for (const struct proc *proc = procs; proc; proc = proc->next) {
        if (proc->task && clean && proc->debugged && proc->state == SSTOP)
            fault("pid %d was stopped by signal %d after the detach", proc->pid, proc->status);
        if (proc->task)
            report(proc->debugged, "pid %d is still running", proc->pid);
    }
    report(false,
           "calls=%" PRIu64 " rights=%" PRIu64 " peak-rights=%" PRIu64 " instructions=%" PRIu64 " peak-heap=%" PRIu64,
           statistics.calls, live_rights, statistics.peak_rights, statistics.instructions, xnu_peak_heap);
    if (statistics.faults)
        _exit(FAULT_STATUS);
}

__attribute__((constructor)) static void boot(void)
{
    const char *setting = getenv("XNU_RUN");
    debugger_pid = getpid();
    settings_read();
    ipc_boot();
    launcher_boot();
    atexit(shut_down);
    read_plans(setting ? setting : "");
    unsetenv("XNU_RUN"); /* a process that rspd starts for another session boots a kernel of its own */
    start_due_processes();
    while (anything_runnable() && statistics.instructions < settings.head_start)
        run_awhile(NULL, NULL);
}
