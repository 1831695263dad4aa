#include "transport/link_protocol.h"

#include <inttypes.h>
#include <stdlib.h>

#define ZLIB_CONST
#include <zlib.h>

#include "base/framer.h"

enum {
    COMPRESS_MIN = 16384,
    SAMPLE_SIZE = 4096,
    SAMPLES = 3,
    RAW_DEFLATE = -MAX_WBITS,
    ZLIB_MEMORY_LEVEL = 8,
};

void link_hello_put(struct buf *payload, const struct link_hello *hello)
{
    buf_printf(payload, LINK_HELLO "%" PRIx64 ";beat:%x", hello->version, hello->beat_ms);
    if (hello->token.len) {
        buf_put_text(payload, ";token:");
        buf_put_hex(payload, hello->token.bytes, hello->token.len);
    }
    if (hello->entrance.port)
        buf_printf(payload, ";port:%x", hello->entrance.port);
    if (hello->entrance.socket[0]) {
        buf_put_text(payload, ";socket:");
        buf_put_hex_text(payload, hello->entrance.socket);
    }
    buf_put_text(payload, hello->is_hosted ? ";hosted" : "");
}

bool link_hello_parse(struct cursor fields, struct link_hello *hello)
{
    *hello = (struct link_hello){.version = cursor_hex(&fields)};
    if (!cursor_ok(&fields))
        return false;
    while (cursor_left(&fields)) {
        struct cursor field = cursor_field(&fields, ';');
        if (cursor_accept_text(&field, "beat:")) {
            uint64_t beat_ms = min_u64(cursor_hex(&field), LINK_BEAT_MAX_MS);
            hello->beat_ms = beat_ms ? (unsigned)max_u64(beat_ms, LINK_BEAT_MIN_MS) : 0;
        } else if (cursor_accept_text(&field, "token:") && !hello->token.len) {
            hello->token.len = min_u64(cursor_left(&field) / 2, TOKEN_MAX);
            cursor_hex_bytes(&field, hello->token.bytes, hello->token.len);
        } else if (cursor_accept_text(&field, "port:")) {
            hello->entrance.port = (uint16_t)cursor_hex(&field);
        } else if (cursor_accept_text(&field, "socket:")) {
            char *path = cursor_hex_string(&field);
            copy_text(hello->entrance.socket, sizeof hello->entrance.socket, path);
            free(path);
        } else {
            hello->is_hosted |= cursor_is(&field, "hosted");
            continue;
        }
        if (!cursor_ok(&field) || cursor_left(&field))
            return false;
    }
    return true;
}

/* False if the result would be longer than `limit`. */
static bool deflate_within(struct link_compressor *compressor, const uint8_t *bytes, size_t len, size_t limit)
{
    z_stream *zlib = compressor->zlib;
    deflateReset(zlib);
    compressor->deflated.len = 0;
    zlib->next_in = bytes;
    zlib->avail_in = (uInt)len;
    zlib->next_out = buf_extend(&compressor->deflated, limit);
    zlib->avail_out = (uInt)limit;
    bool fits = deflate(zlib, Z_FINISH) == Z_STREAM_END;
    compressor->deflated.len -= zlib->avail_out;
    return fits;
}

/* Data that zlib cannot halve it also works through more slowly than a cable carries it. */
static bool samples_shrink(struct link_compressor *compressor, const uint8_t *bytes, size_t len)
{
    if (len <= SAMPLE_SIZE * SAMPLES * 2)
        return true;
    size_t total = 0;
    for (size_t i = 0; i < SAMPLES; i++) {
        deflate_within(compressor, bytes + len / SAMPLES * i + SAMPLE_SIZE, SAMPLE_SIZE, SAMPLE_SIZE);
        total += compressor->deflated.len;
    }
    return total <= SAMPLE_SIZE * SAMPLES / 2;
}

const struct buf *link_compress(struct link_compressor *compressor, const void *bytes, size_t len)
{
    if (len < COMPRESS_MIN || len > LINK_UNPACKED_MAX)
        return NULL;
    if (!compressor->zlib) {
        compressor->zlib = xcalloc(1, sizeof *compressor->zlib);
        if (deflateInit2(compressor->zlib, Z_BEST_SPEED, Z_DEFLATED, RAW_DEFLATE, ZLIB_MEMORY_LEVEL,
                         Z_DEFAULT_STRATEGY) != Z_OK) {
            link_compressor_free(compressor);
            return NULL;
        }
    }
    if (!samples_shrink(compressor, bytes, len) || !deflate_within(compressor, bytes, len, len - len / 8))
        return NULL;
    compressor->payload.len = compressor->frame.len = 0;
    buf_printf(&compressor->payload, LINK_PACKED "%zx:", len);
    buf_put_escaped(&compressor->payload, compressor->deflated.data, compressor->deflated.len);
    frame_put(&compressor->frame, '%', compressor->payload.data, compressor->payload.len);
    return &compressor->frame;
}

void link_compressor_free(struct link_compressor *compressor)
{
    if (compressor->zlib)
        deflateEnd(compressor->zlib);
    free(compressor->zlib);
    compressor->zlib = NULL;
    buf_free(&compressor->deflated);
    buf_free(&compressor->payload);
    buf_free(&compressor->frame);
}

bool link_expand(struct cursor packed, struct buf *out)
{
    uint64_t size = cursor_hex(&packed);
    cursor_expect(&packed, ':');
    struct buf deflated = {0};
    cursor_unescape(&packed, &deflated);
    z_stream zlib = {.next_in = deflated.data, .avail_in = (uInt)deflated.len};
    bool ok = cursor_ok(&packed) && size && size <= LINK_UNPACKED_MAX && inflateInit2(&zlib, RAW_DEFLATE) == Z_OK;
    if (ok) {
        zlib.next_out = buf_extend(out, size);
        zlib.avail_out = (uInt)size;
        ok = inflate(&zlib, Z_FINISH) == Z_STREAM_END && !zlib.avail_out;
        inflateEnd(&zlib);
        if (!ok)
            out->len -= size;
    }
    buf_free(&deflated);
    return ok;
}
