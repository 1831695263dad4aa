#include "transport/gate.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/framer.h"
#include "base/log.h"
#include "base/vec.h"
#include "transport/listener.h"
#include "transport/opening.h"
#include "transport/refusal.h"

enum {
    /* A new peer is safe from eviction for this long, so that a flood cannot push the owner out before it speaks. */
    GRACE_MS = 100,
    /* After a wrong token, no token is judged or answered for this long. */
    GUESS_MS = 500,
    /* How long a newcomer waits for the client's connection to end, or for its answer to a probe. */
    HANDOVER_MS = 250,
    PROBE_MS = 1000,
    REFUSED_SILENCE_MS = 2000,
    NOTICE_MS = 1000,
    OVERDUE_MS = 500,
};

#define NEVER UINT64_MAX

enum peer_state {
    PEER_NEW,      /* reading, until its first packet */
    PEER_GUESSING, /* its token waits to be judged */
    PEER_WRONG,    /* waits to hear that its token is wrong */
    PEER_PASSED,   /* has sent its first packet, and is about to be judged */
    PEER_WAITING,  /* for the client to leave */
    PEER_REFUSED,  /* each packet gets the reason */
};

struct peer {
    struct gate *gate;
    struct stream *stream;
    enum peer_state state;
    uint64_t arrival, deadline; /* what happens at the deadline depends on the state */
    struct framer framer;
    uint8_t opening[OPENING_MAX];
    size_t opening_len;
    struct arrival known;
    bool proved;
    struct refusal refusal;
};

struct gate {
    uv_timer_t timer;
    struct gate_options options;
    struct listener *listener; /* null if the address gives one peer */
    VEC(struct peer *) peers;  /* oldest first */
    struct stream *client;
    uint64_t next_guess, next_accept, next_notice;
    bool closed, exhausted;
};

static void schedule(struct gate *gate);

static uint64_t now(const struct gate *gate)
{
    return uv_now(gate->timer.loop);
}

/* Strangers must not be able to fill a disk through stderr. */
static void note_refusal(struct gate *gate, const char *name, const char *reason)
{
    if (now(gate) < gate->next_notice)
        return;
    gate->next_notice = now(gate) + NOTICE_MS;
    log_notice("refused %s: %s", name, reason);
}

/* Returns the stream, which the caller disposes of. */
static struct stream *forget(struct peer *peer)
{
    struct gate *gate = peer->gate;
    struct stream *stream = peer->stream;
    size_t index = 0;
    while (gate->peers.items[index] != peer)
        index++;
    VEC_REMOVE(&gate->peers, index);
    framer_free(&peer->framer);
    free(peer);
    schedule(gate);
    return stream;
}

static void send_packet(struct peer *peer, const char *payload)
{
    struct buf out = {0};
    buf_put_text(&out, peer->known.stopped_acks ? "" : "+");
    frame_put(&out, '$', payload, strlen(payload));
    stream_write(peer->stream, out.data, out.len);
    buf_free(&out);
}

static void enter(struct peer *peer, enum peer_state state, uint64_t deadline)
{
    peer->state = state;
    peer->deadline = deadline;
    stream_pause(peer->stream, state != PEER_NEW && state != PEER_REFUSED);
    schedule(peer->gate);
}

static uint64_t age_limit(const struct peer *peer)
{
    return peer->arrival + GATE_PEER_SECONDS * 1000;
}

static void refuse(struct peer *peer, const char *reason)
{
    copy_text(peer->refusal.reason, sizeof peer->refusal.reason, reason);
    enter(peer, PEER_REFUSED, age_limit(peer));
}

static void refuse_and_note(struct peer *peer, const char *reason)
{
    note_refusal(peer->gate, stream_name(peer->stream), reason);
    refuse(peer, reason);
}

