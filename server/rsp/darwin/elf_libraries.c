/* The library list for a client that reads ELF views.
 *
 * gdb fetches the symbols of every library that it is told of, and a Darwin process has hundreds from the shared cache.
 * Where there are that many, one is listed only once a stack has entered it or the user has asked for it. */
#include <inttypes.h>
#include <zlib.h>

#include "base/text.h"
#include "control/breakpoints.h"
#include "rsp/darwin/elf_views.h"

enum {
    HEADER_FLAGS_OFFSET = 24,
    FEW_CACHED_LIBRARIES = 16,
    FRAMES_SEARCHED = 2048, /* of each thread */
};

/* Those that people set breakpoints in before any stack has entered them: abort, malloc, __cxa_throw and the like. */
static const char *const always_listed[] = {
    "dyld",
    "libc++abi.dylib",
    "libobjc.A.dylib",
    "libsystem_c.dylib",
    "libsystem_kernel.dylib",
    "libsystem_malloc.dylib",
    "libsystem_platform.dylib",
    "libsystem_pthread.dylib",
};

struct libraries {
    struct map wanted; /* by the address of the header */
    bool wants_all;
    uint64_t notifier; /* where our hook is, or 0 */

    /* Of the list that the client has. */
    uint32_t checksum;
    struct map withheld;
    bool is_stale;
};

static void release_libraries(void *data)
{
    struct libraries *libraries = data;
    map_free(&libraries->wanted);
    map_free(&libraries->withheld);
}

static struct libraries *libraries_of(struct process *process)
{
    static const struct attachment_kind kind = {sizeof(struct libraries), release_libraries};
    return attachments_get(&process->program.attachments, &kind);
}

static bool can_wait(struct process *process, const struct loaded_image *image)
{
    for (size_t i = 0; i < COUNT(always_listed); i++) {
        if (strcmp(path_basename(image->path), always_listed[i]) == 0)
            return false;
    }
    uint64_t flags;
    return memory_read_le(&process->program.memory, image->address + HEADER_FLAGS_OFFSET, 4, &flags) &&
           (flags & MACHO_IN_SHARED_CACHE);
}

/* Libraries that the client already has stay listed, however many more are loaded. */
static void choose_withheld(struct process *process, struct loaded_images *images)
{
    struct libraries *libraries = libraries_of(process);
    map_free(&libraries->withheld);
    for (size_t i = 1; i < images->list.count && !libraries->wants_all; i++) {
        const struct loaded_image *image = &images->list.items[i];
        if (!map_get(&libraries->wanted, image->address) && can_wait(process, image))
            map_put(&libraries->withheld, image->address, libraries);
    }
    if (libraries->withheld.count + libraries->wanted.count > FEW_CACHED_LIBRARIES)
        return;
    VEC_EACH (image, &images->list) {
        if (map_remove(&libraries->withheld, image->address))
            map_put(&libraries->wanted, image->address, libraries);
    }
}

static void want(struct libraries *libraries, uint64_t header)
{
    if (map_remove(&libraries->withheld, header)) {
        map_put(&libraries->wanted, header, libraries);
        libraries->is_stale = true;
    }
}

static void want_those_on_stack(struct thread *thread, size_t frames)
{
    struct libraries *libraries = libraries_of(thread->process);
    if (libraries->withheld.count == 0 || thread_is_running(thread))
        return;
    struct walk walk;
    struct error err;
    if (!program_begin_walk(&thread->process->program, thread->tid, &walk, &err))
        return;
    do {
        const struct module *module = modules_find(walk.unwinder->modules, frame_lookup_pc(&walk.frame));
        if (module)
            want(libraries, module->header);
    } while (--frames > 0 && walk_step(&walk, &err) == WALK_CALLER);
}

static void want_those_on_stacks(struct process *process)
{
    VEC_EACH (thread, &process->threads)
        want_those_on_stack(*thread, FRAMES_SEARCHED);
}

/* Returns its checksum. */
static uint32_t put_list(const struct libraries *libraries, const struct loaded_images *images, struct buf *out)
{
    size_t start = out->len;
    buf_put_text(out, "<library-list>");
    for (size_t i = 1; i < images->list.count; i++) {
        const struct loaded_image *image = &images->list.items[i];
        if (!image->path[0] || map_get(&libraries->withheld, image->address))
            continue;
        buf_put_text(out, "<library name=\"");
        text_put_xml(out, image->path);
        buf_printf(out, "\"><segment address=\"0x%" PRIx64 "\"/></library>", image->address);
    }
    buf_put_text(out, "</library-list>");
    return crc32(0, out->data + start, out->len - start);
}

