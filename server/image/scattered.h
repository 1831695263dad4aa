/* Many small reads, spread over more memory than could be kept: the shared cache has one pool of names for all its
 * images, and one of selectors. A fixed number of pages is remembered. */
#pragma once

#include "base/buf.h"
#include "base/memory.h"

/* Set `source` and zero the rest. */
struct scattered {
    const struct memory *source;
    struct scattered_page **pages;
};

bool scattered_read(struct scattered *reader, uint64_t address, void *out, size_t len);

/* Appends the C string there, cut at `limit` bytes. False if it is empty or runs into what cannot be read. */
bool scattered_string(struct scattered *reader, uint64_t address, size_t limit, struct buf *out);

void scattered_free(struct scattered *reader);
