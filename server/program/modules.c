/* Which images a program has loaded, and the files that they came from. */
#include <stdio.h>

#include "base/log.h"
#include "program/program.h"

enum {
    DIGEST_BYTES = 4096,
};

static bool next_readable_region(const void *program, uint64_t address, uint64_t *start, uint64_t *end)
{
    struct region region;
    for (; program_region(program, address, &region); address = region.end) {
        if (region.protection & PROTECT_READ) {
            *start = region.start;
            *end = region.end;
            return true;
        }
    }
    return false;
}

struct dyld_process program_dyld(const struct program *program)
{
    return (struct dyld_process){.arch = program->arch,
                                 .memory = program->memory,
                                 .infos_address = program->source->image_list_address(program->pid),
                                 .address_mask = program->info->address_mask,
                                 .program_path = program->info->path,
                                 .next_region = next_readable_region,
                                 .context = program};
}

bool program_ask_loader(const struct program *program, struct loaded_images *images, struct error *err)
{
    *images = (struct loaded_images){0};
    if (program->os == OS_DARWIN) {
        struct dyld_process dyld = program_dyld(program);
        return dyld_list_images(&dyld, images, err);
    }
    struct buf auxv = {0};
    program_auxv(program, &auxv);
    bool listed = svr4_list_images(program->arch, &program->memory, cursor_over(auxv.data, auxv.len), images, err);
    buf_free(&auxv);
    return listed;
}

/* The first page holds the UUID or build id, so this tells a rebuilt library from the one it replaced. */
static uint64_t digest_header(struct program *program, uint64_t header)
{
    uint8_t bytes[DIGEST_BYTES];
    size_t size = program_read(program, header, bytes, sizeof bytes);
    uint64_t digest = 1;
    for (size_t i = 0; i + 8 <= size; i += 8)
        digest = (digest << 5 ^ digest >> 59 ^ load_u64(bytes + i)) * UINT64_C(0x9e3779b97f4a7c15);
    return digest | 1;
}

static bool has_same_layout(const struct image *a, const struct image *b)
{
    bool same = a->cpu == b->cpu && a->entry == b->entry && a->segment_count == b->segment_count;
    for (size_t i = 0; same && i < a->segment_count; i++)
        same = a->segments[i].address == b->segments[i].address && a->segments[i].size == b->segments[i].size;
    return same;
}

/* A file has more symbols than memory does, but it may have been replaced since it was loaded. */
static struct image *open_file_of(const struct image *loaded, const char *root, const char *path)
{
    char whole[TARGET_NAME_MAX + TARGET_PATH_MAX];
    struct error err;
    snprintf(whole, sizeof whole, "%s%s", root, path);
    struct image *file = image_open_matching(whole, loaded->id, loaded->id_size, &err);
    if (file && !has_same_layout(file, loaded))
        error_set(&err, ERROR_NOT_FOUND, "its segments are not the loaded ones");
    else if (file && image_check_decrypted(file, &err))
        return file;
    log_debug("not using %s: %s", whole, err.text);
    image_close(file);
    return NULL;
}

struct image *program_open_file(const struct program *program, const struct image *loaded, const char *path)
{
    char root[TARGET_NAME_MAX];
    if (path[0] != '/')
        return path[0] && path[0] != '[' ? open_file_of(loaded, "", path) : NULL;
    program->source->filesystem_root(program->pid, root);
    struct image *file = open_file_of(loaded, root, path);
    return file || !program->info->file_link[0] ? file : open_file_of(loaded, "", program->info->file_link);
}

static void open_module(void *context, struct module *module)
{
    struct program *program = context;
    struct error err;
    struct image *loaded = image_open_memory(&program->memory, module->header, &err);
    module->digest = digest_header(program, module->header);
    if (!loaded || loaded->cpu != program->arch->cpu) {
        log_debug("cannot use the image %s: %s", module->path, loaded ? "it is for another CPU" : err.text);
        image_close(loaded);
        return;
    }
    char root[TARGET_NAME_MAX];
    struct image *file = program_open_file(program, loaded, module->path);
    if (file)
        image_close(loaded);
    module->image = file ? file : loaded;
    program->source->filesystem_root(program->pid, root);
    module->root = xstrdup(root);
}

