/* Finding a process to attach to by name. */
#pragma once

#include "base/error.h"
#include "base/vec.h"
#include "target/target.h"

enum attach_mode {
    ATTACH_EXISTING,
    ATTACH_NEXT, /* wait for one that is not running yet */
    ATTACH_EXISTING_OR_NEXT,
};

struct pid_list {
    VEC(int) pids;
};

/* Whether that is the base name of its executable, or what ps shows: its first argument or the kernel's name for it. */
bool search_is_called(const struct process_entry *entry, const char *name);

/* Appends the live processes of that name, other than rspd itself. */
void search_processes(const char *name, struct pid_list *found);

/* Fails unless there is exactly one, or one alone whose executable has the name: with ERROR_NOT_FOUND if there is none.
 */
bool search_one_process(const char *name, int *pid, struct error *err);

/* The same, where a number stands for itself. */
bool search_pid_or_name(const char *text, int *pid, struct error *err);
