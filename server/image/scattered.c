#include "image/scattered.h"

#include <stdlib.h>
#include <string.h>

enum {
    PAGE_BYTES = 4096,
    PAGES_KEPT = 1024,
};

struct scattered_page {
    uint64_t start;
    size_t len;
    uint8_t bytes[PAGE_BYTES];
};

/* The bytes from `address` to the end of its page, or as many as can be read. */
static const uint8_t *rest_of_page(struct scattered *reader, uint64_t address, size_t *len)
{
    if (!reader->pages)
        reader->pages = (struct scattered_page **)xcalloc(PAGES_KEPT, sizeof *reader->pages);
    struct scattered_page **slot = &reader->pages[address / PAGE_BYTES % PAGES_KEPT], *page = *slot;
    size_t offset = address % PAGE_BYTES;
    if (!page || page->start != address - offset) {
        page = *slot = page ? page : xcalloc(1, sizeof *page);
        page->start = address - offset;
        page->len = reader->source->read(reader->source->context, page->start, page->bytes, PAGE_BYTES);
    }
    *len = offset < page->len ? page->len - offset : 0;
    return page->bytes + offset;
}

bool scattered_read(struct scattered *reader, uint64_t address, void *out, size_t len)
{
    for (size_t done = 0, part; done < len; done += part) {
        const uint8_t *bytes = rest_of_page(reader, address + done, &part);
        if (!part)
            return false;
        part = min_u64(part, len - done);
        memcpy((uint8_t *)out + done, bytes, part);
    }
    return true;
}

bool scattered_string(struct scattered *reader, uint64_t address, size_t limit, struct buf *out)
{
    for (size_t done = 0, part; done < limit; done += part) {
        const uint8_t *bytes = rest_of_page(reader, address + done, &part);
        size_t len = strnlen((const char *)bytes, min_u64(part, limit - done));
        buf_put(out, bytes, len);
        if (len < part || !part)
            return part && done + len;
    }
    return true;
}

void scattered_free(struct scattered *reader)
{
    for (size_t i = 0; reader->pages && i < PAGES_KEPT; i++)
        free(reader->pages[i]);
    free((void *)reader->pages);
    reader->pages = NULL;
}
