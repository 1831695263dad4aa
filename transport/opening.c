#include "transport/opening.h"

#include <ctype.h>
#include <string.h>

#include "base/cursor.h"

static bool is_http(struct cursor text)
{
    static const char *const methods[] = {"GET ",    "HEAD ",    "POST ",    "PUT ",
                                          "DELETE ", "CONNECT ", "OPTIONS ", "PATCH "};
    while (cursor_accept(&text, '\r') || cursor_accept(&text, '\n'))
        continue;
    for (size_t i = 0; i < COUNT(methods); i++) {
        if (cursor_accept_text(&text, methods[i]))
            return true;
    }
    if (!isalpha(cursor_peek(&text)))
        return false;
    while (isalnum(cursor_peek(&text)) || cursor_peek(&text) == '-' || cursor_peek(&text) == '_')
        cursor_u8(&text);
    return cursor_accept_text(&text, " /") || cursor_accept_text(&text, " *") || cursor_accept_text(&text, " http");
}

const char *opening_foreign_protocol(const uint8_t *bytes, size_t len)
{
    static const uint8_t tls_handshake[] = {0x16, 0x03}, stun_cookie[] = {0x21, 0x12, 0xa4, 0x42};
    if (len >= sizeof tls_handshake && !memcmp(bytes, tls_handshake, sizeof tls_handshake))
        return "TLS";
    /* WebRTC opens TCP connections with STUN, bare or after a length of two bytes. */
    for (size_t at = 4; at <= 6; at += 2) {
        if (len >= at + sizeof stun_cookie && bytes[0] < 3 && !memcmp(bytes + at, stun_cookie, sizeof stun_cookie))
            return "STUN";
    }
    return is_http(cursor_over(bytes, len)) ? "HTTP" : NULL;
}
