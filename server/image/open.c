/* Opening an image: its source, the slice of a fat file, and its format. */
#include <stdlib.h>
#include <unistd.h>

#include "image/format.h"

enum {
    FAT_SLICES_MAX = 30, /* a Java class file has the same magic, then a version above this */
};

struct slice {
    enum cpu cpu;
    uint64_t offset, size;
};

struct slices {
    bool is_fat;
    size_t count;
    struct slice items[FAT_SLICES_MAX];
};

static size_t read_source(void *context, uint64_t offset, void *bytes, size_t size)
{
    const struct image_state *state = context;
    if (offset >= state->source_size)
        return 0;
    size = (size_t)min_u64(size, state->source_size - offset);
    if (state->contents) {
        memcpy(bytes, state->contents + offset, size);
        return size;
    }
    return image_read_file(state, offset, bytes, size);
}

static struct image *new_image(void)
{
    struct image *image = xcalloc(1, sizeof *image);
    image->state = xcalloc(1, sizeof *image->state);
    image->state->fd = -1;
    image->state->source = (struct memory){.read = read_source, .context = image->state};
    return image;
}

static struct image *kept_if(bool ok, struct image *image)
{
    if (ok)
        return image;
    image_close(image);
    return NULL;
}

static uint64_t big_endian(const uint8_t *bytes, unsigned size)
{
    uint64_t value = 0;
    for (unsigned i = 0; i < size; i++)
        value = value << 8 | bytes[i];
    return value;
}

static bool list_slices(struct image_state *state, struct slices *slices, struct error *err)
{
    uint8_t header[8] = {0};
    read_source(state, 0, header, sizeof header);
    uint64_t magic = big_endian(header, 4), count = big_endian(header + 4, 4);
    *slices = (struct slices){.is_fat = (magic == 0xcafebabe || magic == 0xcafebabf) && count <= FAT_SLICES_MAX};
    if (!slices->is_fat) {
        slices->items[slices->count++].size = state->source_size;
        return true;
    }
    unsigned word = magic == 0xcafebabf ? 8 : 4, record_size = word == 8 ? 32 : 20;
    for (uint64_t i = 0; i < count; i++) {
        uint8_t record[32];
        if (!memory_read(&state->source, sizeof header + i * record_size, record, record_size))
            return fail(err, ERROR_MALFORMED, "truncated: the file ends within its list of slices");
        struct slice slice = {.offset = big_endian(record + 8, word), .size = big_endian(record + 8 + word, word)};
        if (!fits_within(slice.offset, slice.size, state->source_size))
            return fail(err, ERROR_MALFORMED, "truncated: slice %u passes the end of the file", (unsigned)i);
        if (macho_cpu((uint32_t)big_endian(record, 4), &slice.cpu))
            slices->items[slices->count++] = slice;
    }
    return slices->count || fail(err, ERROR_UNSUPPORTED, "the fat file has no slice for arm64, armv7 or x86-64");
}

static bool read_headers(struct image *image, struct error *err)
{
    struct image_state *state = image->state;
    uint8_t magic[4];
    if (!image_read_header(image, 0, magic, sizeof magic))
        return fail(err, ERROR_MALFORMED,
                    image->in_memory ? "the image's header is unreadable" : "the file is too short");
    if (!memcmp(magic, "\177ELF", 4))
        state->format = &elf_format;
    else if ((load_u32(magic) | 1) == MACHO_MAGIC_64)
        state->format = &macho_format;
    else if (!memcmp(magic, "MZ", 2))
        state->format = &pe_format;
    else if (!memcmp(magic, "!<ar", 4))
        return fail(err, ERROR_UNSUPPORTED, "a static library, not a linked program or shared library");
    else
        return fail(err, ERROR_UNSUPPORTED, "not an ELF, Mach-O or PE file");
    image->format = state->format->id;
    return state->format->read_headers(image, err);
}

static bool read_slice(struct image *image, const struct slice *slice, struct error *err)
{
    struct image_state *state = image->state;
    state->header = slice->offset;
    state->file = (struct window){.source = &state->source, .start = slice->offset, .size = slice->size};
    return read_headers(image, err);
}

