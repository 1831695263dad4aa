#include "target/linux/tracee.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <malloc.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/retry.h"
#include "target/linux/cpu.h"
#include "target/linux/proc.h"
#include "target/linux/waiting.h"

struct backend backend = {.signal_fd = -1, .epoch = 1};

long trace(int request, int tid, uintptr_t address, uintptr_t data)
{
    return RETRY(syscall(SYS_ptrace, (long)request, (long)tid, address, data));
}

size_t trace_regset(int request, int tid, unsigned type, void *bytes, size_t size)
{
    struct iovec vector = {bytes, size};
    return trace(request, tid, type, (uintptr_t)&vector) == 0 ? vector.iov_len : 0;
}

int trace_poll(int tid, int *status)
{
    return RETRY(waitpid(tid, status, WNOHANG | __WALL));
}

/* Births are not followed while a process is starting, so that each thread has only its halt to report. */
unsigned trace_options(const struct traced_process *process)
{
    unsigned options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT;
    if (!process->is_starting)
        options |= PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACEVFORKDONE;
    return process->was_launched ? options | PTRACE_O_EXITKILL : options;
}

bool target_open(struct error *err)
{
    /* If whoever started us ignores SIGCHLD, the kernel would neither send it nor keep exit statuses. */
    signal(SIGCHLD, SIG_DFL);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    backend.signal_fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (backend.signal_fd < 0)
        return fail_errno(err, "cannot watch for stops of the program");
    mallopt(M_ARENA_MAX, 1); /* or the thread of an errand would reserve 64 MiB for itself */
    return waiting_open(err);
}

static void *first_value(const struct map *map)
{
    size_t position = 0;
    return map_next(map, &position);
}

void target_close(void)
{
    family_abandon_newborns();
    for (struct traced_process *process; (process = first_value(&backend.processes));)
        process_forget(process);
    for (struct tracee *tracee; (tracee = first_value(&backend.tracees));)
        tracee_forget(tracee);
    size_t position = 0;
    for (void *newborn; (newborn = map_next(&backend.newborns, &position));)
        free(newborn);
    map_free(&backend.processes);
    map_free(&backend.tracees);
    map_free(&backend.newborns);
    event_queue_free(&backend.events);
    VEC_FREE(&backend.awaited);
    waiting_close();
    if (backend.signal_fd >= 0)
        close(backend.signal_fd);
    backend = (struct backend){.signal_fd = -1, .epoch = 1};
}

int target_fd(void)
{
    return backend.signal_fd;
}

struct traced_process *process_add(int pid)
{
    struct traced_process *process = xcalloc(1, sizeof *process);
    process->pid = pid;
    process->cpu = HOST_CPU;
    process->memory_fd = process->maps_fd = process->pagemap_fd = -1;
    process->traces_leader = true;
    process->added_ms = now_ms();
    map_put(&backend.processes, pid, process);
    return process;
}

struct traced_process *process_held(int pid, struct error *err)
{
    struct traced_process *process = map_get(&backend.processes, pid);
    if (!process)
        error_set(err, ERROR_NOT_FOUND, "process %d has ended or is not being debugged", pid);
    return process;
}

static void free_tracee(struct tracee *tracee)
{
    map_remove(&backend.tracees, tracee->tid);
    VEC_FREE(&tracee->dropped);
    VEC_FREE(&tracee->injected);
    free(tracee->slots);
    journal_release(tracee->journal);
    free(tracee->loan);
    free(tracee);
}

void process_forget_threads(struct traced_process *process)
{
    size_t position = 0;
    for (struct tracee *tracee; (tracee = map_next(&process->tracees, &position));) {
        if (tracee->process)
            free_tracee(tracee);
    }
    map_free(&process->tracees);
    process->running_count = 0;
}

static void replace_descriptor(int *fd, int replacement)
{
    if (*fd >= 0)
        close(*fd);
    *fd = replacement;
}

void process_forget(struct traced_process *process)
{
    process_forget_threads(process);
    map_remove(&backend.processes, process->pid);
    replace_descriptor(&process->memory_fd, -1);
    replace_descriptor(&process->maps_fd, -1);
    replace_descriptor(&process->pagemap_fd, -1);
    buf_free(&process->auxv);
    VEC_FREE(&process->mappings.list);
    buf_free(&process->mappings.text);
    journal_release(process->inherited);
    free(process);
}

