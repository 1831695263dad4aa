#include "loader.h"

#include "../guest/loader_calls.h"
#include "shared_cache.h"

#include <stdarg.h>

#define DYLD_PATH "/usr/lib/dyld"
#define LIBSYSTEM_PATH "/usr/lib/libSystem.B.dylib"

enum {
    PROGRAM,
    NO_IMAGE = -1,
    CACHE_SIZE = 1 << 20,
    STRINGS_SIZE = 1 << 16
};
enum {
    INIT_POINTERS = 9,
    THREAD_DATA = 0x11,
    THREAD_ZEROS = 0x12,
    INIT_OFFSETS = 0x16
};

struct image {
    struct macho *macho; /* NULL once it is unmapped */
    char *path;
    uint64_t slide, guest_path;
    int *dependencies; /* one for each of its libraries */
    unsigned users;
    bool announced;
};

struct thread_block {
    uint64_t owner, address, size; /* the owner is a thread's TLS base, which fork keeps */
    int image;
};

struct loader {
    struct image *images; /* an index stays good for ever */
    int image_count;
    struct macho *dyld;
    uint64_t dyld_slide, cached_dyld_slide, cache_next;
    struct range strings; /* room left for paths */
    uint64_t *initializers;
    size_t initializer_count, initializers_run;
    struct thread_block *blocks;
    size_t block_count;
    char error[512];
};

PRINTF_LIKE(2) static bool refuse(struct loader *loader, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!loader->error[0])
        vsnprintf(loader->error, sizeof loader->error, format, arguments);
    va_end(arguments);
    return false;
}

static uint64_t header_of(const struct image *image)
{
    return image->macho->base + image->slide;
}

static int add_image(struct loader *loader, struct macho *macho, const char *path, uint64_t slide)
{
    loader->images = reallocate(loader->images, (size_t)(loader->image_count + 1) * sizeof *loader->images);
    struct image *image = &loader->images[loader->image_count];
    *image = (struct image){.macho = macho, .path = copy_text(path), .slide = slide, .users = 1};
    image->dependencies = allocate(macho->library_count * sizeof *image->dependencies);
    for (unsigned i = 0; i < macho->library_count; i++)
        image->dependencies[i] = NO_IMAGE;
    return loader->image_count++;
}

static void drop_image(struct image *image)
{
    if (image->macho)
        macho_release(image->macho);
    free(image->path);
    free(image->dependencies);
    *image = (struct image){0};
}

static bool map_anywhere(struct task *task, const struct macho *macho, const char *path, uint64_t *slide)
{
    uint64_t start = vm_find_space(&task->map, 0, macho->end - macho->base);
    *slide = start - macho->base;
    return start && macho_map(macho, &task->map, *slide, path);
}

static void map_into_cache(struct task *task, const struct macho *macho, const char *path, uint64_t *slide)
{
    uint32_t flags = macho->flags | MH_DYLIB_IN_CACHE;
    *slide = task->loader->cache_next - macho->base;
    task->loader->cache_next += macho->end - macho->base;
    if (task->loader->cache_next > task->map.shared_cache.end || !macho_map(macho, &task->map, *slide, path))
        panic("%s does not fit in the shared cache", path);
    vm_store(&task->map, macho->base + *slide + 24, &flags, sizeof flags);
}

static uint64_t dyld_symbol(const struct loader *loader, const char *name)
{
    uint64_t address;
    if (!macho_find_symbol(loader->dyld, name, &address))
        panic("the stand-in dyld lacks %s", name);
    return address;
}

/* load_dylinker and note_all_image_info_section; vm_shared_region_enter reserves the cache's range. */
int loader_start(struct task *task, struct macho *program, const char *path, uint64_t slide, uint64_t *entry)
{
    const struct machine *machine = task->machine;
    struct loader *loader = task->loader = allocate(sizeof *loader);
    add_image(loader, program, path, slide);
    int error = macho_open_built_in(BUILT_IN_DYLD, machine, &loader->dyld);
    if (error)
        return error;

    uint64_t cache = machine->shared_cache + (settings.seed % 64 + 1) * 0x4000;
    task->map.lowest_free = program->base + slide;
    task->map.shared_cache = (struct range){cache, cache + (shared_cache_setting() ? FULL_CACHE_SIZE : CACHE_SIZE)};
    if (!macho_map(program, &task->map, slide, path) ||
        !map_anywhere(task, loader->dyld, DYLD_PATH, &loader->dyld_slide))
        return EBADMACHO;
    for (unsigned i = 0; i < loader->dyld->section_count; i++) {
        const struct section *section = &loader->dyld->sections[i];
        if (!strcmp(section->name, "__all_image_info"))
            task->dyld_info = (struct range){section->address + loader->dyld_slide,
                                             section->address + loader->dyld_slide + section->size};
    }
    *entry = dyld_symbol(loader, "__dyld_start") + loader->dyld_slide;
    return 0;
}

