#include "daemon/session.h"

#include "base/log.h"
#include "control/tracing.h"
#include "daemon/services.h"
#include "daemon/spawned.h"
#include "rsp/platform/stdio_files.h"

extern char **environ;

enum {
    POLL_MS = 2,
    PARTING_MS = 2000,
};

bool newcomer_add(struct newcomer *newcomer, const void *bytes, size_t len)
{
    if (len > sizeof newcomer->input - newcomer->input_len)
        return false;
    if (len)
        memcpy(newcomer->input + newcomer->input_len, bytes, len);
    newcomer->input_len += len;
    return true;
}

static bool is_platform(const struct session *session)
{
    return session->control == &session->no_control;
}

static void on_process_found(void *context, int pid, bool is_app, struct error *err)
{
    struct session *session = context;
    if (pid && (is_app ? control_launch(session->control, &(struct launch){.started_pid = pid}, &pid, err)
                       : control_attach(session->control, pid, err))) {
        log_debug("attaching to process %d", pid);
    } else if (session->client) {
        client_explain_failed_start(session->client, err);
        client_fail_request(session->client, err);
    } else {
        session_fail(session, err);
    }
    loop_advance(session->loop);
}

/* The client has asked to attach to what this session has held, which is stopped for it already. */
static void grant_claim(struct session *session)
{
    const struct process *process = control_find_process(session->control, session->newcomer.claim);
    session->newcomer.claim = 0;
    if (process && process->threads.count)
        client_report(session->client, &(struct stop){.kind = STOP_STARTED,
                                                      .pid = process->pid,
                                                      .tid = process->threads.items[0]->tid,
                                                      .answers_request = true});
}

static void on_input(void *context, struct cursor *input)
{
    struct session *session = context;
    struct newcomer *newcomer = &session->newcomer;
    const uint8_t *start = input->at;
    session->heard_ms = now_ms();
    client_receive(session->client, input);
    /* The input is kept for as long as the client may yet have to go to another session. */
    if (session->control->processes.count || !newcomer_add(newcomer, start, (size_t)(input->at - start)))
        memset(newcomer->held, 0, sizeof newcomer->held);
    if (!session->is_passing_on && input->at - start >= 3 && input->at[-3] == '#')
        newcomer->answered = newcomer->input_len;
    if (newcomer->claim && !session->is_passing_on && session->client->owed != OWED_NOTHING)
        grant_claim(session);
    session->outlives_process |= session->client->extended;
    loop_advance(session->loop);
}

static void on_poll(uv_timer_t *timer)
{
    struct session *session = timer->data;
    if (session->client && session->client->owed == OWED_POLL)
        client_poll(session->client);
    loop_advance(session->loop);
}

static void on_drained(void *context)
{
    struct session *session = context;
    session->loop->stalled &= is_platform(session);
    loop_advance(session->loop);
}

/* Returns the stream. */
static struct stream *forget_client(struct session *session)
{
    struct stream *stream = session->stream;
    control_client_lost(session->control);
    if (session->client) {
        waiter_cancel(&session->waiter);
        client_free(session->client);
    }
    session->client = NULL;
    session->stream = NULL;
    session->expected.count = 0;
    session->is_passing_on = false;
    session->loop->stalled &= is_platform(session);
    return stream;
}

int session_give_up_client(struct session *session)
{
    return stream_release(forget_client(session), NULL);
}

static void on_lost(void *context, const char *reason)
{
    struct session *session = context;
    const struct process *process = control_first_process(session->control);
    uint64_t seconds = session->control->processes.count ? session->options->linger_seconds : 0;
    log_debug("the client at %s is gone: %s", stream_name(session->stream), reason);
    bool keeps_tracing = seconds && tracing_awaits_client(session->control);
    if (keeps_tracing)
        log_notice("the client is gone; the trace goes on until one comes back");
    else if (process && seconds)
        log_notice("the client is gone; holding process %d for %llu seconds", process->pid,
                   (unsigned long long)seconds);
    stream_close(forget_client(session));
    if (!is_platform(session) && !keeps_tracing)
        loop_release_after(session->loop, seconds * 1000);
    if (session->options->once && session->control->processes.count && !seconds)
        loop_quit(session->loop);
    loop_advance(session->loop);
}

void session_accept(struct session *session, struct stream *stream, const struct newcomer *newcomer)
{
    log_debug("a client has come from %s", stream_name(stream));
    session->stream = stream;
    session->newcomer = *newcomer;
    if (!is_platform(session))
        loop_keep(session->loop);
    control_client_arrived(session->control);
    loop_advance(session->loop);
}

void session_adopt(struct session *session, int fd, const struct newcomer *newcomer)
{
    struct error err;
    struct stream *stream = stream_open(&session->loop->uv, fd, fd, newcomer->name, &err);
    if (!stream) {
        log_notice("%s", err.text);
        return;
    }
    if (newcomer->arrival.is_link)
        stream_use_link(stream, newcomer->arrival.hello.beat_ms, true);
    session_accept(session, stream, newcomer);
}