void process_open_memory(struct traced_process *process)
{
    int tid = process_spokesman(process->pid);
    replace_descriptor(&process->memory_fd, proc_open(tid, "mem", O_RDWR));
    replace_descriptor(&process->maps_fd, proc_open(tid, "maps", O_RDONLY));
    replace_descriptor(&process->pagemap_fd, proc_open(tid, "pagemap", O_RDONLY));
    proc_read(tid, "auxv", &process->auxv);
    /* Every entry's type is small, so in 64-bit words the second half of the first is zero. */
    bool is_narrow = process->auxv.len >= 8 && load_u32(process->auxv.data + 4) != 0;
    process->cpu = is_narrow ? NARROW_CPU : HOST_CPU;
    process->mappings.epoch = 0;
    process->knows_slack = false;
}

int process_spokesman(int pid)
{
    const struct traced_process *process = process_held(pid, NULL);
    if (!process || map_get(&process->tracees, pid))
        return pid;
    const struct tracee *other = first_value(&process->tracees);
    return other ? other->tid : pid;
}

struct tracee *tracee_add(struct traced_process *process, int tid)
{
    struct tracee *tracee = xcalloc(1, sizeof *tracee);
    tracee->tid = tid;
    tracee->group = process->pid;
    tracee->process = process;
    tracee->traced_call = -1;
    map_put(&backend.tracees, tid, tracee);
    map_put(&process->tracees, tid, tracee);
    process->running_count++;
    process->has_had_threads |= process->tracees.count > 1;
    return tracee;
}

struct tracee *tracee_find(int pid, uint64_t tid)
{
    struct tracee *tracee = map_get(&backend.tracees, tid);
    return tracee && tracee->process && tracee->process->pid == pid ? tracee : NULL;
}

struct tracee *tracee_stopped(int pid, uint64_t tid, struct error *err)
{
    struct tracee *tracee = tracee_find(pid, tid);
    if (!tracee || tracee->is_dying || tracee->process->exec_is_queued)
        error_set(err, ERROR_NOT_FOUND, "thread %" PRIu64 " has exited", tid);
    else if (tracee->place == PLACE_RUNNING)
        error_set(err, ERROR_BUSY, "thread %" PRIu64 " is running", tid);
    else
        return tracee;
    return NULL;
}

void tracee_forget(struct tracee *tracee)
{
    if (tracee->process) {
        tracee->process->running_count -= tracee->place == PLACE_RUNNING;
        map_remove(&tracee->process->tracees, tracee->tid);
    }
    free_tracee(tracee);
}

void tracee_set_place(struct tracee *tracee, enum place place)
{
    if (tracee->process) {
        tracee->process->running_count -= tracee->place == PLACE_RUNNING;
        tracee->process->running_count += place == PLACE_RUNNING;
    }
    tracee->place = place;
    tracee->has_regs = false;
    tracee->is_past_trap = false;
    backend.epoch++;
}

const union general_regs *tracee_regs(struct tracee *tracee)
{
    if (!tracee->has_regs)
        tracee->has_regs = cpu_get_general(tracee->tid, &tracee->regs);
    return tracee->has_regs ? &tracee->regs : NULL;
}

bool tracee_set_regs(struct tracee *tracee, const union general_regs *regs)
{
    /* The kernel keeps some bits as they were, so what was written is not what would be read. */
    tracee->has_regs = false;
    bool is_written = cpu_set_general(tracee->tid, regs);
    tracee->is_past_trap &= !is_written;
    return is_written;
}

void tracee_report(struct tracee *tracee, struct target_event event)
{
    event.pid = tracee->process->pid;
    event.tid = tracee->tid;
    tracee->halt_wanted = event.is_stuck;
    if (tracee->how.catch_syscalls && tracee->place != PLACE_RUNNING && tracee_regs(tracee)) {
        /* EINTR may yet be mended, but only at the stop that follows the return. */
        long result = cpu_system_call(&tracee->regs).result;
        event.may_restart_call =
            blocking_was_broken(result) && (result != -EINTR || event.kind == EVENT_SYSCALL_RETURN);
    }
    event_queue_push(&backend.events, event);
}