static void *copy_bytes(const void *bytes, size_t size)
{
    return size ? memcpy(allocate(size), bytes, size) : NULL;
}

struct loader *loader_copy(const struct loader *loader)
{
    struct loader *copy = copy_bytes(loader, sizeof *loader);
    copy->dyld->references++;
    copy->initializers = copy_bytes(loader->initializers, loader->initializer_count * sizeof *loader->initializers);
    copy->blocks = copy_bytes(loader->blocks, loader->block_count * sizeof *loader->blocks);
    copy->images = copy_bytes(loader->images, (size_t)loader->image_count * sizeof *loader->images);
    for (struct image *image = copy->images; image < copy->images + copy->image_count; image++) {
        if (!image->macho)
            continue;
        image->macho->references++;
        image->path = copy_text(image->path);
        image->dependencies = copy_bytes(image->dependencies, image->macho->library_count * sizeof(int));
    }
    return copy;
}

void loader_destroy(struct loader *loader)
{
    if (!loader)
        return;
    for (int i = 0; i < loader->image_count; i++)
        drop_image(&loader->images[i]);
    if (loader->dyld)
        macho_release(loader->dyld);
    free(loader->images);
    free(loader->initializers);
    free(loader->blocks);
    free(loader);
}

static bool find_in(const struct loader *loader, int index, const char *name, uint64_t *address)
{
    const struct image *image = index == NO_IMAGE ? NULL : &loader->images[index];
    if (!image || !image->users || !macho_find_symbol(image->macho, name, address))
        return false;
    *address += image->slide;
    return true;
}

static bool find_anywhere(const struct loader *loader, const char *name, uint64_t *address)
{
    for (int i = 0; i < loader->image_count; i++)
        if (find_in(loader, i, name, address))
            return true;
    return false;
}

struct binding {
    struct loader *loader;
    int image;
};

/* What the stand-in libSystem lacks is an error only when it is called, so that real libraries load. */
static bool resolve(void *context, int ordinal, const char *name, bool weak, uint64_t *address)
{
    const struct binding *binding = context;
    struct loader *loader = binding->loader;
    const struct image *image = &loader->images[binding->image];
    if (ordinal > (int)image->macho->library_count)
        return false;
    int library = ordinal > 0 ? image->dependencies[ordinal - 1] : ordinal == 0 ? binding->image : PROGRAM;
    if (ordinal < -1 ? find_anywhere(loader, name, address) : find_in(loader, library, name, address))
        return true;
    *address = 0;
    if (weak || !strcmp(name, "dyld_stub_binder") || find_in(loader, library, "___missing_symbol", address))
        return true;
    return refuse(loader, "Symbol not found: %s, referenced from %s", name, image->path);
}

static void queue_initializers(struct task *task, const struct image *image)
{
    struct loader *loader = task->loader;
    for (unsigned i = 0; i < image->macho->section_count; i++) {
        const struct section *section = &image->macho->sections[i];
        unsigned size = section->type == INIT_OFFSETS ? 4 : task->machine->word;
        uint64_t value = 0;
        if (section->type != INIT_POINTERS && section->type != INIT_OFFSETS)
            continue;
        for (uint64_t at = 0;
             at < section->size && copyin(&task->map, section->address + image->slide + at, &value, size); at += size) {
            loader->initializers = reallocate(loader->initializers, (loader->initializer_count + 1) * sizeof value);
            loader->initializers[loader->initializer_count++] =
                value + (section->type == INIT_OFFSETS ? header_of(image) : 0);
        }
    }
}

static int load_library(struct task *task, int user, const char *name);

static bool link_image(struct task *task, int index)
{
    struct loader *loader = task->loader;
    const struct macho *macho = loader->images[index].macho;
    for (unsigned i = 0; i < macho->library_count; i++) {
        int library = load_library(task, index, macho->libraries[i].name);
        loader->images[index].dependencies[i] = library;
        if (library == NO_IMAGE && !macho->libraries[i].weak)
            return false;
        loader->error[0] = '\0';
    }
    const struct image *image = &loader->images[index];
    if (!macho_fix_up(macho, &task->map, image->slide, &(struct binder){resolve, &(struct binding){loader, index}}))
        return refuse(loader, "%s has malformed fixups", image->path);
    queue_initializers(task, image);
    return true;
}

