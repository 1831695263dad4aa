/* State that a higher layer keeps with an object of a lower one, which knows nothing of it. */
#pragma once

#include "base/vec.h"

/* The file that owns the state defines one of these, whose address is the key. */
struct attachment_kind {
    size_t size;
    void (*release)(void *state); /* frees what the state holds, but not the block itself. May be null */
};

/* A zeroed one is empty. */
struct attachments {
    VEC(struct attachment {
        const struct attachment_kind *kind;
        void *state;
    })
    list;
};

/* Finds the state of that kind, or makes it, zeroed. */
static inline void *attachments_get(struct attachments *attachments, const struct attachment_kind *kind)
{
    VEC_EACH (attachment, &attachments->list) {
        if (attachment->kind == kind)
            return attachment->state;
    }
    void *state = xcalloc(1, kind->size);
    VEC_PUSH(&attachments->list, (struct attachment){kind, state});
    return state;
}

/* Releases the newest first. */
static inline void attachments_free(struct attachments *attachments)
{
    while (attachments->list.count) {
        struct attachment last = attachments->list.items[--attachments->list.count];
        if (last.kind->release)
            last.kind->release(last.state);
        free(last.state);
    }
    VEC_FREE(&attachments->list);
}
