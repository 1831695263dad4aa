#include "base/text.h"

#include <string.h>

#define INVALID UINT32_MAX

/* Decodes one character and returns its length. A byte that starts no valid sequence gives INVALID and 1. */
static size_t decode_utf8(const uint8_t *bytes, size_t left, uint32_t *character)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    *character = bytes[0] < 0x80 ? bytes[0] : INVALID;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return 1;
    size_t len = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    uint32_t value = bytes[0] & (0x7fU >> len);
    for (size_t i = 1; i < len; i++) {
        if (i >= left || (bytes[i] & 0xc0) != 0x80)
            return 1;
        value = value << 6 | (bytes[i] & 0x3f);
    }
    if (value < smallest[len] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
        return 1;
    *character = value;
    return len;
}

static bool is_printable(uint32_t character)
{
    bool control = character < 0x20 || (character >= 0x7f && character < 0xa0);
    bool reorders = (character >= 0x2028 && character <= 0x202e) || (character >= 0x2066 && character <= 0x2069);
    return !control && !reorders && character != 0xfffe && character != 0xffff && character != INVALID;
}

static const char *xml_entity(uint32_t character)
{
    switch (character) {
    case '<':
        return "&lt;";
    case '>':
        return "&gt;";
    case '&':
        return "&amp;";
    case '"':
        return "&quot;";
    case '\'':
        return "&apos;";
    default:
        return NULL;
    }
}

static void put_visible(struct buf *out, const uint8_t *bytes, size_t left, bool as_xml)
{
    while (left) {
        uint32_t character;
        size_t len = decode_utf8(bytes, left, &character);
        const char *entity = as_xml ? xml_entity(character) : NULL;
        if (entity) {
            buf_put_text(out, entity);
        } else if (is_printable(character)) {
            buf_put(out, bytes, len);
        } else {
            for (size_t i = 0; i < len; i++)
                buf_printf(out, "\\x%02x", bytes[i]);
        }
        bytes += len;
        left -= len;
    }
}

void text_put_terminal_bytes(struct buf *out, const void *bytes, size_t len)
{
    put_visible(out, bytes, len, false);
}

void text_put_terminal(struct buf *out, const char *text)
{
    text_put_terminal_bytes(out, text, strlen(text));
}

void text_put_xml(struct buf *out, const char *text)
{
    put_visible(out, (const uint8_t *)text, strlen(text), true);
}

void text_put_json(struct buf *out, const char *text)
{
    const uint8_t *bytes = (const uint8_t *)text;
    buf_put_byte(out, '"');
    for (size_t left = strlen(text); left;) {
        uint32_t character;
        size_t len = decode_utf8(bytes, left, &character);
        if (character == '"' || character == '\\')
            buf_put_byte(out, '\\');
        if (is_printable(character))
            buf_put(out, bytes, len);
        else
            buf_printf(out, "\\u%04x", character == INVALID ? 0xfffd : character);
        bytes += len;
        left -= len;
    }
    buf_put_byte(out, '"');
}

void text_put_shell(struct buf *out, const char *text)
{
    buf_put_byte(out, '\'');
    for (; *text; text++)
        buf_put(out, *text == '\'' ? "'\\''" : text, *text == '\'' ? 4 : 1);
    buf_put_byte(out, '\'');
}
