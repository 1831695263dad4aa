/* Taking hold of a running process, whose threads may be born and die meanwhile. */
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "base/errand.h"
#include "target/linux/cpu.h"
#include "target/linux/proc.h"
#include "target/linux/waiting.h"

/* How often the list of threads is read again while it disagrees with their number. */
#define RESCANS_MAX 200

/* An exec gives the leader's id to another thread, and a seize that it overtakes is refused. */
#define SEIZE_TRIES 3

#define EXEC_POLL_MS 20

struct executable {
    int tid;
    uint8_t identity[offsetof(Elf32_Ehdr, e_version)];
};

static void read_identity(void *state)
{
    struct executable *executable = state;
    int fd = proc_open(executable->tid, "exe", O_RDONLY);
    if (fd < 0)
        return;
    ssize_t got UNUSED = read(fd, executable->identity, sizeof executable->identity);
    close(fd);
}

bool attach_check_cpu(int tid, const char *subject, struct error *err)
{
    static const struct errand errand = {read_identity, NULL, sizeof(struct executable)};
    struct executable executable = {.tid = tid};
    errand_run(&errand, tid, &executable);
    const uint8_t *identity = executable.identity;
    bool is_elf = memcmp(identity, ELFMAG, SELFMAG) == 0;
    unsigned bits = identity[EI_CLASS] == ELFCLASS64 ? 64 : 32;
    if (!is_elf || bits == 8 * sizeof(void *) || load_u16(identity + offsetof(Elf32_Ehdr, e_machine)) == EM_386)
        return true;
    if (target_host()->cpu == CPU_X86_64)
        return fail(err, ERROR_UNSUPPORTED, "%s is a 32-bit program for the x32 ABI. Build it for x86-64 or i386",
                    subject);
    return fail(err, ERROR_UNSUPPORTED,
                "%s is a %u-bit program, and this rspd debugs only %s ones. Use the rspd that is built for its CPU",
                subject, bits, arch_of(HOST_CPU)->name);
}

