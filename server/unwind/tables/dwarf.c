/* The records of call frame information and their index (DWARF 5 section 6.4, and the LSB's "Exception Frames"). */
#include "unwind/tables/dwarf.h"
#include "base/search.h"

enum {
    DW_EH_PE_ULEB128 = 0x01,
    DW_EH_PE_SIGNED = 0x08,
    DW_EH_PE_DATAREL_SDATA4 = 0x3b,
    AUGMENTATION_MAX = 16,
    CIE_MAX = 4096, /* bytes; it is run again for every FDE */
};

/* A CIE or FDE, after its length and id. */
struct record {
    bool is_cie, is_terminator;
    uint64_t cie_offset, next;
    struct cursor body;
};

unsigned dwarf_pointer_size(unsigned encoding, unsigned word)
{
    unsigned form = encoding & 7;
    return form == DW_EH_PE_ABSPTR ? word : form >= 2 && form <= 4 ? 1U << (form - 1) : 0;
}

uint64_t dwarf_read_pointer(struct cursor *cursor, unsigned encoding, unsigned word)
{
    if (encoding == DW_EH_PE_OMIT)
        return 0;
    uint64_t place = cursor_address(cursor), value = 0;
    unsigned size = dwarf_pointer_size(encoding, word), base = encoding & 0x70;
    bool is_signed = encoding & DW_EH_PE_SIGNED;
    if ((encoding & 7) == DW_EH_PE_ULEB128)
        value = cursor_leb(cursor, is_signed);
    else if (size)
        value = cursor_le(cursor, size);
    else
        cursor_fail(cursor, "a known pointer encoding");
    if (is_signed && size && size < 8 && value >> (8 * size - 1))
        value |= UINT64_MAX << 8 * size;
    if (base == DW_EH_PE_PCREL && value)
        value += place;
    else if (base && value)
        cursor_fail(cursor, "a known pointer encoding");
    return word == 4 ? (uint32_t)value : value;
}

static const char *section_name(const struct dwarf_section *section)
{
    if (section->image->format == IMAGE_MACHO)
        return section->is_debug_frame ? "__debug_frame" : "__eh_frame";
    return section->is_debug_frame ? ".debug_frame" : ".eh_frame";
}

static bool damaged(const struct dwarf_section *section, uint64_t offset, const char *problem, struct error *err)
{
    return fail(err, ERROR_MALFORMED, "the record at offset 0x%llx of %s %s", (unsigned long long)offset,
                section_name(section), problem);
}

/* Takes what .eh_frame_hdr offers: a search table, and the way to .eh_frame when there are no section headers. */
static void read_header(struct dwarf_section *section, const struct image_section *found)
{
    struct image *image = section->image;
    struct cursor header = image_section_cursor(image, found);
    const uint8_t *fields = cursor_take(&header, 4);
    if (!fields || fields[0] != 1)
        return;
    uint64_t start = dwarf_read_pointer(&header, fields[1], image->pointer_size);
    if (cursor_ok(&header) && !cursor_size(&section->contents))
        section->contents = image_cursor(image, start, INT32_MAX);
    uint64_t count = dwarf_read_pointer(&header, fields[2], image->pointer_size);
    if (cursor_ok(&header) && fields[3] == DW_EH_PE_DATAREL_SDATA4 && count <= cursor_left(&header) / 8)
        section->search_table = cursor_at(header.at, (size_t)count * 8, found->address);
}

static void locate(struct dwarf_section *section)
{
    if (section->is_located)
        return;
    section->is_located = true;
    const struct image_section *found = image_section_named(section->image, section_name(section));
    if (!found && section->is_debug_frame)
        found = image_section_named(section->image,
                                    section->image->format == IMAGE_MACHO ? "__zdebug_frame" : ".zdebug_frame");
    if (found && found->size <= INT32_MAX)
        section->contents = image_section_cursor(section->image, found);
    if (found && found->is_compressed && !cursor_ok(&section->contents))
        section->is_damaged =
            !fail(&section->damage, ERROR_MALFORMED, "the compressed %s cannot be unpacked", found->name);
    if (!section->is_debug_frame && (found = image_section_named(section->image, ".eh_frame_hdr")))
        read_header(section, found);
}

