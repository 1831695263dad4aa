/* A session owns a client and its processes, and holds those for the next client when one is lost. */
#pragma once

#include "daemon/options.h"
#include "daemon/terminal.h"
#include "daemon/waiter.h"
#include "loop/loop.h"
#include "rsp/rsp.h"
#include "transport/stream.h"

enum session_state {
    SESSION_STARTING, /* the process on the command line is not ours yet */
    SESSION_READY,
    SESSION_FAILED, /* to get that process */
};

struct session {
    const struct options *options;
    struct loop *loop;
    enum session_state state;
    bool outlives_process;

    /* The stream comes first, and waits until the processes are stopped; the client is made then. */
    struct stream *stream;
    struct client *client;
    struct terminal *terminal;
    struct waiter waiter;
};

/* Opens the loop, with the session as its listener. */
bool session_open(struct session *session, const struct options *options, struct loop *loop, struct error *err);

/* Launches, attaches or waits, as the command line says. */
bool session_start_process(struct session *session, struct error *err);

/* Only while it has no stream. */
void session_accept(struct session *session, struct stream *stream);

/* For the loop's on_advance. It ends the loop when the session is over, and the session when the loop is. */
void session_advance(struct session *session);

void session_fail(struct session *session, const struct error *err);
