/* ELF headers, as the System V gABI defines them. */
#include <stdio.h>

#include "image/format.h"

enum {
    PT_LOAD = 1,
    PT_DYNAMIC = 2,
    PT_NOTE = 4,
    PT_GNU_EH_FRAME = 0x6474e550,
    PT_ARM_EXIDX = 0x70000001,
    SHT_SYMTAB = 2,
    SHT_NOBITS = 8,
    SHF_WRITE = 1,
    SHF_ALLOC = 2,
    SHF_EXECINSTR = 4,
    SHF_TLS = 0x400,
    SHF_COMPRESSED = 0x800,
    SHN_XINDEX = 0xffff,
    NT_GNU_BUILD_ID = 3,
    NOTES_MAX = 4096,
};

struct header_table {
    uint64_t offset, count;
    unsigned entry_size;
};

struct program_header {
    uint32_t type;
    uint64_t alignment;
    struct image_segment segment;
};

struct section_header {
    uint32_t name, type, link;
    uint64_t flags, address, offset, size;
};

static bool read_program_header(struct image *image, const struct header_table *table, uint64_t index,
                                struct program_header *header, struct error *err)
{
    unsigned word = image->pointer_size;
    uint8_t bytes[56];
    size_t size = word == 8 ? 56 : 32;
    *header = (struct program_header){0};
    if (table->entry_size < size || !image_read_header(image, table->offset + index * table->entry_size, bytes, size))
        return fail(err, ERROR_MALFORMED, "truncated or corrupt: the program headers cannot be read");
    struct cursor cursor = cursor_at(bytes, size, 0);
    struct image_segment *segment = &header->segment;
    header->type = cursor_u32(&cursor);
    uint32_t flags = word == 8 ? cursor_u32(&cursor) : 0;
    segment->file_offset = cursor_le(&cursor, word);
    segment->address = cursor_le(&cursor, word);
    cursor_take(&cursor, word);
    segment->file_size = cursor_le(&cursor, word);
    segment->size = cursor_le(&cursor, word);
    flags = word == 8 ? flags : cursor_u32(&cursor);
    header->alignment = cursor_le(&cursor, word);
    segment->protection =
        (flags & 4 ? IMAGE_READ : 0) | (flags & 2 ? IMAGE_WRITE : 0) | (flags & 1 ? IMAGE_EXECUTE : 0);
    return true;
}

static bool read_section_header(struct image *image, const struct header_table *table, uint64_t index,
                                struct section_header *header, struct error *err)
{
    unsigned word = image->pointer_size;
    size_t size = word == 8 ? 64 : 40;
    const uint8_t *bytes = window_bytes(&image->state->file, table->offset + index * table->entry_size, size);
    *header = (struct section_header){0};
    if (table->entry_size < size || !bytes)
        return fail(err, ERROR_MALFORMED, "truncated or corrupt: the section headers cannot be read");
    struct cursor cursor = cursor_at(bytes, size, 0);
    header->name = cursor_u32(&cursor);
    header->type = cursor_u32(&cursor);
    header->flags = cursor_le(&cursor, word);
    header->address = cursor_le(&cursor, word);
    header->offset = cursor_le(&cursor, word);
    header->size = cursor_le(&cursor, word);
    header->link = cursor_u32(&cursor);
    return true;
}

static struct image_section describe_section(const struct section_header *header, const char *name)
{
    struct image_section section = {.address = header->address, .size = header->size, .file_offset = header->offset};
    snprintf(section.name, sizeof section.name, "%.32s", name ? name : "");
    section.is_compressed = (header->flags & SHF_COMPRESSED) || starts_with(section.name, ".zdebug_");
    section.has_bytes = header->type != SHT_NOBITS && !section.is_compressed;
    section.is_stubs = !strncmp(section.name, ".plt", 4) || !strcmp(section.name, ".iplt");
    bool is_tbss = header->type == SHT_NOBITS && (header->flags & SHF_TLS); /* overlaps what follows it */
    if ((header->flags & SHF_ALLOC) && !is_tbss)
        section.protection = IMAGE_READ | (header->flags & SHF_WRITE ? IMAGE_WRITE : 0) |
                             (header->flags & SHF_EXECINSTR ? IMAGE_EXECUTE : 0);
    return section;
}

static bool read_sections(struct image *image, struct header_table table, uint32_t names_index, struct error *err)
{
    struct image_state *state = image->state;
    struct section_header first, names, header, strings;
    if (!read_section_header(image, &table, 0, &first, err))
        return false;
    table.count = table.count ? table.count : first.size;
    if (!read_section_header(image, &table, names_index == SHN_XINDEX ? first.link : names_index, &names, err))
        return false;
    for (uint64_t i = 1; i < table.count; i++) {
        if (!read_section_header(image, &table, i, &header, err))
            return false;
        struct image_section section =
            describe_section(&header, window_string(&state->file, names.offset + header.name));
        if (!image_add_section(image, &section, err))
            return false;
        if (header.type != SHT_SYMTAB)
            continue;
        if (!read_section_header(image, &table, header.link, &strings, err))
            return false;
        state->elf.symtab_offset = header.offset;
        state->elf.symtab_size = header.size;
        state->elf.strtab_offset = strings.offset;
        state->elf.strtab_size = strings.size;
    }
    return true;
}