static void refuse_link(struct peer *peer, const char *reason)
{
    char reply[256];
    snprintf(reply, sizeof reply, "E.%s", reason);
    note_refusal(peer->gate, stream_name(peer->stream), reason);
    send_packet(peer, reply);
    stream_close(forget(peer));
}

static void welcome_link(struct peer *peer)
{
    char reply[64];
    const char *platform = peer->known.hello.is_hosted ? peer->gate->options.platform : NULL;
    snprintf(reply, sizeof reply, LINK_WELCOME "%x%s%s", LINK_VERSION, platform ? ";" LINK_PLATFORM : "",
             platform ? platform : "");
    peer->known.hello.token = (struct token){0};
    send_packet(peer, reply);
    stream_use_link(peer->stream, peer->known.hello.beat_ms, true);
    enter(peer, PEER_NEW, peer->proved || !peer->gate->listener ? NEVER : age_limit(peer));
}

/* Tokens that come during the pause after a wrong one are all judged at its end. That caps the rate of guesses at
 * GATE_PEERS_MAX a pause however they are made, and delays the owner by one pause only. */
static void judge_token(struct peer *peer)
{
    struct gate *gate = peer->gate;
    peer->proved = token_equal(&peer->known.hello.token, gate->options.token);
    if (peer->proved) {
        welcome_link(peer);
    } else {
        gate->next_guess = now(gate) + GUESS_MS;
        enter(peer, PEER_WRONG, gate->next_guess);
    }
}

static void take_hello(struct peer *peer, struct cursor fields)
{
    struct gate *gate = peer->gate;
    bool repeated = peer->known.is_link;
    peer->known.is_link = true;
    if (repeated || !link_hello_parse(fields, &peer->known.hello))
        refuse_link(peer, "the hello from rspd-link is malformed");
    else if (peer->known.hello.version != LINK_VERSION)
        refuse_link(peer, "rspd and rspd-link are of different versions: install both from one release");
    else if (!gate->options.token)
        welcome_link(peer);
    else if (!peer->known.hello.token.len)
        refuse_link(peer, "this rspd needs a token: give rspd-link a copy of the device's with --token-file");
    else if (now(gate) < gate->next_guess)
        enter(peer, PEER_GUESSING, gate->next_guess);
    else
        judge_token(peer);
}

static void on_client_closed(void *context)
{
    struct gate *gate = context;
    gate->client = NULL;
    VEC_EACH (peer, &gate->peers) {
        if ((*peer)->state == PEER_WAITING) {
            enter(*peer, PEER_WAITING, now(gate));
            break;
        }
    }
}

void gate_take_client(struct gate *gate, struct stream *stream)
{
    gate->client = stream;
    stream_watch(stream, on_client_closed, gate);
}

static void admit(struct peer *peer)
{
    struct gate *gate = peer->gate;
    struct arrival arrival = peer->known;
    gate->exhausted = !gate->listener;
    struct stream *stream = forget(peer);
    stream_start(stream, NULL, NULL);
    stream_pause(stream, false);
    if (!arrival.is_beside)
        gate_take_client(gate, stream);
    gate->options.on_client(gate->options.context, stream, &arrival);
}

/* False if the peer must wait for the client's place. */
static bool settle(struct peer *peer)
{
    const struct gate_options *options = &peer->gate->options;
    struct error reason;
    enum admission admission =
        options->judge ? options->judge(options->context, &peer->known, &reason) : ADMIT_AS_CLIENT;
    peer->known.is_beside = admission == ADMIT_BESIDE;
    peer->refusal.awaits_launch = admission == ADMIT_NOT;
    if (admission == ADMIT_NOT)
        refuse_and_note(peer, reason.text);
    else if (peer->known.is_beside || !peer->gate->client)
        admit(peer);
    else
        return false;
    return true;
}

static void judge_peer(struct peer *peer)
{
    if (settle(peer))
        return;
    if (peer->proved)
        stream_probe(peer->gate->client);
    enter(peer, PEER_WAITING, now(peer->gate) + (peer->proved ? PROBE_MS : HANDOVER_MS));
}

