/* Finds the files of a stored report's images: by UUID or build id, and by name only where the report has none. */
#include <dirent.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/map.h"
#include "image/debug_file.h"
#include "report/report.h"

enum {
    DEPTH_MAX = 24,
    ENTRIES_MAX = 1000000,
    LIST_MAX = 400, /* bytes */
    SMALLEST_PAGE = 4096,
};

struct wanted {
    const struct report *report;
    struct report_image *image;
    bool is_needed; /* a stack runs through it */
};

struct matching {
    VEC(struct wanted) images;
    size_t entries_left;
    bool is_of_use;                  /* the path that is being searched */
    char last_id[IMAGE_ID_TEXT_MAX]; /* of a file in it */
};

/* A debug file may add to the name of its binary. */
static bool is_named_after(const char *path, const struct report_image *image)
{
    const char *name = path_basename(path), *wanted = path_basename(image->path);
    if (!wanted[0] || !starts_with(name, wanted))
        return false;
    name += strlen(wanted);
    return !name[0] || !strcmp(name, ".debug") || !strcmp(name, ".dbg");
}

/* Where the file must have been loaded for a place to be what the report says; 0 if there is nowhere. */
static uint64_t implied_address(struct image *file, const struct place *place, uint64_t expected)
{
    uint64_t start = place->pc - place->offset;
    size_t count;
    const struct image_symbol *symbols = image_symbols(file, &count);
    for (size_t i = 0; place->symbol && i < count; i++) {
        uint64_t address = start - (symbols[i].address - file->base);
        if ((expected ? address == expected : address % SMALLEST_PAGE == 0) && place->offset <= symbols[i].size &&
            !strcmp(symbols[i].name, place->mangled ? place->mangled : place->symbol))
            return address;
    }
    return place->symbol || (expected && start != expected) ? 0 : start;
}

/* With no id to go by, each symbol of the stacks must lie where it did. */
static bool has_same_symbols(const struct report *report, struct report_image *image, struct image *file,
                             struct image *debug)
{
    uint64_t address = report->lacks_images ? 0 : image->address;
    struct map checked = {0};
    bool is_same = !report->arch || report->arch->cpu == file->cpu;
    VEC_EACH (each, &report->places) {
        const struct place *place = *each;
        if (!is_same || place->image != image || map_get(&checked, place->pc - place->offset))
            continue;
        map_put(&checked, place->pc - place->offset, image);
        uint64_t implied = implied_address(file, place, address);
        is_same = (address = implied || !debug ? implied : implied_address(debug, place, address)) != 0;
    }
    map_free(&checked);
    image->address = is_same ? address : image->address;
    return is_same;
}

static bool has_lines(const struct report_image *image)
{
    return (image->file && image_has_lines(image->file)) || (image->debug && image_has_lines(image->debug));
}

static void refuse(const struct report *report, struct report_image *image, const struct image *file)
{
    char wanted[IMAGE_ID_TEXT_MAX], other[IMAGE_ID_TEXT_MAX];
    struct buf text = {0};
    buf_printf(&text, "%s is from another build: ", file->path);
    if (image->id_size)
        buf_printf(&text, "it has %s %s, and the report has %s", report->has_uuids ? "UUID" : "build id",
                   image_id_text(file->id, file->id_size, file->format == IMAGE_MACHO, other),
                   image_id_text(image->id, image->id_size, report->has_uuids, wanted));
    else
        buf_put_text(&text, "its symbols are not where the report has them");
    free(image->refusal);
    image->refusal = buf_text(&text);
}

/* Takes the file, and the debug file that it leads to, if they fit and add something. Returns whether it fits. */
static bool offer(const struct report *report, struct report_image *image, struct image *file, bool is_expected)
{
    if (image->id_size ? !image_has_id(file, image->id, image->id_size) : !is_expected) {
        if (is_expected && !has_lines(image))
            refuse(report, image, file);
        return false;
    }
    if (has_lines(image))
        return true;
    struct error err = {.kind = ERROR_NOT_FOUND};
    struct image *debug = image_has_lines(file) ? NULL : debug_file_find(file, "", file->path, &err);
    bool fits = image->id_size || has_same_symbols(report, image, file, debug);
    if (fits && (!image->file || debug || image_has_lines(file))) {
        image_close(image->file);
        image_close(image->debug);
        image->file = image_retain(file);
        image->debug = image_retain(debug);
        free(image->refusal);
        image->refusal = !debug && err.kind != ERROR_NOT_FOUND ? xstrdup(err.text) : NULL;
    } else if (!fits && !image->file) {
        refuse(report, image, file);
    }
    image_close(debug);
    return fits;
}

