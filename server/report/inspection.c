#include "report/inspection.h"

#include <stdio.h>

#include "base/log.h"

enum {
    DIGEST_BYTES = 4096,
};

static size_t read_memory(void *context, uint64_t address, void *out, size_t len)
{
    struct inspection *inspection = context;
    return inspection->process ? process_read(inspection->process, address, out, len) : 0;
}

static bool is_executable(void *context, uint64_t address)
{
    struct inspection *inspection = context;
    struct region region;
    return inspection->process && target_region(inspection->process->pid, address, &region) &&
           region.start <= address && (region.protection & PROTECT_EXECUTE);
}

/* The first page holds the UUID or build id, so this tells a rebuilt library from the one it replaced. */
static uint64_t digest_header(struct inspection *inspection, uint64_t header)
{
    uint8_t bytes[DIGEST_BYTES];
    size_t size = read_memory(inspection, header, bytes, sizeof bytes);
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
    if (file && has_same_layout(file, loaded))
        return file;
    log_debug("not using %s: %s", whole, file ? "its segments are not the loaded ones" : err.text);
    image_close(file);
    return NULL;
}

static struct image *open_debug_file(const struct image *image, const char *root)
{
    if (image->format != IMAGE_ELF || !image->id_size || image_section_named(image, ".symtab"))
        return NULL;
    struct buf path = {0};
    struct error err;
    buf_printf(&path, "%s/usr/lib/debug/.build-id/%02x/", root, image->id[0]);
    buf_put_hex(&path, image->id + 1, image->id_size - 1);
    buf_put_text(&path, ".debug");
    struct image *debug = image_open_matching(buf_text(&path), image->id, image->id_size, &err);
    buf_free(&path);
    return debug;
}

static void open_module(void *context, struct module *module)
{
    struct inspection *inspection = context;
    struct process *process = inspection->process;
    struct error err;
    struct image *loaded = image_open_memory(&inspection->unwinder.memory, module->header, &err), *file = NULL;
    module->digest = digest_header(inspection, module->header);
    if (!loaded || loaded->cpu != process->arch->cpu) {
        log_debug("cannot use the image %s: %s", module->path, loaded ? "it is for another CPU" : err.text);
        image_close(loaded);
        return;
    }
    char root[TARGET_NAME_MAX], program[TARGET_NAME_MAX];
    target_filesystem_root(process->pid, root);
    if (module->path[0] && module->path[0] != '[')
        file = open_file_of(loaded, module->path[0] == '/' ? root : "", module->path);
    /* Linux keeps a program's file within reach after it is deleted. */
    snprintf(program, sizeof program, "/proc/%d/exe", process->pid);
    if (!file && loaded->format == IMAGE_ELF && module->path[0] == '/')
        file = open_file_of(loaded, "", program);
    if (file)
        image_close(loaded);
    module->image = file ? file : loaded;
    module->symbols = open_debug_file(module->image, root);
}

/* An ELF file's header is the first of its mappings. The loader's own list would miss a static program and the vDSO,
 * and a crash may have destroyed it. */
