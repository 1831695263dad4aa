/* Reading /proc. A thread's own folder is reached as /proc/TID, though listings do not show it. */
#pragma once

#include "target/target.h"

/* Replaces the contents of *out with the file /proc/ID/NAME. */
bool proc_read(int id, const char *name, struct buf *out);

/* The same for a file that is open, from its start. */
bool proc_reread(int fd, struct buf *out);

int proc_open(int id, const char *name, int flags);
bool proc_read_link(int id, const char *name, char path[TARGET_PATH_MAX]);

struct proc_status {
    char name[TARGET_NAME_MAX];
    char state;
    int process, parent, tracer;
    int own_pid; /* in its innermost pid namespace */
    size_t thread_count;
    uint32_t uid, euid, gid, egid;
    uint64_t ignored, caught; /* signal n is bit n - 1 */
    bool has_memory;
    int seccomp_mode, seccomp_filters;
};

bool proc_status(int id, struct proc_status *status);

/* These two allocate nothing, so they serve after a crash inside malloc. */
bool proc_parents(int id, int *parent, int *tracer);

/* Calls `visit` for each process or, unless `pid` is 0, each thread of that one, until it returns false. */
void proc_each(int pid, bool (*visit)(int id, void *context), void *context);