/* `only` is the image whose own path this is, or NULL. */
static bool search_file(struct matching *matching, const char *path, const struct wanted *only, struct error *err)
{
    bool is_readable = false;
    for (size_t slice = 0, count = 1; slice < count; slice++) {
        struct image *file = image_open_slice(path, slice, &count, err);
        is_readable |= file != NULL;
        if (file)
            image_id_text(file->id, file->id_size, file->format == IMAGE_MACHO, matching->last_id);
        if (file && only)
            offer(only->report, only->image, file, true);
        for (size_t i = 0; file && !only && i < matching->images.count; i++) {
            const struct wanted *wanted = &matching->images.items[i];
            struct report_image *image = wanted->image;
            matching->is_of_use |= wanted->is_needed ? offer(wanted->report, image, file, is_named_after(path, image))
                                                     : image->id_size && image_has_id(file, image->id, image->id_size);
        }
        image_close(file);
    }
    return is_readable;
}

/* Links to folders are not followed, since they may lead in a circle. */
static void search_folder(struct matching *matching, struct buf *path, unsigned depth)
{
    DIR *folder = depth < DEPTH_MAX ? opendir(buf_text(path)) : NULL;
    size_t len = path->len;
    for (const struct dirent *entry; folder && matching->entries_left && (entry = readdir(folder)); path->len = len) {
        struct stat status;
        matching->entries_left--;
        buf_printf(path, "/%s", entry->d_name);
        if (lstat(buf_text(path), &status) != 0 || !S_ISDIR(status.st_mode))
            search_file(matching, buf_text(path), NULL, NULL);
        else if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            search_folder(matching, path, depth + 1);
    }
    if (folder)
        closedir(folder);
}

/* `path` is a file, or a dSYM, that fits nothing. */
static void refuse_stranger(const struct matching *matching, const char *path)
{
    struct buf ids = {0};
    char id[IMAGE_ID_TEXT_MAX];
    bool is_refused = false; /* by its name, which says it better */
    VEC_EACH (wanted, &matching->images) {
        const struct report_image *image = wanted->image;
        is_refused |= image->refusal != NULL;
        if (wanted->is_needed && ids.len < LIST_MAX)
            buf_printf(&ids, "%s%s for %s", ids.len ? ", " : "",
                       image_id_text(image->id, image->id_size, wanted->report->has_uuids, id),
                       path_basename(image->path));
    }
    if (!is_refused)
        log_notice("%s belongs to no image of the report: it has the id %s, and the report has %s", path,
                   matching->last_id, buf_text(&ids));
    buf_free(&ids);
}

static bool search_path(struct matching *matching, const char *given)
{
    struct stat status;
    struct error err;
    char *whole = realpath(given, NULL);
    bool ok = (whole && stat(whole, &status) == 0) || fail_errno(&err, "cannot find it");
    matching->is_of_use = false;
    copy_text(matching->last_id, sizeof matching->last_id, "none");
    if (ok && S_ISDIR(status.st_mode)) {
        struct buf path = {0};
        buf_put_text(&path, whole);
        search_folder(matching, &path, 0);
        buf_free(&path);
        const char *extension = strrchr(whole, '.');
        matching->is_of_use |=
            !extension || strcmp(extension, ".dSYM") != 0; /* a folder may just have nothing to add */
    } else if (ok) {
        ok = search_file(matching, whole, NULL, &err);
    }
    free(whole);
    if (!ok)
        log_notice("cannot use %s: %s", given, err.text);
    else if (!matching->is_of_use)
        refuse_stranger(matching, given);
    return ok && matching->is_of_use;
}

static void list_wanted(const struct report *report, struct matching *matching)
{
    struct map needed = {0};
    VEC_EACH (place, &report->places)
        if ((*place)->image)
            map_put(&needed, (uintptr_t)(*place)->image, *place);
    VEC_EACH (image, &report->images)
        VEC_PUSH(&matching->images, (struct wanted){report, *image, map_get(&needed, (uintptr_t)*image)});
    map_free(&needed);
}

bool reports_match_files(struct report *reports, size_t count, const char *const *paths, size_t path_count)
{
    struct matching matching = {.entries_left = ENTRIES_MAX};
    for (size_t i = 0; i < count; i++)
        list_wanted(&reports[i], &matching);
    bool ok = true;
    for (size_t i = 0; i < path_count; i++)
        ok &= search_path(&matching, paths[i]);
    VEC_EACH (wanted, &matching.images) {
        struct report_image *image = wanted->image;
        if (image->refusal) { /* the user has offered the wrong build */
            log_notice("%s", image->refusal);
            free(image->refusal);
            image->refusal = NULL;
            ok = false;
        }
        if (wanted->is_needed && !has_lines(image))
            search_file(&matching, image->path, wanted, NULL);
        if (wanted->is_needed && !has_lines(image) && !image->debug)
            image->debug = debug_file_with_id(image->id, image->id_size);
        if (image->file && !image->id_size)
            log_notice("the report has no id for %s, so %s was matched by its name and symbols alone", image->path,
                       image->file->path);
    }
    VEC_FREE(&matching.images);
    return ok;
}
