/* The conversation's mechanics: framing, acknowledgements, compression, and which packet is owed a reply. */
#include <zlib.h>

#include "base/log.h"
#include "rsp/client/packets.h"
#include "transport/link_protocol.h"

enum {
    TEXT_PER_PACKET = 16384,
    COMPRESS_FROM = 384,
    COMPRESS_PAUSE = 16,
    PERSONS_PAUSE_MS = 1000, /* between a reply and the next packet */
};

struct wire {
    struct framer framer;
    struct buf frame; /* the last reply, kept for a client that asks for it again */
    uint64_t replied_ms;
    bool no_acks, no_acks_next;
    bool owes_ack;
    bool withholds_reply;
    bool may_send_parts, has_sent_part; /* of the reply in hand */
    uint8_t sum_of_parts;
    bool compresses, compresses_next;
    unsigned compress_pause; /* replies to send as they are, after one that did not shrink */
    z_stream zlib;
};

struct client *client_open(struct control *control, struct client_host host, const struct packet *const *topics)
{
    struct client *client = xcalloc(1, sizeof *client);
    client->control = control;
    client->host = host;
    client->topics = topics;
    client->wire = xcalloc(1, sizeof *client->wire);
    dialect_begin(&client->dialect, &control->policy);
    return client;
}

void client_free(struct client *client)
{
    attachments_free(&client->attachments);
    if (client->wire->compresses_next)
        deflateEnd(&client->wire->zlib);
    framer_free(&client->wire->framer);
    buf_free(&client->wire->frame);
    buf_free(&client->reply);
    free(client->wire);
    free(client);
}

void client_stop_acks(struct client *client)
{
    client->wire->no_acks_next = true;
}

void client_withhold_reply(struct client *client)
{
    client->wire->withholds_reply = true;
}

void client_compress(struct client *client)
{
    struct wire *wire = client->wire;
    if (!wire->compresses_next)
        wire->compresses_next =
            deflateInit2(&wire->zlib, Z_BEST_SPEED, Z_DEFLATED, -MAX_WBITS, 8, Z_DEFAULT_STRATEGY) == Z_OK;
}

/* Appends `C<size>:<raw deflate>`, unless that would save little. */
static bool put_deflated(struct wire *wire, const void *payload, size_t len, struct buf *out)
{
    if (len < COMPRESS_FROM)
        return false;
    if (wire->compress_pause) {
        wire->compress_pause--;
        return false;
    }
    size_t room = len - len / 8;
    uint8_t *deflated = xcalloc(room, 1);
    deflateReset(&wire->zlib);
    wire->zlib.next_in = (Bytef *)payload;
    wire->zlib.avail_in = (uInt)len;
    wire->zlib.next_out = deflated;
    wire->zlib.avail_out = (uInt)room;
    bool shrank = deflate(&wire->zlib, Z_FINISH) == Z_STREAM_END;
    if (shrank) {
        buf_printf(out, "C%zu:", len);
        buf_put_escaped(out, deflated, room - wire->zlib.avail_out);
    }
    wire->compress_pause = shrank ? 0 : COMPRESS_PAUSE;
    free(deflated);
    return shrank;
}

static void put_frame(const struct client *client, char lead, const void *payload, size_t len, struct buf *out)
{
    struct wire *wire = client->wire;
    if (!wire->compresses) {
        (client->dialect.lacks_runs ? frame_put : frame_put_encoded)(out, lead, payload, len);
        return;
    }
    struct buf wrapped = {0};
    if (!put_deflated(wire, payload, len, &wrapped)) {
        buf_put_byte(&wrapped, 'N');
        buf_put(&wrapped, payload, len);
    }
    frame_put(out, lead, wrapped.data, wrapped.len);
    buf_free(&wrapped);
}

static void send_ack(struct client *client)
{
    if (client->wire->owes_ack)
        client->host.send(client->host.context, "+", 1);
    client->wire->owes_ack = false;
}

static void send_part(struct client *client, const void *payload, size_t len, bool is_last)
{
    struct wire *wire = client->wire;
    log_packet(is_last ? "sent" : "sent in part", payload, len);
    wire->frame.len = 0;
    if (!wire->has_sent_part) {
        buf_put_byte(&wire->frame, '$');
        wire->sum_of_parts = 0;
    }
    frame_put_part(&wire->frame, payload, len, &wire->sum_of_parts);
    if (is_last)
        frame_put_end(&wire->frame, wire->sum_of_parts);
    wire->has_sent_part = !is_last;
    client->host.send(client->host.context, wire->frame.data, wire->frame.len);
}

void client_send_part(struct client *client)
{
    struct wire *wire = client->wire;
    if (!wire->may_send_parts || client->reply.len < REPLY_PART)
        return;
    send_part(client, client->reply.data, client->reply.len, false);
    client->reply.len = 0;
}

void client_send(struct client *client, const void *payload, size_t len)
{
    struct wire *wire = client->wire;
    wire->replied_ms = now_ms();
    if (wire->withholds_reply) {
        wire->withholds_reply = false;
        send_ack(client);
        return;
    }
    if (wire->has_sent_part) {
        send_part(client, payload, len, true);
        return;
    }
    log_packet("sent", payload, len);
    /* The acknowledgement rides in front, so that both go in one write. */
    wire->frame.len = 0;
    buf_put_byte(&wire->frame, '+');
    put_frame(client, '$', payload, len, &wire->frame);
    size_t skip = wire->owes_ack ? 0 : 1;
    wire->owes_ack = false;
    client->host.send(client->host.context, wire->frame.data + skip, wire->frame.len - skip);
    wire->no_acks = wire->no_acks_next;
    wire->compresses = wire->compresses_next;
}

