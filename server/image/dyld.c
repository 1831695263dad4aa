/* Reads dyld_all_image_infos (dyld's include/mach-o/dyld_images.h). */
#include "image/dyld.h"

#include <inttypes.h>

#include "image/image.h"

#define DEFAULT_DYLD_PATH "/usr/lib/dyld"

enum {
    FILE_TYPE_PROGRAM = 2,
    FILE_TYPE_DYLD = 7,
    PATH_MAX_SIZE = 1024,
    WORDS_PER_ENTRY = 3,
    REGIONS_MAX = 65536,
    INFOS_SIZE_MAX = 200,
};

/* A field that the structure's version lacks is zero. */
struct infos {
    uint32_t version, count;
    uint64_t array, notifier, dyld, self, cache_address, dyld_path;
    bool has_private_cache, libsystem_is_ready;
    uint8_t cache_uuid[16];
};

static bool read_infos(const struct dyld_process *process, struct infos *infos, struct error *err)
{
    size_t word = process->arch->pointer_size;
    uint8_t bytes[INFOS_SIZE_MAX] = {0};
    size_t len = process->infos_address
                     ? process->memory.read(process->memory.context, process->infos_address, bytes, sizeof bytes)
                     : 0;
    if (len < 8 + 4 * word)
        return fail(err, ERROR_MEMORY, "cannot read dyld's image list at 0x%" PRIx64, process->infos_address);

    struct cursor in = cursor_over(bytes, sizeof bytes);
    *infos = (struct infos){.version = cursor_u32(&in)};
    infos->count = cursor_u32(&in);
    infos->array = cursor_le(&in, word);
    infos->notifier = cursor_le(&in, word);
    uint64_t flags = cursor_le(&in, word);
    infos->has_private_cache = flags & 0xff;
    infos->libsystem_is_ready = flags & 0xff00;
    infos->dyld = cursor_le(&in, word);
    cursor_take(&in, 8 * word);
    infos->self = infos->version >= 9 ? cursor_le(&in, word) : process->infos_address;
    if (infos->version < 13)
        return true;
    cursor_take(&in, 6 * word);
    memcpy(infos->cache_uuid, cursor_take(&in, sizeof infos->cache_uuid), sizeof infos->cache_uuid);
    if (infos->version < 15)
        return true;
    infos->cache_address = cursor_le(&in, word);
    cursor_u64(&in); /* the time of the last change */
    infos->dyld_path = cursor_le(&in, word);
    return true;
}

/* Until dyld has rebased itself, its pointers are as the linker wrote them. */
static bool is_rebased(const struct dyld_process *process, const struct infos *infos)
{
    return (infos->self & process->address_mask) == process->infos_address;
}

/* Whatever form a fixup has, its low 32 bits are its target less some constant. The structure's pointer to itself
 * reveals that constant. */
static uint64_t resolve(const struct dyld_process *process, const struct infos *infos, uint64_t pointer)
{
    if (is_rebased(process, infos))
        return pointer & process->address_mask;
    return (process->infos_address + (uint64_t)sign_extend(pointer - infos->self, 32)) & process->address_mask;
}

static uint32_t file_type_at(const struct dyld_process *process, uint64_t address)
{
    uint8_t header[16];
    if (!memory_read(&process->memory, address, header, sizeof header) ||
        load_le(header, 4) != (process->arch->pointer_size == 8 ? MACHO_MAGIC_64 : MACHO_MAGIC_32))
        return 0;
    return (uint32_t)load_le(header + 12, 4);
}

/* The lowest mapping that starts with such a header, or 0. */
static uint64_t find_header(const struct dyld_process *process, uint32_t file_type)
{
    uint64_t start;
    uint64_t end;
    uint64_t address = 0;
    for (int i = 0; i < REGIONS_MAX && process->next_region(process->context, address, &start, &end); i++) {
        if (file_type_at(process, start) == file_type)
            return start;
        if (end <= address)
            break;
        address = end;
    }
    return 0;
}

static uint64_t find_notifier_symbol(const struct dyld_process *process, uint64_t dyld)
{
    struct image *image = image_open_memory(&process->memory, dyld, NULL);
    if (!image)
        return 0;
    const struct image_symbol *symbol = image_symbol_named(image, "lldb_image_notifier");
    if (!symbol)
        symbol = image_symbol_named(image, "gdb_image_notifier");
    uint64_t address = symbol ? (symbol->address - image->base + dyld) | symbol->is_thumb : 0;
    image_close(image);
    return address;
}

static void add_image(struct loaded_images *images, uint64_t address, const char *path)
{
    VEC_PUSH(&images->list, (struct loaded_image){.path = xstrdup(path), .address = address});
}

