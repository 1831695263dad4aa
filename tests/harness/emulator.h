/* Unicorn, with registers named as unwind columns. */
#pragma once

#include <unicorn/unicorn.h>

#include "arch/decoder.h"
#include "unwind/tables/row.h"

struct emulator {
    uc_engine *engine;
    const struct unwind_abi *abi;
};

/* Exits if Unicorn cannot model the CPU. Floating point is enabled. */
struct emulator emulator_open(enum cpu cpu);
void emulator_close(struct emulator *emulator);

/* Unicorn's number for a column. */
int emulator_register(enum cpu cpu, unsigned column);

uint64_t emulator_get(const struct emulator *emulator, unsigned column);
void emulator_set(const struct emulator *emulator, unsigned column, uint64_t value);

/* All the columns that the CPU has; the others read as 0. */
void emulator_get_all(const struct emulator *emulator, uint64_t values[UNWIND_COLUMNS]);
