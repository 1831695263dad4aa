/* Small helpers that every part uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(format_index, first_value) __attribute__((format(printf, format_index, first_value)))
#define UNUSED __attribute__((unused))

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* `alignment` is a power of two. */
static inline uint64_t align_down(uint64_t value, uint64_t alignment)
{
    return value & ~(alignment - 1);
}

static inline uint64_t align_up(uint64_t value, uint64_t alignment)
{
    return align_down(value + alignment - 1, alignment);
}

/* `bits` is 1 to 64. */
static inline int64_t sign_extend(uint64_t value, unsigned bits)
{
    return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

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

/* Little-endian integers of 1 to 8 bytes, at any alignment. */
static inline uint64_t load_le(const void *bytes, size_t size)
{
    uint64_t value = 0;
    for (size_t i = 0; i < size; i++)
        value |= (uint64_t)((const uint8_t *)bytes)[i] << (8 * i);
    return value;
}

static inline void store_le(void *bytes, size_t size, uint64_t value)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)(value >> (8 * i));
}

/* These never return null: they abort, which runs the crash handler and so releases the target. A size that came
 * from outside must be bounded before it gets here. */
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xrealloc(void *block, size_t count, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
char *xstrndup(const char *text, size_t len) __attribute__((returns_nonnull));

/* Copies as much of `text` as fits and always terminates. Returns false if it was cut. */
bool copy_text(char *out, size_t size, const char *text);

bool starts_with(const char *text, const char *prefix);

/* The part of `path` after its last slash. */
const char *path_basename(const char *path);

/* A copy in which a first component `~` has become $HOME, as a shell would have made it. */
char *path_expand_home(const char *path);

/* A whole decimal number no greater than `max`, with nothing around it. */
bool parse_decimal(const char *text, uint64_t max, uint64_t *value);

/* A clock that never goes back. */
uint64_t now_ms(void);