static void add_image_named_at(const struct dyld_process *process, struct loaded_images *images, uint64_t address,
                               uint64_t path_address, const char *fallback)
{
    char path[PATH_MAX_SIZE];
    bool has_path = path_address && memory_read_string(&process->memory, path_address, path, sizeof path) && path[0];
    add_image(images, address, has_path ? path : fallback);
}

bool dyld_read_entries(const struct dyld_process *process, uint64_t array, uint64_t count, struct loaded_images *images,
                       struct error *err)
{
    if (count > LOADED_IMAGES_MAX)
        return fail(err, ERROR_LIMIT, "dyld lists %" PRIu64 " images, and the limit is %d", count, LOADED_IMAGES_MAX);
    if (!array)
        return fail(err, ERROR_BUSY, "dyld is changing its image list");

    size_t word = process->arch->pointer_size;
    size_t entry_size = WORDS_PER_ENTRY * word;
    uint8_t *entries = xcalloc(count, entry_size);
    bool is_readable = memory_read(&process->memory, array & process->address_mask, entries, count * entry_size);
    for (size_t i = 0; is_readable && i < count; i++) {
        const uint8_t *entry = entries + i * entry_size;
        add_image_named_at(process, images, load_le(entry, word) & process->address_mask,
                           load_le(entry + word, word) & process->address_mask, "");
    }
    free(entries);
    return is_readable || fail(err, ERROR_MEMORY, "cannot read dyld's image list at 0x%" PRIx64, array);
}

/* dyld lists inserted libraries, and its own stand-in in a simulator, before the program. It also keeps the program's
 * path as it was typed, which may be relative. */
static void put_program_first(const struct dyld_process *process, struct loaded_images *images)
{
    for (size_t i = 0; i < images->list.count; i++) {
        struct loaded_image program = images->list.items[i];
        if (file_type_at(process, program.address) != FILE_TYPE_PROGRAM)
            continue;
        if (process->program_path && process->program_path[0]) {
            free(program.path);
            program.path = xstrdup(process->program_path);
        }
        memmove(images->list.items + 1, images->list.items, i * sizeof program);
        images->list.items[0] = program;
        return;
    }
}

static bool lists_address(const struct loaded_images *images, uint64_t address)
{
    VEC_EACH (image, &images->list) {
        if (image->address == address)
            return true;
    }
    return false;
}

static void add_dyld(const struct dyld_process *process, const struct infos *infos, struct loaded_images *images)
{
    uint64_t dyld = resolve(process, infos, infos->dyld);
    images->notifier = infos->notifier ? resolve(process, infos, infos->notifier) : 0;
    if (file_type_at(process, dyld) != FILE_TYPE_DYLD) {
        dyld = find_header(process, FILE_TYPE_DYLD);
        if (!is_rebased(process, infos))
            images->notifier = 0;
    }
    if (!dyld)
        return;
    if (!images->notifier)
        images->notifier = find_notifier_symbol(process, dyld);
    if (!lists_address(images, dyld))
        add_image_named_at(process, images, dyld,
                           is_rebased(process, infos) ? infos->dyld_path & process->address_mask : 0,
                           DEFAULT_DYLD_PATH);
}

bool dyld_list_images(const struct dyld_process *process, struct loaded_images *images, struct error *err)
{
    /* A program without dyld has no such structure. */
    struct infos infos = {0};
    *images = (struct loaded_images){0};
    if (process->infos_address && !read_infos(process, &infos, err))
        return false;

    if (infos.count > 0) {
        if (!dyld_read_entries(process, infos.array, infos.count, images, err))
            return false;
        put_program_first(process, images);
    } else {
        uint64_t program = find_header(process, FILE_TYPE_PROGRAM);
        if (program)
            add_image(images, program, process->program_path ? process->program_path : "");
    }
    if (process->infos_address)
        add_dyld(process, &infos, images);
    return true;
}

bool dyld_summarize(const struct dyld_process *process, struct dyld_summary *summary, struct error *err)
{
    struct infos infos;
    *summary = (struct dyld_summary){0};
    if (!read_infos(process, &infos, err))
        return false;
    if (!is_rebased(process, &infos) || infos.count == 0)
        return true;
    summary->has_started = true;
    summary->libsystem_is_ready = infos.libsystem_is_ready;
    summary->has_private_cache = infos.has_private_cache;
    summary->cache_address = infos.cache_address;
    memcpy(summary->cache_uuid, infos.cache_uuid, sizeof summary->cache_uuid);
    return true;
}
