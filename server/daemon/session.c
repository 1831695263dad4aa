#include "daemon/session.h"

#include <unistd.h>

#include "base/log.h"

extern char **environ;

static void send_bytes(void *context, const void *bytes, size_t len)
{
    const struct session *session = context;
    stream_write(session->stream, bytes, len);
}

static void write_to_stdout(const void *bytes, size_t len)
{
    /* Text that our own output does not take has nowhere else to go. */
    ssize_t written UNUSED = write(STDOUT_FILENO, bytes, len);
}

static void print_text(void *context, const char *text, size_t len)
{
    struct session *session = context;
    if (!session->client || !client_print(session->client, text, len))
        write_to_stdout(text, len);
    else if (stream_congested(session->stream))
        session->loop->stalled = true;
}

/* With no client to take it, the output goes to ours, so that the program is not held up. */
static bool terminal_may_flow(const struct session *session)
{
    if (!session->client)
        return !session->stream;
    return session->loop->control.policy.non_stop ||
           (session->client->owed == OWED_STOP && !stream_congested(session->stream));
}

static void on_terminal_output(void *context, const void *bytes, size_t len)
{
    struct session *session = context;
    if (!session->client || !client_print(session->client, bytes, len))
        write_to_stdout(bytes, len);
    terminal_set_flowing(session->terminal, terminal_may_flow(session));
}

static bool prepare_stdio(void *context, bool forwarded, struct launch *launch, struct error *err)
{
    struct session *session = context;
    for (int fd = 0; fd < 3; fd++)
        launch->stdio[fd] = fd;
    if (!forwarded)
        return true;
    if (session->terminal && control_first_process(&session->loop->control))
        return fail(err, ERROR_BUSY,
                    "another program is using the terminal: name files for this one's input and output");
    if (session->terminal)
        terminal_close(session->terminal);
    session->terminal = terminal_open(&session->loop->uv, on_terminal_output, session, err);
    for (int fd = 0; session->terminal && fd < 3; fd++)
        launch->stdio[fd] = terminal_program_fd(session->terminal);
    launch->own_group = true;
    return session->terminal != NULL;
}

static void release_stdio(void *context)
{
    const struct session *session = context;
    if (session->terminal)
        terminal_release_program_fd(session->terminal);
}

static bool feed_terminal(void *context, const void *bytes, size_t len, struct error *err)
{
    const struct session *session = context;
    if (!session->terminal)
        return fail(err, ERROR_NOT_FOUND, "the program's input does not come from the debugger");
    return terminal_feed(session->terminal, bytes, len, err);
}

static void drain_terminal(void *context)
{
    const struct session *session = context;
    if (session->terminal)
        terminal_drain(session->terminal);
}

static bool launch_program(void *context, const struct launch *launch, int *pid, struct error *err)
{
    struct session *session = context;
    const struct options *options = session->options;
    VEC(char *) argv = {0};
    for (size_t i = 0; i < options->wrapper_count; i++)
        VEC_PUSH(&argv, options->wrapper[i]);
    for (char *const *word = launch->argv; *word; word++)
        VEC_PUSH(&argv, *word);
    VEC_PUSH(&argv, NULL);
    struct launch whole = *launch;
    whole.argv = argv.items;
    whole.is_wrapped = options->wrapper_count > 0;
    bool ok = control_launch(&session->loop->control, &whole, pid, err);
    VEC_FREE(&argv);
    return ok;
}

static bool attach_by_name(void *context, const char *name, enum attach_mode mode, struct error *err)
{
    struct session *session = context;
    int pid;
    if (mode != ATTACH_NEXT && search_one_process(name, &pid, err))
        return control_attach(&session->loop->control, pid, err);
    if (mode == ATTACH_EXISTING || (mode == ATTACH_EXISTING_OR_NEXT && err->kind != ERROR_NOT_FOUND))
        return false;
    waiter_start(&session->waiter, name, mode == ATTACH_NEXT);
    return true;
}

static void on_process_found(void *context, int pid)
{
    struct session *session = context;
    struct error err;
    if (control_attach(&session->loop->control, pid, &err))
        log_debug("attaching to process %d", pid);
    else if (session->client)
        client_fail_request(session->client, &err);
    else
        session_fail(session, &err);
    loop_advance(session->loop);
}

static bool cancel_attach(void *context)
{
    struct session *session = context;
    return waiter_cancel(&session->waiter);
}

static void quit(void *context)
{
    loop_quit(((struct session *)context)->loop);
}

static void on_input(void *context, struct cursor *input)
{
    struct session *session = context;
    client_receive(session->client, input);
    session->outlives_process |= session->client->extended;
    loop_advance(session->loop);
}

static void on_drained(void *context)
{
    struct session *session = context;
    session->loop->stalled = false;
    loop_advance(session->loop);
}

static void drop_client(struct session *session)
{
    struct stream *stream = session->stream;
    if (!stream)
        return;
    control_client_lost(&session->loop->control);
    if (session->client) {
        waiter_cancel(&session->waiter);
        client_free(session->client);
    }
    session->client = NULL;
    session->stream = NULL;
    session->loop->stalled = false;
    stream_close(stream);
}

