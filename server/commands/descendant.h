/* A crashed descendant on Darwin, as a program to read. Run control never knows of it. */
#pragma once

#include "program/program.h"
#include "target/target.h"

struct descendant {
    struct program program;
    struct process_info info;
    const uint64_t *tids;
    size_t count;
    union general_regs *general; /* for each thread */
    union vector_regs *vector;
};

/* Takes the arguments of target_watch_descendants's listener, and lasts as long as they do. */
bool descendant_open(struct descendant *descendant, int pid, const uint64_t *tids, size_t count, struct error *err);
void descendant_close(struct descendant *descendant);