static void end_wait(struct peer *peer)
{
    struct gate *gate = peer->gate;
    if (gate->client && peer->proved && !stream_answered(gate->client)) {
        stream_fail(gate->client, "it does not answer, and a client with the token takes over");
        peer->proved = false;
        enter(peer, PEER_WAITING, age_limit(peer));
        return;
    }
    peer->known.found_busy = gate->client;
    if (settle(peer))
        return;
    char reason[256];
    snprintf(reason, sizeof reason, "rspd is busy: another client is already connected (%s); disconnect it first",
             stream_name(gate->client));
    refuse_and_note(peer, reason);
}

/* lldb opens a platform and a debugging session with the same packet, and they part ways at the second. */
static void take_first_packet(struct peer *peer, struct cursor packet)
{
    struct gate *gate = peer->gate;
    bool may_pass = !gate->options.token || peer->proved;
    if (may_pass && gate->options.platform && !peer->known.stopped_acks && cursor_is(&packet, GATE_NO_ACKS)) {
        send_packet(peer, "OK");
        peer->known.stopped_acks = peer->refusal.no_acks = true;
        return;
    }
    struct buf frame = {0};
    frame_put(&frame, '$', packet.at, cursor_left(&packet));
    stream_unread(peer->stream, frame.data, frame.len);
    buf_free(&frame);
    packet = debuggers_packet(packet);
    peer->known.is_platform = peer->known.stopped_acks && cursor_is(&packet, "qHostInfo");
    if (may_pass)
        enter(peer, PEER_PASSED, now(gate));
    else
        refuse_and_note(peer, "this rspd needs a token: connect through rspd-link --token-file FILE");
}

static void answer_refused(struct peer *peer, struct cursor packet)
{
    struct buf out = {0};
    bool goes_on = refusal_answer(&peer->refusal, packet, &out);
    stream_write(peer->stream, out.data, out.len);
    buf_free(&out);
    uint64_t patience = peer->refusal.is_lldb ? NEVER : now(peer->gate) + REFUSED_SILENCE_MS;
    if (goes_on)
        enter(peer, PEER_REFUSED, min_u64(patience, age_limit(peer)));
    else
        stream_close(forget(peer));
}

static void on_peer_input(void *context, struct cursor *input)
{
    struct peer *peer = context;
    const uint8_t *first = input->at;
    enum frame_kind kind = framer_next(&peer->framer, input);

    size_t kept = min_u64((size_t)(input->at - first), OPENING_MAX - peer->opening_len);
    memcpy(peer->opening + peer->opening_len, first, kept);
    peer->opening_len += kept;
    const char *foreign = kept ? opening_foreign_protocol(peer->opening, peer->opening_len) : NULL;
    if (foreign) {
        char reason[64];
        snprintf(reason, sizeof reason, "it speaks %s, not the GDB remote protocol", foreign);
        note_refusal(peer->gate, stream_name(peer->stream), reason);
        stream_abort(forget(peer));
        return;
    }

    struct cursor packet = cursor_over(peer->framer.payload.data, peer->framer.payload.len);
    if (kind == FRAME_BAD_CHECKSUM && peer->known.stopped_acks)
        kind = FRAME_PACKET;
    if (kind == FRAME_BAD_CHECKSUM)
        stream_write(peer->stream, "-", 1);
    else if (kind == FRAME_TOO_LONG)
        send_packet(peer, "E.the packet is too long");
    else if (kind != FRAME_PACKET)
        return;
    else if (peer->state == PEER_REFUSED)
        answer_refused(peer, packet);
    else if (!peer->gate->options.is_relay && cursor_accept_text(&packet, LINK_HELLO))
        take_hello(peer, packet);
    else
        take_first_packet(peer, packet);
}