static void on_lost(void *context, const char *reason)
{
    struct session *session = context;
    const struct process *process = control_first_process(&session->loop->control);
    uint64_t seconds = session->loop->control.processes.count ? session->options->linger_seconds : 0;
    log_debug("the client at %s is gone: %s", stream_name(session->stream), reason);
    if (process && seconds)
        log_notice("the client is gone; holding process %d for %llu seconds", process->pid,
                   (unsigned long long)seconds);
    drop_client(session);
    loop_release_after(session->loop, seconds * 1000);
    session->outlives_process &= !session->options->once;
    if (session->options->once && !seconds)
        loop_quit(session->loop);
    loop_advance(session->loop);
}

void session_accept(struct session *session, struct stream *stream)
{
    log_debug("a client has come from %s", stream_name(stream));
    session->stream = stream;
    loop_keep(session->loop);
    control_client_arrived(&session->loop->control);
    loop_advance(session->loop);
}

/* An iPhone is always reached through a cable or the air, though usbmuxd makes it look like loopback. */
static bool link_is_slow(const struct session *session)
{
    const char *peer = stream_name(session->stream);
    bool is_remote =
        session->options->address.kind == ADDRESS_TCP && !starts_with(peer, "127.") && !starts_with(peer, "[::1]");
    return session->options->compress || is_remote || strcmp(target_host()->os_type, "ios") == 0;
}

/* These are the ways in which lldb reaches a server of its own. */
static bool was_started_by_client(const struct options *options)
{
    return options->address.kind == ADDRESS_FD || options->address.reverse || options->port_pipe_path ||
           options->port_pipe_fd >= 0;
}

static void begin_conversation(struct session *session)
{
    static const struct stream_handlers handlers = {on_input, on_drained, on_lost};
    struct client_host host = {
        .send = send_bytes,
        .launch = launch_program,
        .prepare_stdio = prepare_stdio,
        .release_stdio = release_stdio,
        .feed_terminal = feed_terminal,
        .drain_terminal = drain_terminal,
        .attach_by_name = attach_by_name,
        .cancel_attach = cancel_attach,
        .quit = quit,
        .context = session,
        .default_argv = session->options->program,
        .keep_aslr = session->options->keep_aslr,
        .started_by_client = was_started_by_client(session->options),
        .link_is_slow = link_is_slow(session),
    };
    session->client = client_new(&session->loop->control, host);
    stream_start(session->stream, &handlers, session);
}

static bool is_over(const struct session *session)
{
    return !session->loop->control.processes.count && !session->outlives_process &&
           session->state != SESSION_STARTING && !(session->client && client_has_unread_stops(session->client));
}

void session_advance(struct session *session)
{
    if (is_over(session))
        loop_stop(session->loop);
    if (session->loop->state != LOOP_RUNNING) {
        drop_client(session);
        waiter_close(&session->waiter);
    }
    if (session->loop->state == LOOP_STOPPED && session->terminal) {
        terminal_drain(session->terminal);
        terminal_close(session->terminal);
        session->terminal = NULL;
    }
    if (session->stream && !session->client && session->state == SESSION_READY &&
        control_is_ready(&session->loop->control))
        begin_conversation(session);
    if (session->client)
        stream_pause(session->stream, client_is_busy(session->client));
    if (session->terminal)
        terminal_set_flowing(session->terminal, terminal_may_flow(session));
}

void session_fail(struct session *session, const struct error *err)
{
    log_notice("%s", err->text);
    session->state = SESSION_FAILED;
    loop_quit(session->loop);
}

static void log_end(const struct stop *stop)
{
    if (stop->kind == STOP_DETACHED)
        log_notice("detached from process %d", stop->pid);
    else if (stop->signal)
        log_notice("process %d was ended by %s", stop->pid, signal_name(target_host()->os, stop->signal));
    else
        log_notice("process %d exited with status %d", stop->pid, stop->status);
}

static void on_report(void *context, const struct stop *stop)
{
    struct session *session = context;
    bool has_ended = stop->kind == STOP_EXITED || stop->kind == STOP_DETACHED;
    /* On stdio our messages land among the debugger's own, which say the same. */
    if (has_ended && !(session->client && session->options->once))
        log_end(stop);
    if (session->state == SESSION_STARTING && has_ended && session->loop->state == LOOP_RUNNING)
        session_fail(session, &(struct error){ERROR_NOT_FOUND, "the process ended before it could be debugged"});
    else if (session->state == SESSION_STARTING)
        session->state = SESSION_READY;
    if (session->client)
        client_report(session->client, stop);
}

bool session_start_process(struct session *session, struct error *err)
{
    const struct options *options = session->options;
    int pid;
    if (options->wait_for) {
        waiter_start(&session->waiter, options->wait_for, true);
        log_notice("waiting for a process named %s to start", options->wait_for);
    }
    if (options->attach)
        return search_pid_or_name(options->attach, &pid, err) && control_attach(&session->loop->control, pid, err);
    struct launch launch = {options->program, environ, .stdio = {0, 1, 2}, .keep_aslr = options->keep_aslr};
    return !options->program || launch_program(session, &launch, &pid, err);
}

bool session_open(struct session *session, const struct options *options, struct loop *loop, struct error *err)
{
    bool has_process = options->program || options->attach || options->wait_for;
    *session = (struct session){
        .options = options,
        .loop = loop,
        .state = has_process ? SESSION_STARTING : SESSION_READY,
        .outlives_process = !has_process || options->multi || options->address.kind == ADDRESS_LAUNCHD,
    };
    loop->listener = (struct control_listener){on_report, print_text, session};
    if (!loop_open(loop, err))
        return false;
    control_client_lost(&loop->control);
    waiter_init(&session->waiter, &loop->uv, on_process_found, session);
    return true;
}
