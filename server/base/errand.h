/* Calls that are nearly always quick, but that a hung file system or process can hold up for good. Each is made on a
 * thread of its own, which is left behind if it does not return in time. */
#pragma once

#include "base/util.h"

/* How long the loop waits for anything that cannot be made an event. */
#define ERRAND_PATIENCE_MS 2000

struct errand {
    /* Gets a copy of the caller's state. Since it may outlive the caller, that holds all that it uses. */
    void (*run)(void *state);
    void (*discard)(void *state); /* frees what a late `run` produced; may be null */
    size_t state_size;
};

/* True if the errand ended in time, and *state then has its result. `subject` names what it waits for, such as a device
 * or a process, or is 0: while one of a kind is stuck on a subject, the next fails at once. */
bool errand_run(const struct errand *errand, uint64_t subject, void *state);
