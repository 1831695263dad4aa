/* Calls that are nearly always quick, but that a hung file system or process can hold up for good. Each is made on a
 * thread of its own, which is left behind if it does not return in time. */
#pragma once

#include <time.h>

#include "base/util.h"

/* How long the loop waits for anything that cannot be made an event. */
#define ERRAND_PATIENCE_MS 2000

struct errand {
    /* Gets a copy of the caller's state. Since it may outlive the caller, that holds all that it uses. */
    void (*run)(void *state);
    void (*discard)(void *state); /* frees the state of one that fails, whether it ran late or never; may be null */
    size_t state_size;
};

/* True if the errand ended in time, and *state then has its result. `subject` names what it waits for, such as a device
 * or a process, or is 0: while one of a kind is stuck on a subject, the next fails at once. */
bool errand_run(const struct errand *errand, uint64_t subject, void *state);

/* For waits of other kinds: a detached thread that takes no signals, since those are the loop's, and a deadline for
 * pthread_cond_timedwait. */
bool errand_start_thread(void *(*run)(void *argument), void *argument);
struct timespec errand_deadline(unsigned milliseconds);
