/* What the machine, its processes and their threads are. */
#include <stdio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/errand.h"
#include "target/linux/cpu.h"
#include "target/linux/proc.h"

/* In /proc/PID/stat the name is field 2 and the CPU is field 39. */
#define STAT_FIELDS_TO_CORE 37

/* The kernel cuts a process's name to this many bytes. */
#define COMM_LENGTH 15

const struct host_info *target_host(void)
{
    static struct host_info host;
    if (host.os_type)
        return &host;
    host = (struct host_info){.os = OS_LINUX,
                              .cpu = HOST_CPU,
                              .os_type = "linux",
                              .page_size = (uint32_t)sysconf(_SC_PAGESIZE),
                              .address_bits = cpu_address_bits(),
                              .has_fork_events = true,
                              .has_syscall_events = true,
                              .has_siginfo = true,
                              .announces_threads = true};
    struct utsname system;
    if (uname(&system) == 0) {
        copy_text(host.os_build, sizeof host.os_build, system.release);
        system.release[strspn(system.release, "0123456789.")] = '\0';
        copy_text(host.os_version, sizeof host.os_version, system.release);
    }
    return &host;
}

/* The kernel marks a file that has been replaced or removed since the exec. */
static bool cut_deleted_mark(char *path)
{
    static const char mark[] = " (deleted)";
    size_t len = strlen(path), mark_len = strlen(mark);
    if (len <= mark_len || strcmp(path + len - mark_len, mark) != 0 || access(path, F_OK) == 0)
        return false;
    path[len - mark_len] = '\0';
    return true;
}

bool target_describe_process(int pid, struct process_info *info, struct error *err)
{
    const struct traced_process *process = process_held(pid, err);
    if (!process)
        return false;
    int tid = process_spokesman(pid);
    *info = (struct process_info){.cpu = process->cpu, .os_type = "linux", .page_size = target_host()->page_size};
    cpu_describe(tid, info);
    struct proc_status status;
    info->own_pid = proc_status(tid, &status) ? status.own_pid : 0;
    proc_read_link(tid, "exe", info->path);

    /* The link still opens the file that is running, which its old name does not. */
    snprintf(info->file_link, sizeof info->file_link, "/proc/%d/exe", tid);
    if (cut_deleted_mark(info->path))
        copy_text(info->path, sizeof info->path, info->file_link);
    struct error mismatch;
    if (!attach_check_cpu(tid, "the new image", &mismatch))
        copy_text(info->warning, sizeof info->warning, mismatch.text);
    return true;
}

uint64_t target_image_list_address(int pid UNUSED)
{
    return 0;
}

bool target_read_auxv(int pid, struct buf *out)
{
    const struct traced_process *process = process_held(pid, NULL);
    if (process)
        buf_put(out, process->auxv.data, process->auxv.len);
    return process && process->auxv.len > 0;
}

/* A chroot needs no prefix: the paths that /proc gives are as we see them. */
void target_filesystem_root(int pid, char root[TARGET_NAME_MAX])
{
    char ours[TARGET_PATH_MAX], theirs[TARGET_PATH_MAX];
    int tid = process_spokesman(pid);
    root[0] = '\0';
    if (proc_read_link(getpid(), "ns/mnt", ours) && proc_read_link(tid, "ns/mnt", theirs) && strcmp(ours, theirs) != 0)
        snprintf(root, TARGET_NAME_MAX, "/proc/%d/root", tid);
}

/* `syscall` has the call's number and arguments, if the thread is in one, and then sp and pc. */
static void describe_wait(const struct tracee *tracee, char state, struct thread_info *info)
{
    struct buf file = {0};
    const char *word = state == 'D' ? "uninterruptible sleep" : state == 'R' ? "running" : "waiting";
    bool has_place = proc_read(tracee->tid, "wchan", &file) && file.len > 1;
    snprintf(info->kernel_state, sizeof info->kernel_state, "%s (%c) in %.64s", word, state,
             has_place ? buf_text(&file) : "the kernel");
    info->is_runnable = state == 'R';
    proc_read(tracee->tid, "syscall", &file);
    for (const char *field = buf_text(&file); (field = strchr(field, ' ')); field++) {
        info->sp = info->pc;
        info->pc = strtoull(field, NULL, 16);
    }
    buf_free(&file);
}

