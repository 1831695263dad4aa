#include "rsp/darwin/elf_views.h"

#include <inttypes.h>

#include "base/log.h"
#include "elfview/view.h"
#include "image/debug_file.h"

#define VIEW_SUFFIX ".elf"

enum {
    /* The loop waits while a view is made, and so does gdb, for a few seconds at most. */
    ANALYSIS_BUDGET = 8 << 20,
    PATIENCE_MS = 800,
    /* A view holds its DWARF in memory, and iOS kills a daemon that passes the limit of its job. */
    IOS_DSYM_MAX = 64 << 20,
};

/* Shared by the process and by the client's open files. */
struct served_view {
    unsigned references;
    struct program *program; /* null once it has gone */
    char *path;
    uint64_t address;
    struct image *image, *dsym;
    struct view *view;
    struct served_view *debug_file; /* if this is a shell, the view that it stands for */
};

struct process_views {
    VEC(struct served_view *) made;
    bool follows_exec;
};

uint64_t served_view_size(const struct served_view *view)
{
    return view_size(view->view);
}

size_t served_view_read(const struct served_view *view, uint64_t offset, void *out, size_t len)
{
    return view_read(view->view, offset, out, len);
}

void served_view_close(struct served_view *view)
{
    if (--view->references > 0)
        return;
    view_free(view->view);
    if (view->debug_file)
        served_view_close(view->debug_file);
    if (view->dsym)
        image_close(view->dsym);
    if (view->image)
        image_close(view->image);
    free(view->path);
    free(view);
}

static void forget(struct served_view *view)
{
    view->program = NULL;
    served_view_close(view);
}

static void release_views(void *data)
{
    struct process_views *views = data;
    VEC_EACH (view, &views->made)
        forget(*view);
    VEC_FREE(&views->made);
}

static struct process_views *views_of(struct program *program)
{
    static const struct attachment_kind kind = {sizeof(struct process_views), release_views};
    return attachments_get(&program->attachments, &kind);
}

void elf_views_note_exec(struct program *program)
{
    views_of(program)->follows_exec = true;
}

static size_t read_process(void *context, uint64_t address, void *out, size_t len)
{
    const struct served_view *view = context;
    return view->program ? program_read(view->program, address, out, len) : 0;
}

/* The file is quicker to read than memory, but it may be missing, or from another build than the one that runs. */
static struct image *open_image(struct served_view *view, struct error *err)
{
    struct image *loaded = image_open_memory(&(struct memory){read_process, view}, view->address, err);
    struct image *file = loaded && loaded->id_size ? program_open_file(view->program, loaded, view->path) : NULL;
    if (!file)
        return loaded;
    image_close(loaded);
    return file;
}

static struct image *open_dsym(const struct served_view *view)
{
    struct error err;
    struct image *dsym = dsym_find(view->path, view->image, &err);
    if (!dsym) {
        if (err.kind != ERROR_NOT_FOUND)
            log_notice("no source lines for %s: %s", view->path, err.text);
        return NULL;
    }
    uint64_t size = 0;
    for (size_t i = 0; i < dsym->segment_count; i++)
        size += dsym->segments[i].file_size;
    if (size <= IOS_DSYM_MAX || strcmp(target_host()->os_type, "ios") != 0)
        return dsym;
    log_notice("no source lines for %s: its dSYM is over %d MiB, so run `rspd elf-view` on the host", view->path,
               IOS_DSYM_MAX >> 20);
    image_close(dsym);
    return NULL;
}

static bool make_view(struct served_view *view, struct error *err)
{
    view->image = open_image(view, err);
    if (!view->image)
        return false;
    view->dsym = open_dsym(view);
    struct view_options options = {
        .address_bits = target_host()->address_bits, .analysis_budget = ANALYSIS_BUDGET, .patience_ms = PATIENCE_MS};
    view->view = view_make(view->image, view->dsym, &options, err);
    return view->view != NULL;
}

static struct served_view *new_view(struct program *program, const struct loaded_image *loaded)
{
    struct served_view *view = xcalloc(1, sizeof *view);
    view->references = 1;
    view->program = program;
    view->path = xstrdup(loaded->path);
    view->address = loaded->address;
    return view;
}

