/* The way in. It listens, and lets a peer through only when the peer is allowed, has proved the token if there is
 * one, has sent a valid packet, and no other client is being served or the owner makes room beside it. Any other
 * connection changes nothing.
 *
 * A second client is refused with a reason, unless it has the token and the first no longer answers a heartbeat.
 * Then the first one's stream reports on_lost, and the newcomer is handed over once that stream has been closed. */
#pragma once

#include "transport/address.h"
#include "transport/link_protocol.h"
#include "transport/stream.h"

/* Of the peers that are not yet clients, the oldest makes way for a new one. */
#define GATE_PEERS_MAX 64
#define GATE_PEER_SECONDS 15
#define GATE_FIRST_PACKET_MAX 0x20000
#define GATE_NO_ACKS "QStartNoAckMode"

struct gate;

/* What the gate has learnt of a peer that has passed. */
struct arrival {
    bool is_link;
    struct link_hello hello; /* without the token */
    bool stopped_acks;       /* the gate has answered its QStartNoAckMode, to see what comes next */
    bool is_platform;        /* it opens as lldb's `platform connect` does */
    bool found_busy;         /* it has waited for the client to leave, in vain */
    bool is_beside;          /* it is not the one client */
};

enum admission {
    ADMIT_AS_CLIENT, /* if there is no other */
    ADMIT_BESIDE,
    ADMIT_NOT,
};

/* What the pointers point to must outlive the gate. */
struct gate_options {
    const struct token *token;      /* null for none */
    const struct allow_list *allow; /* null for everyone */
    void *context;

    /* Hands over a client. The stream delivers nothing until stream_start, which may come later; its input then
     * begins with the first packet, unacknowledged. Until stream_close, no other comes but beside it. */
    void (*on_client)(void *context, struct stream *stream, const struct arrival *arrival);

    /* Null admits each as the client. It is asked again about a peer that has found the gate busy. */
    enum admission (*judge)(void *context, const struct arrival *arrival, struct error *reason);

    /* lldb's name for the platform that the owner serves, or null. Empty if a link is to connect to its process
     * instead. */
    const char *platform;

    /* The only peer that the address could give (stdio, a connected descriptor, a reverse connection) has gone
     * without becoming a client. */
    void (*on_exhausted)(void *context);

    /* For rspd-link, which must not lend its token: judges a connection, or is null. */
    bool (*vet)(int fd, struct error *err);
    bool is_relay; /* a link's hello is a packet like any other */
};

/* Binds or connects at once. Open it before launching a program, which then inherits none of its descriptors. */
struct gate *gate_open(uv_loop_t *loop, const struct address *address, const struct gate_options *options,
                       struct error *err);

/* Prints the `Listening on port N` line, and a warning if strangers can get in. Silent if nothing listens. */
void gate_announce(const struct gate *gate);

/* 0 unless it listens on TCP. */
uint16_t gate_port(const struct gate *gate);

/* `address` is the one that it was opened with. */
struct entrance gate_entrance(const struct gate *gate, const struct address *address);

/* Whether another machine can reach it. */
bool gate_is_exposed(const struct gate *gate);

/* Whether there is no client, and no peer on its way to becoming one. */
bool gate_is_idle(const struct gate *gate);

/* Makes a stream the one client, if it has come another way. */
void gate_take_client(struct gate *gate, struct stream *stream);

/* Stops listening, drops the peers and frees the gate. A client's stream is not affected. */
void gate_close(struct gate *gate);
