#include "target/linux/proc.h"

#include "base/retry.h"
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PROC_PATH_MAX 64
#define READ_SIZE 4096
#define STATUS_HEAD_SIZE 512 /* the lines before the first that has no bound */

int proc_open(int id, const char *name, int flags)
{
    char path[PROC_PATH_MAX];
    snprintf(path, sizeof path, "/proc/%d/%s", id, name);
    return RETRY(open(path, flags | O_CLOEXEC));
}

bool proc_reread(int fd, struct buf *out)
{
    out->len = 0;
    ssize_t got;
    do {
        off_t offset = (off_t)out->len;
        uint8_t *room = buf_extend(out, READ_SIZE);
        got = RETRY(pread(fd, room, READ_SIZE, offset));
        out->len -= READ_SIZE - (got > 0 ? (size_t)got : 0);
    } while (got > 0);
    return got == 0;
}

bool proc_read(int id, const char *name, struct buf *out)
{
    out->len = 0;
    int fd = proc_open(id, name, O_RDONLY);
    if (fd < 0)
        return false;
    bool is_whole = proc_reread(fd, out);
    close(fd);
    return is_whole;
}

bool proc_read_link(int id, const char *name, char path[TARGET_PATH_MAX])
{
    char link[PROC_PATH_MAX];
    snprintf(link, sizeof link, "/proc/%d/%s", id, name);
    ssize_t len = RETRY(readlink(link, path, TARGET_PATH_MAX - 1));
    path[len > 0 ? len : 0] = '\0';
    return len > 0;
}

/* `label` is a line's start, from the newline before it to its tab. The kernel escapes newlines in the name. */
static const char *field(const char *text, const char *label)
{
    const char *line = strstr(text, label);
    return line ? line + strlen(label) : "";
}

static void parse_ids(const char *text, uint32_t *real, uint32_t *effective)
{
    char *rest;
    *real = (uint32_t)strtoul(text, &rest, 10);
    *effective = (uint32_t)strtoul(rest, NULL, 10);
}

bool proc_status(int id, struct proc_status *status)
{
    struct buf file = {0};
    bool found = proc_read(id, "status", &file) && file.len > 0;
    const char *text = buf_text(&file);
    *status = (struct proc_status){
        .state = *field(text, "\nState:\t"),
        .process = (int)strtol(field(text, "\nTgid:\t"), NULL, 10),
        .parent = (int)strtol(field(text, "\nPPid:\t"), NULL, 10),
        .tracer = (int)strtol(field(text, "\nTracerPid:\t"), NULL, 10),
        .thread_count = strtoul(field(text, "\nThreads:\t"), NULL, 10),
        .ignored = strtoull(field(text, "\nSigIgn:\t"), NULL, 16),
        .caught = strtoull(field(text, "\nSigCgt:\t"), NULL, 16),
        .has_memory = *field(text, "\nVmSize:\t") != '\0',
        .seccomp_mode = (int)strtol(field(text, "\nSeccomp:\t"), NULL, 10),
        .seccomp_filters = (int)strtol(field(text, "\nSeccomp_filters:\t"), NULL, 10),
    };
    parse_ids(field(text, "\nUid:\t"), &status->uid, &status->euid);
    parse_ids(field(text, "\nGid:\t"), &status->gid, &status->egid);
    for (char *ids = (char *)field(text, "\nNStgid:"); *ids == '\t';)
        status->own_pid = (int)strtol(ids, &ids, 10);
    const char *name = field(text, "Name:\t");
    snprintf(status->name, sizeof status->name, "%.*s", (int)strcspn(name, "\n"), name);
    buf_free(&file);
    return found;
}

bool proc_parents(int id, int *parent, int *tracer)
{
    char text[STATUS_HEAD_SIZE] = "";
    int fd = proc_open(id, "status", O_RDONLY);
    if (fd < 0)
        return false;
    bool found = RETRY(read(fd, text, sizeof text - 1)) > 0;
    close(fd);
    *parent = (int)strtol(field(text, "\nPPid:\t"), NULL, 10);
    *tracer = (int)strtol(field(text, "\nTracerPid:\t"), NULL, 10);
    return found;
}

void proc_each(int pid, bool (*visit)(int id, void *context), void *context)
{
    char path[PROC_PATH_MAX] = "/proc";
    if (pid)
        snprintf(path, sizeof path, "/proc/%d/task", pid);
    int fd = RETRY(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (fd < 0)
        return;
    _Alignas(struct dirent64) char entries[4 * READ_SIZE];
    bool goes_on = true;
    for (ssize_t size; goes_on && (size = RETRY(getdents64(fd, entries, sizeof entries))) > 0;) {
        const struct dirent64 *entry;
        for (ssize_t at = 0; goes_on && at < size; at += entry->d_reclen) {
            uint64_t id;
            entry = (const struct dirent64 *)(entries + at);
            goes_on = !parse_decimal(entry->d_name, INT_MAX, &id) || visit((int)id, context);
        }
    }
    close(fd);
}
