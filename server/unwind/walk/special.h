/* What the walker knows of code that no table describes, as far as it needs no stack. */
#pragma once

#include "base/signals.h"
#include "image/image.h"
#include "unwind/tables/row.h"

/* The row at a link-time address in a PLT, __stubs or __stub_helper. Its range is left empty. */
void stub_row(struct image *image, const struct image_section *section, uint64_t address, struct unwind_row *row);

/* The row that restores a signal context, given where its general registers start. That place is the row's CFA. */
void signal_context_row(enum os os, enum cpu cpu, struct unwind_rule start, struct unwind_row *row);

/* Whether some system starts a process or thread in a function of this name. A program may use the name too. */
bool symbol_is_outermost(const char *name);
