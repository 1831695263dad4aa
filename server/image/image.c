/* An image's segments and sections, and the bytes in them. */
#include <dlfcn.h>
#include <stdio.h>
#include <zlib.h>

#include "image/format.h"

enum {
    ELFCOMPRESS_ZLIB = 1,
    ELFCOMPRESS_ZSTD = 2,
    UNPACKED_MAX = 256 << 20,
};

bool image_has_id(const struct image *image, const uint8_t *id, size_t id_size)
{
    return image->id_size == id_size && !memcmp(image->id, id, id_size);
}

const char *image_id_text(const uint8_t *id, size_t id_size, bool is_uuid, char text[IMAGE_ID_TEXT_MAX])
{
    copy_text(text, IMAGE_ID_TEXT_MAX, "none");
    for (size_t i = 0, len = 0; i < id_size; i++)
        len += (size_t)snprintf(text + len, IMAGE_ID_TEXT_MAX - len, is_uuid ? "%s%02X" : "%s%02x",
                                is_uuid && i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", id[i]);
    return text;
}

bool image_check_decrypted(const struct image *image, struct error *err)
{
    return image->in_memory || !image->macho.is_encrypted ||
           fail(err, ERROR_UNSUPPORTED,
                "the file is encrypted, as the App Store's are: its code can be read only in a process");
}

bool image_read_header(struct image *image, uint64_t offset, void *bytes, size_t size)
{
    struct image_state *state = image->state;
    if (!image->in_memory && !fits_within(offset, size, state->file.size))
        return false;
    return memory_read(&state->source, state->header + offset, bytes, size);
}

bool image_add_segment(struct image *image, const struct image_segment *segment, struct error *err)
{
    struct image_state *state = image->state;
    size_t index = image->segment_count;
    if (index == IMAGE_SEGMENTS_MAX)
        return fail(err, ERROR_MALFORMED, "more than %d segments", IMAGE_SEGMENTS_MAX);
    if (!fits_within(segment->address, segment->size, UINT64_MAX))
        return fail(err, ERROR_MALFORMED, "segment %zu wraps around the address space", index);
    if (!image->in_memory && segment->file_size &&
        !fits_within(segment->file_offset, segment->file_size, state->file.size))
        return fail(err, ERROR_MALFORMED, "truncated: segment %zu passes the end of the file", index);
    VEC_PUSH(&state->segments, *segment);
    image->segments = state->segments.items;
    image->segment_count = state->segments.count;
    return true;
}

bool image_add_section(struct image *image, const struct image_section *section, struct error *err)
{
    struct image_state *state = image->state;
    size_t index = image->section_count;
    if (index == IMAGE_SECTIONS_MAX)
        return fail(err, ERROR_MALFORMED, "more than %d sections", IMAGE_SECTIONS_MAX);
    if (!fits_within(section->address, section->size, UINT64_MAX))
        return fail(err, ERROR_MALFORMED, "section %zu wraps around the address space", index);
    if (!image->in_memory && section->has_bytes && section->size &&
        !fits_within(section->file_offset, section->size, state->file.size))
        return fail(err, ERROR_MALFORMED, "truncated: section %zu passes the end of the file", index);
    VEC_PUSH(&state->sections, *section);
    image->sections = state->sections.items;
    image->section_count = state->sections.count;
    return true;
}

const struct image_segment *image_segment_at(const struct image *image, uint64_t address)
{
    for (size_t i = 0; i < image->segment_count; i++)
        if (address - image->segments[i].address < image->segments[i].size)
            return &image->segments[i];
    return NULL;
}

const struct image_section *image_section_at(const struct image *image, uint64_t address)
{
    for (size_t i = 0; i < image->section_count; i++) {
        const struct image_section *section = &image->sections[i];
        if (section->protection && address - section->address < section->size)
            return section;
    }
    return NULL;
}

const struct image_section *image_section_named(const struct image *image, const char *name)
{
    for (size_t i = 0; i < image->section_count; i++)
        if (!strcmp(image->sections[i].name, name))
            return &image->sections[i];
    return NULL;
}

/* The window that holds an address, the address's offset in it, and how many bytes its segment has from there. */
static struct window *locate(struct image *image, uint64_t address, uint64_t *offset, uint64_t *left)
{
    struct image_state *state = image->state;
    const struct image_segment *segment = image_segment_at(image, address);
    if (!segment)
        return NULL;
    uint64_t size = min_u64(segment->size, segment->file_size);
    *offset = address - segment->address;
    if (*offset >= size)
        return NULL;
    *left = size - *offset;
    if (!image->in_memory) {
        *offset += segment->file_offset;
        return &state->file;
    }
    if (!state->windows)
        state->windows = xcalloc(image->segment_count, sizeof *state->windows);
    struct window *window = &state->windows[segment - image->segments];
    window->source = &state->source;
    window->start = segment->address - image->base + state->header;
    window->size = size;
    return window;
}

const uint8_t *image_bytes(struct image *image, uint64_t address, uint64_t size)
{
    uint64_t offset, left;
    struct window *window = locate(image, address, &offset, &left);
    return window && size <= left ? window_bytes(window, offset, size) : NULL;
}

struct cursor image_cursor(struct image *image, uint64_t address, uint64_t limit)
{
    uint64_t offset, left = 0;
    struct window *window = locate(image, address, &offset, &left);
    uint64_t size = min_u64(left, limit);
    return cursor_at(window ? window_bytes(window, offset, size) : NULL, (size_t)size, address);
}

const char *image_string(struct image *image, uint64_t address)
{
    uint64_t offset, left;
    struct window *window = locate(image, address, &offset, &left);
    return window ? window_string(window, offset) : NULL;
}

const uint8_t *image_section_bytes(struct image *image, const struct image_section *section)
{
    if (!section->has_bytes)
        return NULL;
    if (image->in_memory)
        return section->protection ? image_bytes(image, section->address, section->size) : NULL;
    return window_bytes(&image->state->file, section->file_offset, section->size);
}

static bool unpack(uint32_t method, struct cursor packed, uint8_t *bytes, size_t size)
{
    uLongf got = size;
    if (method == ELFCOMPRESS_ZLIB)
        return uncompress(bytes, &got, packed.at, cursor_left(&packed)) == Z_OK && got == size;
    void *zstd = method == ELFCOMPRESS_ZSTD ? dlopen("libzstd.so.1", RTLD_LAZY | RTLD_LOCAL) : NULL;
    size_t (*decompress)(void *, size_t, const void *, size_t) = zstd ? dlsym(zstd, "ZSTD_decompress") : NULL;
    return decompress && decompress(bytes, size, packed.at, cursor_left(&packed)) == size;
}

struct cursor image_section_cursor(struct image *image, const struct image_section *section)
{
    if (!section)
        return cursor_at(NULL, 0, 0);
    if (!section->is_compressed || image->in_memory)
        return cursor_at(image_section_bytes(image, section), (size_t)section->size, section->address);

    struct cursor packed =
        cursor_at(window_bytes(&image->state->file, section->file_offset, section->size), (size_t)section->size, 0);
    uint32_t method = ELFCOMPRESS_ZLIB;
    uint64_t size;
    if (cursor_accept_text(&packed, "ZLIB")) { /* the older form */
        size = cursor_be(&packed, 8);
    } else {
        method = (uint32_t)cursor_le(&packed, image->pointer_size);
        size = cursor_le(&packed, image->pointer_size);
        cursor_take(&packed, image->pointer_size);
    }
    uint8_t *bytes = cursor_ok(&packed) && size < UNPACKED_MAX ? malloc((size_t)size + 1) : NULL;
    VEC_PUSH(&image->state->blocks, bytes);
    return cursor_at(bytes && unpack(method, packed, bytes, (size_t)size) ? bytes : NULL, (size_t)size,
                     section->address);
}
