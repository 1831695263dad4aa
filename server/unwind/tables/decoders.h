/* The decoder of each table format, for table.c. */
#pragma once

#include "unwind/tables/table.h"

struct entry_visitor {
    void (*visit)(void *context, const struct unwind_entry *entry);
    void *context;
};

struct row_visitor {
    void (*visit)(void *context, const struct unwind_row *row);
    void *context;
};

/* Each format finds the entry that covers an address, or visits them all, as they stand in the table.
 * An entry that describes nothing (compact word 0, CANTUNWIND) is not found and not visited. */

enum table_result compact_entry_at(struct image *image, uint64_t address, struct unwind_entry *entry,
                                   struct error *err);
bool compact_each_entry(struct image *image, struct entry_visitor visitor, struct error *err);
/* Whether the entry only points into __eh_frame, and where. */
bool compact_defers_to_dwarf(enum cpu cpu, uint32_t word, uint32_t *offset);
bool compact_row(struct image *image, const struct unwind_entry *entry, struct unwind_row *row, struct error *err);
bool compact_decode_arm64(uint32_t word, struct unwind_row *row, struct error *err);
/* `large_size` is the operand of the function's `sub`, for the mode that needs it. */
bool compact_decode_x86_64(uint32_t word, uint32_t large_size, struct unwind_row *row, struct error *err);

enum table_result ehabi_entry_at(struct image *image, uint64_t address, struct unwind_entry *entry, struct error *err);
bool ehabi_each_entry(struct image *image, struct entry_visitor visitor, struct error *err);
bool ehabi_row(struct image *image, const struct unwind_entry *entry, struct unwind_row *row, struct error *err);
bool ehabi_decode(const uint8_t *opcodes, size_t count, struct unwind_row *row, struct error *err);

enum table_result pdata_entry_at(struct image *image, uint64_t address, struct unwind_entry *entry, struct error *err);
bool pdata_each_entry(struct image *image, struct entry_visitor visitor, struct error *err);
bool pdata_row(struct image *image, const struct unwind_entry *entry, uint64_t address, struct unwind_row *row,
               struct error *err);
