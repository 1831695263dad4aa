/* The half of the stand-in dyld that a debugger watches, after dyld/dyldMain.cpp and ExternallyViewableState.cpp. */
#include "dyld_interface.h"
#include "loader_calls.h"

#include <stdbool.h>
#include <stdint.h>

enum mode {
    ADDED,
    REMOVED,
    CHANGED,
    DYLD_MOVED
};
enum {
    MAX_IMAGES = 4096,
    SIGABRT = 6
};

struct image_info {
    const void *header;
    const char *path;
    uintptr_t modified;
};

/* Version 17 of mach-o/dyld_images.h. */
struct all_image_infos {
    uint32_t version, count;
    struct image_info *volatile images;
    void (*notification)(enum mode mode, uint32_t count, const struct image_info *images);
    bool detached_from_cache, libsystem_initialized;
    const void *dyld_header;
    uintptr_t jit_info;
    const char *dyld_version, *error_message;
    uintptr_t termination_flags, symbolication_page, system_order, uuid_count, uuids;
    const struct all_image_infos *self;
    uintptr_t initial_count, error_details[4], cache_slide;
    uint8_t cache_uuid[16];
    uintptr_t cache_base;
    _Alignas(8) uint64_t change_time;
    const char *dyld_path;
    uint32_t notify_ports[8];
    uintptr_t reserved[17];
};

struct kernel_arguments {
    const void *header;
    uintptr_t argc;
    char *argv[];
};

extern const uint32_t __dso_handle[] __attribute__((visibility("hidden")));
uintptr_t loader(enum loader_request request, uintptr_t first, uintptr_t second);
_Noreturn void restart(struct kernel_arguments *stack, uintptr_t entry);
_Noreturn void raw_exit(int status);
void raw_write(int fd, const void *bytes, size_t size);
int raw_getpid(void);
void raw_kill(int pid, int signal);

__attribute__((noinline)) void lldb_image_notifier(enum mode mode, uint32_t count, const struct image_info *images)
{
    __asm__ volatile("" : : "r"(mode), "r"(count), "r"(images) : "memory");
}

__attribute__((section("__DATA,__all_image_info"))) struct all_image_infos dyld_all_image_infos = {
    .version = 17,
    .notification = lldb_image_notifier,
    .dyld_header = __dso_handle,
    .dyld_version = "1378",
    .self = &dyld_all_image_infos,
    .dyld_path = "/usr/lib/dyld",
};
static struct all_image_infos *const infos = &dyld_all_image_infos;
static struct kernel_arguments *arguments;

/* The list is null while it is edited. */
static struct image_info *begin_edit(void)
{
    struct image_info *images = infos->images;
    infos->images = NULL;
    return images;
}

static void end_edit(struct image_info *images, uint32_t count)
{
    infos->count = count;
    infos->change_time++;
    __asm__ volatile("" : : : "memory");
    infos->images = images;
}

static void add_images(struct image_info *images, bool notify)
{
    uint32_t before = infos->count, count = before;
    while (count < MAX_IMAGES && loader(LOADER_NEXT_ADDED, (uintptr_t)&images[count], 0))
        count++;
    end_edit(images, count);
    if (notify && count > before)
        infos->notification(ADDED, count - before, images + before);
}

static void remove_image(const struct image_info *removed)
{
    struct image_info *images = begin_edit();
    uint32_t kept = 0;
    for (uint32_t i = 0; i < infos->count; i++)
        if (images[i].header != removed->header)
            images[kept++] = images[i];
    end_edit(images, kept);
    infos->notification(REMOVED, 1, removed);
}

static char **environment(void)
{
    return arguments->argv + arguments->argc + 1;
}

static void run_initializers(void)
{
    for (uintptr_t function; (function = loader(LOADER_NEXT_INITIALIZER, 0, 0));)
        ((void (*)(int, char **, char **))function)((int)arguments->argc, arguments->argv, environment());
}

static void *dyld_open(const char *path)
{
    uintptr_t header = loader(LOADER_OPEN, (uintptr_t)path, 0);
    add_images(begin_edit(), true);
    run_initializers();
    return (void *)header;
}

