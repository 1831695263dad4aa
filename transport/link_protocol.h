/* What rspd-link and rspd say to each other besides the debugger's packets. All of it is framed as the remote
 * protocol is, so another server can decline the hello with an empty reply, and is then relayed to as it is.
 *
 *   $qRspdLink:VERSION;beat:MS;token:HEX    the link's first packet; the fields after the version are optional
 *       ;port:PORT                          where the debugger reaches the link, for the sessions of lldb's platform
 *       ;socket:HEX                         or the path of its Unix socket
 *       ;hosted                             the link has started the debugger itself
 *   $rspd:VERSION  or  $E.REASON            rspd's answer
 *       ;platform:NAME                      to a hosted link: rspd has no process, and is this platform of lldb's
 *   %beat                                   from rspd; the link answers with a byte that is noise between frames
 *   %reason:HEX                             to a hosted link: why a launch failed, if the debugger cannot be told
 *   %z:SIZE:DATA                            from rspd: whole frames, as raw deflate with binary escapes
 */
#pragma once

#include "base/cursor.h"
#include "transport/token.h"

#define LINK_VERSION 1
#define LINK_HELLO "qRspdLink:"
#define LINK_WELCOME "rspd:"
#define LINK_BEAT "beat"
#define LINK_BEAT_ANSWER "\n"
#define LINK_BEATS_MISSED 6
#define LINK_BEAT_MIN_MS 10
#define LINK_BEAT_MAX_MS 3600000
#define LINK_REASON "reason:"
#define LINK_PACKED "z:"
#define LINK_PLATFORM "platform:"

/* The most that one compressed frame may expand to. */
#define LINK_UNPACKED_MAX 0x1000000

/* Where a debugger connects: a port, or the absolute path of a Unix socket, or neither. */
struct entrance {
    uint16_t port;
    char socket[108];
};

struct link_hello {
    uint64_t version;
    unsigned beat_ms;   /* 0 for no heartbeat */
    struct token token; /* empty for none */
    struct entrance entrance;
    bool is_hosted;
};

void link_hello_put(struct buf *payload, const struct link_hello *hello);

/* `fields` is what follows LINK_HELLO. Unknown fields are skipped. */
bool link_hello_parse(struct cursor fields, struct link_hello *hello);

/* A zeroed one is ready. */
struct link_compressor {
    struct z_stream_s *zlib;
    struct buf deflated, payload, frame;
};

/* The frame to send in place of `bytes`, valid until the next call; null where compressing would not pay. */
const struct buf *link_compress(struct link_compressor *compressor, const void *bytes, size_t len);
void link_compressor_free(struct link_compressor *compressor);

/* Appends the bytes that `packed`, which follows LINK_PACKED, stands for. False if it is malformed. */
bool link_expand(struct cursor packed, struct buf *out);
