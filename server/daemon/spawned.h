/* The processes that rspd starts and does not debug: those of other sessions, shells, and the platform's programs. */
#pragma once

#include "loop/loop.h"

/* `passed_fd`, unless it is -1, becomes descriptor 3. Of the launch's choices it heeds `own_group`. */
bool spawned_start(struct loop *loop, const struct launch *launch, int passed_fd, int *pid, struct error *err);

/* Kills one that has its own group, with that group. False unless it is a child and still there. */
bool spawned_kill(int pid);

/* rspd's executable. */
const char *spawned_own_path(void);

/* Those that are left run on. */
void spawned_close(void);
