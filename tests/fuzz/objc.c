/* Objective-C's metadata, in a file and in a process. The input is a shared cache's header, and then an image. */
/* Covers: server/image/objc.c server/image/macho_pointers.c server/image/scattered.c server/image/shared_cache.c */
#include <stdlib.h>

#include "image/image.h"

#define CACHE_AT UINT64_C(0x180000000)

enum {
    HEADER_SIZE = 1024,
    LOADED_AT = 0x7000000,
};

static size_t read_process(void *context, uint64_t address, void *out, size_t len)
{
    struct cursor input = *(struct cursor *)context;
    cursor_seek(&input, address >= CACHE_AT ? address - CACHE_AT : address - LOADED_AT + HEADER_SIZE);
    len = min_u64(len, cursor_left(&input));
    if (len)
        memcpy(out, input.at, len);
    return len;
}

/* The names must rise without overlapping, and each must be found at its address. */
static void check_names(struct image *image)
{
    size_t count = 0;
    const struct image_symbol *symbols = image ? image_objc_symbols(image, &count) : NULL;
    for (size_t i = 0; i < count; i++)
        if (strlen(symbols[i].name) < 4 || (i && symbols[i].address - symbols[i - 1].address < symbols[i - 1].size) ||
            (symbols[i].size && !image_name_at(image, symbols[i].address)))
            abort();
    image_close(image);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_at(data, size, 0);
    if (size > HEADER_SIZE)
        check_names(image_open_bytes(data + HEADER_SIZE, size - HEADER_SIZE, IMAGE_ANY_CPU, NULL));
    check_names(image_open_memory(&(struct memory){read_process, &input}, LOADED_AT, NULL));
    return 0;
}
