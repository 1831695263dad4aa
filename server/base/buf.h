/* A growable byte buffer. A zeroed one is empty. */
#pragma once

#include <stdarg.h>

#include "base/util.h"

struct buf {
    uint8_t *data;
    size_t len, capacity;
};

void buf_free(struct buf *buf);

/* Lengthens the buffer by `len` unset bytes and returns them. The pointer lasts until the buffer next grows. */
uint8_t *buf_extend(struct buf *buf, size_t len) __attribute__((returns_nonnull));

/* Drops the first `len` bytes. */
void buf_consume(struct buf *buf, size_t len);

/* The contents as a C string, valid until the next change. The terminator is not counted in `len`. */
char *buf_text(struct buf *buf) __attribute__((returns_nonnull));

/* Writes all of it, however long that takes. On failure errno says why. */
bool buf_write(const struct buf *buf, int fd);

void buf_put(struct buf *buf, const void *bytes, size_t len);
void buf_put_byte(struct buf *buf, uint8_t byte);
void buf_put_text(struct buf *buf, const char *text);
void buf_put_zeros(struct buf *buf, size_t len);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2, 3);
void buf_vprintf(struct buf *buf, const char *format, va_list values) PRINTF_LIKE(2, 0);

/* Two lower-case digits for each byte. */
void buf_put_hex(struct buf *buf, const void *bytes, size_t len);
void buf_put_hex_text(struct buf *buf, const char *text);

/* Bytes with the protocol's binary escapes: `#`, `$`, `}` and `*` become `}` and the byte xor 0x20. */
void buf_put_escaped(struct buf *buf, const void *bytes, size_t len);

void buf_put_le(struct buf *buf, size_t size, uint64_t value);
void buf_put_uleb(struct buf *buf, uint64_t value);
void buf_put_sleb(struct buf *buf, int64_t value);
