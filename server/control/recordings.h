/* The addresses at which hits are recorded. Recordings are dropped at an exec and when the client leaves, and children
 * do not inherit them. */
#pragma once

#include "control/process.h"
#include "trace/recording.h"

#define RECORDINGS_MAX 16

/* Takes over `code`. Replaces any recording at that address. Null on failure. On armv7, bit 0 of it means Thumb. */
const struct recording *recording_start(struct process *process, uint64_t address, struct cursor text,
                                        struct bytecode code, struct error *err);
bool recording_clear(struct process *process, uint64_t address);

/* Each in address order, brought up to date, and then null, starting from *position = 0. */
const struct recording *recording_next(struct process *process, uint64_t *position);