static void *dyld_symbol(void *header, const char *name)
{
    return (void *)loader(LOADER_SYMBOL, (uintptr_t)header, (uintptr_t)name);
}

static void dyld_close(void *header)
{
    struct image_info removed;
    loader(LOADER_CLOSE, (uintptr_t)header, 0);
    while (loader(LOADER_NEXT_REMOVED, (uintptr_t)&removed, 0))
        remove_image(&removed);
    loader(LOADER_UNMAP_REMOVED, 0, 0);
}

static size_t dyld_error(char *buffer, size_t size)
{
    return loader(LOADER_ERROR, (uintptr_t)buffer, size);
}

static _Noreturn void halt(void)
{
    char text[512];
    size_t length = dyld_error(text, sizeof text);
    text[length] = '\n';
    raw_write(2, "dyld: ", 6);
    raw_write(2, text, length + 1);
    raw_kill(raw_getpid(), SIGABRT);
    raw_exit(1);
}

static void describe_cache(struct all_image_infos *to, const uintptr_t *cache)
{
    to->cache_base = cache[CACHE_BASE];
    to->cache_slide = cache[CACHE_SLIDE];
    __builtin_memcpy(to->cache_uuid, (const uint8_t *)cache[CACHE_BASE] + CACHE_UUID_OFFSET, sizeof to->cache_uuid);
}

/* prepareInCacheDyldAllImageInfos and handleDyldInCache */
static _Noreturn void move_into_cache(const uintptr_t *cache)
{
    struct all_image_infos *next = (struct all_image_infos *)cache[CACHE_INFOS];
    struct image_info moved = {(const void *)cache[CACHE_DYLD], infos->dyld_path, 0};
    describe_cache(next, cache);
    next->count = infos->count;
    next->images = infos->images;
    infos->dyld_header = moved.header;
    loader(LOADER_SET_INFO, (uintptr_t)next, 0);
    infos->notification(DYLD_MOVED, 1, &moved);
    next->notification(ADDED, infos->count, infos->images);
    restart(arguments, cache[CACHE_START]);
}

/* mach_init and _pthread_set_self_dyld: until libpthread starts, the main thread has a block of dyld's. */
static void set_thread_pointer(void)
{
    static void *block[8];
    void raw_register_thread(void *start, void *worker_start, uintptr_t queue_slot, void *self);
    block[0] = block;
    raw_register_thread(NULL, NULL, 0, block);
}

__attribute__((noinline)) static void begin_on_disk(void)
{
    uintptr_t cache[CACHE_WORDS];
    loader(LOADER_REBASE_SELF, 0, 0);
    add_images((struct image_info *)loader(LOADER_ALLOCATE, MAX_IMAGES * sizeof(struct image_info), 0), false);
    bool moves = loader(LOADER_MAP_CACHE, (uintptr_t)cache, 0);
    describe_cache(infos, cache);
    if (moves)
        move_into_cache(cache);
    infos->notification(ADDED, infos->count, infos->images);
}

_Noreturn void start(struct kernel_arguments *from_kernel)
{
    static const struct dyld_interface interface = {dyld_open, dyld_symbol, dyld_close, dyld_error};
    bool in_cache = *(void *volatile *)&infos->self == infos; /* The copy on disk has yet to be rebased. */
    arguments = from_kernel;
    set_thread_pointer();
    if (in_cache)
        loader(LOADER_UNMAP_OLD_DYLD, 0, 0);
    else
        begin_on_disk();

    int (*main)(int, char **, char **, char **) = (void *)loader(LOADER_LINK_PROGRAM, 0, 0);
    if (!main)
        halt();
    add_images(begin_edit(), true);
    infos->initial_count = infos->count;

    __typeof__(&__libSystem_initializer) initialize = dyld_symbol(NULL, "__libSystem_initializer");
    void (*exit)(int) = initialize ? (void (*)(int))dyld_symbol(NULL, "exit") : raw_exit;
    dyld_error((char[1]){0}, 1);
    if (initialize)
        initialize(environment(), &interface);
    infos->libsystem_initialized = true;
    run_initializers();

    char **apple = environment();
    while (*apple++)
        continue;
    exit(main((int)arguments->argc, arguments->argv, environment(), apple));
    __builtin_trap();
}