static void on_peer_lost(void *context, const char *reason UNUSED)
{
    stream_close(forget(context));
}

static struct peer *add_peer(struct gate *gate, struct stream *stream)
{
    static const struct stream_handlers handlers = {.on_input = on_peer_input, .on_lost = on_peer_lost};
    struct peer *peer = xcalloc(1, sizeof *peer);
    peer->gate = gate;
    peer->stream = stream;
    peer->arrival = now(gate);
    peer->framer.limit = GATE_FIRST_PACKET_MAX;
    VEC_PUSH(&gate->peers, peer);
    stream_start(stream, &handlers, peer);
    enter(peer, PEER_NEW, gate->listener ? age_limit(peer) : NEVER);
    return peer;
}

/* The oldest peer that waits for nothing from us, and of those preferably one without the token. */
static struct peer *next_to_evict(struct gate *gate)
{
    struct peer *proved = NULL;
    VEC_EACH (peer, &gate->peers) {
        if ((*peer)->state != PEER_NEW && (*peer)->state != PEER_REFUSED)
            continue;
        if (!(*peer)->proved)
            return *peer;
        proved = proved ? proved : *peer;
    }
    return proved && now(gate) >= age_limit(proved) ? proved : NULL;
}

static void on_connection(void *context, int fd)
{
    struct gate *gate = context;
    struct peer *evicted = fd < 0 || gate->peers.count >= GATE_PEERS_MAX ? next_to_evict(gate) : NULL;
    if (evicted)
        stream_abort(forget(evicted));
    if (fd < 0) {
        gate->next_accept = now(gate) + (evicted ? 0 : GRACE_MS);
        schedule(gate);
        return;
    }

    char name[ENDPOINT_TEXT_MAX] = "a local peer";
    struct ip ip;
    uint16_t port;
    if (socket_peer_ip(fd, &ip, &port))
        endpoint_text(&ip, port, name);
    else
        port = 0;
    /* A TCP peer that has already gone has no address, and cannot be shown to be allowed. */
    bool restricted = gate->options.allow && gate->options.allow->count && listener_port(gate->listener);
    if (restricted && (!port || !allow_has(gate->options.allow, &ip))) {
        note_refusal(gate, name, "--allow does not cover it");
        close(fd);
        return;
    }

    struct error err, failure;
    bool vetted = !gate->options.vet || gate->options.vet(fd, &err);
    struct stream *stream = stream_open(gate->timer.loop, fd, fd, name, &failure);
    if (!stream)
        note_refusal(gate, name, failure.text);
    struct peer *peer = stream ? add_peer(gate, stream) : NULL;
    if (peer && !vetted)
        refuse_and_note(peer, err.text);
}

static void reach_deadline(struct peer *peer)
{
    /* The loop was held up, as by cleaning up after the last client, and has had no chance to hear this peer. */
    if (peer->state == PEER_NEW && now(peer->gate) - peer->deadline > OVERDUE_MS) {
        peer->arrival = now(peer->gate);
        enter(peer, PEER_NEW, age_limit(peer));
        return;
    }
    switch (peer->state) {
    case PEER_GUESSING:
        judge_token(peer);
        break;
    case PEER_WRONG:
        refuse_link(peer, "wrong token: give rspd-link a fresh copy of the file that rspd has as --token-file");
        break;
    case PEER_PASSED:
        judge_peer(peer);
        break;
    case PEER_WAITING:
        end_wait(peer);
        break;
    default:
        stream_abort(forget(peer));
    }
}

static void on_timer(uv_timer_t *timer)
{
    struct gate *gate = timer->data;
    for (size_t i = 0; !gate->closed && i < gate->peers.count;) {
        if (gate->peers.items[i]->deadline <= now(gate))
            reach_deadline(gate->peers.items[i]);
        else
            i++;
    }
    schedule(gate);
    if (!gate->closed && !gate->listener && !gate->peers.count && !gate->exhausted) {
        gate->exhausted = true;
        gate->options.on_exhausted(gate->options.context);
    }
}

