/* The modules of a live process, and an unwinder over them. */
#pragma once

#include "control/process.h"
#include "unwind/walk/walk.h"

struct inspection {
    struct process *process; /* NULL once it has gone */
    struct modules modules;
    struct unwinder unwinder;
    bool is_listed;
    uint64_t epoch, last_serial;
};

/* The one that is kept with the process, brought up to date. Modules last until the next call. */
struct inspection *inspection_of(struct process *process);

/* One that the caller owns, for a report that is written after the process has been released. */
struct inspection *inspection_new(struct process *process);
void inspection_free(struct inspection *inspection);

/* Reads the symbols that only the process can give, and never touches it again. */
void inspection_leave_process(struct inspection *inspection);

/* Starts a walk at a stopped thread's registers. */
bool inspection_begin_walk(struct inspection *inspection, struct thread *thread, struct walk *walk, struct error *err);

/* The same, but it takes ELF's DWARF at its word, as clients and the C++ runtime do. */
bool inspection_begin_quick_walk(struct inspection *inspection, struct thread *thread, struct walk *walk,
                                 struct error *err);

/* The run-time address of a module's symbol, or 0. Bit 0 is set for a Thumb function. */
uint64_t inspection_symbol_in(struct inspection *inspection, struct module *module, const char *name, uint64_t *size);

/* The same in any module, the program first. `size` may be NULL. */
bool process_find_symbol(struct process *process, const char *name, uint64_t *address, uint64_t *size,
                         struct error *err);