bool target_describe_thread(int pid, uint64_t tid, struct thread_info *info)
{
    *info = (struct thread_info){.core = -1};
    const struct tracee *tracee = tracee_find(pid, tid);
    if (!tracee)
        return false;

    /* Under task/, since /proc/TID/stat adds up the times of all the threads. */
    char name[TARGET_NAME_MAX];
    snprintf(name, sizeof name, "task/%d/stat", (int)tid);
    struct buf file = {0};
    proc_read(tracee->group, name, &file);
    const char *text = buf_text(&file), *open = strchr(text, '('), *at = strrchr(text, ')');
    bool found = open && at && open < at;
    if (found) {
        snprintf(info->name, sizeof info->name, "%.*s", (int)(at - open - 1), open + 1);
        if (tracee->place == PLACE_RUNNING && (tracee->halt_wanted || tracee->how.step) && at[1] && at[2] != 't')
            describe_wait(tracee, at[2], info);
        for (int i = 0; at && i < STAT_FIELDS_TO_CORE; i++)
            at = strchr(at + 1, ' ');
        if (at)
            info->core = (int)strtol(at, NULL, 10);
    }
    buf_free(&file);
    return found;
}

bool target_catches_signal(int pid, int signal)
{
    struct proc_status status;
    return signal > 0 && signal <= SIGNAL_MAX && proc_status(process_spokesman(pid), &status) &&
           ((status.caught >> (signal - 1)) & 1);
}

bool target_survives_signal(int pid, int signal)
{
    struct proc_status status;
    return signal > 0 && signal <= SIGNAL_MAX && proc_status(process_spokesman(pid), &status) &&
           (((status.caught | status.ignored) >> (signal - 1)) & 1);
}

struct listing {
    bool (*visit)(const struct process_entry *entry, void *context);
    void *context;
};

static void find_name(int pid, const char *comm, struct process_entry *entry)
{
    const char *name = comm;
    copy_text(entry->command, sizeof entry->command, comm);
    if (proc_read_link(pid, "exe", entry->path)) {
        cut_deleted_mark(entry->path);
        name = path_basename(entry->path);
    } else if (strlen(comm) == COMM_LENGTH && starts_with(path_basename(buf_text(&entry->args)), comm)) {
        name = path_basename(buf_text(&entry->args));
    }
    copy_text(entry->name, sizeof entry->name, name);
}

struct command_line {
    int pid;
    struct buf args;
};

static void read_command_line(void *state)
{
    struct command_line *line = state;
    proc_read(line->pid, "cmdline", &line->args);
}

static void discard_command_line(void *state)
{
    buf_free(&((struct command_line *)state)->args);
}

/* They lie in the process's memory, which a stuck thread of its own can keep locked. */
static struct buf arguments_of(const struct proc_status *status)
{
    static const struct errand errand = {read_command_line, discard_command_line, sizeof(struct command_line)};
    struct command_line line = {.pid = status->process};
    if (status->has_memory && (status->state == 'D' || status->thread_count > 1))
        errand_run(&errand, line.pid, &line);
    else
        read_command_line(&line);
    return line.args;
}

static bool list_process(int pid, void *context)
{
    const struct listing *listing = context;
    struct proc_status status;
    if (!proc_status(pid, &status) || status.process != pid)
        return true;
    struct process_entry entry = {.pid = pid,
                                  .parent = status.parent,
                                  .uid = status.uid,
                                  .gid = status.gid,
                                  .euid = status.euid,
                                  .egid = status.egid,
                                  .is_zombie = status.state == 'Z' && status.thread_count <= 1};
    entry.args = arguments_of(&status);
    if (entry.args.len > 0 && entry.args.data[entry.args.len - 1] != '\0')
        buf_put_byte(&entry.args, '\0'); /* the program has rewritten them */
    find_name(pid, status.name, &entry);
    bool goes_on = listing->visit(&entry, listing->context);
    buf_free(&entry.args);
    return goes_on;
}

void target_list_processes(int pid, bool (*visit)(const struct process_entry *entry, void *context), void *context)
{
    struct listing listing = {visit, context};
    if (pid)
        list_process(pid, &listing);
    else
        proc_each(0, list_process, &listing);
}
