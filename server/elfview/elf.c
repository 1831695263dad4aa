#include "elfview/elf.h"

enum {
    PROGRAM_LOAD = 1,
    BIND_GLOBAL = 1,
    PARTS_MAX = 0xfe00, /* segments or sections: higher numbers have special meanings */
    DATA_ALIGNMENT = 8,
};

static size_t file_header_size(const struct elf *elf)
{
    return elf->word == 8 ? 64 : 52;
}

static size_t segment_header_size(const struct elf *elf)
{
    return elf->word == 8 ? 56 : 32;
}

static size_t section_header_size(const struct elf *elf)
{
    return elf->word == 8 ? 64 : 40;
}

static size_t symbol_size(const struct elf *elf)
{
    return elf->word == 8 ? 24 : 16;
}

/* Adds to a string table, which starts with an empty string, and returns the offset. */
static size_t add_name(struct buf *table, const char *name)
{
    if (table->len == 0)
        buf_put_byte(table, 0);
    size_t offset = table->len;
    buf_put(table, name, strlen(name) + 1);
    return offset;
}

void elf_add_data(struct elf *elf, const char *name, uint32_t type, const void *bytes, uint64_t size)
{
    struct elf_section section = {.type = type, .bytes = bytes, .size = size};
    copy_text(section.name, sizeof section.name, name);
    VEC_PUSH(&elf->sections, section);
}

void elf_add_symbol(struct elf *elf, const struct elf_symbol *symbol)
{
    if (elf->local_symbols.len == 0)
        buf_put_zeros(&elf->local_symbols, symbol_size(elf));
    struct buf *out = symbol->is_global ? &elf->global_symbols : &elf->local_symbols;
    buf_put_le(out, 4, add_name(&elf->symbol_names, symbol->name));
    if (elf->word == 4) {
        buf_put_le(out, 4, symbol->value);
        buf_put_le(out, 4, symbol->size);
    }
    buf_put_byte(out, (symbol->is_global ? BIND_GLOBAL << 4 : 0) | symbol->type);
    buf_put_byte(out, 0);
    buf_put_le(out, 2, symbol->section);
    if (elf->word == 8) {
        buf_put_le(out, 8, symbol->value);
        buf_put_le(out, 8, symbol->size);
    }
}

void elf_add_symbol_table(struct elf *elf)
{
    struct buf *symbols = &elf->local_symbols;
    size_t local_count = symbols->len / symbol_size(elf);
    if (local_count == 0)
        return;
    buf_put(symbols, elf->global_symbols.data, elf->global_symbols.len);
    buf_free(&elf->global_symbols);

    elf_add_data(elf, ".symtab", ELF_SECTION_SYMTAB, symbols->data, symbols->len);
    struct elf_section *table = &elf->sections.items[elf->sections.count - 1];
    table->link = elf->sections.count + 1;
    table->info = local_count;
    table->entry_size = symbol_size(elf);
    elf_add_data(elf, ".strtab", ELF_SECTION_STRTAB, elf->symbol_names.data, elf->symbol_names.len);
}

static void put_file_header(struct elf *elf)
{
    struct buf *out = &elf->headers;
    const uint8_t identity[16] = {0x7f, 'E', 'L', 'F', elf->word / 4, 1, 1};
    buf_put(out, identity, sizeof identity);
    buf_put_le(out, 2, elf->type);
    buf_put_le(out, 2, elf->machine);
    buf_put_le(out, 4, 1);
    buf_put_le(out, elf->word, elf->entry);
    buf_put_le(out, elf->word, file_header_size(elf));
    buf_put_le(out, elf->word, file_header_size(elf) + elf->segments.count * segment_header_size(elf));
    buf_put_le(out, 4, elf->flags);
    buf_put_le(out, 2, file_header_size(elf));
    buf_put_le(out, 2, segment_header_size(elf));
    buf_put_le(out, 2, elf->segments.count);
    buf_put_le(out, 2, section_header_size(elf));
    buf_put_le(out, 2, elf->sections.count + 1);
    buf_put_le(out, 2, elf->sections.count); /* the last section holds the names */
}