static bool read_record(const struct dwarf_section *section, uint64_t offset, struct record *record, struct error *err)
{
    struct cursor cursor = section->contents;
    cursor_seek(&cursor, offset);
    uint64_t length = cursor_u32(&cursor);
    bool is_long = length == UINT32_MAX;
    length = is_long ? cursor_u64(&cursor) : length;
    uint64_t id_offset = cursor_offset(&cursor);
    *record = (struct record){.is_terminator = !length, .body = cursor_slice(&cursor, length)};
    record->next = cursor_offset(&cursor);
    uint64_t id = length ? cursor_le(&record->body, is_long && section->is_debug_frame ? 8 : 4) : 0;
    record->is_cie = section->is_debug_frame ? id == (is_long ? UINT64_MAX : UINT32_MAX) : id == 0;
    record->cie_offset = section->is_debug_frame ? id : id_offset - id;
    return cursor_ok(&record->body) || damaged(section, offset, "passes the end of the section", err);
}

/* What a CIE's augmentation says of the fields in its FDEs. */
struct augmentation {
    bool has_data;
    uint8_t lsda_encoding;
};

static bool read_augmentation(const char *letters, struct cursor *body, unsigned word, struct dwarf_fde *fde,
                              struct augmentation *augmentation)
{
    *augmentation = (struct augmentation){.has_data = letters[0] == 'z', .lsda_encoding = DW_EH_PE_OMIT};
    if (!augmentation->has_data)
        return !letters[0] || (fde->entry.is_signal_frame = !strcmp(letters, "S"));
    struct cursor data = cursor_slice(body, cursor_uleb(body));
    for (const char *letter = letters + 1; *letter; letter++) {
        if (*letter == 'L')
            augmentation->lsda_encoding = cursor_u8(&data);
        else if (*letter == 'R')
            fde->pointer_encoding = cursor_u8(&data);
        else if (*letter == 'P')
            dwarf_read_pointer(&data, cursor_u8(&data) & 0x0f, word);
        else if (*letter == 'S')
            fde->entry.is_signal_frame = true;
        else if (*letter != 'B' && *letter != 'G') /* the B key and tagged stacks, which have no data */
            break;
    }
    return cursor_ok(&data);
}

static bool read_cie(const struct dwarf_section *section, uint64_t offset, struct dwarf_fde *fde,
                     struct augmentation *augmentation, struct error *err)
{
    struct record record;
    if (!read_record(section, offset, &record, err))
        return false;
    struct cursor *body = &record.body;
    unsigned version = cursor_u8(body);
    if (!record.is_cie || (version != 1 && version != 3 && version != 4) || cursor_size(body) > CIE_MAX)
        return damaged(section, offset, "is not a CIE of a known version", err);
    char letters[AUGMENTATION_MAX + 1] = {0};
    for (size_t i = 0; i < AUGMENTATION_MAX && (letters[i] = (char)cursor_u8(body));)
        i++;
    if (version == 4)
        cursor_take(body, 2);
    fde->code_alignment = cursor_uleb(body);
    fde->data_alignment = cursor_sleb(body);
    fde->return_register = version == 1 ? cursor_u8(body) : cursor_uleb(body);
    if (!read_augmentation(letters, body, section->image->pointer_size, fde, augmentation) || !cursor_ok(body))
        return damaged(section, offset, "has an unknown or incomplete augmentation", err);
    fde->initial_instructions = cursor_slice(body, cursor_left(body));
    return true;
}

bool dwarf_read_fde(struct dwarf_section *section, uint64_t offset, struct dwarf_fde *fde, struct error *err)
{
    struct record record;
    struct augmentation augmentation = {0};
    struct unwind_entry *entry = &fde->entry;
    unsigned word = section->image->pointer_size;
    locate(section);
    *fde = (struct dwarf_fde){.entry = {.method = UNWIND_BY_DWARF,
                                        .body_only = section->image->format == IMAGE_MACHO,
                                        .location = offset,
                                        .in_debug_frame = section->is_debug_frame}};
    if (!read_record(section, offset, &record, err))
        return false;
    if (record.is_cie || record.is_terminator)
        return damaged(section, offset, "is not an FDE", err);
    if (!read_cie(section, record.cie_offset, fde, &augmentation, err))
        return false;
    struct cursor *body = &record.body;
    entry->start = dwarf_read_pointer(body, fde->pointer_encoding, word);
    entry->start &= section->image->cpu == CPU_ARMV7 ? ~UINT64_C(1) : UINT64_MAX;
    entry->end = entry->start + dwarf_read_pointer(body, fde->pointer_encoding & 0x0f, word);
    if (augmentation.has_data) {
        struct cursor data = cursor_slice(body, cursor_uleb(body));
        entry->lsda = dwarf_read_pointer(&data, augmentation.lsda_encoding, word);
    }
    fde->instructions = cursor_slice(body, cursor_left(body));
    /* clang describes no epilogue on armv7. */
    entry->body_only |= section->image->cpu == CPU_ARMV7;
    entry->body_only &= !entry->is_signal_frame;
    return (cursor_ok(body) && entry->end >= entry->start) ||
           damaged(section, offset, "has no valid address range", err);
}

