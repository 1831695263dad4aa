#include "transport/link/relay.h"

#include <string.h>

#include "transport/fetch.h"
#include "transport/link_protocol.h"
#include "transport/request.h"

#define NO_ACKS "QStartNoAckMode"

/* rspd is the judge of a debugger's packet, so the link takes longer ones than rspd does. */
#define CLIENT_PACKET_MAX (2 * PACKET_MAX)
#define SERVER_PACKET_MAX (4 * LINK_UNPACKED_MAX)

void relay_open(struct relay *relay, bool may_cache, bool acknowledged)
{
    *relay = (struct relay){.may_cache = may_cache, .skips_ack = acknowledged};
    relay->client_framer.limit = CLIENT_PACKET_MAX;
    relay->server_framer = relay->packed_framer =
        (struct framer){.limit = SERVER_PACKET_MAX, .takes_notifications = true};
}

void relay_free(struct relay *relay)
{
    if (relay->cache)
        cache_free(relay->cache);
    framer_free(&relay->client_framer);
    framer_free(&relay->server_framer);
    framer_free(&relay->packed_framer);
    buf_free(&relay->unpacked);
    buf_free(&relay->last_reply);
    buf_free(&relay->to_client);
    buf_free(&relay->to_user);
    buf_free(&relay->to_server);
}

static struct cursor payload_of(const struct framer *framer)
{
    return framer->payload.len ? cursor_over(framer->payload.data, framer->payload.len) : cursor_over_text("");
}

static bool begins(struct cursor packet, const char *prefix)
{
    return cursor_accept_text(&packet, prefix);
}

static void put_reply(struct relay *relay, const void *payload, size_t len)
{
    frame_put(&relay->to_client, '$', payload, len);
    relay->last_reply.len = 0;
    if (!relay->acks_stopped)
        frame_put(&relay->last_reply, '$', payload, len);
}

static void update_cache(struct relay *relay)
{
    if (relay->acks_stopped && relay->may_cache && !relay->cache)
        relay->cache = cache_new(&relay->to_client, &relay->to_server);
    if (relay->cache)
        cache_set_features(relay->cache, relay->features);
}

/* Two packets of the opening have replies that are known, and need no round trip. True if this is one. A server that
 * has refused gdb must answer the second itself, since that is where gdb gives up. */
static bool answer_in_opening(struct relay *relay, struct cursor packet)
{
    bool stops_acks = relay->asked == ASKED_NO_ACKS;
    if (!relay->may_cache || relay->acks_stopped || relay->unanswered ||
        !(stops_acks || (relay->features.briefs && cursor_is(&packet, "vMustReplyEmpty"))))
        return false;
    buf_put_text(&relay->to_client, relay->skips_ack ? "" : "+");
    put_reply(relay, "OK", stops_acks ? 2 : 0);
    relay->skips_ack = relay->acks_stopped = relay->holds_no_acks = stops_acks;
    update_cache(relay);
    return true;
}

/* Puts the QStartNoAckMode that was answered here in front of the first thing that has to cross. */
static void release_no_acks(struct relay *relay)
{
    if (!relay->holds_no_acks || !relay->to_server.len)
        return;
    struct buf both = {0};
    frame_put(&both, '$', NO_ACKS, strlen(NO_ACKS));
    buf_put(&both, relay->to_server.data, relay->to_server.len);
    buf_free(&relay->to_server);
    relay->to_server = both;
    relay->holds_no_acks = false;
    relay->skips_ok = true;
}

void relay_take_request(struct relay *relay, struct cursor packet)
{
    relay->asked = begins(packet, "qSupported")  ? ASKED_FEATURES
                   : cursor_is(&packet, NO_ACKS) ? ASKED_NO_ACKS
                                                 : ASKED_OTHER;
    struct request request = request_parse(packet);
    relay->running = request.kind == REQUEST_RESUME;
    relay->takes_output = !request_is_immediate(&request);
    relay->end_expected = begins(packet, "D") || begins(packet, "k") || begins(packet, "vKill") ||
                          begins(packet, "qRcmd,65786974"); /* monitor exit */
    if (answer_in_opening(relay, packet))
        return;
    size_t answered = relay->to_client.len;
    if (relay->cache)
        cache_request(relay->cache, packet);
    else
        frame_put(&relay->to_server, '$', packet.at, cursor_left(&packet));
    relay->unanswered += relay->to_client.len == answered;
    release_no_acks(relay);
}

void relay_from_client(struct relay *relay, struct cursor *input)
{
    enum frame_kind kind = framer_next(&relay->client_framer, input);
    switch (kind == FRAME_BAD_CHECKSUM && relay->acks_stopped ? FRAME_PACKET : kind) {
    case FRAME_PACKET:
        if (!relay->hold || !relay->hold(relay->context, payload_of(&relay->client_framer)))
            relay_take_request(relay, payload_of(&relay->client_framer));
        break;
    case FRAME_ACK:
        buf_put_text(&relay->to_server, relay->cache ? "" : "+");
        break;
    case FRAME_NAK:
        buf_put(&relay->to_client, relay->last_reply.data, relay->acks_stopped ? 0 : relay->last_reply.len);
        break;
    case FRAME_INTERRUPT:
        buf_put_byte(&relay->to_server, 0x03);
        break;
    case FRAME_BAD_CHECKSUM:
        buf_put_text(&relay->to_server, "$#ff");
        break;
    case FRAME_TOO_LONG:
        relay_finish(relay);
        buf_put_byte(&relay->to_server, '$');
        memset(buf_extend(&relay->to_server, PACKET_MAX + 1), '0', PACKET_MAX + 1);
        buf_put_text(&relay->to_server, "#30");
        break;
    default:
        break;
    }
    release_no_acks(relay);
}

