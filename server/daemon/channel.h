/* Messages between the daemon and a worker, which is another rspd that serves one session. */
#pragma once

#include "daemon/session.h"

enum message_kind {
    MESSAGE_CLIENT,  /* either way: a connection, for the worker to serve or the daemon to find a session for */
    MESSAGE_HOLDING, /* from a worker: it holds `pid` for a lost client or, if that is 0, serves a client again */
    MESSAGE_QUIT,    /* from a worker: its client has said `monitor exit` */
    MESSAGE_RECEIPT, /* the channel's own, for a connection */
};

struct message {
    enum message_kind kind;
    int pid;
    struct newcomer newcomer;
};

struct channel;

/* Takes over the socket. `on_message` gets the connection of a MESSAGE_CLIENT, and a null message at the end. */
struct channel *channel_open(uv_loop_t *loop, int fd,
                             void (*on_message)(void *context, const struct message *message, int fd), void *context);

/* Takes over `fd`, unless it is -1. A failure shows as the end of the channel. */
void channel_send(struct channel *channel, const struct message *message, int fd);

/* `on_message` is not called again. The loop stays alive until what was sent has been received. */
void channel_close(struct channel *channel);
