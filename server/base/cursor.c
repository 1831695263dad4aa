#include "base/cursor.h"

struct cursor cursor_over(const void *bytes, size_t len)
{
    const uint8_t *start = bytes ? bytes : "";
    return (struct cursor){.start = start, .at = start, .end = start + (bytes ? len : 0)};
}

struct cursor cursor_at(const void *bytes, size_t len, uint64_t address)
{
    struct cursor cursor = cursor_over(bytes, len);
    cursor.address = address;
    cursor.problem = bytes ? NULL : "data that can be read";
    return cursor;
}

struct cursor cursor_over_text(const char *text)
{
    return cursor_over(text, strlen(text));
}

void cursor_fail(struct cursor *cursor, const char *expected)
{
    if (!cursor->problem) {
        cursor->problem = expected;
        cursor->problem_offset = cursor_offset(cursor);
    }
    cursor->at = cursor->end;
}

bool cursor_check(const struct cursor *cursor, struct error *err)
{
    if (cursor->problem)
        return fail(err, ERROR_MALFORMED, "expected %s at byte %zu", cursor->problem, cursor->problem_offset);
    return true;
}

bool cursor_finish(struct cursor *cursor, struct error *err)
{
    if (cursor_left(cursor))
        cursor_fail(cursor, "nothing more");
    return cursor_check(cursor, err);
}

void cursor_seek(struct cursor *cursor, uint64_t offset)
{
    if (cursor->problem || offset > cursor_size(cursor))
        cursor_fail(cursor, "an offset within the data");
    else
        cursor->at = cursor->start + offset;
}

struct cursor cursor_slice(struct cursor *cursor, uint64_t len)
{
    uint64_t address = cursor_address(cursor);
    struct cursor slice = cursor_at(cursor_take(cursor, len), (size_t)len, address);
    slice.problem = cursor->problem;
    return slice;
}

uint64_t cursor_be(struct cursor *cursor, size_t size)
{
    const uint8_t *bytes = cursor_take(cursor, size);
    uint64_t value = 0;
    for (size_t i = 0; bytes && i < size; i++)
        value = value << 8 | bytes[i];
    return value;
}

/* Bits past the 64th are dropped, since producers may pad, though not without end. */
uint64_t cursor_leb(struct cursor *cursor, bool is_signed)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 128; shift += 7) {
        uint8_t byte = cursor_u8(cursor);
        value |= shift < 64 ? (uint64_t)(byte & 0x7f) << shift : 0;
        if (!(byte & 0x80))
            return cursor->problem ? 0 : is_signed && shift < 57 ? (uint64_t)sign_extend(value, shift + 7) : value;
    }
    cursor_fail(cursor, "the end of a LEB128 number");
    return 0;
}

void cursor_name(struct cursor *cursor, size_t size, char *name)
{
    const uint8_t *bytes = cursor_take(cursor, size);
    memset(name, 0, size + 1);
    if (bytes)
        memcpy(name, bytes, size);
}

const char *cursor_cstring(struct cursor *cursor)
{
    const char *text = (const char *)cursor->at;
    const uint8_t *terminator = memchr(cursor->at, 0, cursor_left(cursor));
    if (!terminator) {
        cursor_fail(cursor, "a terminated string");
        return "";
    }
    cursor->at = terminator + 1;
    return text;
}

bool cursor_accept(struct cursor *cursor, char byte)
{
    if (cursor_peek(cursor) != (uint8_t)byte)
        return false;
    cursor->at++;
    return true;
}

bool cursor_accept_text(struct cursor *cursor, const char *text)
{
    size_t len = strlen(text);
    if (len > cursor_left(cursor) || memcmp(cursor->at, text, len) != 0)
        return false;
    cursor->at += len;
    return true;
}

void cursor_expect(struct cursor *cursor, char byte)
{
    static const char *const names[] = {"','", "':'", "';'", "'='", "'.'", "'\"'", "']'", "'}'", "')'"};
    if (cursor_accept(cursor, byte))
        return;
    const char *expected = "another character";
    for (size_t i = 0; i < COUNT(names); i++) {
        if (names[i][1] == byte)
            expected = names[i];
    }
    cursor_fail(cursor, expected);
}

