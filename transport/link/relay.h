/* Carries frames between a debugger and rspd, undoing what only the link and rspd speak. No I/O. */
#pragma once

#include "base/framer.h"
#include "transport/link/cache.h"

struct relay {
    struct buf to_client, to_server; /* the owner sends and empties these after each call */
    struct buf to_user;              /* and shows this */

    /* May be set, to keep a packet of the debugger's back. The owner then answers it, or calls relay_take_request. */
    bool (*hold)(void *context, struct cursor packet);
    void *context;

    /* For the owner to read. */
    bool running;        /* the debugger waits for a stop, and takes text meanwhile */
    bool end_expected;   /* the last exchange was one after which rspd may close */
    unsigned unanswered; /* packets of the debugger's */

    /* The rest is private. */
    struct framer client_framer, server_framer, packed_framer;
    struct buf unpacked;
    struct buf last_reply; /* for a client that asks for it again: rspd's own may differ */
    struct cache *cache;   /* from when acknowledgements stop */
    bool may_cache, skips_ack, acks_stopped, takes_output;
    bool holds_no_acks, skips_ok; /* QStartNoAckMode was answered here: it has yet to be sent, or answered there */
    struct server_features features;
    enum {
        ASKED_OTHER,
        ASKED_FEATURES,
        ASKED_NO_ACKS
    } asked;
};

/* `acknowledged` if the debugger's first packet has been, so that the server's acknowledgement must not follow. */
void relay_open(struct relay *relay, bool may_cache, bool acknowledged);
void relay_free(struct relay *relay);

/* Each takes one frame. The second returns false if the server has broken the protocol. */
void relay_from_client(struct relay *relay, struct cursor *input);
bool relay_from_server(struct relay *relay, struct cursor *input);

void relay_take_request(struct relay *relay, struct cursor packet);

/* The debugger has been idle for a while. */
void relay_expire(struct relay *relay);

/* The debugger has gone: puts out what was held back for the server. */
void relay_finish(struct relay *relay);
