/* Chooses among an image's tables, and cuts entries that have no length of their own at function bounds. */
#include "unwind/tables/table.h"

#include <stdlib.h>

#include "base/search.h"
#include "unwind/tables/dwarf.h"
#include "unwind/tables/lsda.h"

struct unwind_table {
    struct image *image;
    struct dwarf_section eh_frame, debug_frame;
};

struct unwind_table *table_open(struct image *image)
{
    struct unwind_table *table = xcalloc(1, sizeof *table);
    table->image = table->eh_frame.image = table->debug_frame.image = image;
    table->debug_frame.is_debug_frame = true;
    return table;
}

bool table_use_debug_file(struct unwind_table *table, struct image *debug)
{
    if (!debug || debug->format != IMAGE_ELF || table->debug_frame.image == debug ||
        cursor_size(&table->debug_frame.contents))
        return false;
    dwarf_section_free(&table->debug_frame);
    table->debug_frame = (struct dwarf_section){.image = debug, .is_debug_frame = true};
    return true;
}

void table_close(struct unwind_table *table)
{
    if (!table)
        return;
    dwarf_section_free(&table->eh_frame);
    dwarf_section_free(&table->debug_frame);
    free(table);
}

/* The part of an entry that lies in the same function as `address`, or in the same gap between functions. */
static struct unwind_entry cut_entry(struct image *image, const struct unwind_entry *whole, uint64_t address)
{
    size_t count;
    const struct image_function *functions = image_functions(image, &count);
    size_t next = COUNT_LEADING(i, count, functions[i].start <= address);
    struct image_range part = {next ? functions[next - 1].end : 0, next < count ? functions[next].start : UINT64_MAX};
    struct unwind_entry entry = *whole;
    entry.end_is_guess = address >= part.start;
    if (!entry.end_is_guess)
        part = (struct image_range){functions[next - 1].start, functions[next - 1].end};
    entry.end = min_u64(whole->end, part.end);
    if (part.start > whole->start) {
        entry.start = part.start;
        entry.is_inherited = true;
        entry.lsda = 0;
    }
    return entry;
}

static enum table_result macho_entry_at(struct unwind_table *table, uint64_t address, struct unwind_entry *entry,
                                        struct error *err)
{
    enum table_result result = compact_entry_at(table->image, address, entry, err);
    uint32_t offset;
    struct dwarf_fde fde;
    if (result == TABLE_BAD)
        return result;
    if (result == TABLE_FOUND && !compact_defers_to_dwarf(table->image->cpu, entry->word, &offset)) {
        *entry = cut_entry(table->image, entry, address);
        return result;
    }
    /* The offset is only a hint: 24 bits cannot reach all of a large section. */
    if (result == TABLE_FOUND && dwarf_read_fde(&table->eh_frame, offset, &fde, err) && address >= fde.entry.start &&
        address < fde.entry.end) {
        *entry = fde.entry;
        return result;
    }
    result = dwarf_entry_at(&table->eh_frame, address, entry, err);
    return result == TABLE_NONE ? dwarf_entry_at(&table->debug_frame, address, entry, err) : result;
}

static enum table_result elf_entry_at(struct unwind_table *table, uint64_t address, struct unwind_entry *entry,
                                      struct error *err)
{
    struct unwind_entry indexed;
    enum table_result ehabi = ehabi_entry_at(table->image, address, &indexed, err);
    enum table_result result = dwarf_entry_at(&table->eh_frame, address, entry, err);
    if (result == TABLE_NONE)
        result = dwarf_entry_at(&table->debug_frame, address, entry, err);
    if (result == TABLE_FOUND && ehabi == TABLE_FOUND && indexed.start == entry->start && !entry->lsda)
        entry->lsda = indexed.lsda;
    if (result == TABLE_FOUND || ehabi == TABLE_NONE)
        return result;
    if (ehabi == TABLE_FOUND)
        *entry = cut_entry(table->image, &indexed, address);
    return ehabi;
}

enum table_result table_entry_at(struct unwind_table *table, uint64_t address, struct unwind_entry *entry,
                                 struct error *err)
{
    if (table->image->format == IMAGE_PE)
        return pdata_entry_at(table->image, address, entry, err);
    if (table->image->format == IMAGE_MACHO)
        return macho_entry_at(table, address, entry, err);
    return elf_entry_at(table, address, entry, err);
}

