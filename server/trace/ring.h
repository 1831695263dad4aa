/* rspd's side of a ring: see expression/ring_code.h. */
#pragma once

#include "base/cursor.h"
#include "base/map.h"
#include "expression/ring_code.h"
#include "target/journal.h"

struct ring {
    uint64_t address; /* 0 if there is none */
    struct writable_memory memory;

    /* Private. */
    struct ring_shape shape;
    uint64_t next_ticket; /* the first that is not accounted for */
    struct map settled;   /* the later ones that are */
};

/* Over zeroed memory. */
void ring_open(struct ring *ring, uint64_t address, struct writable_memory memory, struct ring_shape shape);
void ring_close(struct ring *ring);

bool ring_write(const struct ring *ring, uint64_t offset, const void *bytes, size_t len);

/* The hit that took this ticket will write no entry. */
void ring_void_ticket(struct ring *ring, uint64_t ticket);

/* Whether a ticket has been out so long that its thread must have gone, which blocks the ring for good. */
bool ring_is_jammed(const struct ring *ring);

/* Offers each entry that is due, oldest first, and frees the room of those that `take` finds complete. It is given
 * what follows the check, and compares that with ring_mix. Safe while threads run. */
void ring_drain(struct ring *ring, bool (*take)(void *context, uint64_t ticket, uint64_t check, struct cursor entry),
                void *context);
