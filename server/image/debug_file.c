/* The places are those of GDB's manual, "Debugging Information in Separate Files". */
#include "image/debug_file.h"

#include <dlfcn.h>
#include <zlib.h>

#include "image/format.h"

#define DEBUG_FOLDER "/usr/lib/debug"

enum {
    MINI_DEBUG_MAX = 256 << 20,
    LZMA_BUF_ERROR = 10,
};

struct search {
    const uint8_t *id;
    size_t id_size;
    uint32_t crc; /* decides if there is no id */
    struct image *found;
    struct error *err;
};

bool image_has_lines(const struct image *image)
{
    return image_section_named(image, ".debug_line") || image_section_named(image, ".zdebug_line") ||
           image_section_named(image, "__debug_line");
}

static uint32_t crc_of(struct image *image)
{
    uint8_t bytes[1 << 16];
    uint32_t crc = 0;
    const struct memory *source = &image->state->source;
    for (uint64_t offset = 0, len; (len = source->read(source->context, offset, bytes, sizeof bytes)); offset += len)
        crc = (uint32_t)crc32(crc, bytes, (unsigned)len);
    return crc;
}

static void PRINTF_LIKE(2, 3) try_path(struct search *search, const char *format, ...)
{
    if (search->found)
        return;
    struct buf path = {0};
    va_list values;
    va_start(values, format);
    buf_vprintf(&path, format, values);
    va_end(values);
    struct image *file = image_open_file(buf_text(&path), IMAGE_ANY_CPU, NULL);
    if (file && (image_has_lines(file) || image_section_named(file, ".symtab"))) {
        char wanted[IMAGE_ID_TEXT_MAX], other[IMAGE_ID_TEXT_MAX];
        if (search->id_size ? image_has_id(file, search->id, search->id_size) : crc_of(file) == search->crc)
            search->found = image_retain(file);
        else if (search->id_size)
            error_set(search->err, ERROR_MALFORMED, "%s is from another build: it has build id %s, not %s", file->path,
                      image_id_text(file->id, file->id_size, false, other),
                      image_id_text(search->id, search->id_size, false, wanted));
        else
            error_set(search->err, ERROR_MALFORMED, "%s is from another build: its CRC is not %08x", file->path,
                      search->crc);
    }
    image_close(file);
    buf_free(&path);
}

static void try_id(struct search *search, const char *root)
{
    char id[IMAGE_ID_TEXT_MAX];
    if (!search->id_size)
        return;
    image_id_text(search->id, search->id_size, false, id);
    try_path(search, "%s" DEBUG_FOLDER "/.build-id/%.2s/%s.debug", root, id, id + 2);
    /* What a debugger has fetched from a debuginfod server. rspd itself fetches nothing. */
    const char *cache = getenv("DEBUGINFOD_CACHE_PATH"), *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (!root[0] && cache)
        try_path(search, "%s/%s/debuginfo", cache, id);
    else if (!root[0] && (caches || home))
        try_path(search, "%s%s/debuginfod_client/%s/debuginfo", caches ? caches : home, caches ? "" : "/.cache", id);
}

struct image *debug_file_with_id(const uint8_t *id, size_t id_size)
{
    struct search search = {.id = id, .id_size = id_size};
    try_id(&search, "");
    return search.found;
}

/* .gnu_debuglink is a name, padded to four bytes, and the CRC of that file. */
static void try_link(struct search *search, struct image *image, const char *root, const char *path)
{
    struct cursor link = image_section_cursor(image, image_section_named(image, ".gnu_debuglink"));
    const char *name = cursor_cstring(&link);
    cursor_seek(&link, align_up(cursor_offset(&link), 4));
    search->crc = cursor_u32(&link);
    if (!cursor_ok(&link))
        return;
    int folder = (int)(path_basename(path) - path);
    try_path(search, "%s%.*s%s", root, folder, path, name);
    try_path(search, "%s%.*s.debug/%s", root, folder, path, name);
    try_path(search, "%s" DEBUG_FOLDER "/%.*s%s", root, folder, path, name);
    if (starts_with(path, "/usr/")) /* a package may still file it under /lib or /bin, which now lead there */
        try_path(search, "%s" DEBUG_FOLDER "%.*s%s", root, folder - 4, path + 4, name);
}

/* "MiniDebugInfo": an ELF file of symbols, compressed with xz. The systems that use it have liblzma. */
static struct image *open_mini_debug(struct image *image)
{
    struct cursor packed = image_section_cursor(image, image_section_named(image, ".gnu_debugdata"));
    void *library = cursor_ok(&packed) ? dlopen("liblzma.so.5", RTLD_LAZY | RTLD_LOCAL) : NULL;
    int (*decode)(uint64_t *, uint32_t, const void *, const uint8_t *, size_t *, size_t, uint8_t *, size_t *, size_t) =
        library ? dlsym(library, "lzma_stream_buffer_decode") : NULL;
    struct image *mini = NULL;
    int status = LZMA_BUF_ERROR;
    for (size_t room = 1 << 20; decode && status == LZMA_BUF_ERROR && room <= MINI_DEBUG_MAX; room *= 4) {
        uint64_t memory_limit = MINI_DEBUG_MAX;
        size_t taken = 0, size = 0;
        uint8_t *bytes = xcalloc(room, 1);
        status = decode(&memory_limit, 0, NULL, packed.start, &taken, cursor_size(&packed), bytes, &size, room);
        if (status == 0 && (mini = image_open_bytes(bytes, size, image->cpu, NULL)))
            VEC_PUSH(&mini->state->blocks, bytes);
        else
            free(bytes);
    }
    return mini;
}

struct image *debug_file_find(struct image *image, const char *root, const char *path, struct error *err)
{
    if (image->format == IMAGE_MACHO)
        return dsym_find(path, image, err);
    struct search search = {.id = image->id, .id_size = image->id_size, .err = err};
    error_set(err, ERROR_NOT_FOUND, "there is no debug file for %s", path);
    for (;; root = "") {
        try_id(&search, root);
        try_link(&search, image, root, path);
        if (!root[0])
            return search.found ? search.found : open_mini_debug(image);
    }
}
