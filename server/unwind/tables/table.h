/* All the unwind tables of one image, whatever their formats. Addresses are link-time ones. */
#pragma once

#include "base/error.h"
#include "image/image.h"
#include "unwind/tables/row.h"

/* What a table says of one function, or of one separately described part of a function. */
struct unwind_entry {
    uint64_t start, end;
    enum unwind_method method; /* COMPACT, DWARF (also where a compact word points to it), EHABI or PDATA */
    bool body_only;            /* as in its rows */
    bool is_signal_frame;      /* DWARF's S augmentation */
    bool is_fragment;          /* PE: entered with a frame that another entry built */
    /* EHABI: the range may hold several functions, since entries have no length and no symbol gave one.
     * Compact unwind: the same, in an image without LC_FUNCTION_STARTS. */
    bool end_is_guess;
    /* EHABI, compact unwind: the table's entry starts at an earlier function. The linker merged equal entries,
     * or, in EHABI, this function never had one. */
    bool is_inherited;
    uint64_t lsda;     /* the C++ exception table, or 0 */
    uint32_t word;     /* the compact encoding, or the second word of the .ARM.exidx or .pdata entry */
    uint64_t location; /* for the decoder: the FDE's offset in its section, or the index entry's address */
    bool in_debug_frame;
};

enum table_result {
    TABLE_FOUND,
    TABLE_NONE, /* no entry, compact word 0, or EHABI's CANTUNWIND */
    TABLE_BAD,  /* damaged; `err` says how */
};

struct unwind_table;

/* Reads nothing yet, and cannot fail. The image must outlive the table. */
struct unwind_table *table_open(struct image *image);
void table_close(struct unwind_table *table);

/* After a lookup has found nothing: takes the .debug_frame that was stripped from the image from its debug file, which
 * may be NULL. True if that is news. */
bool table_use_debug_file(struct unwind_table *table, struct image *debug);

/* These two take time logarithmic in the size of the table. */
enum table_result table_entry_at(struct unwind_table *table, uint64_t address, struct unwind_entry *entry,
                                 struct error *err);
enum table_result table_row_at(struct unwind_table *table, uint64_t address, struct unwind_row *row, struct error *err);

/* Visits every entry, one table after another (compact unwind or EHABI, .eh_frame, .debug_frame), each by address.
 * Compact unwind and EHABI entries are split at image_functions(). An image with both EHABI and DWARF gives both.
 * Fails if the table as a whole is damaged, which includes an unsorted index. */
bool table_each_entry(struct unwind_table *table, void (*visit)(void *context, const struct unwind_entry *entry),
                      void *context, struct error *err);

/* Visits an entry's rows by rising address; together they cover it. Fails on a reserved opcode, an unbalanced
 * restore_state and the like, after visiting the rows before the fault. */
bool table_each_row(struct unwind_table *table, const struct unwind_entry *entry,
                    void (*visit)(void *context, const struct unwind_row *row), void *context, struct error *err);

/* Visits the landing pads that an entry's LSDA names, each with the range of calls that lead to it. */
bool table_each_landing_pad(struct unwind_table *table, const struct unwind_entry *entry,
                            void (*visit)(void *context, struct image_range calls, uint64_t pad), void *context,
                            struct error *err);