/* An ELF file's header is the first of its mappings. The loader's own list would miss a static program and the vDSO,
 * and a crash may have destroyed it. */
static void list_mapped_files(struct program *program, struct modules *found)
{
    struct region region, first = {0};
    bool is_listed = false, is_past_header = false;
    PROGRAM_EACH_REGION (program, &region) {
        if (found->list.count == LOADED_IMAGES_MAX)
            break;
        if (region.name[0] != '/' && strcmp(region.name, "[vdso]") != 0)
            continue;
        bool is_same_file = !strcmp(region.name, first.name);
        if (!region.file_offset && (!is_same_file || is_past_header)) {
            first = region;
            is_same_file = true;
            is_listed = false;
        }
        is_past_header = region.file_offset || !is_same_file;
        if (is_same_file && !is_listed && (region.protection & PROTECT_EXECUTE)) {
            modules_add(found, module_new(first.name, first.start));
            is_listed = true;
        }
    }
}

static bool list_dyld_images(struct program *program, struct modules *found)
{
    struct loaded_images images = {0};
    struct error err;
    bool ok = program_ask_loader(program, &images, &err);
    if (!ok)
        log_debug("dyld's list of images is not available: %s", err.text);
    VEC_EACH (image, &images.list)
        modules_add(found, module_new(image->path, image->address));
    loaded_images_free(&images);
    return ok;
}

/* For when dyld is editing its list, or a crash has destroyed it. This misses all but the first image in each mapping
 * of the shared cache. */
static void list_mapped_machos(struct program *program, struct modules *found)
{
    struct region region;
    uint64_t magic;
    PROGRAM_EACH_REGION (program, &region)
        if (found->list.count < LOADED_IMAGES_MAX && (region.protection & PROTECT_EXECUTE) &&
            memory_read_le(&program->memory, region.start, 4, &magic) && (magic | 1) == MACHO_MAGIC_64)
            modules_add(found, module_new(region.name, region.start));
}

static bool is_still_loaded(struct program *program, const struct module *old, const struct module *found)
{
    return old->header == found->header && !strcmp(old->path, found->path) &&
           (!old->digest || old->digest == digest_header(program, old->header));
}

/* Keeps what has been read of the modules that stay. */
static void replace_modules(struct program *program, struct modules *found)
{
    struct modules *old = &program->modules;
    size_t next = 0;
    VEC_EACH (module, &found->list) {
        while (next < old->list.count && old->list.items[next]->header < (*module)->header)
            next++;
        if (next < old->list.count && is_still_loaded(program, old->list.items[next], *module)) {
            struct module *unneeded = *module;
            *module = old->list.items[next];
            old->list.items[next++] = unneeded;
        } else {
            (*module)->serial = ++program->last_serial;
        }
    }
    modules_clear(old);
    *old = *found;
}

struct modules *program_modules(struct program *program)
{
    uint64_t version = program->source->version(program->memory.context);
    if (program->is_listed && version && version == program->listed_version)
        return &program->modules;
    unwinder_forget(&program->unwinder);
    program->listed_version = version;
    struct modules found = {.open = open_module, .context = program};
    if (program->os == OS_LINUX) {
        list_mapped_files(program, &found);
    } else if (!list_dyld_images(program, &found)) {
        modules_clear(&found);
        if (program->is_listed)
            return &program->modules;
        list_mapped_machos(program, &found);
    }
    replace_modules(program, &found);
    program->is_listed = true;
    return &program->modules;
}

bool program_find_symbol(struct program *program, const char *name, uint64_t *address, uint64_t *size,
                         struct error *err)
{
    struct modules *modules = program_modules(program);
    for (int pass = 0; pass < 2; pass++) {
        VEC_EACH (module, &modules->list) {
            bool was_opened = (*module)->is_opened;
            bool is_executable = !strcmp(path_basename((*module)->path), path_basename(program->info->path));
            if (is_executable != (pass == 0))
                continue;
            if ((*address = modules_symbol_in(modules, *module, name, size)))
                return true;
            if (!was_opened) /* there may be more modules than we may have descriptors */
                module_close(*module);
        }
    }
    return fail(err, ERROR_NOT_FOUND, "no loaded image has a symbol named %s", name);
}
