#include "image/window.h"

#include <stdlib.h>

#include "base/cursor.h"

enum {
    TRUSTED_SIZE_MAX = 1 << 20, /* a larger window must be shown to have an end */
};

/* The size comes from an untrusted header, so running out of memory is an ordinary failure. */
static bool allocate(struct window *window)
{
    if (window->bytes)
        return true;
    uint8_t last;
    if (window->size >= SIZE_MAX / 2 ||
        (window->size > TRUSTED_SIZE_MAX && !memory_read(window->source, window->start + window->size - 1, &last, 1)))
        return false;
    window->bytes = calloc((size_t)window->size + 1, 1);
    window->loaded = calloc((size_t)(window->size / WINDOW_BLOCK) + 1, 1);
    if (window->bytes && window->loaded)
        return true;
    window_free(window);
    return false;
}

/* Reads each run of missing blocks in one call. */
static bool load(struct window *window, size_t first, size_t last)
{
    for (size_t block = first; block <= last; block++) {
        if (window->loaded[block])
            continue;
        size_t run = 1;
        while (block + run <= last && !window->loaded[block + run])
            run++;
        size_t offset = block * WINDOW_BLOCK;
        size_t size = (size_t)min_u64((uint64_t)run * WINDOW_BLOCK, window->size - offset);
        if (!memory_read(window->source, window->start + offset, window->bytes + offset, size))
            return false;
        memset(window->loaded + block, 1, run);
    }
    return true;
}

const uint8_t *window_bytes(struct window *window, uint64_t offset, uint64_t size)
{
    if (!fits_within(offset, size, window->size) || !allocate(window))
        return NULL;
    if (size && !load(window, (size_t)(offset / WINDOW_BLOCK), (size_t)((offset + size - 1) / WINDOW_BLOCK)))
        return NULL;
    return window->bytes + offset;
}

const char *window_string(struct window *window, uint64_t offset)
{
    if (offset >= window->size)
        return NULL;
    return (const char *)window_bytes(window, offset, min_u64(WINDOW_BLOCK, window->size - offset));
}

void window_free(struct window *window)
{
    free(window->bytes);
    free(window->loaded);
    window->bytes = window->loaded = NULL;
}