/* Returns a new reference. */
static struct served_view *open_view(struct program *program, const struct loaded_image *loaded, struct error *err)
{
    struct process_views *views = views_of(program);
    for (size_t i = 0; i < views->made.count;) {
        struct served_view *view = views->made.items[i];
        bool in_use = view->references > 1;
        if (in_use && view->address == loaded->address && strcmp(view->path, loaded->path) == 0) {
            view->references++;
            return view;
        }
        if (in_use) {
            i++;
        } else {
            /* The client closed it, so the library is gone, and may come back rebuilt. */
            VEC_REMOVE(&views->made, i);
            forget(view);
        }
    }
    struct served_view *view = new_view(program, loaded);
    if (!make_view(view, err)) {
        error_set(err, err->kind, "cannot present %s as ELF: %s", loaded->path, err->text);
        log_notice("%s", err->text);
        served_view_close(view);
        return NULL;
    }
    log_debug("made an ELF view of %s, of %" PRIu64 " bytes", view->path, served_view_size(view));
    VEC_PUSH(&views->made, view);
    view->references++;
    return view;
}

/* Takes over the reference to `view`. */
static struct served_view *open_shell(struct served_view *view, struct error *err)
{
    struct served_view *shell = xcalloc(1, sizeof *shell);
    struct buf name = {0};
    buf_printf(&name, "%s" VIEW_SUFFIX, path_basename(view->path));
    shell->references = 1;
    shell->debug_file = view;
    shell->view = view_make_shell(view->view, view->address - view->image->base, buf_text(&name), err);
    buf_free(&name);
    if (shell->view)
        return shell;
    served_view_close(shell);
    return NULL;
}

/* What follows the path of `image` in `path`, or null if that is not how `path` starts. */
static const char *after_path(const struct program *program, const struct loaded_images *images, size_t index,
                              const char *path)
{
    /* dyld knows the program by the path that it was started with, and the kernel by the one that this leads to. */
    const char *names[] = {images->list.items[index].path, index == 0 ? program->info->path : ""};
    for (size_t i = 0; i < COUNT(names); i++) {
        const char *rest = names[i][0] && starts_with(path, names[i]) ? path + strlen(names[i]) : NULL;
        if (rest && (rest[0] == '\0' || strcmp(rest, VIEW_SUFFIX) == 0))
            return rest;
    }
    return NULL;
}

bool elf_views_open(struct client *client, int pid, const char *path, struct served_view **view, struct error *err)
{
    *view = NULL;
    struct loaded_images images = {0};
    if (!client_is_offered(client, WITH_ELF_VIEWS) ||
        !client_select(client, NEEDS_PROCESS, (struct thread_id){.pid = pid}, NULL) ||
        !program_ask_loader(client->program, &images, NULL))
        return true;

    /* gdb names the process when it wants symbols, and none for `remote get`, which must give the real file. */
    bool wants_symbols = pid != 0 || !client->dialect.multiprocess;
    struct program *program = client->program;
    bool asks_for_slide = !views_of(program)->follows_exec && !client->control->policy.non_stop;
    bool is_image = false;
    for (size_t i = 0; i < images.list.count && !is_image; i++) {
        const char *suffix = after_path(program, &images, i, path);
        is_image = suffix && (suffix[0] || wants_symbols);
        if (is_image)
            *view = open_view(program, &images.list.items[i], err);
        if (*view && i == 0 && !suffix[0] && !asks_for_slide)
            *view = open_shell(*view, err);
    }
    loaded_images_free(&images);
    return !is_image || *view;
}

/* qOffsets. gdb slides every segment by as much as the first. */
static bool report_offsets(struct client *client, struct cursor *args UNUSED, struct error *err UNUSED)
{
    struct loaded_images images = {0};
    if (client_select(client, NEEDS_PROCESS, (struct thread_id){0}, NULL) &&
        program_ask_loader(client->program, &images, NULL) && images.list.count > 0)
        buf_printf(&client->reply, "TextSeg=%" PRIx64, images.list.items[0].address);
    loaded_images_free(&images);
    return true;
}

const struct packet elf_view_packets[] = {
    {"qOffsets", WITH_ELF_VIEWS, report_offsets},
    {0},
};