static int yama_scope(void)
{
    char digit = '0';
    int fd = open("/proc/sys/kernel/yama/ptrace_scope", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    bool known = read(fd, &digit, 1) == 1;
    close(fd);
    return known ? digit - '0' : 0;
}

static bool explain_refusal(int pid, const struct proc_status *status, struct error *err)
{
    if (status->tracer) {
        struct proc_status tracer;
        return fail(err, ERROR_BUSY,
                    "cannot attach to process %d: it is already traced by process %d (%s). Detach that debugger first",
                    pid, status->tracer, proc_status(status->tracer, &tracer) ? tracer.name : "gone");
    }
    uid_t us = geteuid();
    if (us != 0 && (status->uid != us || status->euid != us))
        return fail(err, ERROR_DENIED,
                    "cannot attach to process %d: it belongs to user %u. Run rspd as that user or as root", pid,
                    status->uid != us ? status->uid : status->euid);
    int scope = yama_scope();
    if (scope >= 3)
        return fail(err, ERROR_DENIED,
                    "cannot attach to process %d: kernel.yama.ptrace_scope is 3, which forbids all debugging. Remove "
                    "that setting and restart the machine",
                    pid);
    if (scope > 0 && us != 0)
        return fail(err, ERROR_DENIED,
                    "cannot attach to process %d: kernel.yama.ptrace_scope is %d. Run rspd as root, or run `sysctl "
                    "kernel.yama.ptrace_scope=0`",
                    pid, scope);
    return fail(err, ERROR_DENIED,
                "cannot attach to process %d: Operation not permitted. It may have changed its credentials or made "
                "itself undumpable. Run rspd as root, with CAP_SYS_PTRACE (in a container: --cap-add SYS_PTRACE)",
                pid);
}

struct scan {
    struct traced_process *process;
    size_t seized;
    size_t beyond_reach; /* threads that the kernel counts, but that we will never hold */
    bool met_exec;
    bool was_refused;
    struct error refusal;
};

static bool seize_thread(int tid, void *context)
{
    struct scan *scan = context;
    struct traced_process *process = scan->process;
    if (map_get(&process->tracees, tid))
        return true;
    bool seized;
    for (int tries = 1;
         !(seized = seize_promptly(tid, trace_options(process))) && errno == EPERM && tries < SEIZE_TRIES;)
        tries++;
    if (seized) {
        tracee_halt(tracee_add(process, tid));
        process->traces_leader |= tid == process->pid;
        scan->seized++;
        return true;
    }
    scan->met_exec = errno == EAGAIN;
    if (scan->met_exec)
        return false;

    struct proc_status status;
    if (errno == ESRCH || !proc_status(tid, &status))
        return true;
    scan->beyond_reach++;
    if (status.has_memory && !scan->was_refused) {
        scan->was_refused = true;
        explain_refusal(process->pid, &status, &scan->refusal);
    }
    return true;
}

static struct scan seize_threads(struct traced_process *process)
{
    struct scan scan = {.process = process};
    proc_each(process->pid, seize_thread, &scan);
    return scan;
}

/* As an exec hands over the leader's id, the one that is leaving can show for a moment. */
static bool is_alive(int pid)
{
    struct proc_status status;
    for (int i = 0; i < SEIZE_TRIES; i++) {
        if (proc_status(pid, &status) && (status.has_memory || status.thread_count > 1))
            return true;
    }
    return false;
}

static bool check_attachable(int pid, struct error *err)
{
    struct proc_status status;
    bool lives = pid > 0 && is_alive(pid);
    if (pid <= 0 || (!proc_status(pid, &status) && !lives))
        return fail(err, ERROR_NOT_FOUND, "cannot attach to process %d: No such process. Look up its id with ps", pid);
    if (status.process && status.process != pid)
        return fail(err, ERROR_NOT_FOUND, "cannot attach to %d: it is a thread of process %d. Attach to that instead",
                    pid, status.process);
    if (pid == getpid())
        return fail(err, ERROR_DENIED, "cannot attach to process %d: it is rspd itself", pid);
    if (process_held(pid, NULL))
        return fail(err, ERROR_BUSY, "cannot attach to process %d: this rspd is already debugging it", pid);
    if (!lives)
        return fail(err, ERROR_NOT_FOUND, "cannot attach to process %d: %s", pid,
                    pid == 2 || status.parent == 2 ? "it is a kernel thread" : "it is a zombie, and has already ended");
    char subject[32];
    snprintf(subject, sizeof subject, "process %d", pid);
    return attach_check_cpu(pid, subject, err);
}

bool target_attach(int pid, struct error *err)
{
    if (!check_attachable(pid, err))
        return false;
    struct traced_process *process = process_add(pid);
    process->is_starting = true;
    process->traces_leader = false;
    /* With no thread seized, an exec does not wait for us. */
    uint64_t deadline = now_ms() + ERRAND_PATIENCE_MS;
    struct scan scan;
    do
        scan = seize_threads(process);
    while (scan.seized == 0 && !scan.was_refused && now_ms() < deadline && is_alive(pid));
    wake_at(now_ms() + STUCK_ASLEEP_MS);
    if (scan.seized > 0 && !scan.was_refused)
        return true;
    detach_process(process);
    if (scan.was_refused)
        return fail(err, scan.refusal.kind, "%s", scan.refusal.text);
    if (scan.met_exec)
        return fail(err, ERROR_BUSY, "cannot attach to process %d: it is stuck in an exec. Try again later", pid);
    return fail(err, ERROR_NOT_FOUND, "cannot attach to process %d: it has just ended", pid);
}

/* With all known threads stopped. A listing can skip a thread when another exits, so their number is checked too. */
static bool holds_all_threads(struct traced_process *process)
{
    for (int i = 0; i < RESCANS_MAX; i++) {
        struct scan scan = seize_threads(process);
        struct proc_status status;
        if (scan.met_exec || scan.seized > 0)
            wake_at(now_ms() + EXEC_POLL_MS);
        if (scan.seized > 0 || scan.met_exec)
            return false;
        if (!proc_status(process->pid, &status) || status.thread_count <= process->tracees.count + scan.beyond_reach)
            break;
        sched_yield();
    }
    return true;
}

/* A leader that was seized in the middle of its exit never stops. One that another thread's exec replaces is not heard
 * of again. */
static void forget_dead_leader(struct traced_process *process)
{
    struct tracee *leader = tracee_find(process->pid, process->pid);
    struct proc_status status;
    if (process->was_launched || !process->traces_leader)
        return;
    process->traces_leader = proc_status(process->pid, &status) && status.tracer == getpid();
    if (leader && (!process->traces_leader || (leader->place == PLACE_RUNNING && status.state == 'Z')))
        tracee_forget(leader);
}

static int compare_tids(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

static void announce_thread(struct tracee *tracee)
{
    trace(PTRACE_SETOPTIONS, tracee->tid, 0, trace_options(tracee->process));
    tracee->lacks_options = tracee->place == PLACE_RUNNING;
    tracee_report(tracee, (struct target_event){.kind = EVENT_THREAD_BORN, .is_stuck = tracee->lacks_options});
}

/* The leader comes first, and then the others by age, as far as their ids show it. */
static void announce(struct traced_process *process)
{
    process->is_starting = false;
    process_open_memory(process);
    int *tids = xcalloc(process->tracees.count, sizeof *tids);
    size_t count = 0, position = 0;
    for (struct tracee *tracee; (tracee = map_next(&process->tracees, &position));)
        tids[count++] = tracee->tid == process->pid ? 0 : tracee->tid;
    qsort(tids, count, sizeof *tids, compare_tids);
    for (size_t i = 0; i < count; i++)
        announce_thread(map_get(&process->tracees, tids[i] ? tids[i] : process->pid));
    event_queue_push(
        &backend.events,
        (struct target_event){.kind = EVENT_STARTED, .pid = process->pid, .tid = tids[0] ? tids[0] : process->pid});
    free(tids);
}

/* Whether each thread has stopped, or has been waited for long enough. */
static bool is_at_rest(const struct traced_process *process)
{
    if (process->running_count == 0 || process->was_launched)
        return process->running_count == 0;
    size_t position = 0;
    struct thread_info info;
    for (const struct tracee *tracee; (tracee = map_next(&process->tracees, &position));) {
        if (tracee->place == PLACE_RUNNING &&
            (tracee->is_dying || !target_is_stuck(process->pid, tracee->tid, now_ms() - process->added_ms, &info))) {
            wake_at(now_ms() + STUCK_ASLEEP_MS);
            return false;
        }
    }
    return true;
}

/* Returns false if the process has been forgotten. */
static bool advance(struct traced_process *process)
{
    if (process->running_count <= 1 || now_ms() - process->added_ms >= STUCK_ASLEEP_MS)
        forget_dead_leader(process);
    if (!is_at_rest(process) || !holds_all_threads(process))
        return true;
    if (process->tracees.count > 0) {
        announce(process);
    } else if (is_alive(process->pid)) {
        wake_at(now_ms() + EXEC_POLL_MS);
    } else if (!process->traces_leader) {
        family_on_reaped(process->pid, 0); /* it ended out of our sight */
        return false;
    }
    return true;
}

void attach_advance(void)
{
    size_t position = 0;
    for (struct traced_process *process; (process = map_next(&backend.processes, &position));) {
        if (process->is_starting && !advance(process))
            position = 0;
    }
}
