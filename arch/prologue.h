/* Where a function's own work begins. */
#pragma once

#include "arch/arch.h"
#include "base/memory.h"

/* The end of the straight code at `entry` that only builds a frame and stores to it, and leaves the arguments in their
 * registers. A debugger's breakpoint on a function lies from `entry` to there. On armv7, bit 0 means Thumb. */
uint64_t arch_prologue_end(const struct arch *arch, const struct memory *memory, uint64_t entry);
