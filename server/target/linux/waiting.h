/* Deadlines, for the few things that the kernel offers only as calls that wait. */
#pragma once

#include "base/error.h"

bool waiting_open(struct error *err);
void waiting_close(void);

/* Makes target_fd readable at that time of now_ms, or before. */
void wake_at(uint64_t time_ms);

/* True once for each wake_at that has come due. Those who asked for a later time must ask again. */
bool wake_is_due(void);

/* waitpid for one thread. Returns its id, 0 if the deadline came first, or -1. */
int wait_until(int tid, uint64_t deadline_ms, int *status);

/* PTRACE_SEIZE. Fails with EAGAIN while the thread's process is in an exec, which may be waiting for us. */
bool seize_promptly(int tid, unsigned options);
