/* Read access to an address space that may hold anything: a live process, a saved stack or a file. */
#pragma once

#include "base/util.h"

struct memory {
    /* Copies the bytes from `address` up to the first one that cannot be read, and returns their number. */
    size_t (*read)(void *context, uint64_t address, void *out, size_t len);
    void *context;
};

static inline bool memory_read(const struct memory *memory, uint64_t address, void *out, size_t len)
{
    return memory->read(memory->context, address, out, len) == len;
}

/* A little-endian integer of 1 to 8 bytes. */
static inline bool memory_read_le(const struct memory *memory, uint64_t address, size_t size, uint64_t *value)
{
    uint8_t bytes[8];
    if (!memory_read(memory, address, bytes, size))
        return false;
    *value = load_le(bytes, size);
    return true;
}

/* A C string. `out` is always terminated; false if the string is unreadable or does not fit. */
bool memory_read_string(const struct memory *memory, uint64_t address, char *out, size_t size);
