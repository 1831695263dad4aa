/* Wires a client to its stream, to the program's terminal and to the wait for a process. */
#include <unistd.h>

#include "base/log.h"
#include "daemon/server.h"

static void send_bytes(void *context, const void *bytes, size_t len)
{
    const struct server *server = context;
    stream_write(server->stream, bytes, len);
}

static void write_to_stdout(const void *bytes, size_t len)
{
    /* Text that our own output does not take has nowhere else to go. */
    ssize_t written UNUSED = write(STDOUT_FILENO, bytes, len);
}

void connection_print(void *context, const char *text, size_t len)
{
    struct server *server = context;
    if (!server->client || !client_print(server->client, text, len))
        write_to_stdout(text, len);
    else if (stream_congested(server->stream))
        server->stalled = true;
}

/* With no client to take it, the output goes to ours, so that the program is not held up. */
static bool terminal_may_flow(const struct server *server)
{
    if (!server->client)
        return !server->stream;
    return server->control.policy.non_stop || (server->client->owed == OWED_STOP && !stream_congested(server->stream));
}

static void on_terminal_output(void *context, const void *bytes, size_t len)
{
    struct server *server = context;
    if (!server->client || !client_print(server->client, bytes, len))
        write_to_stdout(bytes, len);
    terminal_set_flowing(server->terminal, terminal_may_flow(server));
}

static bool prepare_stdio(void *context, bool forwarded, struct launch *launch, struct error *err)
{
    struct server *server = context;
    for (int fd = 0; fd < 3; fd++)
        launch->stdio[fd] = fd;
    if (!forwarded)
        return true;
    if (server->terminal && control_first_process(&server->control))
        return fail(err, ERROR_BUSY,
                    "another program is using the terminal: name files for this one's input and output");
    if (server->terminal)
        terminal_close(server->terminal);
    server->terminal = terminal_open(&server->loop, on_terminal_output, server, err);
    for (int fd = 0; server->terminal && fd < 3; fd++)
        launch->stdio[fd] = terminal_program_fd(server->terminal);
    launch->own_group = true;
    return server->terminal != NULL;
}

static void release_stdio(void *context)
{
    const struct server *server = context;
    if (server->terminal)
        terminal_release_program_fd(server->terminal);
}

static bool feed_terminal(void *context, const void *bytes, size_t len, struct error *err)
{
    const struct server *server = context;
    if (!server->terminal)
        return fail(err, ERROR_NOT_FOUND, "the program's input does not come from the debugger");
    return terminal_feed(server->terminal, bytes, len, err);
}

static void drain_terminal(void *context)
{
    const struct server *server = context;
    if (server->terminal)
        terminal_drain(server->terminal);
}

static bool attach_by_name(void *context, const char *name, enum attach_mode mode, struct error *err)
{
    struct server *server = context;
    int pid;
    if (mode != ATTACH_NEXT && search_one_process(name, &pid, err))
        return control_attach(&server->control, pid, err);
    if (mode == ATTACH_EXISTING || (mode == ATTACH_EXISTING_OR_NEXT && err->kind != ERROR_NOT_FOUND))
        return false;
    waiter_start(&server->waiter, name, mode == ATTACH_NEXT);
    return true;
}

void connection_attach_found(void *context, int pid)
{
    struct server *server = context;
    struct error err;
    if (control_attach(&server->control, pid, &err))
        log_debug("attaching to process %d", pid);
    else if (server->client)
        client_fail_request(server->client, &err);
    else
        server_fail(server, &err);
    server_advance(server);
}

static bool cancel_attach(void *context)
{
    struct server *server = context;
    return waiter_cancel(&server->waiter);
}

static void quit(void *context)
{
    ((struct server *)context)->quit_wanted = true;
}

static void on_input(void *context, struct cursor *input)
{
    struct server *server = context;
    client_receive(server->client, input);
    server->stays |= server->client->extended;
    server_advance(server);
}

static void on_drained(void *context)
{
    struct server *server = context;
    server->stalled = false;
    server_advance(server);
}

static void on_lost(void *context, const char *reason)
{
    struct server *server = context;
    log_debug("the client at %s is gone: %s", stream_name(server->stream), reason);
    server_client_lost(server);
    server_advance(server);
}

void connection_accept(void *context, struct stream *stream)
{
    struct server *server = context;
    log_debug("a client has come from %s", stream_name(stream));
    server->stream = stream;
    uv_timer_stop(&server->linger_timer);
    control_client_arrived(&server->control);
    server_advance(server);
}

/* An iPhone is always reached through a cable or the air, though usbmuxd makes it look like loopback. */
static bool link_is_slow(const struct server *server)
{
    const char *peer = stream_name(server->stream);
    bool is_remote =
        server->options->address.kind == ADDRESS_TCP && !starts_with(peer, "127.") && !starts_with(peer, "[::1]");
    return server->options->compress || is_remote || strcmp(target_host()->os_type, "ios") == 0;
}

/* These are the ways in which lldb reaches a server of its own. */
static bool was_started_by_client(const struct options *options)
{
    return options->address.kind == ADDRESS_FD || options->address.reverse || options->port_pipe_path ||
           options->port_pipe_fd >= 0;
}

static void begin_conversation(struct server *server)
{
    static const struct stream_handlers handlers = {on_input, on_drained, on_lost};
    struct client_host host = {
        .send = send_bytes,
        .launch = server_launch,
        .prepare_stdio = prepare_stdio,
        .release_stdio = release_stdio,
        .feed_terminal = feed_terminal,
        .drain_terminal = drain_terminal,
        .attach_by_name = attach_by_name,
        .cancel_attach = cancel_attach,
        .quit = quit,
        .context = server,
        .default_argv = server->options->program,
        .keep_aslr = server->options->keep_aslr,
        .started_by_client = was_started_by_client(server->options),
        .link_is_slow = link_is_slow(server),
    };
    server->client = client_new(&server->control, host);
    stream_start(server->stream, &handlers, server);
}

void connection_advance(struct server *server)
{
    if (server->stream && !server->client && !server->starting && control_is_ready(&server->control))
        begin_conversation(server);
    if (server->client)
        stream_pause(server->stream, client_is_busy(server->client));
    if (server->terminal)
        terminal_set_flowing(server->terminal, terminal_may_flow(server));
}

void connection_drop(struct server *server)
{
    struct stream *stream = server->stream;
    if (!stream)
        return;
    control_client_lost(&server->control);
    if (server->client) {
        waiter_cancel(&server->waiter);
        client_free(server->client);
    }
    server->client = NULL;
    server->stream = NULL;
    server->stalled = false;
    stream_close(stream);
}
