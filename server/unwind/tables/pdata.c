/* ARM64 .pdata and .xdata: finding a function's entry, and which of its codes apply at an instruction. */
#include "unwind/tables/pdata.h"
#include "base/search.h"
#include "unwind/tables/decoders.h"

enum {
    FLAG_XDATA,
    FLAG_PACKED,
    FLAG_PACKED_FRAGMENT,
    FLAG_LINK,
    END_CHAINED = 0xe5,
};

/* What an entry's second word says, or points to. */
struct record {
    uint32_t word;
    uint32_t length; /* of the function, in instructions */
    const uint8_t *codes, *scopes;
    size_t codes_size, epilogue_count;
    bool epilogue_is_last;   /* there are no scopes: the one epilogue ends the function */
    uint32_t epilogue_index; /* and its codes start here */
};

static bool read_xdata(struct image *image, struct record *record, struct error *err)
{
    uint64_t address = image->base + record->word;
    struct cursor cursor = image_cursor(image, address, 8);
    uint32_t header = cursor_u32(&cursor), epilogues = header >> 22 & 31, words = header >> 27;
    if (!epilogues && !words) {
        epilogues = cursor_u16(&cursor);
        words = cursor_u16(&cursor) & 0xff;
    }
    record->length = header & 0x3ffff;
    record->epilogue_is_last = header >> 21 & 1;
    record->epilogue_index = epilogues;
    record->epilogue_count = record->epilogue_is_last ? 1 : epilogues;
    record->codes_size = words * (size_t)4;
    size_t scopes_size = record->epilogue_is_last ? 0 : epilogues * (size_t)4;
    const uint8_t *bytes = image_bytes(image, address, cursor_offset(&cursor) + scopes_size + record->codes_size);
    if (!cursor_ok(&cursor) || !bytes)
        return fail(err, ERROR_MALFORMED, "the .xdata record at 0x%llx lies outside the file",
                    (unsigned long long)address);
    record->scopes = bytes + cursor_offset(&cursor);
    record->codes = record->scopes + scopes_size;
    return !(header >> 18 & 3) || fail(err, ERROR_UNSUPPORTED, "an .xdata record has version %u", header >> 18 & 3);
}

static bool read_record(struct image *image, uint32_t word, struct record *record, struct error *err)
{
    *record = (struct record){.word = word};
    if ((word & 3) == FLAG_LINK) {
        const uint8_t *parent = image_bytes(image, image->base + word - FLAG_LINK, 8);
        if (!parent || (load_u32(parent + 4) & 3) == FLAG_LINK)
            return fail(err, ERROR_MALFORMED, "a .pdata entry links to no usable entry");
        record->word = load_u32(parent + 4);
    }
    if ((record->word & 3) == FLAG_XDATA)
        return read_xdata(image, record, err);
    record->length = record->word >> 2 & 0x7ff;
    record->epilogue_count = (record->word & 3) == FLAG_PACKED;
    record->epilogue_is_last = true;
    return true;
}

static bool read_prologue(const struct record *record, struct pdata_codes *codes, struct error *err)
{
    if (!record->codes)
        return pdata_expand_packed(record->word, false, codes, err);
    return pdata_decode_codes(record->codes, record->codes_size, 0, codes, err);
}

static uint32_t count_instructions(const struct pdata_codes *codes)
{
    uint32_t count = 0;
    for (const struct pdata_code *code = codes->codes; code->effect < PDATA_END_CHAINED; code++)
        count += pdata_code_is_instruction(code);
    return count;
}

static uint32_t scope_start(const struct record *record, size_t number)
{
    return load_u32(record->scopes + number * 4) & 0x3ffff;
}

/* `range` counts instructions from the function's start, and includes the return that `end` stands for. */
static bool read_epilogue(const struct record *record, size_t number, struct image_range *range,
                          struct pdata_codes *codes, struct error *err)
{
    size_t index = record->epilogue_is_last ? record->epilogue_index : load_u32(record->scopes + number * 4) >> 22;
    if (record->codes ? !pdata_decode_codes(record->codes, record->codes_size, index, codes, err)
                      : !pdata_expand_packed(record->word, true, codes, err))
        return false;
    uint32_t size = count_instructions(codes) + 1;
    if (record->epilogue_is_last && size > record->length)
        return fail(err, ERROR_MALFORMED, "the epilogue is longer than the function");
    range->start = record->epilogue_is_last ? record->length - size : scope_start(record, number);
    range->end = range->start + size;
    return true;
}

static struct cursor read_index(struct image *image)
{
    const struct image_section *section = image_section_named(image, ".pdata");
    if (!section)
        return (struct cursor){0};
    return cursor_at(image_section_bytes(image, section), (size_t)section->size & ~(size_t)7, section->address);
}