/* Keeps every sound FDE, and the first complaint. */
static void build_index(struct dwarf_section *section)
{
    if (section->is_indexed)
        return;
    section->is_indexed = true;
    struct record record;
    struct error later;
    for (uint64_t offset = 0; offset < cursor_size(&section->contents); offset = record.next) {
        struct error *err = section->is_damaged ? &later : &section->damage;
        struct dwarf_fde fde;
        if (!read_record(section, offset, &record, err)) {
            section->is_damaged = true;
            break;
        }
        /* Without a section header, only the terminator says where the records end. */
        if (record.is_terminator && !image_section_named(section->image, section_name(section)))
            break;
        if (record.is_cie || record.is_terminator)
            continue;
        if (!dwarf_read_fde(section, offset, &fde, err)) {
            section->is_damaged = true;
        } else if (fde.entry.start && fde.entry.start < fde.entry.end) { /* else the linker dropped the function */
            struct dwarf_key key = {fde.entry.start, offset};
            VEC_PUSH(&section->keys, key);
        }
    }
    sort_array(section->keys.items, section->keys.count, sizeof *section->keys.items, compare_keys);
}

static uint64_t search_field(const struct dwarf_section *section, size_t index)
{
    const struct cursor *table = &section->search_table;
    return table->address + (uint64_t)(int32_t)load_u32(table->start + index * 4);
}

/* The last FDE that starts at or before an address. */
static bool search(struct dwarf_section *section, uint64_t address, uint64_t *offset)
{
    size_t low, count = cursor_size(&section->search_table) / 8;
    if (!count) {
        build_index(section);
        low = COUNT_LEADING(i, section->keys.count, section->keys.items[i].start <= address);
        *offset = low ? section->keys.items[low - 1].offset : 0;
        return low;
    }
    low = COUNT_LEADING(i, count, search_field(section, 2 * i) <= address);
    *offset = low ? search_field(section, 2 * low - 1) - section->contents.address : 0;
    return low;
}

enum table_result dwarf_entry_at(struct dwarf_section *section, uint64_t address, struct unwind_entry *entry,
                                 struct error *err)
{
    struct dwarf_fde fde;
    uint64_t offset;
    locate(section);
    if (search(section, address, &offset)) {
        if (!dwarf_read_fde(section, offset, &fde, err))
            return TABLE_BAD;
        *entry = fde.entry;
        if (address >= entry->start && address < entry->end)
            return TABLE_FOUND;
    }
    if (!section->is_damaged)
        return TABLE_NONE;
    *err = section->damage;
    return TABLE_BAD;
}

/* The system's unwinder trusts the search table, so an entry that misleads it loses a function. */
static bool check_search_table(struct dwarf_section *section, struct error *err)
{
    for (size_t i = 0; i < cursor_size(&section->search_table) / 8; i++) {
        struct dwarf_fde fde;
        uint64_t start = search_field(section, 2 * i);
        if (i && start < search_field(section, 2 * i - 2))
            return fail(err, ERROR_MALFORMED, ".eh_frame_hdr is not sorted at entry %zu", i);
        if (!dwarf_read_fde(section, search_field(section, 2 * i + 1) - section->contents.address, &fde, err) ||
            (fde.entry.start | 1) != (start | 1))
            return fail(err, ERROR_MALFORMED, "entry %zu of .eh_frame_hdr does not lead to the FDE for 0x%llx", i,
                        (unsigned long long)start);
    }
    return true;
}

bool dwarf_each_entry(struct dwarf_section *section, struct entry_visitor visitor, struct error *err)
{
    locate(section);
    build_index(section);
    for (size_t i = 0; i < section->keys.count; i++) {
        struct dwarf_fde fde;
        if (!dwarf_read_fde(section, section->keys.items[i].offset, &fde, err))
            return false;
        visitor.visit(visitor.context, &fde.entry);
    }
    if (section->is_damaged)
        *err = section->damage;
    return !section->is_damaged && check_search_table(section, err);
}

void dwarf_section_free(struct dwarf_section *section)
{
    VEC_FREE(&section->keys);
}
