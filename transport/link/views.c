#include "transport/link/views.h"

enum {
    VIEWS_MAX = 256,
    VIEW_BYTES_MAX = 512 << 10,
};

static void free_view(struct store_file *view)
{
    if (view)
        store_clear_file(view);
    free(view);
}

static void close_view(struct views *views, uint64_t handle)
{
    free_view(map_remove(&views->by_handle, handle));
}

void views_free(struct views *views)
{
    size_t position = 0;
    for (struct store_file *view; (view = map_next(&views->by_handle, &position));)
        free_view(view);
    map_free(&views->by_handle);
    buf_free(&views->opening);
}

static struct store_file *add_view(struct views *views, uint64_t handle, const struct store_file *like)
{
    struct store_file *view = xcalloc(1, sizeof *view);
    *view = *like;
    view->fd = handle;
    view->status = view->bytes = view->end = (struct buf){0};
    buf_put(&view->end, like->end.data, like->end.len);
    buf_put(&view->status, like->status.data, like->status.len);
    buf_put(&view->bytes, like->bytes.data, like->bytes.len);
    close_view(views, handle);
    map_put(&views->by_handle, handle, view);
    views->latest = handle;
    return view;
}

void views_note_opened(struct views *views, struct cursor opening, const struct store_file *file)
{
    views_forget_opening(views);
    close_view(views, file->fd);
    if (!file->next_handles[0] || views->by_handle.count >= VIEWS_MAX ||
        file->bytes.len + file->end.len > VIEW_BYTES_MAX)
        return;
    add_view(views, file->fd, file);
    buf_put(&views->opening, opening.at, cursor_left(&opening));
}

uint64_t views_reopen(struct views *views, struct cursor opening)
{
    const struct store_file *latest = views->opening.len ? views_find(views, views->latest) : NULL;
    if (!latest || !latest->next_handles[0] || !cursor_is(&opening, buf_text(&views->opening)))
        return 0;
    struct store_file *view = add_view(views, latest->next_handles[0], latest);
    for (size_t i = 0; i < FETCH_VIEW_HANDLES; i++)
        view->next_handles[i] = i + 1 < FETCH_VIEW_HANDLES ? view->next_handles[i + 1] : 0;
    return view->fd;
}

void views_forget_opening(struct views *views)
{
    views->opening.len = 0;
}

void views_observe(struct views *views, const struct request *request)
{
    if (request->kind == REQUEST_FILE_CLOSE)
        close_view(views, request->fd);
    if (request->kind != REQUEST_FILE_READ && request->kind != REQUEST_FILE_STATUS && !request_is_query(request) &&
        !cursor_is(&request->packet, buf_text(&views->opening)))
        views_forget_opening(views);
}

const struct store_file *views_find(const struct views *views, uint64_t handle)
{
    return map_get(&views->by_handle, handle);
}