static bool read_entry(struct image *image, const struct cursor *index, size_t offset, struct unwind_entry *entry,
                       struct error *err)
{
    struct record record;
    *entry = (struct unwind_entry){.start = image->base + load_u32(index->start + offset),
                                   .method = UNWIND_BY_PDATA,
                                   .word = load_u32(index->start + offset + 4),
                                   .location = index->address + offset};
    if (!read_record(image, entry->word, &record, err))
        return false;
    entry->end = entry->start + 4 * (uint64_t)record.length;
    entry->is_fragment = (entry->word & 3) >= FLAG_PACKED_FRAGMENT;
    if ((entry->word & 3) == FLAG_LINK && offset + 8 < cursor_size(index)) {
        entry->end = image->base + load_u32(index->start + offset + 8);
        entry->end_is_guess = true;
    }
    struct pdata_codes codes;
    struct error reported_with_the_row;
    if (record.codes && memchr(record.codes, END_CHAINED, record.codes_size) &&
        read_prologue(&record, &codes, &reported_with_the_row))
        for (size_t i = 0; i + 2 < codes.count; i++)
            entry->is_fragment |= codes.codes[i].effect == PDATA_END_CHAINED;
    return true;
}

enum table_result pdata_entry_at(struct image *image, uint64_t address, struct unwind_entry *entry, struct error *err)
{
    struct cursor index = read_index(image);
    size_t low = COUNT_LEADING(i, cursor_size(&index) / 8, image->base + load_u32(index.start + i * 8) <= address);
    if (!low)
        return TABLE_NONE;
    if (!read_entry(image, &index, (low - 1) * 8, entry, err))
        return TABLE_BAD;
    return address < entry->end ? TABLE_FOUND : TABLE_NONE;
}

bool pdata_each_entry(struct image *image, struct entry_visitor visitor, struct error *err)
{
    struct cursor index = read_index(image);
    if (!cursor_ok(&index))
        return fail(err, ERROR_MALFORMED, ".pdata cannot be read");
    for (size_t offset = 0; offset < cursor_size(&index); offset += 8) {
        struct unwind_entry entry;
        if (!load_u64(index.start + offset)) /* room that an incremental link left */
            continue;
        if (offset && load_u32(index.start + offset) < load_u32(index.start + offset - 8))
            return fail(err, ERROR_MALFORMED, ".pdata is not sorted at entry %zu", offset / 8);
        if (!read_entry(image, &index, offset, &entry, err))
            return false;
        if (entry.start < entry.end)
            visitor.visit(visitor.context, &entry);
    }
    return true;
}

bool pdata_prologue_codes(struct image *image, const struct unwind_entry *entry, struct pdata_codes *codes,
                          struct error *err)
{
    struct record record;
    return read_record(image, entry->word, &record, err) && read_prologue(&record, codes, err);
}

enum table_result pdata_epilogue_codes(struct image *image, const struct unwind_entry *entry, size_t number,
                                       uint64_t *start, struct pdata_codes *codes, struct error *err)
{
    struct record record;
    struct image_range range;
    if (!read_record(image, entry->word, &record, err))
        return TABLE_BAD;
    if (number >= record.epilogue_count || (entry->word & 3) == FLAG_LINK)
        return TABLE_NONE;
    if (!read_epilogue(&record, number, &range, codes, err))
        return TABLE_BAD;
    *start = entry->start + 4 * range.start;
    return TABLE_FOUND;
}

/* How many epilogues may start at or before an instruction. Scopes are sorted. */
static size_t count_epilogues(const struct record *record, uint64_t position)
{
    return record->epilogue_is_last ? record->epilogue_count
                                    : COUNT_LEADING(i, record->epilogue_count, scope_start(record, i) <= position);
}

/* `range` is where the row holds, in instructions. */
static bool row_at_position(const struct record *record, uint64_t position, struct image_range *range,
                            struct unwind_row *row, struct error *err)
{
    struct pdata_codes prologue, epilogue;
    if (!read_prologue(record, &prologue, err))
        return false;
    uint32_t prologue_size = (record->word & 3) == FLAG_PACKED_FRAGMENT ? 0 : count_instructions(&prologue);
    *range = (struct image_range){position, position + 1};
    if (position < prologue_size)
        return pdata_run_codes(&prologue, prologue_size - (size_t)position, row, err);

    size_t count = count_epilogues(record, position);
    struct image_range near = {0}, body = {prologue_size, record->length};
    if (count && !read_epilogue(record, count - 1, &near, &epilogue, err))
        return false;
    if (position >= near.start && position < near.end)
        return pdata_run_codes(&epilogue, (size_t)(position - near.start), row, err);
    if (position < near.start)
        body.end = near.start;
    else if (near.end > body.start)
        body.start = near.end;
    if (count < record->epilogue_count)
        body.end = min_u64(body.end, scope_start(record, count));
    *range = body;
    return pdata_run_codes(&prologue, 0, row, err);
}

bool pdata_row(struct image *image, const struct unwind_entry *entry, uint64_t address, struct unwind_row *row,
               struct error *err)
{
    struct record record;
    struct image_range range;
    bool is_link = (entry->word & 3) == FLAG_LINK; /* which stands for its parent's first instruction */
    if (!read_record(image, entry->word, &record, err) ||
        !row_at_position(&record, is_link ? 0 : (address - entry->start) / 4, &range, row, err))
        return false;
    row->start = is_link ? entry->start : entry->start + 4 * range.start;
    row->end = is_link ? entry->end : entry->start + 4 * range.end;
    return true;
}
