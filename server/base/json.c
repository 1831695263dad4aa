#include "base/json.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

static void begin_value(struct buf *out, const char *key)
{
    if (out->len && out->data[out->len - 1] != '{' && out->data[out->len - 1] != '[')
        buf_put_byte(out, ',');
    if (key) {
        text_put_json(out, key);
        buf_put_byte(out, ':');
    }
}

void json_open_object(struct buf *out, const char *key)
{
    begin_value(out, key);
    buf_put_byte(out, '{');
}

void json_close_object(struct buf *out)
{
    buf_put_byte(out, '}');
}

void json_open_array(struct buf *out, const char *key)
{
    begin_value(out, key);
    buf_put_byte(out, '[');
}

void json_close_array(struct buf *out)
{
    buf_put_byte(out, ']');
}

void json_put_string(struct buf *out, const char *key, const char *text)
{
    begin_value(out, key);
    if (text)
        text_put_json(out, text);
    else
        buf_put_text(out, "null");
}

void json_put_number(struct buf *out, const char *key, uint64_t value)
{
    begin_value(out, key);
    buf_printf(out, "%" PRIu64, value);
}

void json_put_bool(struct buf *out, const char *key, bool value)
{
    begin_value(out, key);
    buf_put_text(out, value ? "true" : "false");
}

void json_put_address(struct buf *out, const char *key, uint64_t address)
{
    begin_value(out, key);
    buf_printf(out, "\"0x%" PRIx64 "\"", address);
}

void json_put_hex(struct buf *out, const char *key, const void *bytes, size_t len)
{
    begin_value(out, key);
    buf_put_byte(out, '"');
    buf_put_hex(out, bytes, len);
    buf_put_byte(out, '"');
}

static void put_utf8(struct buf *out, uint32_t character)
{
    static const uint8_t lead[] = {0x00, 0xc0, 0xe0, 0xf0};
    unsigned more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    buf_put_byte(out, (uint8_t)(lead[more] | character >> (6 * more)));
    while (more--)
        buf_put_byte(out, 0x80 | ((character >> (6 * more)) & 0x3f));
}

static uint32_t read_code_unit(struct cursor *text)
{
    uint8_t bytes[2];
    cursor_hex_bytes(text, bytes, sizeof bytes);
    return (uint32_t)bytes[0] << 8 | bytes[1];
}

