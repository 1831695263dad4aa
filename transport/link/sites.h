/* Which breakpoint packets are sure to succeed, so that the link can answer them at once and send them along with
 * the next packet that has to cross. A zeroed one knows of none. */
#pragma once

#include "base/map.h"
#include "transport/link/store.h"
#include "transport/request.h"

struct sites {
    struct map inserted;      /* address to kind */
    struct map patchable;     /* page to the kind of a breakpoint that it has just held */
    struct store_ranges code; /* as the server last told, if the program has only stepped since */
};

bool sites_will_succeed(const struct sites *sites, const struct store *store, const struct request *request);

/* The outcome of a REQUEST_INSERT or REQUEST_REMOVE. */
void sites_note(struct sites *sites, const struct request *request, bool succeeded);

/* The program is resumed, and `store` is about to be cleared. Unless it only steps, it may unmap code. */
void sites_note_resume(struct sites *sites, struct store *store, bool is_step);

void sites_clear(struct sites *sites);
