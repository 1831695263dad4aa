/* A session owns a client and its processes, and holds those for the next client when one is lost. */
#pragma once

#include "daemon/options.h"
#include "daemon/terminal.h"
#include "daemon/waiter.h"
#include "loop/loop.h"
#include "rsp/rsp.h"
#include "transport/gate.h"

/* All that a session must know of a connection. It holds no pointer, since it may go to another process. */
struct newcomer {
    struct arrival arrival; /* its hello says where the client reaches rspd, link or no link */
    char name[ENDPOINT_TEXT_MAX];
    bool has_platform;               /* which announced it */
    char directory[TARGET_PATH_MAX]; /* that platform's, or empty */
    int held[SESSIONS_MAX];          /* the processes that other sessions hold for lost clients, and zeros */
    int claim;                       /* the one of those that it has asked to attach to */

    /* Its input so far. Whoever had it before has answered the first `answered` bytes, which are taken in silence. */
    uint8_t input[4096];
    size_t input_len, answered;
};

/* False if there is no room. */
bool newcomer_add(struct newcomer *newcomer, const void *bytes, size_t len);

enum session_state {
    SESSION_STARTING, /* the process on the command line is not ours yet */
    SESSION_READY,
    SESSION_FAILED, /* to get that process */
};

struct session {
    const struct options *options;
    struct loop *loop;
    struct control *control; /* the loop's, or on a platform connection `no_control` */
    struct control no_control;
    enum session_state state;

    /* The stream comes first, and waits until the processes are stopped; the client is made then. */
    struct stream *stream;
    struct newcomer newcomer;
    struct client *client;
    bool is_catching_up; /* with input that was answered elsewhere */
    struct terminal *terminal;
    struct waiter waiter;
    uv_timer_t poll_timer;
    uint64_t heard_ms; /* from the client */

    /* Set by the owner. */
    bool outlives_process;
    bool may_expect;  /* other sessions can be had */
    bool awaits_turn; /* so the client is not heard */

    /* For the owner to act on. */
    bool is_told_to_exit;
    bool is_passing_on; /* the client belongs with the session that holds newcomer.claim */
    struct {
        unsigned count; /* of the connections that the client has announced */
        uint64_t since;
        char directory[TARGET_PATH_MAX];
    } expected;
};

/* Opens the log, and the loop with the session as its listener. */
bool session_open(struct session *session, const struct options *options, struct loop *loop, struct error *err);

/* One for lldb's platform connection, on the loop of `own`. It is over when it has lost its stream. */
void session_open_platform(struct session *session, const struct session *own);
void session_close_platform(struct session *session, uv_close_cb on_closed);

/* Launches, attaches or waits, as the command line says. */
bool session_start_process(struct session *session, struct error *err);

/* Only while it has no stream. The second takes a connection from another process. */
void session_accept(struct session *session, struct stream *stream, const struct newcomer *newcomer);
void session_adopt(struct session *session, int fd, const struct newcomer *newcomer);

/* Returns the connection, or -1. */
int session_give_up_client(struct session *session);

/* A process that waits for a client, or 0. */
int session_held_process(const struct session *session);

/* For the loop's on_advance. It ends the loop when the session is over, and the session when the loop is. */
void session_advance(struct session *session);

void session_fail(struct session *session, const struct error *err);
