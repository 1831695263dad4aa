/* What patching.c and patch_build.c share. */
#pragma once

#include "control/internal.h"
#include "expression/machine_code.h"
#include "target/jumps.h"
#include "trace/recording.h"

/* What has come of one set of conditions at one address. It outlives the site, which gdb takes out at every stop. */
struct hot_spot {
    uint64_t address;
    struct buf identity; /* the conditions, and the code that a jump would cover */
    unsigned hits;
    struct jump *jump;
    uint64_t counters; /* a filter's, or a ring */
    char *refusal;     /* why it stays a trap for good */

    /* Traps that came to nothing, since `waste_start_ms`. */
    int waste;
    uint64_t waste_start_ms;
};

struct patching {
    struct map current;              /* by address: the spot of the conditions that were there last */
    VEC(struct hot_spot *) compiled; /* also those that are no longer current, since threads may be in them */
    VEC(struct allocation) allocations;
    unsigned tape_count;
};

struct site_conditions patch_conditions_of(const struct process *process, const struct site *site);

/* The one that the site's compiled code would write to, or null. */
struct ring *patch_ring_of(const struct process *process, const struct site *site);

/* Borrows the thread, which stands at the site. The jump is in the journal, and not yet applied. *counters
 * is the memory in which its code counts hits, or 0. */
struct jump *patch_build(struct thread *thread, const struct site *site, uint64_t *counters, struct error *err);
