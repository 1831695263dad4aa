/* The printf of gdb's dprintf, run on values and memory of the target. */
#pragma once

#include "expression/bytecode.h"

#define FORMAT_OUTPUT_MAX 65536

/* `format` is as the user typed it, with C's backslash escapes. Appends to scope->output. Strings from the target are
 * made safe for a terminal, apart from their newlines and tabs. */
bool format_print(const struct bytecode_scope *scope, struct cursor format, const uint64_t *arguments, size_t count,
                  struct error *err);
