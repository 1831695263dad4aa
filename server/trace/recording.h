/* What `monitor record` keeps of one address: each hit's value, number, thread and stack. */
#pragma once

#include "expression/bytecode.h"
#include "trace/tape.h"

struct recording {
    uint64_t address;
    uint64_t serial; /* tells it from an earlier one that was just like it */
    char *text;
    struct bytecode code;
    uint64_t hits, trapped_hits, failures;
    struct error last_failure;
    struct hit_log log;
    struct tape *tape; /* once the program records hits itself */
};

void recording_free(struct recording *recording);

/* Takes in what the program has recorded. */
void recording_catch_up(struct recording *recording);

/* For a thread that is stopped at the address. */
void recording_add_hit(struct recording *recording, struct program *program, uint64_t tid);
