#include "transport/link/session.h"

#include <stdlib.h>

#include "base/log.h"
#include "transport/link/relay.h"
#include "transport/link/run.h"
#include "transport/refusal.h"

enum {
    /* A cache that has lain idle for this long is not trusted. */
    CACHE_IDLE_MS = 2000,
    /* How long a refused debugger may be silent, and how long replies are awaited for one that has stopped sending. */
    SILENCE_MS = 1000,
    LLDB_SILENCE_MS = 10000,
    /* A listening link waits this long for a device that is unplugged. Both debuggers give up after about six seconds.
     */
    PATIENCE_MS = 3000,
};

enum phase {
    PHASE_DIALLING,
    PHASE_REFUSING,
    PHASE_RELAYING, /* to rspd */
    PHASE_COPYING,  /* to some other server, byte for byte */
};

struct session {
    uv_timer_t timer;
    struct session_options *options;
    enum phase phase;
    struct stream *client, *server;
    struct dial *dial;
    struct run *run;
    bool client_ended, acknowledged;

    struct framer framer; /* the client's, until there is a server */
    struct refusal refusal;
    struct relay relay;
};

static void on_timer_closed(uv_handle_t *timer)
{
    struct session *session = timer->data;
    framer_free(&session->framer);
    relay_free(&session->relay);
    free(session);
}

static void end(struct session *session, bool failed)
{
    if (session->dial)
        dial_cancel(session->dial);
    if (session->run)
        run_cancel(session->run);
    session->options->live--;
    if (session->server)
        stream_close(session->server);
    stream_close(session->client);
    uv_close((uv_handle_t *)&session->timer, on_timer_closed);
    session->options->on_end(failed);
}

static void on_silence(uv_timer_t *timer)
{
    struct session *session = timer->data;
    end(session, session->phase == PHASE_REFUSING);
}

/* Neither side is read while the other is behind. */
static void balance(void *context)
{
    struct session *session = context;
    if (!session->server)
        return;
    stream_pause(session->client, stream_congested(session->server));
    stream_pause(session->server, stream_congested(session->client));
}

static void on_idle(uv_timer_t *timer);

static void send_relayed(struct session *session)
{
    struct relay *relay = &session->relay;
    if (relay->to_client.len && !session->client_ended)
        uv_timer_start(&session->timer, on_idle, CACHE_IDLE_MS, 0);
    if (relay->to_user.len)
        log_notice("%s", buf_text(&relay->to_user));
    stream_write(session->server, relay->to_server.data, relay->to_server.len);
    stream_write(session->client, relay->to_client.data, relay->to_client.len);
    relay->to_server.len = relay->to_client.len = relay->to_user.len = 0;
    balance(session);
}

static void on_idle(uv_timer_t *timer)
{
    struct session *session = timer->data;
    relay_expire(&session->relay);
    send_relayed(session);
}

static void copy(struct session *session, struct cursor *input, struct stream *to)
{
    size_t len = cursor_left(input);
    stream_write(to, cursor_take(input, len), len);
    balance(session);
}

/* A debugger that waits for a stop shows text; one that does not can only be left to notice. */
static void on_server_lost(void *context, const char *reason)
{
    struct session *session = context;
    if (session->phase == PHASE_COPYING || session->relay.end_expected || session->client_ended) {
        end(session, false);
        return;
    }
    struct error err;
    error_set(&err, ERROR_SYSTEM,
              "lost the connection to the device (%s): the cable was pulled, or rspd has ended. Check the cable and "
              "connect again; rspd holds the process for its --linger time",
              reason);
    log_notice("%s", err.text);
    if (session->relay.running && !session->options->on_stdio) {
        struct buf text = {0};
        buf_put_byte(&text, 'O');
        buf_put_hex_text(&text, "rspd-link: ");
        buf_put_hex_text(&text, err.text);
        buf_put_hex_text(&text, "\n");
        frame_put(&session->relay.to_client, '$', text.data, text.len);
        buf_free(&text);
        send_relayed(session);
    }
    end(session, true);
}

static void on_server_input(void *context, struct cursor *input)
{
    struct session *session = context;
    if (session->phase == PHASE_COPYING) {
        if (session->acknowledged)
            cursor_accept(input, '+');
        session->acknowledged = false;
        copy(session, input, session->client);
        return;
    }
    if (!relay_from_server(&session->relay, input))
        stream_fail(session->server, "it sent a damaged packet");
    send_relayed(session);
    if (session->client_ended && !session->relay.unanswered)
        end(session, false);
}

/* The first packet is acknowledged at once, or the debugger would send it again while the device is awaited. */
static void take_while_dialling(struct session *session, struct cursor *input)
{
    if (session->acknowledged) {
        if (!cursor_accept(input, '+') && !cursor_accept(input, '-'))
            stream_pause(session->client, true);
        return;
    }
    enum frame_kind kind = framer_next(&session->framer, input);
    session->acknowledged = kind == FRAME_PACKET;
    if (kind == FRAME_PACKET || kind == FRAME_BAD_CHECKSUM)
        stream_write(session->client, session->acknowledged ? "+" : "-", 1);
}