static bool visit_rows(struct unwind_table *table, const struct unwind_entry *entry, struct image_range wanted,
                       struct row_visitor visitor, struct error *err)
{
    struct unwind_row row;
    if (entry->method == UNWIND_BY_DWARF)
        return dwarf_each_row(entry->in_debug_frame ? &table->debug_frame : &table->eh_frame, entry->location, wanted,
                              visitor, err);
    if (entry->method == UNWIND_BY_PDATA) {
        for (uint64_t address = wanted.start; address < min_u64(wanted.end, entry->end); address = row.end) {
            if (!pdata_row(table->image, entry, address, &row, err))
                return false;
            if (row.end <= address)
                return fail(err, ERROR_MALFORMED, "the function's epilogue scopes are not sorted");
            visitor.visit(visitor.context, &row);
        }
        return true;
    }
    if (!(entry->method == UNWIND_BY_COMPACT ? compact_row : ehabi_row)(table->image, entry, &row, err))
        return false;
    row.start = entry->start;
    row.end = entry->end;
    row.body_only = true;
    visitor.visit(visitor.context, &row);
    return true;
}

static void keep_row(void *context, const struct unwind_row *row)
{
    *(struct unwind_row *)context = *row;
}

enum table_result table_row_at(struct unwind_table *table, uint64_t address, struct unwind_row *row, struct error *err)
{
    struct unwind_entry entry;
    enum table_result result = table_entry_at(table, address, &entry, err);
    if (result != TABLE_FOUND)
        return result;
    struct image_range wanted = {address, address + 1};
    return visit_rows(table, &entry, wanted, (struct row_visitor){keep_row, row}, err) ? TABLE_FOUND : TABLE_BAD;
}

bool table_each_row(struct unwind_table *table, const struct unwind_entry *entry,
                    void (*visit)(void *context, const struct unwind_row *row), void *context, struct error *err)
{
    return visit_rows(table, entry, (struct image_range){entry->start, UINT64_MAX},
                      (struct row_visitor){visit, context}, err);
}

struct enumeration {
    struct unwind_table *table;
    struct entry_visitor visitor;
};

/* A gap after a function is left out: nothing says that code starts there. */
static void visit_parts(void *context, const struct unwind_entry *whole)
{
    struct enumeration *enumeration = context;
    struct image *image = enumeration->table->image;
    uint32_t offset;
    if (whole->method == UNWIND_BY_COMPACT && compact_defers_to_dwarf(image->cpu, whole->word, &offset))
        return;
    for (uint64_t address = whole->start; address < whole->end;) {
        struct unwind_entry part = cut_entry(image, whole, address);
        if (!part.is_inherited || !part.end_is_guess)
            enumeration->visitor.visit(enumeration->visitor.context, &part);
        address = part.end;
    }
}

/* An FDE for a function that has a compact word is never used. */
static void visit_unless_compact(void *context, const struct unwind_entry *entry)
{
    struct enumeration *enumeration = context;
    struct image *image = enumeration->table->image;
    struct unwind_entry compact;
    struct error reported_earlier;
    uint32_t offset;
    if (compact_entry_at(image, entry->start, &compact, &reported_earlier) != TABLE_FOUND ||
        compact_defers_to_dwarf(image->cpu, compact.word, &offset))
        enumeration->visitor.visit(enumeration->visitor.context, entry);
}

bool table_each_entry(struct unwind_table *table, void (*visit)(void *context, const struct unwind_entry *entry),
                      void *context, struct error *err)
{
    struct enumeration enumeration = {table, {visit, context}};
    struct entry_visitor in_parts = {visit_parts, &enumeration}, unless_compact = {visit_unless_compact, &enumeration};
    if (table->image->format == IMAGE_PE)
        return pdata_each_entry(table->image, enumeration.visitor, err);
    if (table->image->format == IMAGE_MACHO)
        return compact_each_entry(table->image, in_parts, err) &&
               dwarf_each_entry(&table->eh_frame, unless_compact, err) &&
               dwarf_each_entry(&table->debug_frame, unless_compact, err);
    return ehabi_each_entry(table->image, in_parts, err) &&
           dwarf_each_entry(&table->eh_frame, enumeration.visitor, err) &&
           dwarf_each_entry(&table->debug_frame, enumeration.visitor, err);
}

bool table_each_landing_pad(struct unwind_table *table, const struct unwind_entry *entry,
                            void (*visit)(void *context, struct image_range calls, uint64_t pad), void *context,
                            struct error *err)
{
    struct lsda lsda;
    if (!entry->lsda)
        return true;
    if (!lsda_open(table->image, entry, &lsda, err))
        return false;
    for (struct lsda_site site; lsda_next_site(&lsda, &site);)
        if (site.pad)
            visit(context, site.calls, site.pad);
    return cursor_ok(&lsda.sites) ||
           fail(err, ERROR_MALFORMED, "the exception table at 0x%llx is cut short", (unsigned long long)entry->lsda);
}