static bool is_space(int byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

void cursor_skip_spaces(struct cursor *cursor)
{
    while (is_space(cursor_peek(cursor)))
        cursor->at++;
}

void cursor_trim(struct cursor *cursor)
{
    cursor_skip_spaces(cursor);
    cursor_accept_text(cursor, "\xef\xbb\xbf");
    cursor_skip_spaces(cursor);
    while (cursor->end > cursor->at && is_space(cursor->end[-1]))
        cursor->end--;
}

struct cursor cursor_word(struct cursor *cursor)
{
    size_t len = 0;
    while (len < cursor_left(cursor) && !is_space(cursor->at[len]))
        len++;
    struct cursor word = cursor_slice(cursor, len);
    cursor_skip_spaces(cursor);
    return word;
}

bool cursor_is(const struct cursor *cursor, const char *text)
{
    struct cursor rest = *cursor;
    return cursor_accept_text(&rest, text) && !cursor_left(&rest);
}

struct cursor cursor_field(struct cursor *cursor, char separator)
{
    const uint8_t *found = memchr(cursor->at, separator, cursor_left(cursor));
    struct cursor field = cursor_slice(cursor, found ? (size_t)(found - cursor->at) : cursor_left(cursor));
    cursor_accept(cursor, separator);
    return field;
}

int hex_digit_value(int byte)
{
    if (byte >= '0' && byte <= '9')
        return byte - '0';
    byte |= 0x20;
    return byte >= 'a' && byte <= 'f' ? byte - 'a' + 10 : -1;
}

static uint64_t read_number(struct cursor *cursor, int base, const char *expected)
{
    const uint8_t *first = cursor->at;
    uint64_t value = 0;
    for (int digit; (digit = hex_digit_value(cursor_peek(cursor))) >= 0 && digit < base; cursor->at++) {
        if (__builtin_mul_overflow(value, (unsigned)base, &value) || __builtin_add_overflow(value, digit, &value)) {
            cursor_fail(cursor, "a number that fits in 64 bits");
            return 0;
        }
    }
    if (cursor->at == first)
        cursor_fail(cursor, expected);
    return value;
}

uint64_t cursor_hex(struct cursor *cursor)
{
    return read_number(cursor, 16, "a hex number");
}

uint64_t cursor_decimal(struct cursor *cursor)
{
    return read_number(cursor, 10, "a decimal number");
}

static uint8_t read_hex_pair(struct cursor *cursor)
{
    int high = cursor_left(cursor) >= 2 ? hex_digit_value(cursor->at[0]) : -1;
    int low = high >= 0 ? hex_digit_value(cursor->at[1]) : -1;
    if (low < 0) {
        cursor_fail(cursor, "two hex digits");
        return 0;
    }
    cursor->at += 2;
    return (uint8_t)(high << 4 | low);
}

void cursor_hex_bytes(struct cursor *cursor, void *out, size_t len)
{
    for (size_t i = 0; i < len; i++)
        ((uint8_t *)out)[i] = read_hex_pair(cursor);
}

void cursor_hex_run(struct cursor *cursor, struct buf *out)
{
    while (hex_digit_value(cursor_peek(cursor)) >= 0)
        buf_put_byte(out, read_hex_pair(cursor));
}

char *cursor_hex_string(struct cursor *cursor)
{
    struct buf bytes = {0};
    cursor_hex_run(cursor, &bytes);
    char *text = buf_text(&bytes);
    if (strlen(text) != bytes.len)
        cursor_fail(cursor, "text without zero bytes");
    return text;
}

void cursor_unescape(struct cursor *cursor, struct buf *out)
{
    uint8_t *next = buf_extend(out, cursor_left(cursor));
    while (cursor_left(cursor)) {
        uint8_t byte = cursor_u8(cursor);
        *next++ = byte == '}' ? cursor_u8(cursor) ^ 0x20 : byte;
    }
    out->len = (size_t)(next - out->data);
}
