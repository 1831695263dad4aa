/* The system's list of processes. */
#include "target/mach/backend.h"

#include <errno.h>
#include <sys/sysctl.h>

#include "base/cursor.h"

enum {
    ARGUMENTS_MAX = 1 << 20,
    EXEC_MILLISECONDS = 50,
    TRUST_MILLISECONDS = 1000,
};

/* Waiting for a name means listing them all every few milliseconds. One call gives the short names, so the path and the
 * arguments, which take two for each process, are read again only where that name is new, and otherwise seldom. */
struct known_process {
    char short_name[MAXCOMLEN + 1];
    uint64_t seen_at, read_at;
    char *path;
    struct buf args;
};

static struct map known_processes; /* by pid */

bool process_record(int pid, struct kinfo_proc *record)
{
    int name[] = {CTL_KERN, KERN_PROC, KERN_PROC_PID, pid};
    size_t size;
    return RETRY((size = sizeof *record, sysctl(name, COUNT(name), record, &size, NULL, 0))) == 0 &&
           size == sizeof *record;
}

struct kinfo_proc *process_records(size_t *count)
{
    int name[] = {CTL_KERN, KERN_PROC, KERN_PROC_ALL};
    struct kinfo_proc *records = NULL;
    *count = 0;
    for (;;) {
        size_t size = 0;
        if (RETRY(sysctl(name, COUNT(name), NULL, &size, NULL, 0)) != 0)
            return records;
        size += size / 8 + sizeof *records; /* more may be born meanwhile */
        records = xrealloc(records, size, 1);
        if (sysctl(name, COUNT(name), records, &size, NULL, 0) == 0)
            *count = size / sizeof *records;
        else if (errno == ENOMEM)
            continue;
        return records;
    }
}

/* The block is the argument count, the executable's path, padding, the arguments, and then the environment. */
static void read_arguments(int pid, struct buf *block, struct buf *args)
{
    int name[] = {CTL_KERN, KERN_PROCARGS2, pid};
    if (!block->len)
        buf_extend(block, min_u64(system_number("kern.argmax", ARGUMENTS_MAX), ARGUMENTS_MAX));
    size_t size = block->len;
    args->len = 0;
    if (sysctl(name, COUNT(name), block->data, &size, NULL, 0) != 0)
        return;

    struct cursor in = cursor_over(block->data, size);
    uint32_t count = cursor_u32(&in);
    cursor_cstring(&in);
    while (cursor_peek(&in) == 0)
        cursor_u8(&in);
    for (uint32_t i = 0; i < count; i++) {
        const char *argument = cursor_cstring(&in);
        if (!cursor_ok(&in))
            return;
        buf_put(args, argument, strlen(argument) + 1);
    }
}

static void learn(const struct kinfo_proc *record, struct buf *block, struct known_process *known)
{
    uint64_t now = now_ms();
    if (!known->path || strncmp(known->short_name, record->kp_proc.p_comm, MAXCOMLEN) != 0) {
        copy_text(known->short_name, sizeof known->short_name, record->kp_proc.p_comm);
        known->seen_at = now;
    } else if (known->read_at - known->seen_at > EXEC_MILLISECONDS && now - known->read_at < TRUST_MILLISECONDS) {
        return;
    }
    char path[TARGET_PATH_MAX];
    free(known->path);
    known->path = xstrdup(proc_pidpath(record->kp_proc.p_pid, path, sizeof path) > 0 ? path : "");
    read_arguments(record->kp_proc.p_pid, block, &known->args);
    known->read_at = now;
}

static void forget(struct map *processes)
{
    struct known_process *known;
    for (size_t position = 0; (known = map_next(processes, &position));) {
        free(known->path);
        buf_free(&known->args);
        free(known);
    }
    map_free(processes);
}

void processes_close(void)
{
    forget(&known_processes);
}

static void describe_record(const struct kinfo_proc *record, const struct known_process *known,
                            struct process_entry *entry)
{
    entry->pid = record->kp_proc.p_pid;
    entry->parent = record->kp_eproc.e_ppid;
    entry->uid = record->kp_eproc.e_pcred.p_ruid;
    entry->gid = record->kp_eproc.e_pcred.p_rgid;
    entry->euid = record->kp_eproc.e_ucred.cr_uid;
    entry->egid = record->kp_eproc.e_ucred.cr_groups[0];
    entry->is_zombie = record->kp_proc.p_stat == SZOMB;

    /* The kernel's own name for it is cut to 16 bytes. */
    copy_text(entry->command, sizeof entry->command, record->kp_proc.p_comm);
    copy_text(entry->path, sizeof entry->path, known->path);
    entry->args = known->args;
    copy_text(entry->name, sizeof entry->name, entry->path[0] ? path_basename(entry->path) : entry->command);
}

void target_list_processes(int pid, bool (*visit)(const struct process_entry *entry, void *context), void *context)
{
    size_t count = 0;
    struct kinfo_proc *records = pid ? xcalloc(1, sizeof *records) : process_records(&count);
    if (pid && process_record(pid, records))
        count = 1;

    struct map earlier = pid ? (struct map){0} : known_processes;
    struct map listed = {0};
    struct process_entry entry = {0};
    struct buf block = {0};
    if (!pid)
        known_processes = (struct map){0};
    for (size_t i = 0; i < count; i++) {
        uint64_t key = (uint64_t)records[i].kp_proc.p_pid;
        if (key == 0 || map_get(&listed, key))
            continue; /* the kernel, or one that has just become a zombie too */
        struct known_process *known = map_remove(&earlier, key);
        known = known ? known : xcalloc(1, sizeof *known);
        map_put(&listed, key, known);
        learn(&records[i], &block, known);
        describe_record(&records[i], known, &entry);
        if (!visit(&entry, context))
            break;
    }
    forget(&earlier);
    forget(pid ? &listed : &known_processes);
    if (!pid)
        known_processes = listed;
    buf_free(&block);
    free(records);
}