static void put_segment_header(struct elf *elf, const struct elf_segment *segment)
{
    struct buf *out = &elf->headers;
    buf_put_le(out, 4, PROGRAM_LOAD);
    if (elf->word == 8)
        buf_put_le(out, 4, segment->flags);
    buf_put_le(out, elf->word, segment->offset);
    buf_put_le(out, elf->word, segment->address);
    buf_put_le(out, elf->word, segment->address);
    buf_put_le(out, elf->word, segment->file_size);
    buf_put_le(out, elf->word, segment->size);
    if (elf->word == 4)
        buf_put_le(out, 4, segment->flags);
    buf_put_le(out, elf->word, 1);
}

static void put_section_header(struct elf *elf, const struct elf_section *section, size_t name_offset)
{
    struct buf *out = &elf->headers;
    unsigned alignment = section->type == ELF_SECTION_SYMTAB ? elf->word : section->type == ELF_SECTION_NOTE ? 4 : 1;
    buf_put_le(out, 4, name_offset);
    buf_put_le(out, 4, section->type);
    buf_put_le(out, elf->word, section->flags);
    buf_put_le(out, elf->word, section->address);
    buf_put_le(out, elf->word, section->offset);
    buf_put_le(out, elf->word, section->size);
    buf_put_le(out, 4, section->link);
    buf_put_le(out, 4, section->info);
    buf_put_le(out, elf->word, alignment);
    buf_put_le(out, elf->word, section->entry_size);
}

/* Makes room at the end of the file. Offsets have 32 bits in the smaller class, and that bounds both. */
static bool reserve(struct elf *elf, uint64_t size, uint64_t *offset, struct error *err)
{
    *offset = align_up(elf->size, DATA_ALIGNMENT);
    if (size > UINT32_MAX || *offset + size > UINT32_MAX)
        return fail(err, ERROR_LIMIT, "its ELF view would be larger than 4 GiB");
    elf->size = *offset + size;
    return true;
}

static bool assign_offsets(struct elf *elf, struct error *err)
{
    elf->size = file_header_size(elf) + elf->segments.count * segment_header_size(elf) +
                (elf->sections.count + 1) * section_header_size(elf);
    struct elf_section *names = &elf->sections.items[elf->sections.count - 1];
    if (!reserve(elf, names->size, &names->offset, err))
        return false;
    for (struct elf_section *section = elf->sections.items; section < names; section++) {
        if (!(section->flags & ELF_SECTION_ALLOC) && !reserve(elf, section->size, &section->offset, err))
            return false;
    }
    VEC_EACH (segment, &elf->segments) {
        if (!reserve(elf, segment->file_size, &segment->offset, err))
            return false;
    }
    VEC_EACH (section, &elf->sections) {
        if (!(section->flags & ELF_SECTION_ALLOC))
            continue;
        const struct elf_segment *segment = &elf->segments.items[section->segment];
        section->offset = segment->offset + min_u64(section->address - segment->address, segment->file_size);
    }
    return true;
}

bool elf_lay_out(struct elf *elf, struct error *err)
{
    static const char names_name[] = ".shstrtab";
    if (elf->segments.count > PARTS_MAX || elf->sections.count > PARTS_MAX)
        return fail(err, ERROR_LIMIT, "it has more than %d segments or sections", PARTS_MAX);
    VEC_EACH (section, &elf->sections)
        add_name(&elf->section_names, section->name);
    add_name(&elf->section_names, names_name);
    elf_add_data(elf, names_name, ELF_SECTION_STRTAB, elf->section_names.data, elf->section_names.len);
    if (!assign_offsets(elf, err))
        return false;

    put_file_header(elf);
    VEC_EACH (segment, &elf->segments)
        put_segment_header(elf, segment);
    buf_put_zeros(&elf->headers, section_header_size(elf));
    size_t name_offset = 1;
    VEC_EACH (section, &elf->sections) {
        put_section_header(elf, section, name_offset);
        name_offset += strlen(section->name) + 1;
    }
    return true;
}

void elf_free(struct elf *elf)
{
    VEC_FREE(&elf->segments);
    VEC_FREE(&elf->sections);
    buf_free(&elf->local_symbols);
    buf_free(&elf->global_symbols);
    buf_free(&elf->symbol_names);
    buf_free(&elf->headers);
    buf_free(&elf->section_names);
}
