#include "transport/link/sites.h"

enum {
    SMALLEST_PAGE = 4096,
    /* Far below the server's limit on breakpoints, which is then no reason to fail. */
    SITES_MAX = 1000,
};

/* The maps hold pointers, so a kind is kept as the address of its element here. */
static char kinds[5];

static void *kind_of(const struct request *request)
{
    bool plain = request->length == 1 || request->length == 2 || request->length == 4;
    return plain && request->address % request->length == 0 ? &kinds[request->length] : NULL;
}

bool sites_will_succeed(const struct sites *sites, const struct store *store, const struct request *request)
{
    void *kind = kind_of(request);
    if (request->kind == REQUEST_REMOVE)
        return kind && map_get(&sites->inserted, request->address) == kind;
    const struct store_range *code =
        store_range_at(store->code.list.count ? &store->code : &sites->code, request->address);
    /* Two-byte sites are Thumb's, which may overlap one of another kind. */
    return kind && request->length != 2 && !request->has_arguments && sites->inserted.count < SITES_MAX &&
           (map_get(&sites->patchable, request->address / SMALLEST_PAGE) == kind ||
            (code && code->reply.data[0] == request->length));
}

void sites_note(struct sites *sites, const struct request *request, bool succeeded)
{
    void *kind = kind_of(request);
    bool was_inserted = map_remove(&sites->inserted, request->address);
    if (!succeeded || !kind) {
        map_remove(&sites->patchable, request->address / SMALLEST_PAGE);
        return;
    }
    if (request->kind == REQUEST_INSERT)
        map_put(&sites->inserted, request->address, kind);
    if (request->kind == REQUEST_INSERT || was_inserted)
        map_put(&sites->patchable, request->address / SMALLEST_PAGE, kind);
}

void sites_note_resume(struct sites *sites, struct store *store, bool is_step)
{
    if (!is_step || store->code.list.count)
        store_clear_ranges(&sites->code);
    if (!is_step) {
        map_free(&sites->patchable);
        sites->patchable = (struct map){0};
    } else if (store->code.list.count) {
        sites->code = store->code;
        store->code = (struct store_ranges){0};
    }
}

void sites_clear(struct sites *sites)
{
    map_free(&sites->inserted);
    map_free(&sites->patchable);
    store_clear_ranges(&sites->code);
    *sites = (struct sites){0};
}
