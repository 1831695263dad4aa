/* Rows that take gdb from Darwin's _sigtramp into the code that the signal interrupted. gdb knows no Darwin ABI, so
 * they find the saved context by a DWARF expression. */
#pragma once

#include "elfview/cfi.h"
#include "image/image.h"

/* `ordinary` describes a part of `function`, the trampoline, as if something had called it. */
void sigtramp_add_rows(struct cfi *cfi, struct image *image, const struct image_function *function,
                       const struct unwind_row *ordinary);
