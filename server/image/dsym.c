/* The debug information of a Mach-O image. */
#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "image/debug_file.h"
#include "image/format.h"

enum {
    BUNDLE_FILES_MAX = 64,
};

struct search {
    const struct image *image;
    struct buf others; /* the UUIDs that were seen and did not fit */
    struct error *err;
};

/* As dwarfdump --uuid prints it. */
static void put_identity(struct buf *out, const struct image *image)
{
    char id[IMAGE_ID_TEXT_MAX];
    buf_printf(out, "%s (%s)", image_id_text(image->id, image->id_size, true, id), arch_of(image->cpu)->name);
}

static struct image *search_file(struct search *search, const char *path)
{
    for (size_t index = 0, count = 1; index < count; index++) {
        struct image *slice = image_open_slice(path, index, &count, search->err);
        if (!slice)
            return NULL;
        if (slice->format != IMAGE_MACHO || slice->kind != IMAGE_DEBUG) {
            error_set(search->err, ERROR_MALFORMED, "%s is not a dSYM: dsymutil makes one", path);
        } else if (slice->cpu == search->image->cpu && image_has_id(slice, search->image->id, search->image->id_size)) {
            return slice;
        } else {
            buf_put_text(&search->others, search->others.len ? ", " : "");
            put_identity(&search->others, slice);
        }
        image_close(slice);
    }
    return NULL;
}

/* Every file is tried, because a program may have been renamed since its dSYM was made. */
static struct image *search_bundle(struct search *search, const char *bundle)
{
    struct image *found = NULL;
    struct buf path = {0};
    buf_printf(&path, "%s/Contents/Resources/DWARF/", bundle);
    size_t folder_len = path.len;
    error_set(search->err, ERROR_MALFORMED, "%s is not a dSYM: it has no file in Contents/Resources/DWARF", bundle);

    DIR *folder = opendir(buf_text(&path));
    const struct dirent *entry;
    for (int tried = 0; folder && !found && tried < BUNDLE_FILES_MAX && (entry = readdir(folder)); tried++) {
        path.len = folder_len;
        buf_put_text(&path, entry->d_name);
        if (entry->d_name[0] != '.')
            found = search_file(search, buf_text(&path));
    }
    if (folder)
        closedir(folder);
    buf_free(&path);
    return found;
}

struct image *dsym_open(const char *path, const struct image *image, struct error *err)
{
    struct search search = {.image = image, .err = err};
    struct image *found = image_path_kind(path) == S_IFDIR ? search_bundle(&search, path) : search_file(&search, path);
    if (!found && search.others.len) {
        struct buf wanted = {0};
        put_identity(&wanted, image);
        error_set(err, ERROR_MALFORMED, "the image has UUID %s, but its dSYM has %s, so %s is from another build",
                  buf_text(&wanted), buf_text(&search.others), path);
        buf_free(&wanted);
    }
    buf_free(&search.others);
    return found;
}

struct image *dsym_find(const char *image_path, const struct image *image, struct error *err)
{
    struct image *found = NULL;
    struct buf candidate = {0};
    char *owner = xstrdup(image_path);
    error_set(err, ERROR_NOT_FOUND, "there is no %s.dSYM", image_path);
    for (bool is_image = true; !found; is_image = false) {
        candidate.len = 0;
        buf_printf(&candidate, "%s.dSYM", owner);
        bool may_have_one = is_image || strchr(path_basename(owner), '.');
        if (may_have_one && image_path_kind(buf_text(&candidate)))
            found = dsym_open(buf_text(&candidate), image, err);
        char *slash = strrchr(owner, '/');
        if (!slash)
            break;
        *slash = '\0';
    }
    free(owner);
    buf_free(&candidate);
    return found;
}