/* The character that follows a backslash. Half a surrogate pair gives U+FFFD. */
static uint32_t read_escape(struct cursor *text)
{
    static const char letters[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    for (size_t i = 0; letters[i]; i++) {
        if (cursor_accept(text, letters[i]))
            return (uint8_t)meanings[i];
    }
    if (!cursor_accept(text, 'u'))
        cursor_fail(text, "a JSON escape");
    uint32_t high = read_code_unit(text);
    if (high < 0xd800 || high > 0xdfff)
        return high;
    struct cursor ahead = *text;
    uint32_t low = high < 0xdc00 && cursor_accept_text(&ahead, "\\u") ? read_code_unit(&ahead) : 0;
    if (!cursor_ok(&ahead) || low < 0xdc00 || low > 0xdfff)
        return 0xfffd;
    *text = ahead;
    return 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
}

/* `out` is null to skip the string. */
static void read_string(struct cursor *text, struct buf *out)
{
    cursor_expect(text, '"');
    while (cursor_peek(text) >= ' ' && cursor_peek(text) != '"') {
        bool escaped = cursor_accept(text, '\\');
        uint32_t character = escaped ? read_escape(text) : cursor_u8(text);
        if (out && escaped)
            put_utf8(out, character);
        else if (out)
            buf_put_byte(out, (uint8_t)character);
    }
    cursor_expect(text, '"');
}

static void skip_digits(struct cursor *text)
{
    if (cursor_peek(text) < '0' || cursor_peek(text) > '9')
        cursor_fail(text, "a JSON value");
    while (cursor_peek(text) >= '0' && cursor_peek(text) <= '9')
        cursor_u8(text);
}

static void skip_number(struct cursor *text)
{
    cursor_accept(text, '-');
    if (!cursor_accept(text, '0'))
        skip_digits(text);
    if (cursor_accept(text, '.'))
        skip_digits(text);
    if (cursor_accept(text, 'e') || cursor_accept(text, 'E')) {
        if (!cursor_accept(text, '+'))
            cursor_accept(text, '-');
        skip_digits(text);
    }
}

static struct json read_value(struct cursor *text, unsigned depth);

static void skip_container(struct cursor *text, char closer, unsigned depth)
{
    if (depth == JSON_DEPTH_MAX)
        cursor_fail(text, "JSON nested at most 32 deep");
    cursor_skip_spaces(text);
    if (cursor_accept(text, closer))
        return;
    do {
        if (closer == '}') {
            cursor_skip_spaces(text);
            read_string(text, NULL);
            cursor_skip_spaces(text);
            cursor_expect(text, ':');
        }
        read_value(text, depth + 1);
    } while (cursor_accept(text, ','));
    cursor_expect(text, closer);
}

/* Consumes a value and the spaces around it. A container's view starts after its opening bracket. */
static struct json read_value(struct cursor *text, unsigned depth)
{
    cursor_skip_spaces(text);
    const uint8_t *first = text->at;
    enum json_type type = JSON_NUMBER;
    if (cursor_accept(text, '{') || cursor_accept(text, '[')) {
        type = *first++ == '{' ? JSON_OBJECT : JSON_ARRAY;
        skip_container(text, type == JSON_OBJECT ? '}' : ']', depth);
    } else if (cursor_peek(text) == '"') {
        type = JSON_STRING;
        read_string(text, NULL);
    } else if (cursor_accept_text(text, "true") || cursor_accept_text(text, "false")) {
        type = JSON_BOOL;
    } else if (cursor_accept_text(text, "null")) {
        type = JSON_NULL;
    } else {
        skip_number(text);
    }
    struct json value = {cursor_ok(text) ? type : JSON_MISSING, cursor_over(first, (size_t)(text->at - first))};
    cursor_skip_spaces(text);
    return value;
}

bool json_parse(const void *text, size_t len, struct json *document, struct error *err)
{
    struct cursor cursor = cursor_over(text, len);
    *document = read_value(&cursor, 0);
    return cursor_finish(&cursor, err);
}

bool json_parse_next(struct cursor *text, struct json *document, struct error *err)
{
    *document = read_value(text, 0);
    return cursor_check(text, err);
}

bool json_next_member(struct json *object, struct json *key, struct json *value)
{
    if (object->type != JSON_OBJECT)
        return false;
    *key = read_value(&object->text, 0);
    cursor_expect(&object->text, ':');
    *value = read_value(&object->text, 0);
    cursor_accept(&object->text, ',');
    return value->type != JSON_MISSING;
}

struct json json_member(struct json object, const char *key)
{
    for (struct json name, value; json_next_member(&object, &name, &value);)
        if (cursor_accept(&name.text, '"') && cursor_accept_text(&name.text, key) && cursor_is(&name.text, "\""))
            return value;
    return (struct json){JSON_MISSING, cursor_over_text("")};
}

bool json_next(struct json *array, struct json *element)
{
    if (array->type != JSON_ARRAY)
        return false;
    *element = read_value(&array->text, 0);
    cursor_accept(&array->text, ',');
    return element->type != JSON_MISSING;
}

bool json_is_true(struct json value)
{
    return value.type == JSON_BOOL && cursor_is(&value.text, "true");
}

bool json_get_number(struct json value, uint64_t *number)
{
    if (value.type != JSON_NUMBER)
        return false;
    *number = cursor_decimal(&value.text);
    return cursor_finish(&value.text, NULL);
}

bool json_get_string(struct json value, struct buf *out)
{
    if (value.type != JSON_STRING)
        return false;
    read_string(&value.text, out);
    return true;
}
