/* `rspd own-libraries PROGRAM`, which rspd-link runs on the host. It prints the path of each library that the loader
 * would find by the paths in the program and in those libraries, with a null after it. One that is found from the
 * program's real folder is relative to that, and any other is absolute. The system's are left out. */
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "commands/commands.h"
#include "image/needs.h"

enum {
    LIBRARIES_MAX = 256
};

struct file {
    char *path;
    size_t user; /* the index of the file that first needed it */
    struct image *image;
    struct image_needs needs;
};

/* The program is the first. */
struct files {
    VEC(struct file) list;
};

static void add(struct files *files, const char *path, size_t user, int cpu)
{
    struct error err;
    struct image *image = image_open_file(path, cpu, &err);
    if (image)
        VEC_PUSH(&files->list, (struct file){xstrdup(path), user, image, image_needs_read(image)});
}

static bool is_library(const char *path)
{
    char real[PATH_MAX];
    struct stat status;
    return realpath(path, real) && !starts_with(real, "/usr/lib") && !starts_with(real, "/lib") &&
           !starts_with(real, "/System/") && stat(real, &status) == 0 && S_ISREG(status.st_mode);
}

/* Whether there is a library at `start` and `name`, as the file at `user` means them. `found` gets its path. */
static bool look(const char *user, struct cursor start, const char *name, struct buf *found)
{
    found->len = 0;
    if (cursor_accept_text(&start, "$ORIGIN") || cursor_accept_text(&start, "${ORIGIN}") ||
        cursor_accept_text(&start, "@loader_path"))
        buf_put(found, user, (size_t)(path_basename(user) - user) - 1);
    else if (cursor_accept_text(&start, "@executable_path"))
        buf_put_byte(found, '.');
    else if (cursor_peek(&start) != '/')
        return false;
    buf_put(found, start.at, cursor_left(&start));
    buf_printf(found, "%s%s", name[0] ? "/" : "", name);
    return is_library(buf_text(found));
}

/* A library inherits the run paths of those that led to it. */
static bool find(const struct files *files, size_t user, const char *name, struct buf *found)
{
    const struct file *file = &files->list.items[user];
    bool is_elf = file->image->format == IMAGE_ELF;
    if (is_elf ? strchr(name, '/') != NULL : !starts_with(name, "@rpath/"))
        return look(file->path, cursor_over_text(name), "", found);
    for (;; file = &files->list.items[file->user]) {
        VEC_EACH (paths, &file->needs.run_paths) {
            for (struct cursor rest = cursor_over_text(*paths); cursor_left(&rest);) {
                if (look(file->path, cursor_field(&rest, ':'), is_elf ? name : name + strlen("@rpath/"), found))
                    return true;
            }
        }
        if (file == files->list.items)
            return false;
    }
}

static bool has(const struct files *files, const char *name)
{
    VEC_EACH (file, &files->list) {
        if (file != files->list.items && strcmp(path_basename(file->path), path_basename(name)) == 0)
            return true;
    }
    return false;
}

int command_own_libraries(char **argv)
{
    char program[PATH_MAX];
    if (!argv[1] || !realpath(argv[1], program))
        return 2;
    struct files files = {0};
    struct buf found = {0};
    buf_printf(&found, "./%s", path_basename(program));
    program[path_basename(program) - program] = '\0';
    if (chdir(program) == 0)
        add(&files, buf_text(&found), 0, IMAGE_ANY_CPU);
    for (size_t user = 0; user < files.list.count; user++) {
        const struct image_needs needs = files.list.items[user].needs;
        VEC_EACH (name, &needs.libraries) {
            if (files.list.count <= LIBRARIES_MAX && !has(&files, *name) && find(&files, user, *name, &found))
                add(&files, buf_text(&found), user, (int)files.list.items[0].image->cpu);
        }
    }
    VEC_EACH (file, &files.list) {
        if (file != files.list.items)
            fwrite(file->path, strlen(file->path) + 1, 1, stdout);
        image_needs_free(&file->needs);
        image_close(file->image);
        free(file->path);
    }
    VEC_FREE(&files.list);
    buf_free(&found);
    return 0;
}