static void begin_conversation(struct session *session)
{
    static const struct stream_handlers handlers = {on_input, on_drained, on_lost};
    struct newcomer *newcomer = &session->newcomer;
    session->client = client_new(session->control, services_for(session));
    if (session->options->is_lldb_server && !newcomer->arrival.is_link)
        dialect_expect_lldb(&session->client->dialect, &session->control->policy);
    session->is_catching_up = true;
    for (struct cursor answered = cursor_over(newcomer->input, newcomer->answered); cursor_left(&answered);)
        client_receive(session->client, &answered);
    session->is_catching_up = false;
    stream_unread(session->stream, newcomer->input + newcomer->answered, newcomer->input_len - newcomer->answered);
    newcomer->input_len = newcomer->answered;
    stream_start(session->stream, &handlers, session);
}

int session_held_process(const struct session *session)
{
    const struct process *process = session->stream ? NULL : control_first_process(session->control);
    return process ? process->pid : 0;
}

static bool is_over(const struct session *session)
{
    return !session->control->processes.count && !session->outlives_process && session->state != SESSION_STARTING &&
           !(session->client && client_has_unread_stops(session->client));
}

/* In non-stop mode gdb fetches all the stops that wait before it looks at any, so it has more to ask before it comes to
 * the last exit. Then it hangs up. */
static bool client_may_lag(const struct session *session)
{
    return session->client && session->control->policy.non_stop && now_ms() - session->heard_ms < PARTING_MS;
}

static void end_with_loop(struct session *session)
{
    if (session->stream)
        stream_close(forget_client(session));
    if (is_platform(session))
        return;
    waiter_close(&session->waiter);
    if (session->loop->state != LOOP_STOPPED || uv_is_closing((uv_handle_t *)&session->poll_timer))
        return;
    uv_close((uv_handle_t *)&session->poll_timer, NULL);
    if (session->terminal)
        terminal_close(session->terminal, session->loop);
    session->terminal = NULL;
    spawned_close();
}

void session_advance(struct session *session)
{
    if (is_over(session) && !client_may_lag(session))
        loop_stop(session->loop);
    if (session->loop->state != LOOP_RUNNING)
        end_with_loop(session);
    if (session->stream && !session->client && session->state == SESSION_READY && control_is_ready(session->control))
        begin_conversation(session);
    if (session->client)
        stream_pause(session->stream, session->awaits_turn || client_is_busy(session->client));
    bool polls = session->client && (session->client->owed == OWED_POLL || is_over(session));
    if (polls && !uv_is_active((uv_handle_t *)&session->poll_timer))
        uv_timer_start(&session->poll_timer, on_poll, POLL_MS, 0);
    services_update_terminal(session);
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
        log_notice("process %d was ended by %s%s%s", stop->pid, signal_name(target_host()->os, stop->signal),
                   stop->note[0] ? ": " : "", stop->note);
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

static bool launch_given_program(struct session *session, struct error *err)
{
    const struct options *options = session->options;
    struct launch launch = {options->program, environ, options->directory, .stdio = {0, 1, 2},
                            .keep_aslr = options->keep_aslr};
    struct stdio_files *files = stdio_files_open((char *const *)options->stdio, NULL);
    int pid;
    while (stdio_files_awaited(files) && !session->loop->quit_signal)
        uv_sleep(POLL_MS);
    bool ok = session->loop->quit_signal ||
              (stdio_files_get(files, launch.stdio, err) && services_launch(session, &launch, &pid, err));
    stdio_files_close(files);
    return ok;
}

bool session_start_process(struct session *session, struct error *err)
{
    const struct options *options = session->options;
    int pid;
    if (options->wait_for)
        waiter_start(&session->waiter, options->wait_for, true);
    if (options->attach)
        return search_pid_or_name(options->attach, &pid, err) && control_attach(session->control, pid, err);
    return !options->program || launch_given_program(session, err);
}

bool session_open(struct session *session, const struct options *options, struct loop *loop, struct error *err)
{
    bool has_process = options_name_process(options);
    *session = (struct session){
        .options = options,
        .loop = loop,
        .control = &loop->control,
        .state = has_process ? SESSION_STARTING : SESSION_READY,
        .outlives_process =
            !has_process || options->multi || options->is_lldb_platform || options->address.kind == ADDRESS_LAUNCHD,
    };
    loop->listener = (struct control_listener){on_report, services_print, session};
    if ((options->logs && !log_open(options->log_file, options->logs_packets, err)) || !loop_open(loop, err))
        return false;
    control_client_lost(&loop->control);
    waiter_init(&session->waiter, &loop->uv, on_process_found, session);
    uv_timer_init(&loop->uv, &session->poll_timer);
    session->poll_timer.data = session;
    return true;
}

void session_open_platform(struct session *session, const struct session *own)
{
    *session = (struct session){
        own->options,      own->loop, &session->no_control, .state = SESSION_READY, .outlives_process = true,
        .may_expect = true};
    control_open(session->control, (struct control_listener){on_report, services_print, session});
    uv_timer_init(&session->loop->uv, &session->poll_timer);
    session->poll_timer.data = session;
}

void session_close_platform(struct session *session, uv_close_cb on_closed)
{
    control_close(session->control);
    uv_close((uv_handle_t *)&session->poll_timer, on_closed);
}
