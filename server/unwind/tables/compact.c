/* Apple's __unwind_info, as <mach-o/compact_unwind_encoding.h> defines it. */
#include "base/search.h"
#include "unwind/tables/decoders.h"

enum {
    INDEX_ENTRY_SIZE = 12,
    PAGE_REGULAR = 2,
    PAGE_COMPRESSED = 3,
    ARM64_FRAMELESS = 2,
    ARM64_DWARF = 3,
    ARM64_FRAME = 4,
    X86_FRAME = 1,
    X86_FRAMELESS = 2,
    X86_FRAMELESS_LARGE = 3,
    X86_DWARF = 4,
    HAS_LSDA = 0x40000000,
    X86_SAVED_MAX = 6,
};

struct index {
    struct image *image;
    struct cursor section;
    const uint8_t *common, *entries;
    uint32_t common_count, page_count; /* one more index entry marks the end */
};

struct page {
    bool is_compressed;
    uint32_t start, end; /* the offsets of the code it covers */
    const uint8_t *entries, *encodings, *lsdas;
    uint32_t count, encoding_count, lsda_count;
};

static unsigned mode_of(uint32_t word)
{
    return word >> 24 & 15;
}

static const uint8_t *array_at(struct cursor *section, uint64_t offset, uint64_t count, unsigned size)
{
    cursor_seek(section, offset);
    return cursor_take(section, count * size);
}

static bool read_index(struct image *image, struct index *index, struct error *err)
{
    *index = (struct index){.image = image};
    const struct image_section *section = image_section_named(image, "__unwind_info");
    if (!section || !section->size)
        return true;
    struct cursor cursor = index->section = cursor_at(image_section_bytes(image, section), (size_t)section->size, 0);
    uint32_t version = cursor_u32(&cursor), common = cursor_u32(&cursor);
    index->common_count = cursor_u32(&cursor);
    cursor_take(&cursor, 8);
    uint32_t entries = cursor_u32(&cursor), count = cursor_u32(&cursor);
    if (cursor_ok(&cursor) && version != 1)
        return fail(err, ERROR_UNSUPPORTED, "__unwind_info has version %u, not 1", version);
    index->common = array_at(&cursor, common, index->common_count, 4);
    index->entries = array_at(&cursor, entries, count, INDEX_ENTRY_SIZE);
    index->page_count = count ? count - 1 : 0;
    return cursor_ok(&cursor) || fail(err, ERROR_MALFORMED, "the index of __unwind_info passes the end of the section");
}

static bool read_page(const struct index *index, uint32_t number, struct page *page, struct error *err)
{
    const uint8_t *entry = index->entries + (size_t)number * INDEX_ENTRY_SIZE, *next = entry + INDEX_ENTRY_SIZE;
    struct cursor cursor = index->section;
    uint64_t offset = load_u32(entry + 4);
    *page = (struct page){.start = load_u32(entry), .end = load_u32(next)};
    cursor_seek(&cursor, offset);
    uint32_t kind = cursor_u32(&cursor), entries = cursor_u16(&cursor);
    page->count = cursor_u16(&cursor);
    page->is_compressed = kind == PAGE_COMPRESSED;
    if (page->is_compressed) {
        uint32_t encodings = cursor_u16(&cursor);
        page->encoding_count = cursor_u16(&cursor);
        page->encodings = array_at(&cursor, offset + encodings, page->encoding_count, 4);
    }
    page->entries = array_at(&cursor, offset + entries, page->count, page->is_compressed ? 4 : 8);
    if (!cursor_ok(&cursor))
        return fail(err, ERROR_MALFORMED, "page %u of __unwind_info passes the end of the section", number);
    if (kind != PAGE_REGULAR && kind != PAGE_COMPRESSED)
        return fail(err, ERROR_MALFORMED, "page %u of __unwind_info has unknown kind %u", number, kind);
    page->lsda_count = (load_u32(next + 8) - load_u32(entry + 8)) / 8;
    page->lsdas = array_at(&cursor, load_u32(entry + 8), page->lsda_count, 8);
    page->lsda_count = page->lsdas ? page->lsda_count : 0;
    return true;
}

/* How many of the rising, masked 32-bit keys are at most `key`. */
static uint32_t count_keys(const uint8_t *keys, uint32_t count, unsigned stride, uint32_t mask, uint64_t key)
{
    return (uint32_t)COUNT_LEADING(i, count, (load_u32(keys + (size_t)i * stride) & mask) <= key);
}