/* The link compresses by itself, and could not read replies that were compressed for the debugger. */
static void pass_features(struct relay *relay, struct cursor encoded)
{
    struct buf all = {0}, kept = {0};
    frame_expand_runs(&all, encoded.at, cursor_left(&encoded), PACKET_MAX);
    relay->features = (struct server_features){0};
    for (struct cursor features = cursor_over_text(buf_text(&all)); cursor_left(&features);) {
        struct cursor feature = cursor_field(&features, ';');
        relay->features.marks_binary_reads |= cursor_is(&feature, "binary-upload+");
        relay->features.briefs |= cursor_is(&feature, FETCH_FEATURE);
        if (begins(feature, "SupportedCompressions="))
            continue;
        buf_put_text(&kept, kept.len ? ";" : "");
        buf_put(&kept, feature.at, cursor_left(&feature));
    }
    put_reply(relay, buf_text(&kept), kept.len);
    buf_free(&all);
    buf_free(&kept);
}

static void take_reply(struct relay *relay, struct cursor packet)
{
    bool is_skipped = relay->skips_ok && cursor_is(&packet, "OK");
    relay->end_expected |= relay->skips_ok && !is_skipped;
    relay->skips_ok = false;
    if (is_skipped)
        return;
    size_t answered = relay->to_client.len;
    if (relay->cache && !cache_reply(relay->cache, packet)) {
        relay->unanswered -= relay->unanswered && relay->to_client.len > answered;
        return;
    }
    if (relay->asked == ASKED_FEATURES && relay->unanswered == 1)
        pass_features(relay, packet);
    else
        put_reply(relay, packet.at, cursor_left(&packet));
    if (relay->takes_output && reply_is_output(packet))
        return;

    relay->acks_stopped |= relay->asked == ASKED_NO_ACKS && relay->unanswered == 1 && cursor_is(&packet, "OK");
    update_cache(relay);
    bool is_refusal = !relay->acks_stopped && begins(packet, "E.");
    relay->end_expected |= is_refusal || (relay->running && (begins(packet, "W") || begins(packet, "X")));
    relay->unanswered -= relay->unanswered > 0;
    relay->running = false;
}

static void put_reason(struct relay *relay, struct cursor encoded)
{
    struct buf hex = {0};
    frame_expand_runs(&hex, encoded.at, cursor_left(&encoded), PACKET_MAX);
    struct cursor text = cursor_over_text(buf_text(&hex));
    relay->to_user.len = 0;
    cursor_hex_run(&text, &relay->to_user);
    buf_free(&hex);
}

static bool take_frame(struct relay *relay, enum frame_kind kind, struct cursor payload)
{
    switch (kind) {
    case FRAME_PACKET:
        take_reply(relay, payload);
        return true;
    case FRAME_NOTIFICATION:
        if (cursor_is(&payload, LINK_BEAT))
            buf_put_text(&relay->to_server, LINK_BEAT_ANSWER);
        else if (cursor_accept_text(&payload, LINK_REASON))
            put_reason(relay, payload);
        else if (relay->cache && cursor_accept_text(&payload, FETCH_NOTIFICATION))
            return cache_fill(relay->cache, payload);
        else
            frame_put(&relay->to_client, '%', payload.at, cursor_left(&payload));
        return true;
    case FRAME_ACK:
        buf_put_text(&relay->to_client, relay->skips_ack ? "" : "+");
        relay->skips_ack = false;
        return true;
    case FRAME_NAK:
        buf_put_byte(&relay->to_client, '-');
        return true;
    default:
        return kind == FRAME_NONE || kind == FRAME_INTERRUPT;
    }
}

bool relay_from_server(struct relay *relay, struct cursor *input)
{
    enum frame_kind kind = framer_next(&relay->server_framer, input);
    struct cursor payload = payload_of(&relay->server_framer);
    if (kind != FRAME_NOTIFICATION || !cursor_accept_text(&payload, LINK_PACKED))
        return take_frame(relay, kind, payload);

    relay->unpacked.len = 0;
    if (!link_expand(payload, &relay->unpacked))
        return false;
    for (struct cursor frames = cursor_over(relay->unpacked.data, relay->unpacked.len); cursor_left(&frames);) {
        kind = framer_next(&relay->packed_framer, &frames);
        if (!take_frame(relay, kind, payload_of(&relay->packed_framer)))
            return false;
    }
    return true;
}

void relay_expire(struct relay *relay)
{
    if (relay->cache)
        cache_expire(relay->cache);
    release_no_acks(relay);
}

void relay_finish(struct relay *relay)
{
    if (relay->cache)
        cache_step_aside(relay->cache);
    release_no_acks(relay);
}
