/* The part of a trampoline that writes a hit to a tape. */
#pragma once

#include "expression/tape_format.h"
#include "program/program.h"

/* The value is in slot 0, and the assembler's counters are the tape. `tid_offset` is as assemble_thread_word takes it.
 */
void tape_code_assemble(struct assembler *assembler, const struct program *program, int32_t tid_offset);
