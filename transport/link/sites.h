/* Which breakpoint packets are sure to succeed, so that the link can answer them at once and send them along with
 * the next packet that has to cross. A zeroed one knows of none. */
#pragma once

#include "base/map.h"
#include "transport/request.h"

struct sites {
    struct map inserted;  /* address to kind */
    struct map patchable; /* page to the kind of a breakpoint that it has just held */
};

bool sites_will_succeed(const struct sites *sites, const struct request *request);

/* The outcome of a REQUEST_INSERT or REQUEST_REMOVE. */
void sites_note(struct sites *sites, const struct request *request, bool succeeded);

/* The program has run freely, and may have unmapped code. */
void sites_note_run(struct sites *sites);

void sites_clear(struct sites *sites);