static bool read_for_cpu(struct image *image, int cpu, struct error *err)
{
    struct slices slices;
    if (!list_slices(image->state, &slices, err))
        return false;
    size_t index = 0;
    while (slices.is_fat && cpu != IMAGE_ANY_CPU && (int)slices.items[index].cpu != cpu)
        if (++index == slices.count)
            return fail(err, ERROR_NOT_FOUND, "the fat file has no %s slice", arch_of(cpu)->name);
    if (!read_slice(image, &slices.items[index], err))
        return false;
    if (cpu != IMAGE_ANY_CPU && (int)image->cpu != cpu)
        return fail(err, ERROR_NOT_FOUND, "the file is for %s, not %s", arch_of(image->cpu)->name, arch_of(cpu)->name);
    return true;
}

struct image *image_open_file(const char *path, int cpu, struct error *err)
{
    struct image *image = new_image();
    return kept_if(image_open_path(image, path, err) && read_for_cpu(image, cpu, err), image);
}

struct image *image_open_bytes(const void *bytes, size_t size, int cpu, struct error *err)
{
    struct image *image = new_image();
    image->state->contents = bytes;
    image->state->source_size = size;
    return kept_if(read_for_cpu(image, cpu, err), image);
}

struct image *image_open_memory(const struct memory *memory, uint64_t header, struct error *err)
{
    struct image *image = new_image();
    image->in_memory = true;
    image->state->source = *memory;
    image->state->header = header;
    return kept_if(read_headers(image, err), image);
}

void image_leave_memory(struct image *image)
{
    image->state->source = (struct memory){.read = read_source, .context = image->state}; /* which holds nothing */
}

struct image *image_open_slice(const char *path, size_t index, size_t *slice_count, struct error *err)
{
    struct image *image = new_image();
    struct slices slices;
    *slice_count = 0;
    if (!image_open_path(image, path, err) || !list_slices(image->state, &slices, err))
        return kept_if(false, image);
    *slice_count = slices.count;
    if (index >= slices.count)
        return kept_if(fail(err, ERROR_NOT_FOUND, "the file has no slice %zu", index), image);
    return kept_if(read_slice(image, &slices.items[index], err), image);
}

struct image *image_open_matching(const char *path, const uint8_t *id, size_t id_size, struct error *err)
{
    for (size_t index = 0, count = 1; index < count; index++) {
        struct image *image = image_open_slice(path, index, &count, err);
        if (!image)
            continue;
        if (image_has_id(image, id, id_size))
            return image;
        error_set(err, ERROR_NOT_FOUND, "the file has another %s", image->format == IMAGE_ELF ? "build id" : "UUID");
        image_close(image);
    }
    return NULL;
}

struct image *image_retain(struct image *image)
{
    if (image)
        image->state->other_users++;
    return image;
}

int image_descriptor(const struct image *image)
{
    return image->state->fd;
}

void image_close(struct image *image)
{
    if (!image || image->state->other_users--)
        return;
    struct image_state *state = image->state;
    if (state->fd >= 0)
        close(state->fd);
    window_free(&state->file);
    for (size_t i = 0; state->windows && i < image->segment_count; i++)
        window_free(&state->windows[i]);
    free(state->windows);
    for (size_t i = 0; i < state->linkedit_windows.count; i++) {
        window_free(state->linkedit_windows.items[i]);
        free(state->linkedit_windows.items[i]);
    }
    VEC_FREE(&state->linkedit_windows);
    VEC_FREE(&state->segments);
    VEC_FREE(&state->sections);
    VEC_FREE(&state->slots);
    VEC_FREE(&image->macho.segments);
    VEC_FREE(&state->symbols);
    VEC_FREE(&state->objc_symbols);
    VEC_FREE(&state->functions);
    VEC_FREE(&state->data);
    VEC_FREE(&state->imports);
    VEC_EACH (block, &state->blocks)
        free(*block);
    VEC_FREE(&state->blocks);
    free(image->path);
    free(state);
    free(image);
}
