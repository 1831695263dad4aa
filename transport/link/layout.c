#include "transport/link/layout.h"

#include <limits.h>
#include <stdio.h>

#include "base/cursor.h"
#include "base/text.h"

static void list_libraries(const char *program, struct buf *list)
{
    struct buf command = {0};
    buf_put_text(&command, "exec </dev/null 2>/dev/null; exec \"$RSPD\" own-libraries ");
    text_put_shell(&command, program);
    FILE *output = popen(buf_text(&command), "r"); /* NOLINT(cert-env33-c) */
    char bytes[4096];
    for (size_t len; output && (len = fread(bytes, 1, sizeof bytes, output));)
        buf_put(list, bytes, len);
    if (output && pclose(output) != 0)
        list->len = 0;
    buf_free(&command);
}

/* How many folders above its start a relative path ever gets. */
static int height_of(const char *path)
{
    int height = 0, highest = 0;
    for (struct cursor rest = cursor_over_text(path); cursor_left(&rest);) {
        struct cursor name = cursor_field(&rest, '/');
        if (cursor_is(&name, ".."))
            height++;
        else if (cursor_left(&name) && !cursor_is(&name, "."))
            height--;
        highest = height > highest ? height : highest;
    }
    return highest;
}

static char *joined(const char *start, const char *end)
{
    struct buf text = {0};
    buf_printf(&text, "%s%s", start, starts_with(end, "./") ? end + 2 : end);
    return buf_text(&text);
}

struct layout layout_of(const char *program)
{
    struct buf list = {0};
    char folder[PATH_MAX] = "/";
    if (realpath(program, folder))
        list_libraries(program, &list);
    folder[path_basename(folder) - folder] = '\0';
    const char *first = buf_text(&list), *end = first + list.len;

    /* As much of the folder is kept as the libraries' paths climb out of. */
    const char *kept = folder + strlen(folder);
    int height = 0;
    for (const char *path = first; path < end; path += strlen(path) + 1) {
        for (; height < height_of(path) && kept > folder + 1; height++) {
            do
                kept--;
            while (kept[-1] != '/');
        }
    }

    struct layout layout = {0};
    VEC_PUSH(&layout.files, (struct placed_file){xstrdup(program), joined(kept, path_basename(program))});
    for (const char *path = first; path < end; path += strlen(path) + 1) {
        if (path[0] == '/')
            VEC_PUSH(&layout.files, (struct placed_file){xstrdup(path), NULL});
        else if (height_of(path) <= height)
            VEC_PUSH(&layout.files, (struct placed_file){joined(folder, path), joined(kept, path)});
    }
    buf_free(&list);
    return layout;
}

void layout_free(struct layout *layout)
{
    VEC_EACH (file, &layout->files) {
        free(file->path);
        free(file->place);
    }
    VEC_FREE(&layout->files);
}
