#include "base/buf.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/vec.h"

void buf_free(struct buf *buf)
{
    free(buf->data);
    *buf = (struct buf){0};
}

uint8_t *buf_extend(struct buf *buf, size_t len)
{
    /* One spare byte is always kept, for buf_text's terminator. */
    size_t needed = len < SIZE_MAX - buf->len ? buf->len + len + 1 : SIZE_MAX;
    buf->data = vec_grow(buf->data, &buf->capacity, needed, 1);
    buf->len += len;
    return buf->data + buf->len - len;
}

void buf_consume(struct buf *buf, size_t len)
{
    if (len < buf->len)
        memmove(buf->data, buf->data + len, buf->len - len);
    buf->len -= min_u64(len, buf->len);
}

char *buf_text(struct buf *buf)
{
    *buf_extend(buf, 0) = '\0';
    return (char *)buf->data;
}

bool buf_write(const struct buf *buf, int fd)
{
    for (size_t done = 0; done < buf->len;) {
        ssize_t written = write(fd, buf->data + done, buf->len - done);
        if (written < 0 && errno == EAGAIN) /* the program may have made a shared descriptor non-blocking */
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (written < 0 && errno != EINTR)
            return false;
        done += written > 0 ? (size_t)written : 0;
    }
    return true;
}

void buf_put(struct buf *buf, const void *bytes, size_t len)
{
    if (len)
        memcpy(buf_extend(buf, len), bytes, len);
}

void buf_put_byte(struct buf *buf, uint8_t byte)
{
    *buf_extend(buf, 1) = byte;
}

void buf_put_text(struct buf *buf, const char *text)
{
    buf_put(buf, text, strlen(text));
}

void buf_put_zeros(struct buf *buf, size_t len)
{
    memset(buf_extend(buf, len), 0, len);
}

void buf_vprintf(struct buf *buf, const char *format, va_list values)
{
    char short_text[256];
    va_list again;
    va_copy(again, values);
    int len = vsnprintf(short_text, sizeof short_text, format, values);
    if (len >= (int)sizeof short_text)
        vsnprintf((char *)buf_extend(buf, (size_t)len), (size_t)len + 1, format, again);
    else if (len > 0)
        buf_put(buf, short_text, (size_t)len);
    va_end(again);
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    buf_vprintf(buf, format, values);
    va_end(values);
}

void buf_put_hex(struct buf *buf, const void *bytes, size_t len)
{
    static const char digits[] = "0123456789abcdef";
    const uint8_t *in = bytes;
    uint8_t *out = buf_extend(buf, len * 2);
    for (size_t i = 0; i < len; i++) {
        out[2 * i] = (uint8_t)digits[in[i] >> 4];
        out[2 * i + 1] = (uint8_t)digits[in[i] & 15];
    }
}

void buf_put_hex_text(struct buf *buf, const char *text)
{
    buf_put_hex(buf, text, strlen(text));
}

void buf_put_escaped(struct buf *buf, const void *bytes, size_t len)
{
    const uint8_t *in = bytes;
    uint8_t *out = buf_extend(buf, len * 2);
    for (size_t i = 0; i < len; i++) {
        bool special = in[i] == '#' || in[i] == '$' || in[i] == '}' || in[i] == '*';
        if (special)
            *out++ = '}';
        *out++ = special ? in[i] ^ 0x20 : in[i];
    }
    buf->len = (size_t)(out - buf->data);
}

void buf_put_le(struct buf *buf, size_t size, uint64_t value)
{
    store_le(buf_extend(buf, size), size, value);
}

void buf_put_uleb(struct buf *buf, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        buf_put_byte(buf, (uint8_t)(value | 0x80));
    buf_put_byte(buf, (uint8_t)value);
}

void buf_put_sleb(struct buf *buf, int64_t value)
{
    for (; value < -0x40 || value >= 0x40; value >>= 7)
        buf_put_byte(buf, (uint8_t)(value | 0x80));
    buf_put_byte(buf, (uint8_t)(value & 0x7f));
}