/* False if the session has ended. */
static bool answer_refused(struct session *session)
{
    struct buf out = {0};
    struct buf *packet = &session->framer.payload;
    bool goes_on = refusal_answer(&session->refusal, cursor_over(buf_text(packet), packet->len), &out);
    stream_write(session->client, out.data + session->acknowledged, out.len - session->acknowledged);
    session->acknowledged = false;
    buf_free(&out);
    if (goes_on)
        uv_timer_start(&session->timer, on_silence, session->refusal.is_lldb ? LLDB_SILENCE_MS : SILENCE_MS, 0);
    else
        end(session, true);
    return goes_on;
}

static void on_run_ready(void *context, struct cursor packet, bool failed)
{
    struct session *session = context;
    session->run = NULL;
    if (failed)
        frame_put(&session->relay.to_client, '$', packet.at, cursor_left(&packet));
    else
        relay_take_request(&session->relay, packet);
    send_relayed(session);
}

static bool hold_run(void *context, struct cursor packet)
{
    struct session *session = context;
    const struct session_options *options = session->options;
    struct run_request request = {&options->route,   &options->hello, options->copies == COPIES_MARKED,
                                  options->has_apps, on_run_ready,    session};
    if (session->run || !cursor_accept_text(&packet, RUN_PACKET))
        return false;
    session->run = run_start(session->timer.loop, &request, packet);
    return session->run;
}

static void on_client_input(void *context, struct cursor *input)
{
    struct session *session = context;
    switch (session->phase) {
    case PHASE_DIALLING:
        take_while_dialling(session, input);
        break;
    case PHASE_REFUSING:
        if (framer_next(&session->framer, input) == FRAME_PACKET)
            answer_refused(session);
        break;
    case PHASE_COPYING:
        copy(session, input, session->server);
        break;
    case PHASE_RELAYING:
        relay_from_client(&session->relay, input);
        send_relayed(session);
    }
}

/* A script may close its end of a pipe and still want the replies, or to hear why there are none. */
static void finish_client(struct session *session)
{
    bool awaits = session->phase == PHASE_COPYING || (session->relay.unanswered && !session->relay.running);
    if (session->phase == PHASE_RELAYING) {
        relay_finish(&session->relay);
        send_relayed(session);
    }
    if (awaits && session->options->on_stdio)
        uv_timer_start(&session->timer, on_silence, SILENCE_MS, 0);
    else
        end(session, session->phase == PHASE_REFUSING);
}

static void on_client_lost(void *context, const char *reason UNUSED)
{
    struct session *session = context;
    session->client_ended = true;
    if (session->phase != PHASE_DIALLING || !session->options->on_stdio)
        finish_client(session);
}

static void begin_refusing(struct session *session, const struct error *err)
{
    log_notice("%s", err->text);
    session->phase = PHASE_REFUSING;
    struct error told;
    error_set(&told, err->kind, "rspd-link: %s", err->text);
    copy_text(session->refusal.reason, sizeof session->refusal.reason, told.text);
    uv_timer_start(&session->timer, on_silence, SILENCE_MS, 0);
    if ((!session->acknowledged || answer_refused(session)) && session->client_ended)
        end(session, true);
}

static void on_dialled(void *context, struct stream *server, bool is_rspd, const struct error *err)
{
    static const struct stream_handlers handlers = {on_server_input, balance, on_server_lost};
    struct session *session = context;
    session->dial = NULL;
    stream_pause(session->client, false);
    if (!server) {
        begin_refusing(session, err);
        return;
    }
    session->server = server;
    session->phase = is_rspd ? PHASE_RELAYING : PHASE_COPYING;
    relay_open(&session->relay, session->options->may_cache, session->acknowledged);
    session->relay.hold = session->options->copies == COPIES_NONE ? NULL : hold_run;
    session->relay.context = session;
    stream_read_always(server);
    stream_start(server, &handlers, session);

    /* What the client has sent so far: a whole packet, or perhaps the start of one. */
    struct buf first = {0};
    const struct framer *framer = &session->framer;
    if (session->acknowledged || framer->state != FRAMER_BETWEEN) {
        frame_put(&first, '$', framer->payload.data, framer->payload.len);
        first.len -= session->acknowledged ? 0 : FRAMER_CHECKSUM_LOW + 1 - framer->state;
        for (struct cursor input = cursor_over(first.data, first.len); cursor_left(&input);)
            on_client_input(session, &input);
    }
    buf_free(&first);
    if (session->client_ended)
        finish_client(session);
}

void session_start(uv_loop_t *loop, struct stream *client, struct session_options *options)
{
    static const struct stream_handlers handlers = {on_client_input, balance, on_client_lost};
    struct session *session = xcalloc(1, sizeof *session);
    session->options = options;
    options->live++;
    session->client = client;
    uv_timer_init(loop, &session->timer);
    session->timer.data = session;
    stream_start(client, &handlers, session);
    session->dial = dial_start(loop, &(struct dial_request){.route = &options->route,
                                                            .hello = &options->hello,
                                                            .patience_ms = options->on_stdio ? 0 : PATIENCE_MS,
                                                            .on_done = on_dialled,
                                                            .context = session});
}
