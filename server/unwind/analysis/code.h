/* Rows derived from a function's instructions, for where a table says nothing or describes only the body.
 * Addresses are link-time ones. A register is given by its stack slot from its save to its reload. */
#pragma once

#include "base/error.h"
#include "image/image.h"
#include "unwind/tables/row.h"
#include "unwind/tables/table.h"

struct code_cache;

/* Reads nothing yet, and cannot fail. The image and the table must outlive the cache. */
struct code_cache *code_open(struct image *image, struct unwind_table *table);
void code_close(struct code_cache *cache);

/* The row before the instruction that covers `address`, found by following the function from its entry.
 * Fails, saying why, if no function is known there, no path reaches the address, or the frame is lost on the way. */
bool code_row_at(struct code_cache *cache, uint64_t address, bool thumb, struct unwind_row *row, struct error *err);

/* The same within a function whose start the caller has found or guessed. With `end_is_guess`, only code that a
 * path from the entry reaches is taken to belong to it. */
bool code_row_within(struct code_cache *cache, const struct image_function *function, bool end_is_guess,
                     uint64_t address, struct unwind_row *row, struct error *err);

/* Visits a function's rows by rising address. They leave gaps at data, padding and whatever could not be followed. */
void code_each_row(struct code_cache *cache, const struct image_function *function,
                   void (*visit)(void *context, const struct unwind_row *row), void *context);
