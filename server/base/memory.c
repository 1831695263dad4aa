#include "base/memory.h"

#include <string.h>

bool memory_read_string(const struct memory *memory, uint64_t address, char *out, size_t size)
{
    enum {
        CHUNK = 256
    }; /* aligned chunks never span a page, and most strings end in the first or second */
    size_t len = 0;
    while (len < size) {
        size_t wanted = min_u64(size - len, CHUNK - (address + len) % CHUNK);
        size_t got = memory->read(memory->context, address + len, out + len, wanted);
        if (memchr(out + len, 0, got))
            return true;
        len += got;
        if (got < wanted)
            break;
    }
    out[min_u64(len, size - 1)] = '\0';
    return false;
}
