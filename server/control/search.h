/* Finding a process to attach to by the base name of its executable. */
#pragma once

#include "base/error.h"
#include "base/vec.h"

enum attach_mode {
    ATTACH_EXISTING,
    ATTACH_NEXT, /* wait for one that is not running yet */
    ATTACH_EXISTING_OR_NEXT,
};

struct pid_list {
    VEC(int) pids;
};

/* Appends the live processes of that name, other than rspd itself. */
void search_processes(const char *name, struct pid_list *found);

/* Fails unless there is exactly one: with ERROR_NOT_FOUND if there is none. */
bool search_one_process(const char *name, int *pid, struct error *err);

/* The same, where a number stands for itself. */
bool search_pid_or_name(const char *text, int *pid, struct error *err);
