/* The remote protocol's framing: `$payload#checksum`, acknowledgements, ^C and run-length encoding. No I/O.
 * Binary escapes belong to single fields, so they stay in the payload (see cursor_unescape, buf_put_escaped). */
#pragma once

#include "base/cursor.h"

/* The largest payload that rspd accepts or sends in answer to a read, as announced in PacketSize. */
#define PACKET_MAX 0x100000

enum frame_kind {
    FRAME_NONE, /* the input is used up */
    FRAME_PACKET,
    FRAME_NOTIFICATION, /* `%payload#checksum` */
    FRAME_ACK,
    FRAME_NAK,
    FRAME_INTERRUPT,
    FRAME_BAD_CHECKSUM,
    FRAME_TOO_LONG, /* reported at the packet's end; its excess was never stored */
};

/* A zeroed framer is ready, for a server. */
struct framer {
    size_t limit;             /* the largest payload; 0 stands for PACKET_MAX */
    bool takes_notifications; /* only a client's end does: elsewhere `%` is noise */
    struct buf payload;       /* of the frame just returned */

    enum {
        FRAMER_BETWEEN,
        FRAMER_PAYLOAD,
        FRAMER_CHECKSUM_HIGH,
        FRAMER_CHECKSUM_LOW
    } state;
    enum frame_kind kind;
    int checksum;
};

/* Consumes `input` up to the end of the next frame. Noise between frames is skipped, and a `$` abandons an
 * unfinished packet. */
enum frame_kind framer_next(struct framer *framer, struct cursor *input);
void framer_free(struct framer *framer);

/* Appends a frame that starts with `lead`, `$` or `%`. */
void frame_put(struct buf *out, char lead, const void *payload, size_t len);

/* The same, run-length encoded. Only replies may be. */
void frame_put_encoded(struct buf *out, char lead, const void *payload, size_t len);

/* For a frame that is sent in parts: one of them, encoded, which adds to the *sum that frame_put_end takes. */
void frame_put_part(struct buf *out, const void *payload, size_t len, uint8_t *sum);
void frame_put_end(struct buf *out, uint8_t sum);

/* Appends `payload` with its runs expanded. False if a run is malformed or the result exceeds `limit` bytes. */
bool frame_expand_runs(struct buf *out, const void *payload, size_t len, size_t limit);