static void list_mapped_files(struct inspection *inspection, struct modules *found)
{
    struct region region, first = {0};
    bool is_listed = false, is_past_header = false;
    for (uint64_t address = 0; found->list.count < LOADED_IMAGES_MAX &&
                               target_region(inspection->process->pid, address, &region) && region.end > address;
         address = region.end) {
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

static bool list_dyld_images(struct inspection *inspection, struct modules *found)
{
    struct loaded_images images = {0};
    struct error err;
    bool ok = process_list_images(inspection->process, &images, &err);
    if (!ok)
        log_debug("dyld's list of images is not available: %s", err.text);
    VEC_EACH (image, &images.list)
        modules_add(found, module_new(image->path, image->address));
    loaded_images_free(&images);
    return ok;
}

/* For when dyld is editing its list, or a crash has destroyed it. This misses all but the first image in each mapping
 * of the shared cache. */
static void list_mapped_machos(struct inspection *inspection, struct modules *found)
{
    struct region region;
    uint64_t magic;
    for (uint64_t address = 0; found->list.count < LOADED_IMAGES_MAX &&
                               target_region(inspection->process->pid, address, &region) && region.end > address;
         address = region.end)
        if ((region.protection & PROTECT_EXECUTE) &&
            memory_read_le(&inspection->unwinder.memory, region.start, 4, &magic) && (magic | 1) == 0xfeedfacf)
            modules_add(found, module_new(region.name, region.start));
}

static bool is_still_loaded(struct inspection *inspection, const struct module *old, const struct module *found)
{
    return old->header == found->header && !strcmp(old->path, found->path) &&
           (!old->digest || old->digest == digest_header(inspection, old->header));
}

/* Keeps what has been read of the modules that stay. */
static void replace_modules(struct inspection *inspection, struct modules *found)
{
    struct modules *old = &inspection->modules;
    size_t next = 0;
    VEC_EACH (module, &found->list) {
        while (next < old->list.count && old->list.items[next]->header < (*module)->header)
            next++;
        if (next < old->list.count && is_still_loaded(inspection, old->list.items[next], *module)) {
            struct module *unneeded = *module;
            *module = old->list.items[next];
            old->list.items[next++] = unneeded;
        } else {
            (*module)->serial = ++inspection->last_serial;
        }
    }
    modules_clear(old);
    *old = *found;
}

static void refresh(struct inspection *inspection)
{
    struct process *process = inspection->process;
    if (inspection->is_listed && inspection->epoch == process->epoch && process_is_stopped(process))
        return;
    unwinder_forget(&inspection->unwinder);
    inspection->epoch = process->epoch;
    struct modules found = {.open = open_module, .context = inspection};
    if (inspection->unwinder.os == OS_LINUX) {
        list_mapped_files(inspection, &found);
    } else if (!list_dyld_images(inspection, &found)) {
        modules_clear(&found);
        if (inspection->is_listed)
            return;
        list_mapped_machos(inspection, &found);
    }
    replace_modules(inspection, &found);
    inspection->is_listed = true;
}

struct inspection *inspection_new(struct process *process)
{
    struct inspection *inspection = xcalloc(1, sizeof *inspection);
    inspection->process = process;
    inspection->unwinder = (struct unwinder){.cpu = process->arch->cpu,
                                             .os = target_host()->os,
                                             .address_mask = process->info.address_mask,
                                             .memory = {read_memory, inspection},
                                             .modules = &inspection->modules,
                                             .is_executable = is_executable};
    refresh(inspection);
    return inspection;
}

void inspection_free(struct inspection *inspection)
{
    unwinder_free(&inspection->unwinder);
    modules_clear(&inspection->modules);
    free(inspection);
}

static void release(void *inspection)
{
    inspection_free(inspection);
}

struct inspection *inspection_of(struct process *process)
{
    struct inspection *inspection = process_kept(process, release);
    if (inspection)
        refresh(inspection);
    else
        process_keep(process, release, inspection = inspection_new(process));
    return inspection;
}

void inspection_leave_process(struct inspection *inspection)
{
    size_t count;
    VEC_EACH (module, &inspection->modules.list) {
        if ((*module)->image && (*module)->image->in_memory)
            image_symbols((*module)->image, &count);
        (*module)->is_opened = true;
    }
    inspection->process = NULL;
}

bool inspection_begin_quick_walk(struct inspection *inspection, struct thread *thread, struct walk *walk,
                                 struct error *err)
{
    bool ok = inspection_begin_walk(inspection, thread, walk, err);
    walk->trusts_tables = true;
    return ok;
}

bool inspection_begin_walk(struct inspection *inspection, struct thread *thread, struct walk *walk, struct error *err)
{
    const union general_regs *general = thread_general(thread, err);
    struct frame frame;
    if (!general)
        return false;
    frame_from_registers(inspection->unwinder.cpu, general, NULL, &frame);
    walk_begin(walk, &inspection->unwinder, &frame);
    return true;
}

uint64_t inspection_symbol_in(struct inspection *inspection, struct module *module, const char *name, uint64_t *size)
{
    if (!modules_open(&inspection->modules, module))
        return 0;
    const struct image_symbol *symbol = image_symbol_named(module->image, name);
    if (!symbol && module->symbols)
        symbol = image_symbol_named(module->symbols, name);
    if (symbol && size)
        *size = symbol->size;
    return symbol ? symbol->address + module->slide + symbol->is_thumb : 0;
}

static bool is_program(const struct process *process, const struct module *module)
{
    return !strcmp(path_basename(module->path), path_basename(process->info.path));
}

bool process_find_symbol(struct process *process, const char *name, uint64_t *address, uint64_t *size,
                         struct error *err)
{
    struct inspection *inspection = inspection_of(process);
    for (int pass = 0; pass < 2; pass++) {
        VEC_EACH (module, &inspection->modules.list) {
            bool was_opened = (*module)->is_opened;
            if (is_program(process, *module) != (pass == 0))
                continue;
            if ((*address = inspection_symbol_in(inspection, *module, name, size)))
                return true;
            if (!was_opened) /* there may be more modules than we may have descriptors */
                module_close(*module);
        }
    }
    return fail(err, ERROR_NOT_FOUND, "no loaded image has a symbol named %s", name);
}
