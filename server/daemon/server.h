/* The serving loop, and what its files share. */
#pragma once

#include "daemon/options.h"
#include "daemon/terminal.h"
#include "daemon/waiter.h"
#include "rsp/rsp.h"
#include "transport/gate.h"

#define QUIT_SIGNALS_MAX 8

struct server {
    const struct options *options;
    uv_loop_t loop;
    struct control control;
    struct gate *gate;
    struct gate_options gate_options;
    struct token token;

    /* The stream comes first, and waits until the processes are stopped; the client is made then. */
    struct stream *stream;
    struct client *client;
    struct terminal *terminal;
    struct waiter waiter;

    uv_poll_t target_poll;
    uv_idle_t more_work;
    uv_timer_t linger_timer, scan_timer, idle_timer, quit_timer;
    uv_signal_t quit_signals[QUIT_SIGNALS_MAX];

    uint64_t started_at, lost_at; /* on the loop's clock */
    bool announced;
    bool stays;       /* it outlives its process */
    bool starting;    /* the process on the command line is not ours yet */
    bool stalled;     /* the client is behind with the text that the program makes, so events wait */
    bool quit_wanted; /* and will begin when the reply in hand has gone */
    bool quitting;
    bool closed;
    int status;
};

/* Returns the exit status. */
int serve(const struct options *options);

/* Pumps run control and applies the rules of the server's lifetime. Every callback from the loop ends with it. */
void server_advance(struct server *server);

bool server_launch(void *context, const struct launch *launch, int *pid, struct error *err);
void server_fail(struct server *server, const struct error *err);
void server_client_lost(struct server *server);

/* connection.c: the client's place in the server. */
void connection_accept(void *context, struct stream *stream);
void connection_advance(struct server *server);
void connection_drop(struct server *server);
void connection_print(void *context, const char *text, size_t len);
void connection_attach_found(void *context, int pid);