static bool on_loader_notice(void *context, struct thread *thread, struct stop *stop);

/* dyld moves into the shared cache as it starts, and tells of that through the notifier that it leaves. */
static void watch_loader(struct process *process, const struct loaded_images *images)
{
    struct libraries *libraries = libraries_of(process);
    struct hook hook = {on_loader_notice, NULL};
    if (!images->notifier || images->notifier == libraries->notifier ||
        !hook_add(process, images->notifier, hook, NULL))
        return;
    if (libraries->notifier)
        hook_remove(process, libraries->notifier, hook);
    libraries->notifier = images->notifier;
}

/* The program runs on unless the client's list would change. */
static bool on_loader_notice(void *context UNUSED, struct thread *thread, struct stop *stop)
{
    struct libraries *libraries = libraries_of(thread->process);
    struct loaded_images images = {0};
    if (!program_ask_loader(&thread->process->program, &images, NULL))
        return false;
    watch_loader(thread->process, &images);
    choose_withheld(thread->process, &images);
    struct buf list = {0};
    bool differs = put_list(libraries, &images, &list) != libraries->checksum;
    buf_free(&list);
    loaded_images_free(&images);
    stop->kind = STOP_LIBRARIES;
    return differs;
}

static bool read_list(struct client *client, struct cursor *annex UNUSED, struct error *err)
{
    struct process *process = client->process;
    struct libraries *libraries = libraries_of(process);
    struct loaded_images images = {0};
    if (!program_ask_loader(&process->program, &images, err))
        return false;
    choose_withheld(process, &images);
    want_those_on_stacks(process);
    uint32_t checksum = put_list(libraries, &images, &client->reply);
    if (!client->is_guessing) {
        watch_loader(process, &images);
        libraries->checksum = checksum;
        libraries->is_stale = false;
    }
    loaded_images_free(&images);
    return true;
}

bool elf_libraries_precede(struct client *client, const struct stop *stop)
{
    struct process *process =
        client_is_offered(client, WITH_ELF_VIEWS) ? control_find_process(client->control, stop->pid) : NULL;
    struct thread *thread = process ? process_find_thread(process, stop->tid) : NULL;
    if (!thread || stop->answers_request || stop->kind == STOP_LIBRARIES)
        return false;

    if (stop->kind == STOP_EXEC) {
        /* gdb does not read the list after an exec until it is told to, so nothing else would plant the hook. */
        struct loaded_images images = {0};
        if (program_ask_loader(&process->program, &images, NULL))
            watch_loader(process, &images);
        loaded_images_free(&images);
        return false;
    }
    /* Steps come by the thousand, and change only the innermost frame. */
    if (stop->kind == STOP_STEPPED)
        want_those_on_stack(thread, 1);
    else
        want_those_on_stacks(process);
    return libraries_of(process)->is_stale;
}

static bool is_named(const struct loaded_image *image, struct cursor name)
{
    const char *base = path_basename(image->path);
    return memmem(base, strlen(base), name.at, cursor_left(&name)) || cursor_is(&name, image->path);
}

bool elf_libraries_command(struct client *client, struct cursor name, struct buf *out, struct error *err)
{
    if (!client_is_offered(client, WITH_ELF_VIEWS))
        return fail(err, ERROR_UNSUPPORTED, "this debugger is told of every library already");
    struct process *process = client->process;
    struct loaded_images images = {0};
    if (!program_ask_loader(&process->program, &images, err))
        return false;

    struct libraries *libraries = libraries_of(process);
    bool is_request = cursor_left(&name) > 0;
    libraries->wants_all |= cursor_is(&name, "all");
    size_t count = 0;
    VEC_EACH (image, &images.list) {
        if (!map_get(&libraries->withheld, image->address) ||
            (is_request && !libraries->wants_all && !is_named(image, name)))
            continue;
        if (is_request)
            want(libraries, image->address);
        text_put_terminal(out, image->path);
        buf_put_byte(out, '\n');
        count++;
    }
    loaded_images_free(&images);
    if (is_request)
        buf_printf(out, "%zu added to the list. `sharedlibrary` reads their symbols.\n", count);
    else
        buf_printf(out, "%zu are not listed until a stack enters them. `monitor libraries NAME|all` adds them.\n",
                   count);
    return true;
}

const struct packet elf_library_packets[] = {
    {"qXfer:libraries:read", OBJECT | WITH_ELF_VIEWS | NEEDS_PROCESS, read_list},
    {0},
};