static void read_build_id(struct image *image, const struct program_header *header)
{
    uint8_t bytes[NOTES_MAX];
    size_t size = (size_t)min_u64(header->segment.file_size, sizeof bytes);
    uint64_t offset = image->in_memory ? header->segment.address - image->base : header->segment.file_offset;
    if (!image_read_header(image, offset, bytes, size))
        return;
    size_t mask = header->alignment == 8 ? 7 : 3;
    for (struct cursor notes = cursor_at(bytes, size, 0); cursor_left(&notes);) {
        uint32_t name_size = cursor_u32(&notes), id_size = cursor_u32(&notes), type = cursor_u32(&notes);
        const uint8_t *name = cursor_take(&notes, name_size);
        cursor_take(&notes, -cursor_offset(&notes) & mask);
        const uint8_t *id = cursor_take(&notes, id_size);
        if (id && type == NT_GNU_BUILD_ID && name_size == 4 && !memcmp(name, "GNU", 4)) {
            image->id_size = (size_t)min_u64(id_size, IMAGE_ID_MAX);
            memcpy(image->id, id, image->id_size);
        }
        cursor_take(&notes, -cursor_offset(&notes) & mask);
    }
}

/* Stands in for a section whose header is stripped or not loaded. */
static bool imply_section(struct image *image, const char *name, const struct image_segment *segment, struct error *err)
{
    struct image_section section = {.address = segment->address,
                                    .size = segment->file_size,
                                    .file_offset = segment->file_offset,
                                    .protection = IMAGE_READ,
                                    .has_bytes = true};
    snprintf(section.name, sizeof section.name, "%s", name);
    return image_section_named(image, name) || image_add_section(image, &section, err);
}

static bool read_tables(struct image *image, const struct header_table *programs, const struct header_table *sections,
                        uint32_t names_index, struct error *err)
{
    struct program_header header;
    if (programs->count > IMAGE_SEGMENTS_MAX)
        return fail(err, ERROR_MALFORMED, "more than %d program headers", IMAGE_SEGMENTS_MAX);
    for (uint64_t i = 0; i < programs->count; i++) {
        if (!read_program_header(image, programs, i, &header, err))
            return false;
        if (header.type == PT_LOAD && !image_add_segment(image, &header.segment, err))
            return false;
    }
    if (image->segment_count)
        image->base = image->segments[0].address - image->segments[0].file_offset;
    if (!image->in_memory && sections->offset && !read_sections(image, *sections, names_index, err))
        return false;
    for (uint64_t i = 0; i < programs->count; i++) {
        if (!read_program_header(image, programs, i, &header, err))
            return false;
        const char *name = header.type == PT_DYNAMIC                                ? ".dynamic"
                           : header.type == PT_GNU_EH_FRAME                         ? ".eh_frame_hdr"
                           : header.type == PT_ARM_EXIDX && image->cpu == CPU_ARMV7 ? ".ARM.exidx"
                                                                                    : NULL;
        if (name && !imply_section(image, name, &header.segment, err))
            return false;
        if (header.type == PT_NOTE)
            read_build_id(image, &header);
    }
    return true;
}

static bool read_headers(struct image *image, struct error *err)
{
    uint8_t bytes[64];
    if (!image_read_header(image, 0, bytes, sizeof bytes))
        return fail(err, ERROR_MALFORMED, "truncated: the file ends within its ELF header");
    if (bytes[5] != 1)
        return fail(err, ERROR_UNSUPPORTED, "not a little-endian ELF file");
    unsigned type = load_u16(bytes + 16), machine = load_u16(bytes + 18), word = bytes[4] * 4U;
    if (machine == 183 && word == 8)
        image->cpu = CPU_ARM64;
    else if (machine == 40 && word == 4)
        image->cpu = CPU_ARMV7;
    else if (machine == 62 && word == 8)
        image->cpu = CPU_X86_64;
    else if (machine == 3 && word == 4)
        image->cpu = CPU_I386;
    else
        return fail(err, ERROR_UNSUPPORTED, "ELF machine %u (%u-bit) is not arm64, armv7, x86-64 or i386", machine,
                    word * 8);
    image->pointer_size = word;
    image->kind = type == 2 ? IMAGE_PROGRAM : type == 3 ? IMAGE_LIBRARY : IMAGE_OBJECT;

    struct cursor cursor = cursor_at(bytes + 24, sizeof bytes - 24, 0);
    struct header_table programs, sections;
    image->entry = cursor_le(&cursor, word);
    programs.offset = cursor_le(&cursor, word);
    sections.offset = cursor_le(&cursor, word);
    cursor_take(&cursor, 6);
    programs.entry_size = cursor_u16(&cursor);
    programs.count = cursor_u16(&cursor);
    sections.entry_size = cursor_u16(&cursor);
    sections.count = cursor_u16(&cursor);
    return read_tables(image, &programs, &sections, cursor_u16(&cursor), err);
}

const struct format elf_format = {IMAGE_ELF, read_headers, elf_read_symbols, elf_read_imports};
