/* Little-endian fields of untrusted binary data. A reader never passes its end: it gives zeros from its first
 * failure on, so a parser reads a whole record and checks once. */
#pragma once

#include <string.h>

#include "base/util.h"

static inline uint16_t load_u16(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] | bytes[1] << 8);
}

static inline uint32_t load_u32(const uint8_t *bytes)
{
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

static inline uint64_t load_u64(const uint8_t *bytes)
{
    return load_u32(bytes) | (uint64_t)load_u32(bytes + 4) << 32;
}

/* `size` is 4 or 8. */
static inline uint64_t load_word(const uint8_t *bytes, unsigned size)
{
    return size == 8 ? load_u64(bytes) : load_u32(bytes);
}

/* Whether [offset, offset + size) lies within `total` bytes, without overflow. */
static inline bool fits_within(uint64_t offset, uint64_t size, uint64_t total)
{
    return offset <= total && size <= total - offset;
}

struct reader {
    const uint8_t *bytes;
    size_t size, position;
    uint64_t address; /* of bytes[0], for self-relative pointers */
    bool failed;
};

/* NULL bytes give a reader that has already failed. */
static inline struct reader reader_of(const uint8_t *bytes, size_t size, uint64_t address)
{
    return (struct reader){.bytes = bytes, .size = bytes ? size : 0, .address = address, .failed = !bytes};
}

static inline void reader_fail(struct reader *reader)
{
    reader->failed = true;
    reader->position = reader->size;
}

static inline size_t reader_left(const struct reader *reader)
{
    return reader->size - reader->position;
}

static inline uint64_t reader_address(const struct reader *reader)
{
    return reader->address + reader->position;
}

static inline void reader_seek(struct reader *reader, uint64_t position)
{
    if (reader->failed || position > reader->size)
        reader_fail(reader);
    else
        reader->position = (size_t)position;
}

/* The next `size` bytes, or NULL. */
static inline const uint8_t *reader_take(struct reader *reader, uint64_t size)
{
    if (reader->failed || size > reader_left(reader)) {
        reader_fail(reader);
        return NULL;
    }
    reader->position += (size_t)size;
    return reader->bytes + (reader->position - size);
}

/* A reader of the next `size` bytes. */
static inline struct reader reader_split(struct reader *reader, uint64_t size)
{
    uint64_t address = reader_address(reader);
    return reader_of(reader_take(reader, size), (size_t)size, address);
}

static inline uint8_t reader_u8(struct reader *reader)
{
    const uint8_t *bytes = reader_take(reader, 1);
    return bytes ? bytes[0] : 0;
}

static inline uint16_t reader_u16(struct reader *reader)
{
    const uint8_t *bytes = reader_take(reader, 2);
    return bytes ? load_u16(bytes) : 0;
}

static inline uint64_t reader_word(struct reader *reader, unsigned size)
{
    const uint8_t *bytes = reader_take(reader, size);
    return bytes ? load_word(bytes, size) : 0;
}

static inline uint32_t reader_u32(struct reader *reader)
{
    return (uint32_t)reader_word(reader, 4);
}

static inline uint64_t reader_u64(struct reader *reader)
{
    return reader_word(reader, 8);
}

static inline uint64_t reader_leb(struct reader *reader, bool is_signed)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 70; shift += 7) {
        uint8_t byte = reader_u8(reader);
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte & 0x80)
            continue;
        if (is_signed && (byte & 0x40) && shift < 57)
            value |= UINT64_MAX << (shift + 7);
        return value;
    }
    reader_fail(reader);
    return 0;
}

static inline uint64_t reader_uleb(struct reader *reader)
{
    return reader_leb(reader, false);
}

static inline int64_t reader_sleb(struct reader *reader)
{
    return (int64_t)reader_leb(reader, true);
}

/* A field of `size` bytes that need not end in a zero; `name` has room for one more. */
static inline void reader_name(struct reader *reader, size_t size, char *name)
{
    const uint8_t *bytes = reader_take(reader, size);
    memset(name, 0, size + 1);
    if (bytes)
        memcpy(name, bytes, size);
}