/* Expands @executable_path and @loader_path. False unless the file exists. */
static bool locate(const struct task *task, int user, const char *name, char found[PATH_MAX])
{
    char expanded[PATH_MAX], absolute[PATH_MAX];
    const char *rest = name + strcspn(name, "/");
    const char *beside = task->loader->images[strncmp(name, "@loader_path", 12) ? PROGRAM : user].path;
    if (name[0] == '@') {
        if (snprintf(expanded, sizeof expanded, "%.*s%s", (int)(strrchr(beside, '/') - beside), beside, rest) >=
            PATH_MAX)
            return false;
        name = expanded;
    }
    return proc_path(task->proc, name, absolute) && realpath(absolute, found);
}

static bool search(const struct task *task, int user, const char *name, char found[PATH_MAX])
{
    bool by_run_path = !strncmp(name, "@rpath/", 7);
    if (!by_run_path && locate(task, user, name, found))
        return true;
    if (!by_run_path && strchr(name, '/'))
        return false;
    const int owners[] = {user, PROGRAM};
    for (size_t i = 0; i < COUNT(owners); i++) {
        const struct macho *macho = task->loader->images[owners[i]].macho;
        for (unsigned j = 0; j < macho->search_path_count; j++) {
            char candidate[PATH_MAX];
            snprintf(candidate, sizeof candidate, "%s/%s", macho->search_paths[j], name + (by_run_path ? 7 : 0));
            if (locate(task, owners[i], candidate, found))
                return true;
        }
    }
    return false;
}

static void release(struct loader *loader, int index)
{
    struct image *image = index == NO_IMAGE ? NULL : &loader->images[index];
    if (!image || !image->users || --image->users)
        return;
    for (unsigned i = 0; i < image->macho->library_count; i++)
        release(loader, image->dependencies[i]);
}

static int load_library(struct task *task, int user, const char *name)
{
    struct loader *loader = task->loader;
    char path[PATH_MAX] = LIBSYSTEM_PATH;
    bool system = !strncmp(name, "/usr/lib/libSystem.", 19);
    bool exists = system || search(task, user, name, path); /* The shared cache's libraries have no files. */
    for (int i = 0; i < loader->image_count; i++) {
        if (loader->images[i].users && !strcmp(loader->images[i].path, exists ? path : name)) {
            loader->images[i].users++;
            return i;
        }
    }
    if (!exists) {
        refuse(loader, "Library not loaded: %s: no such file", name);
        return NO_IMAGE;
    }

    struct macho *macho;
    uint64_t slide;
    int error = system ? macho_open_built_in(BUILT_IN_LIBSYSTEM, task->machine, &macho)
                       : macho_open(path, task->machine, true, &macho);
    if (error) {
        refuse(loader, "Library not loaded: %s: %s", name, strerror(error));
        return NO_IMAGE;
    }
    if (system) {
        map_into_cache(task, macho, path, &slide);
    } else if ((macho->type != MH_DYLIB && macho->type != MH_BUNDLE) || !map_anywhere(task, macho, path, &slide)) {
        macho_release(macho);
        refuse(loader, "Library not loaded: %s: it cannot be mapped as a library", name);
        return NO_IMAGE;
    }
    int index = add_image(loader, macho, path, slide);
    if (link_image(task, index))
        return index;
    release(loader, index);
    return NO_IMAGE;
}

static bool put_words(struct task *task, uint64_t address, const uint64_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!copyout(&task->map, address + i * task->machine->word, &words[i], task->machine->word))
            return false;
    return true;
}

static void rebase_dyld(struct task *task, uint64_t slide)
{
    if (!macho_fix_up(task->loader->dyld, &task->map, slide,
                      &(struct binder){resolve, &(struct binding){task->loader, PROGRAM}}))
        panic("the stand-in dyld cannot be rebased: %s", task->loader->error);
}

static void take_cached_image(void *context, struct macho *macho, const char *path, uint64_t slide)
{
    struct loader *loader = context;
    if (macho->type == MH_DYLINKER) {
        loader->cached_dyld_slide = slide;
        macho_release(macho);
    } else {
        add_image(loader, macho, path, slide);
    }
}

