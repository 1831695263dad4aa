/* The ELF views that the debugger has open. They never change, so what has come of one serves until it is closed.
 * A zeroed one is empty. */
#pragma once

#include "transport/link/store.h"
#include "transport/request.h"

struct views {
    struct map by_handle;
    struct buf opening; /* the packet that opened `latest`, while the handles that it would give next are known */
    uint64_t latest;
};

void views_free(struct views *views);

/* The server has answered `opening` with this file. Nothing happens unless it is a view. */
void views_note_opened(struct views *views, struct cursor opening, const struct store_file *file);

/* The handle that the server will give for this packet, or 0 if that is not known. It then counts as open. */
uint64_t views_reopen(struct views *views, struct cursor opening);

/* For each of the debugger's packets, before it is answered. */
void views_observe(struct views *views, const struct request *request);
void views_forget_opening(struct views *views);

const struct store_file *views_find(const struct views *views, uint64_t handle);