/* When there will be room for another peer. */
static uint64_t next_room(struct gate *gate)
{
    if (gate->peers.count < GATE_PEERS_MAX)
        return gate->next_accept;
    const struct peer *evicted = next_to_evict(gate);
    return max_u64(gate->next_accept, (evicted ? evicted->arrival : now(gate)) + GRACE_MS);
}

/* Sets the one timer to the earliest thing that is due. With no peer there is none. */
static void schedule(struct gate *gate)
{
    if (gate->closed)
        return;
    uint64_t due = NEVER;
    if (gate->listener) {
        uint64_t room = next_room(gate);
        listener_pause(gate->listener, room > now(gate));
        due = room > now(gate) ? room : NEVER;
    } else if (!gate->peers.count && !gate->exhausted) {
        due = 0;
    }
    VEC_EACH (peer, &gate->peers)
        due = min_u64(due, (*peer)->deadline);
    if (due == NEVER)
        uv_timer_stop(&gate->timer);
    else
        uv_timer_start(&gate->timer, on_timer, due - min_u64(due, now(gate)), 0);
}

struct gate *gate_open(uv_loop_t *loop, const struct address *address, const struct gate_options *options,
                       struct error *err)
{
    struct sockets sockets;
    if (!sockets_open(address, &sockets, err))
        return NULL;
    struct stream *only = NULL;
    if (!sockets.listener_count) {
        const char *name = address->kind == ADDRESS_STDIO ? "the peer on stdio" : "the peer";
        only = stream_open(loop, sockets.in_fd, sockets.out_fd, name, err);
        if (!only)
            return NULL;
    }
    struct gate *gate = xcalloc(1, sizeof *gate);
    if (!only && !(gate->listener = listener_open(loop, &sockets, address, on_connection, gate, err))) {
        free(gate);
        return NULL;
    }
    gate->options = *options;
    uv_timer_init(loop, &gate->timer);
    gate->timer.data = gate;
    if (only)
        add_peer(gate, only);
    schedule(gate);
    return gate;
}

void gate_announce(const struct gate *gate)
{
    if (!gate->listener)
        return;
    const struct gate_options *options = &gate->options;
    listener_announce(gate->listener, options->token);
    if (listener_is_exposed(gate->listener) && !options->token)
        log_notice("warning: there is no token, so anyone %s can run code as this user; use --token-file, or listen "
                   "on localhost",
                   options->allow && options->allow->count ? "at an allowed address" : "who can reach this port");
}

uint16_t gate_port(const struct gate *gate)
{
    return gate->listener ? listener_port(gate->listener) : 0;
}

struct entrance gate_entrance(const struct gate *gate, const struct address *address)
{
    struct entrance entrance = {.port = gate_port(gate)};
    char path[PATH_MAX];
    if (address->kind == ADDRESS_UNIX && realpath(address->name, path) && strlen(path) < sizeof entrance.socket)
        copy_text(entrance.socket, sizeof entrance.socket, path);
    return entrance;
}

bool gate_is_exposed(const struct gate *gate)
{
    return gate->listener && listener_is_exposed(gate->listener);
}

bool gate_is_idle(const struct gate *gate)
{
    return !gate->client && !gate->peers.count;
}

static void on_timer_closed(uv_handle_t *timer)
{
    struct gate *gate = timer->data;
    VEC_FREE(&gate->peers);
    free(gate);
}

void gate_close(struct gate *gate)
{
    gate->closed = true;
    for (size_t left = gate->peers.count; left; left--)
        stream_abort(forget(gate->peers.items[left - 1]));
    if (gate->client)
        stream_watch(gate->client, NULL, NULL);
    if (gate->listener)
        listener_close(gate->listener);
    uv_close((uv_handle_t *)&gate->timer, on_timer_closed);
}