static uint64_t entry_offset(const struct page *page, uint32_t number)
{
    if (number == page->count)
        return page->end;
    if (page->is_compressed)
        return (uint64_t)page->start + (load_u32(page->entries + number * 4) & 0xffffff);
    return load_u32(page->entries + number * 8);
}

static enum table_result read_entry(const struct index *index, const struct page *page, uint32_t number,
                                    struct unwind_entry *entry, struct error *err)
{
    uint64_t base = index->image->base, start = entry_offset(page, number), end = entry_offset(page, number + 1);
    uint32_t word, encoding = page->is_compressed ? page->entries[number * 4 + 3] : 0;
    if (end < start) {
        error_set(err, ERROR_MALFORMED, "__unwind_info is not sorted at 0x%llx", (unsigned long long)(base + start));
        return TABLE_BAD;
    }
    if (!page->is_compressed) {
        word = load_u32(page->entries + number * 8 + 4);
    } else if (encoding < index->common_count) {
        word = load_u32(index->common + encoding * 4);
    } else if (encoding - index->common_count < page->encoding_count) {
        word = load_u32(page->encodings + (encoding - index->common_count) * 4);
    } else {
        error_set(err, ERROR_MALFORMED, "the __unwind_info entry for 0x%llx uses encoding %u, which does not exist",
                  (unsigned long long)(base + start), encoding);
        return TABLE_BAD;
    }
    *entry = (struct unwind_entry){.start = base + start,
                                   .end = base + end,
                                   .method = UNWIND_BY_COMPACT,
                                   .body_only = true,
                                   .word = word,
                                   .location = base + start};
    uint32_t lsda = word & HAS_LSDA ? count_keys(page->lsdas, page->lsda_count, 8, UINT32_MAX, start) : 0;
    if (lsda && load_u32(page->lsdas + (lsda - 1) * (size_t)8) == start)
        entry->lsda = base + load_u32(page->lsdas + lsda * (size_t)8 - 4);
    return (word & 0x0fffffff) && start < end ? TABLE_FOUND : TABLE_NONE;
}

enum table_result compact_entry_at(struct image *image, uint64_t address, struct unwind_entry *entry, struct error *err)
{
    struct index index;
    struct page page;
    uint64_t offset = address - image->base;
    if (!read_index(image, &index, err))
        return TABLE_BAD;
    uint32_t pages = count_keys(index.entries, index.page_count, INDEX_ENTRY_SIZE, UINT32_MAX, offset);
    if (!pages)
        return TABLE_NONE;
    if (!read_page(&index, pages - 1, &page, err))
        return TABLE_BAD;
    uint32_t count = page.is_compressed ? count_keys(page.entries, page.count, 4, 0xffffff, offset - page.start)
                                        : count_keys(page.entries, page.count, 8, UINT32_MAX, offset);
    if (!count || offset >= page.end)
        return TABLE_NONE;
    return read_entry(&index, &page, count - 1, entry, err);
}

bool compact_each_entry(struct image *image, struct entry_visitor visitor, struct error *err)
{
    struct index index;
    if (!read_index(image, &index, err))
        return false;
    uint64_t total = 0, covered = 0;
    for (uint32_t number = 0; number < index.page_count; number++) {
        struct page page;
        if (!read_page(&index, number, &page, err))
            return false;
        if ((total += page.count) > cursor_size(&index.section) / 4 || entry_offset(&page, 0) < covered)
            return fail(err, ERROR_MALFORMED, "page %u of __unwind_info overlaps an earlier one", number);
        covered = page.end;
        for (uint32_t i = 0; i < page.count; i++) {
            struct unwind_entry entry;
            enum table_result result = read_entry(&index, &page, i, &entry, err);
            if (result == TABLE_BAD)
                return false;
            if (result == TABLE_FOUND)
                visitor.visit(visitor.context, &entry);
        }
    }
    return true;
}

bool compact_defers_to_dwarf(enum cpu cpu, uint32_t word, uint32_t *offset)
{
    *offset = word & 0xffffff;
    return mode_of(word) == (cpu == CPU_ARM64 ? ARM64_DWARF : X86_DWARF);
}