/* A header and dyld. libSystem is added if it is wanted. */
static uint8_t *map_small_cache(struct task *task, bool with_dyld)
{
    struct loader *loader = task->loader;
    struct region *region = vm_enter(&task->map, task->map.shared_cache.start, task->map.page, VM_PROT_READ, 0);
    if (!region)
        return NULL;
    uint8_t *header = region->object->bytes;
    snprintf((char *)header, 16, "dyld_v1%8s", task->machine->name);
    loader->cache_next = region->end;
    if (with_dyld)
        map_into_cache(task, loader->dyld, DYLD_PATH, &loader->cached_dyld_slide);
    return header;
}

static bool map_cache(struct task *task, uint64_t result)
{
    struct loader *loader = task->loader;
    bool moves = !settings.dyld_stays && task->machine != &machine_armv7;
    uint8_t *header = shared_cache_setting() ? shared_cache_build(&task->map, task->machine, take_cached_image, loader)
                                             : map_small_cache(task, moves);
    if (!header)
        return false;
    memcpy(header + CACHE_UUID_OFFSET, &(uint64_t[]){scramble(1), scramble((uint64_t)task->machine->type)}, 16);

    uint64_t base = task->map.shared_cache.start, slide = loader->cached_dyld_slide;
    if (moves)
        rebase_dyld(task, slide);
    uint64_t words[CACHE_WORDS] = {
        [CACHE_BASE] = base,
        [CACHE_SLIDE] = base - task->machine->shared_cache,
        [CACHE_DYLD] = loader->dyld->base + slide,
        [CACHE_INFOS] = dyld_symbol(loader, "_dyld_all_image_infos") + slide,
        [CACHE_START] = dyld_symbol(loader, "__dyld_start") + slide,
    };
    return put_words(task, result, words, COUNT(words)) && moves;
}

static uint64_t put_text(struct task *task, const char *text)
{
    struct range *room = &task->loader->strings;
    size_t size = strlen(text) + 1;
    if (room->end - room->start < size) {
        room->start = vm_allocate_anywhere(&task->map, STRINGS_SIZE, VM_MEMORY_DYLD);
        room->end = room->start + STRINGS_SIZE;
    }
    copyout(&task->map, room->start, text, size);
    room->start += size;
    return room->start - size;
}

/* The next image whose arrival, or departure, the guest has yet to announce. */
static bool next_change(struct task *task, bool added, uint64_t result)
{
    const struct loader *loader = task->loader;
    for (struct image *image = loader->images; image < loader->images + loader->image_count; image++) {
        if (!image->macho || (image->users > 0) != added || image->announced == added)
            continue;
        image->announced = added;
        if (added)
            image->guest_path = put_text(task, image->path);
        return put_words(task, result, (uint64_t[]){header_of(image), image->guest_path, 0}, 3);
    }
    return false;
}

static void unmap_removed(struct task *task)
{
    const struct loader *loader = task->loader;
    for (struct image *image = loader->images; image < loader->images + loader->image_count; image++) {
        if (image->macho && !image->users) {
            vm_remove(&task->map, header_of(image), image->macho->end - image->macho->base);
            drop_image(image);
        }
    }
}

static int image_holding(const struct loader *loader, uint64_t address)
{
    for (int i = 0; i < loader->image_count; i++) {
        const struct image *image = &loader->images[i];
        if (image->users && address >= header_of(image) && address < image->macho->end + image->slide)
            return i;
    }
    return NO_IMAGE;
}

static uint64_t open_library(struct task *task, uint64_t guest_name)
{
    struct loader *loader = task->loader;
    char name[PATH_MAX];
    size_t queued = loader->initializer_count;
    loader->error[0] = '\0';
    int index = copyin_text(&task->map, guest_name, name, sizeof name) ? load_library(task, PROGRAM, name) : NO_IMAGE;
    if (index != NO_IMAGE)
        return header_of(&loader->images[index]);
    loader->initializer_count = queued;
    unmap_removed(task);
    return 0;
}

static uint64_t look_up(struct task *task, uint64_t header, uint64_t guest_name)
{
    char name[1024] = "_";
    uint64_t address = 0;
    struct loader *loader = task->loader;
    if (!copyin_text(&task->map, guest_name, name + 1, sizeof name - 1))
        return 0;
    if (header ? find_in(loader, image_holding(loader, header), name, &address) : find_anywhere(loader, name, &address))
        return address;
    return refuse(loader, "symbol not found: %s", name + 1);
}

static uint64_t take_error(struct task *task, uint64_t buffer, uint64_t size)
{
    char *error = task->loader->error;
    uint64_t length = MIN(strlen(error), size - 1);
    error[length] = '\0';
    copyout(&task->map, buffer, error, length + 1);
    error[0] = '\0';
    return length;
}

