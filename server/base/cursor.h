/* Reads untrusted bytes, as binary fields or as packet text.
 * A cursor never passes its end and remembers its first failure. After a failure it is at its end and every read
 * gives zero, so a parser reads all its fields, checks once, and then acts. */
#pragma once

#include <string.h>

#include "base/buf.h"
#include "base/error.h"

struct cursor {
    const uint8_t *start, *at, *end;
    uint64_t address;      /* of `start`, for self-relative pointers */
    const char *problem;   /* what was expected at the first failure; null while all is well */
    size_t problem_offset; /* from `start` */
};

struct cursor cursor_over(const void *bytes, size_t len);
struct cursor cursor_over_text(const char *text);

/* Over bytes that belong at `address`. NULL, for those that could not be had, gives a cursor that has failed. */
struct cursor cursor_at(const void *bytes, size_t len, uint64_t address);

static inline size_t cursor_size(const struct cursor *cursor)
{
    return (size_t)(cursor->end - cursor->start);
}

static inline size_t cursor_left(const struct cursor *cursor)
{
    return (size_t)(cursor->end - cursor->at);
}

static inline size_t cursor_offset(const struct cursor *cursor)
{
    return (size_t)(cursor->at - cursor->start);
}

static inline uint64_t cursor_address(const struct cursor *cursor)
{
    return cursor->address + cursor_offset(cursor);
}

static inline bool cursor_ok(const struct cursor *cursor)
{
    return !cursor->problem;
}

/* The next byte, or -1 at the end. */
static inline int cursor_peek(const struct cursor *cursor)
{
    return cursor->at < cursor->end ? *cursor->at : -1;
}

/* Records a failure that the parser found. `expected` is a literal that completes "expected ...". */
void cursor_fail(struct cursor *cursor, const char *expected);

/* Turns a failure into an error. cursor_finish also demands that everything was read. */
bool cursor_check(const struct cursor *cursor, struct error *err);
bool cursor_finish(struct cursor *cursor, struct error *err);

void cursor_seek(struct cursor *cursor, uint64_t offset);

/* Returns the next `len` bytes, or null if fewer remain. */
static inline const uint8_t *cursor_take(struct cursor *cursor, uint64_t len)
{
    if (cursor->problem || len > cursor_left(cursor)) {
        cursor_fail(cursor, "more data");
        return NULL;
    }
    cursor->at += len;
    return cursor->at - len;
}

/* Takes `len` bytes as a cursor of their own. If fewer remain, both cursors fail. */
struct cursor cursor_slice(struct cursor *cursor, uint64_t len);

/* Binary fields. `size` is 1 to 8. */
static inline uint64_t cursor_le(struct cursor *cursor, size_t size)
{
    const uint8_t *bytes = cursor_take(cursor, size);
    return !bytes ? 0 : size == 4 || size == 8 ? load_word(bytes, (unsigned)size) : load_le(bytes, size);
}

uint64_t cursor_be(struct cursor *cursor, size_t size);
uint64_t cursor_leb(struct cursor *cursor, bool is_signed);

static inline uint64_t cursor_uleb(struct cursor *cursor)
{
    return cursor_leb(cursor, false);
}

static inline int64_t cursor_sleb(struct cursor *cursor)
{
    return (int64_t)cursor_leb(cursor, true);
}

static inline uint8_t cursor_u8(struct cursor *cursor)
{
    return cursor->at < cursor->end ? *cursor->at++ : (uint8_t)cursor_le(cursor, 1);
}

static inline uint16_t cursor_u16(struct cursor *cursor)
{
    return (uint16_t)cursor_le(cursor, 2);
}

static inline uint32_t cursor_u32(struct cursor *cursor)
{
    return (uint32_t)cursor_le(cursor, 4);
}

static inline uint64_t cursor_u64(struct cursor *cursor)
{
    return cursor_le(cursor, 8);
}

/* A field of `size` bytes that need not end in a zero; `name` has room for one more. */
void cursor_name(struct cursor *cursor, size_t size, char *name);

/* A string whose terminator lies within the bytes; "" on failure. */
const char *cursor_cstring(struct cursor *cursor);

/* Text. The `accept` forms consume only on a match and never fail. */
bool cursor_accept(struct cursor *cursor, char byte);
bool cursor_accept_text(struct cursor *cursor, const char *text);
void cursor_expect(struct cursor *cursor, char byte);
void cursor_skip_spaces(struct cursor *cursor);

/* For text that people type: drops a byte order mark and the white space at both ends. */
void cursor_trim(struct cursor *cursor);

/* Takes the bytes up to the next white space, and skips that. */
struct cursor cursor_word(struct cursor *cursor);

/* Whether what is left is exactly `text`. */
bool cursor_is(const struct cursor *cursor, const char *text);

/* Takes the bytes up to `separator`, or to the end, and skips the separator. */
struct cursor cursor_field(struct cursor *cursor, char separator);

/* At least one digit; a value beyond 64 bits fails. */
uint64_t cursor_hex(struct cursor *cursor);
uint64_t cursor_decimal(struct cursor *cursor);

/* Exactly `len` bytes, as pairs of hex digits. */
void cursor_hex_bytes(struct cursor *cursor, void *out, size_t len);

/* Appends bytes for as long as pairs of hex digits follow. */
void cursor_hex_run(struct cursor *cursor, struct buf *out);

/* A run of hex digits as a new C string, which the caller frees. An embedded zero byte fails. */
char *cursor_hex_string(struct cursor *cursor);

/* Appends all that is left, undoing the protocol's binary escapes. */
void cursor_unescape(struct cursor *cursor, struct buf *out);

/* The value of a hex digit of either case, or -1. */
int hex_digit_value(int byte);