bool compact_decode_arm64(uint32_t word, struct unwind_row *row, struct error *err)
{
    const struct unwind_abi *abi = unwind_abi(CPU_ARM64);
    int32_t offset = 0;
    row_at_entry(CPU_ARM64, UNWIND_BY_COMPACT, row);
    if (mode_of(word) == ARM64_FRAME) {
        row->cfa = rule_value(abi->fp, 16);
        row->rules[abi->lr] = rule_at(UNWIND_CFA, offset -= 8);
        row->rules[abi->fp] = rule_at(UNWIND_CFA, offset -= 8);
    } else if (mode_of(word) == ARM64_FRAMELESS) {
        row->cfa.offset = (int32_t)(word >> 12 & 0xfff) * 16;
    } else {
        return fail(err, ERROR_MALFORMED, "compact unwind mode %u is not defined for arm64", mode_of(word));
    }
    /* Bits 0-4 are the pairs from x19 on, and bits 8-11 those from d8 on. */
    for (unsigned bit = 0; bit < 12; bit = bit == 4 ? 8 : bit + 1) {
        unsigned column = bit < 8 ? 19 + 2 * bit : UNWIND_D8 + 2 * (bit - 8);
        if (word >> bit & 1) {
            row->rules[column] = rule_at(UNWIND_CFA, offset -= 8);
            row->rules[column + 1] = rule_at(UNWIND_CFA, offset -= 8);
        }
    }
    return true;
}

static const uint8_t x86_saved_columns[X86_SAVED_MAX] = {3, 12, 13, 14, 15, 6}; /* rbx, r12-r15, rbp */

static bool decode_x86_frame(uint32_t word, struct unwind_row *row, struct error *err)
{
    unsigned rbp = unwind_abi(CPU_X86_64)->fp;
    int32_t offset = -16 - (int32_t)(word >> 16 & 0xff) * 8;
    row->cfa = rule_value(rbp, 16);
    row->rules[rbp] = rule_at(UNWIND_CFA, -16);
    for (unsigned shift = 0; shift < 15; shift += 3, offset += 8) {
        unsigned number = word >> shift & 7;
        if (number >= X86_SAVED_MAX)
            return fail(err, ERROR_MALFORMED, "compact unwind register %u cannot be saved in an rbp frame", number);
        if (number)
            row->rules[x86_saved_columns[number - 1]] = rule_at(UNWIND_CFA, offset);
    }
    return true;
}

/* The order of the pushes is a Lehmer code: each digit picks among the registers that are left. */
static bool decode_x86_pushes(uint32_t word, struct unwind_row *row, struct error *err)
{
    unsigned count = word >> 10 & 7, code = word & 0x3ff, digits[X86_SAVED_MAX];
    for (unsigned i = count; count <= X86_SAVED_MAX && i-- > 0; code /= X86_SAVED_MAX - i)
        digits[i] = code % (X86_SAVED_MAX - i);
    if (count > X86_SAVED_MAX || (count && code))
        return fail(err, ERROR_MALFORMED, "compact unwind word 0x%08x has no valid order of saved registers", word);
    uint8_t left[X86_SAVED_MAX];
    memcpy(left, x86_saved_columns, sizeof left);
    for (unsigned i = 0; i < count; i++) {
        row->rules[left[digits[i]]] = rule_at(UNWIND_CFA, -8 - 8 * (int32_t)(count - i));
        memmove(left + digits[i], left + digits[i] + 1, X86_SAVED_MAX - 1 - digits[i]);
    }
    return true;
}

bool compact_decode_x86_64(uint32_t word, uint32_t large_size, struct unwind_row *row, struct error *err)
{
    row_at_entry(CPU_X86_64, UNWIND_BY_COMPACT, row);
    switch (mode_of(word)) {
    case X86_FRAME:
        return decode_x86_frame(word, row, err);
    case X86_FRAMELESS:
        row->cfa.offset = (int32_t)(word >> 16 & 0xff) * 8;
        return decode_x86_pushes(word, row, err);
    case X86_FRAMELESS_LARGE:
        row->cfa.offset = (int32_t)(large_size + (word >> 13 & 7) * 8);
        return decode_x86_pushes(word, row, err);
    default:
        return fail(err, ERROR_MALFORMED, "compact unwind mode %u is not defined for x86-64", mode_of(word));
    }
}

bool compact_row(struct image *image, const struct unwind_entry *entry, struct unwind_row *row, struct error *err)
{
    if (image->cpu == CPU_ARM64)
        return compact_decode_arm64(entry->word, row, err);
    if (image->cpu != CPU_X86_64)
        return fail(err, ERROR_UNSUPPORTED, "compact unwind for armv7k is not supported");
    if (mode_of(entry->word) != X86_FRAMELESS_LARGE)
        return compact_decode_x86_64(entry->word, 0, row, err);
    const uint8_t *operand = image_bytes(image, entry->location + (entry->word >> 16 & 0xff), 4);
    if (!operand)
        return fail(err, ERROR_MALFORMED, "compact unwind word 0x%08x points outside the code", entry->word);
    return compact_decode_x86_64(entry->word, load_u32(operand), row, err);
}