void client_notify(struct client *client, const void *payload, size_t len)
{
    struct buf frame = {0};
    log_packet("notified", payload, len);
    put_frame(client, '%', payload, len, &frame);
    client->host.send(client->host.context, frame.data, frame.len);
    buf_free(&frame);
}

void client_send_text(struct client *client, const void *text, size_t len)
{
    struct buf packet = {0};
    for (size_t at = 0; at < len; at += TEXT_PER_PACKET) {
        packet.len = 0;
        buf_put_byte(&packet, 'O');
        buf_put_hex(&packet, (const uint8_t *)text + at, min_u64(len - at, TEXT_PER_PACKET));
        client_send(client, packet.data, packet.len);
    }
    buf_free(&packet);
}

bool client_print(struct client *client, const void *text, size_t len)
{
    if (client->owed == OWED_STOP)
        client_send_text(client, text, len);
    return client->owed == OWED_STOP;
}

void client_send_error(struct client *client, const struct error *err)
{
    struct buf payload = {0};
    client->last_error = *err;
    log_debug("refused: %s", err->text);
    dialect_put_error(&client->dialect, err, &payload);
    client_send(client, payload.data, payload.len);
    buf_free(&payload);
}

void client_fail_request(struct client *client, const struct error *err)
{
    if (client->owed != OWED_NOTHING)
        client_send_error(client, err);
    client->owed = OWED_NOTHING;
}

void client_explain_failed_start(struct client *client, const struct error *err)
{
    log_notice("%s", err->text);
    if (!client->host.is_hosted || client->dialect.errors != ERRORS_NUMBERED)
        return;
    struct buf payload = {0};
    buf_put_text(&payload, LINK_REASON);
    buf_put_hex_text(&payload, err->text);
    client_notify(client, payload.data, payload.len);
    buf_free(&payload);
}

bool client_is_busy(const struct client *client)
{
    return client->owed != OWED_NOTHING && client->owed != OWED_STOP && client->owed_pid;
}

bool client_wait(struct client *client, client_poller *poller)
{
    client->owed = OWED_POLL;
    client->owed_pid = 0;
    client->poller = poller;
    return true;
}

static void end_poll(struct client *client, bool gives_up)
{
    struct error err;
    client->owed = OWED_NOTHING;
    client->reply.len = 0;
    if (!client->poller(client, gives_up, &err)) {
        client->owed = OWED_NOTHING;
        client_send_error(client, &err);
    } else if (client->owed == OWED_NOTHING) {
        client_send(client, buf_text(&client->reply), client->reply.len);
    }
}

void client_poll(struct client *client)
{
    end_poll(client, false);
}

static bool cancel_wait(struct client *client)
{
    if (client->owed == OWED_POLL) {
        end_poll(client, true);
        return true;
    }
    bool cancelled = client->host.cancel_attach(client->host.context);
    if (cancelled)
        client_fail_request(client, &(struct error){ERROR_BUSY, "the wait for the process was cancelled"});
    return cancelled;
}

static void on_packet(struct client *client, struct cursor packet)
{
    log_packet("received", packet.at, cursor_left(&packet));
    client->wire->owes_ack = !client->wire->no_acks;
    cancel_wait(client);
    if (now_ms() - client->wire->replied_ms >= PERSONS_PAUSE_MS)
        control_client_paused(client->control);

    /* A packet may come while the program runs. The stop is then still owed after its reply. */
    enum owed owed_before = client->owed;
    struct error err = {0};
    client->owed = OWED_NOTHING;
    client->reply.len = 0;
    struct cursor name = packet;
    /* Parts are run-length encoded. A reply that may be asked for again, is compressed or belongs to a fetch is needed
     * whole. */
    client->wire->may_send_parts = client->host.takes_parts && client->wire->no_acks && !client->wire->compresses &&
                                   !client->dialect.lacks_runs && !cursor_accept_text(&name, FETCH_PACKET);
    bool handled = dispatch_request(client, packet, &err);
    client->wire->may_send_parts = false;
    if (handled && client->owed != OWED_NOTHING) {
        send_ack(client);
        return;
    }
    if (handled)
        client_send(client, buf_text(&client->reply), client->reply.len);
    else
        client_send_error(client, &err);
    client->owed = owed_before;
}

void client_receive(struct client *client, struct cursor *input)
{
    struct wire *wire = client->wire;
    enum frame_kind kind = framer_next(&wire->framer, input);
    /* A client that stops acknowledgements trusts its link, and some then stop summing. */
    if (kind == FRAME_PACKET || (kind == FRAME_BAD_CHECKSUM && wire->no_acks)) {
        on_packet(client, cursor_over(wire->framer.payload.data, wire->framer.payload.len));
    } else if (kind == FRAME_BAD_CHECKSUM) {
        client->host.send(client->host.context, "-", 1);
    } else if (kind == FRAME_TOO_LONG) {
        struct error err;
        error_set(&err, ERROR_LIMIT, "the packet is longer than the limit of %d bytes", PACKET_MAX);
        wire->owes_ack = !wire->no_acks;
        client_send_error(client, &err);
    } else if (kind == FRAME_NAK && !wire->no_acks && wire->frame.len) {
        client->host.send(client->host.context, wire->frame.data + 1, wire->frame.len - 1);
    } else if (kind == FRAME_INTERRUPT && !cancel_wait(client)) {
        log_packet("received", "^C", 2);
        control_interrupt(client->control);
    }
}