/* All of a full cache's libraries are loaded with it. */
static uint64_t link_program(struct task *task)
{
    struct loader *loader = task->loader;
    for (int i = PROGRAM + 1, count = loader->image_count; i < count; i++)
        if (!link_image(task, i))
            return 0;
    return link_image(task, PROGRAM) ? header_of(&loader->images[PROGRAM]) + loader->images[PROGRAM].macho->entry : 0;
}

uint64_t loader_call(struct thread *thread, unsigned request, uint64_t first, uint64_t second)
{
    struct task *task = thread->task;
    struct loader *loader = task->loader;
    switch (request) {
    case LOADER_REBASE_SELF:
        rebase_dyld(task, loader->dyld_slide);
        break;
    case LOADER_ALLOCATE:
        return vm_allocate_anywhere(&task->map, first, VM_MEMORY_DYLD);
    case LOADER_MAP_CACHE:
        return map_cache(task, first);
    case LOADER_SET_INFO:
        task->dyld_info = (struct range){first, first + task->dyld_info.end - task->dyld_info.start};
        break;
    case LOADER_UNMAP_OLD_DYLD:
        vm_remove(&task->map, loader->dyld->base + loader->dyld_slide, loader->dyld->end - loader->dyld->base);
        break;
    case LOADER_LINK_PROGRAM:
        return link_program(task);
    case LOADER_OPEN:
        return open_library(task, first);
    case LOADER_CLOSE:
        if (image_holding(loader, first) != PROGRAM)
            release(loader, image_holding(loader, first));
        break;
    case LOADER_SYMBOL:
        return look_up(task, first, second);
    case LOADER_NEXT_ADDED:
    case LOADER_NEXT_REMOVED:
        return next_change(task, request == LOADER_NEXT_ADDED, first);
    case LOADER_UNMAP_REMOVED:
        unmap_removed(task);
        break;
    case LOADER_NEXT_INITIALIZER:
        return loader->initializers_run < loader->initializer_count ? loader->initializers[loader->initializers_run++]
                                                                    : 0;
    case LOADER_ERROR:
        return take_error(task, first, second);
    }
    return 0;
}

/* A thread's copy of an image's __thread_data and __thread_bss. */
static struct thread_block make_thread_block(struct thread *thread, int index)
{
    struct vm_map *map = &thread->task->map;
    const struct image *image = &thread->task->loader->images[index];
    struct range template = {UINT64_MAX, 0};
    for (unsigned i = 0; i < image->macho->section_count; i++) {
        const struct section *section = &image->macho->sections[i];
        if (section->type == THREAD_DATA || section->type == THREAD_ZEROS)
            template = (struct range){MIN(template.start, section->address),
                                      MAX(template.end, section->address + section->size)};
    }
    uint64_t size = template.end ? template.end - template.start : 1;
    struct thread_block block = {thread->registers.tls, vm_allocate_anywhere(map, size, VM_MEMORY_MALLOC),
                                 ROUND_UP(size, map->page), index};
    if (block.address)
        copyin(map, template.start + image->slide, vm_find(map, block.address)->object->bytes, size);
    return block;
}

/* A descriptor is three words: the function to call, a key, and the variable's offset. */
uint64_t loader_thread_local(struct thread *thread, uint64_t descriptor)
{
    struct loader *loader = thread->task->loader;
    unsigned word = thread->task->machine->word;
    int image = image_holding(loader, descriptor);
    uint64_t offset = 0;
    if (image == NO_IMAGE || !copyin(&thread->task->map, descriptor + 2 * word, &offset, word))
        return 0;
    size_t i = 0;
    while (i < loader->block_count &&
           (loader->blocks[i].owner != thread->registers.tls || loader->blocks[i].image != image))
        i++;
    if (i == loader->block_count) {
        loader->blocks = reallocate(loader->blocks, ++loader->block_count * sizeof *loader->blocks);
        loader->blocks[i] = make_thread_block(thread, image);
    }
    return loader->blocks[i].address + offset;
}

void loader_thread_ended(struct thread *thread)
{
    struct loader *loader = thread->task->loader;
    for (size_t i = loader->block_count; i--;) {
        if (loader->blocks[i].owner == thread->registers.tls) {
            vm_remove(&thread->task->map, loader->blocks[i].address, loader->blocks[i].size);
            loader->blocks[i] = loader->blocks[--loader->block_count];
        }
    }
}
