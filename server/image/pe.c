/* ARM64 PE files, as Microsoft's "PE Format" defines them. */
#include "image/format.h"

enum {
    MACHINE_ARM64 = 0xaa64,
    FILE_DLL = 0x2000,
    COFF_HEADER_SIZE = 24, /* with the signature */
    DIRECTORIES_OFFSET = 112,
    DIRECTORY_EXPORT = 0,
    DIRECTORY_IMPORT = 1,
    DIRECTORY_EXCEPTION = 3,
    SECTION_HEADER_SIZE = 40,
};

static bool read_section(struct image *image, uint64_t offset, struct error *err)
{
    uint8_t bytes[SECTION_HEADER_SIZE];
    if (!image_read_header(image, offset, bytes, sizeof bytes))
        return fail(err, ERROR_MALFORMED, "truncated: the file ends within its section headers");
    uint32_t flags = load_u32(bytes + 36);
    struct image_segment segment = {.address = image->base + load_u32(bytes + 12),
                                    .size = load_u32(bytes + 8),
                                    .file_offset = load_u32(bytes + 20),
                                    .file_size = load_u32(bytes + 16)};
    memcpy(segment.name, bytes, 8);
    segment.size = segment.size ? segment.size : segment.file_size;
    segment.protection = IMAGE_READ | (flags >> 31 ? IMAGE_WRITE : 0) | (flags >> 29 & 1 ? IMAGE_EXECUTE : 0);
    struct image_section section = {.address = segment.address,
                                    .size = min_u64(segment.size, segment.file_size),
                                    .file_offset = segment.file_offset,
                                    .protection = segment.protection,
                                    .has_bytes = segment.file_size != 0};
    memcpy(section.name, bytes, 8);
    return image_add_segment(image, &segment, err) &&
           (!strcmp(section.name, ".pdata") || image_add_section(image, &section, err));
}

/* The loader goes by the exception directory, whichever section the linker put the entries in. */
static bool add_pdata(struct image *image, uint32_t rva, uint32_t size, struct error *err)
{
    struct image_section section = {
        .name = ".pdata", .address = image->base + rva, .size = size, .protection = IMAGE_READ, .has_bytes = true};
    const struct image_segment *segment = image_segment_at(image, section.address);
    if (!segment || !fits_within(section.address - segment->address, size, segment->file_size))
        return fail(err, ERROR_MALFORMED, "the exception directory lies outside every section");
    section.file_offset = segment->file_offset + (section.address - segment->address);
    return image_add_section(image, &section, err);
}

static bool read_headers(struct image *image, struct error *err)
{
    uint8_t pointer[4], coff[COFF_HEADER_SIZE], optional[DIRECTORIES_OFFSET + 8 * (DIRECTORY_EXCEPTION + 1)] = {0};
    if (!image_read_header(image, 0x3c, pointer, sizeof pointer) ||
        !image_read_header(image, load_u32(pointer), coff, sizeof coff) || memcmp(coff, "PE\0", 4) != 0)
        return fail(err, ERROR_MALFORMED, "truncated or corrupt: there is no PE header");
    if (load_u16(coff + 4) != MACHINE_ARM64)
        return fail(err, ERROR_UNSUPPORTED, "PE machine 0x%x is not ARM64", load_u16(coff + 4));
    uint64_t offset = (uint64_t)load_u32(pointer) + sizeof coff, optional_size = load_u16(coff + 20);
    if (!image_read_header(image, offset, optional, (size_t)min_u64(optional_size, sizeof optional)) ||
        load_u16(optional) != 0x20b)
        return fail(err, ERROR_MALFORMED, "truncated or corrupt: there is no PE32+ optional header");
    image->cpu = CPU_ARM64;
    image->pointer_size = 8;
    image->kind = load_u16(coff + 22) & FILE_DLL ? IMAGE_LIBRARY : IMAGE_PROGRAM;
    image->base = load_u64(optional + 24);
    image->entry = load_u32(optional + 16) ? image->base + load_u32(optional + 16) : 0;
    for (unsigned i = 0; i < load_u16(coff + 6); i++)
        if (!read_section(image, offset + optional_size + (uint64_t)i * SECTION_HEADER_SIZE, err))
            return false;

    const uint8_t *directories = optional + DIRECTORIES_OFFSET, *exception = directories + 8 * DIRECTORY_EXCEPTION;
    image->state->pe.exports = load_u32(directories + 8 * DIRECTORY_EXPORT);
    image->state->pe.exports_size = load_u32(directories + 8 * DIRECTORY_EXPORT + 4);
    image->state->pe.imports = load_u32(directories + 8 * DIRECTORY_IMPORT);
    return !load_u32(exception + 4) || add_pdata(image, load_u32(exception), load_u32(exception + 4), err);
}

static void read_exports(struct image *image)
{
    struct image_state *state = image->state;
    const uint8_t *directory = state->pe.exports ? image_bytes(image, image->base + state->pe.exports, 40) : NULL;
    if (!directory)
        return;
    uint64_t count = min_u64(load_u32(directory + 24), IMAGE_SYMBOLS_MAX), addresses = load_u32(directory + 28);
    struct cursor names = image_cursor(image, image->base + load_u32(directory + 32), count * 4);
    struct cursor ordinals = image_cursor(image, image->base + load_u32(directory + 36), count * 2);
    while (cursor_left(&names)) {
        const char *name = image_string(image, image->base + cursor_u32(&names));
        const uint8_t *slot = image_bytes(image, image->base + addresses + 4 * (uint64_t)cursor_u16(&ordinals), 4);
        bool is_forwarder = slot && load_u32(slot) - state->pe.exports < state->pe.exports_size;
        if (!name || !name[0] || !slot || is_forwarder)
            continue;
        struct image_symbol symbol = {.name = name, .address = image->base + load_u32(slot), .is_global = true};
        const struct image_segment *segment = image_segment_at(image, symbol.address);
        symbol.is_code = segment && (segment->protection & IMAGE_EXECUTE);
        VEC_PUSH(&state->symbols, symbol);
        image_add_function(image, symbol.address, 0, false);
    }
}

/* .pdata's starts keep an export from seeming to cover the unnamed functions after it. */
static void read_symbols(struct image *image)
{
    read_exports(image);
    const struct image_section *pdata = image_section_named(image, ".pdata");
    struct cursor entries = cursor_at(pdata ? image_section_bytes(image, pdata) : NULL, pdata ? pdata->size : 0, 0);
    for (const uint8_t *entry; (entry = cursor_take(&entries, 8));)
        image_add_function(image, image->base + load_u32(entry), 0, false);
}

static void read_imports(struct image *image)
{
    uint64_t next = image->base + image->state->pe.imports;
    size_t budget = 1 << 20;
    for (const uint8_t *library; image->state->pe.imports && (library = image_bytes(image, next, 20)); next += 20) {
        uint32_t slots = load_u32(library + 16), lookups = load_u32(library) ? load_u32(library) : slots;
        for (uint64_t offset = 0; slots && budget; offset += 8, budget--) {
            const uint8_t *lookup = image_bytes(image, image->base + lookups + offset, 8);
            if (!lookup || !load_u64(lookup))
                break;
            if (!(load_u64(lookup) >> 63)) /* else by ordinal */
                image_add_import(image, image->base + slots + offset,
                                 image_string(image, image->base + load_u32(lookup) + 2));
        }
        if (!slots)
            break;
    }
}

const struct format pe_format = {IMAGE_PE, read_headers, read_symbols, read_imports};
