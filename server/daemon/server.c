/* Start-up, the loop, and the rules for how long rspd and its hold on a process last. */
#include "daemon/server.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "daemon/rescue.h"

extern char **environ;

enum {
    SCAN_MS = 100,
    CALL_GRACE_MS = 2000, /* for a lost client's call in the program to return before the process is released */
    CALL_POLL_MS = 10,
    QUIT_MS = 5000, /* for processes to stop and be released, before they are abandoned */
    IDLE_MS = 3000,
    LAUNCHD_THROTTLE_MS = 10000, /* launchd delays the next start of a job that ran for less */
};

static bool holds_process(const struct server *server)
{
    return server->control.processes.count > 0;
}

static void on_target_ready(uv_poll_t *poll, int status UNUSED, int events UNUSED)
{
    server_advance(poll->data);
}

static void on_more_work(uv_idle_t *idle)
{
    server_advance(idle->data);
}

static void on_scan(uv_timer_t *timer)
{
    struct server *server = timer->data;
    control_scan_threads(&server->control);
    server_advance(server);
}

static void close_handle(uv_handle_t *handle)
{
    if (handle->loop)
        uv_close(handle, NULL);
}

/* The loop ends when the last reply has been sent. */
static void close_server(struct server *server)
{
    server->closed = true;
    connection_drop(server);
    waiter_cancel(&server->waiter);
    if (server->terminal) {
        terminal_drain(server->terminal);
        terminal_close(server->terminal);
    }
    if (server->gate)
        gate_close(server->gate);
    server->gate = NULL;
    uv_timer_t *timers[] = {&server->linger_timer, &server->scan_timer, &server->idle_timer, &server->quit_timer,
                            &server->waiter.timer};
    for (size_t i = 0; i < COUNT(timers); i++)
        close_handle((uv_handle_t *)timers[i]);
    for (size_t i = 0; i < COUNT(server->quit_signals); i++)
        close_handle((uv_handle_t *)&server->quit_signals[i]);
    close_handle((uv_handle_t *)&server->target_poll);
    close_handle((uv_handle_t *)&server->more_work);
}

static void on_linger_over(uv_timer_t *timer)
{
    struct server *server = timer->data;
    if (control_has_unfinished_calls(&server->control) && uv_now(&server->loop) - server->lost_at < CALL_GRACE_MS) {
        uv_timer_start(timer, on_linger_over, CALL_POLL_MS, 0);
        return;
    }
    control_release_all(&server->control);
    server->quit_wanted |= server->options->once;
    server_advance(server);
}

static void on_quit_overdue(uv_timer_t *timer)
{
    struct server *server = timer->data;
    log_notice("a process did not stop within %d seconds, and is released as it is", QUIT_MS / 1000);
    control_rescue(&server->control);
    server->status = 1;
    close_server(server);
}

static void hold_for(struct server *server, uint64_t milliseconds)
{
    if (server->stream)
        server->lost_at = uv_now(&server->loop);
    connection_drop(server);
    uv_timer_start(&server->linger_timer, on_linger_over, milliseconds, 0);
}

void server_client_lost(struct server *server)
{
    uint64_t seconds = server->options->linger_seconds;
    const struct process *process = control_first_process(&server->control);
    if (process && seconds)
        log_notice("the client is gone; holding process %d for %llu seconds", process->pid,
                   (unsigned long long)seconds);
    hold_for(server, holds_process(server) ? seconds * 1000 : 0);
}

static void begin_quit(struct server *server)
{
    server->quitting = true;
    waiter_cancel(&server->waiter);
    gate_close(server->gate);
    server->gate = NULL;
    hold_for(server, 0);
    uv_timer_start(&server->quit_timer, on_quit_overdue, QUIT_MS, 0);
}

static void on_quit_signal(uv_signal_t *handle, int number)
{
    struct server *server = handle->data;
    log_debug("told to quit by signal %d", number);
    server->quit_wanted = true;
    server_advance(server);
}

static void on_exhausted(void *context)
{
    struct server *server = context;
    server->quit_wanted = true;
    server_advance(server);
}

void server_fail(struct server *server, const struct error *err)
{
    log_notice("%s", err->text);
    server->status = 1;
    server->quit_wanted = true;
}

static void on_idle(uv_timer_t *timer)
{
    struct server *server = timer->data;
    server->quit_wanted = gate_is_idle(server->gate);
    server_advance(server);
}

static void watch_idleness(struct server *server)
{
    uint64_t age = uv_now(&server->loop) - server->started_at;
    if (server->options->address.kind != ADDRESS_LAUNCHD || server->stream || holds_process(server) || server->starting)
        uv_timer_stop(&server->idle_timer);
    else if (!uv_is_active((uv_handle_t *)&server->idle_timer))
        uv_timer_start(&server->idle_timer, on_idle,
                       max_u64(IDLE_MS, LAUNCHD_THROTTLE_MS - min_u64(age, LAUNCHD_THROTTLE_MS)), 0);
}

/* lldb reads the port as decimal text that ends with a zero byte. */
static void tell_port(const struct server *server)
{
    const struct options *options = server->options;
    int fd = options->port_pipe_path ? open(options->port_pipe_path, O_WRONLY | O_CLOEXEC) : options->port_pipe_fd;
    char text[8];
    int len = snprintf(text, sizeof text, "%u", gate_port(server->gate)) + 1;
    if ((fd >= 0 || options->port_pipe_path) && write(fd, text, (size_t)len) != len)
        log_notice("cannot write the port to the debugger's pipe");
    if (fd >= 0)
        close(fd);
}

static void pump(struct server *server)
{
    bool has_more = control_pump(&server->control);
    if (server->stalled)
        uv_poll_stop(&server->target_poll);
    else if (!uv_is_active((uv_handle_t *)&server->target_poll))
        uv_poll_start(&server->target_poll, UV_READABLE, on_target_ready);
    if (has_more && !server->stalled)
        uv_idle_start(&server->more_work, on_more_work);
    else
        uv_idle_stop(&server->more_work);
    if (!control_needs_scans(&server->control))
        uv_timer_stop(&server->scan_timer);
    else if (!uv_is_active((uv_handle_t *)&server->scan_timer))
        uv_timer_start(&server->scan_timer, on_scan, SCAN_MS, 0);
}

static bool is_finished(const struct server *server)
{
    if (holds_process(server))
        return false;
    return server->quitting ||
           (!server->stays && !server->starting && !(server->client && client_has_unread_stops(server->client)));
}

void server_advance(struct server *server)
{
    if (server->closed)
        return;
    pump(server);
    if (server->quit_wanted && !server->quitting)
        begin_quit(server);
    if (is_finished(server)) {
        close_server(server);
        return;
    }
    /* While we wait for a name, a client may as well connect and wait with us. */
    if (!server->announced && !server->quitting && (!server->starting || server->waiter.name)) {
        server->announced = true;
        gate_announce(server->gate);
        tell_port(server);
    }
    connection_advance(server);
    watch_idleness(server);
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
    struct server *server = context;
    bool has_ended = stop->kind == STOP_EXITED || stop->kind == STOP_DETACHED;
    /* On stdio our messages land among the debugger's own, which say the same. */
    if (has_ended && !(server->client && server->options->once))
        log_end(stop);
    if (server->starting && has_ended && !server->quitting)
        server_fail(server, &(struct error){ERROR_NOT_FOUND, "the process ended before it could be debugged"});
    server->starting = false;
    if (server->client)
        client_report(server->client, stop);
}

bool server_launch(void *context, const struct launch *launch, int *pid, struct error *err)
{
    struct server *server = context;
    const struct options *options = server->options;
    VEC(char *) argv = {0};
    for (size_t i = 0; i < options->wrapper_count; i++)
        VEC_PUSH(&argv, options->wrapper[i]);
    for (char *const *word = launch->argv; *word; word++)
        VEC_PUSH(&argv, *word);
    VEC_PUSH(&argv, NULL);
    struct launch whole = *launch;
    whole.argv = argv.items;
    whole.is_wrapped = options->wrapper_count > 0;
    bool ok = control_launch(&server->control, &whole, pid, err);
    VEC_FREE(&argv);
    return ok;
}

static bool start_process(struct server *server, struct error *err)
{
    const struct options *options = server->options;
    int pid;
    server->starting = options->program || options->attach || options->wait_for;
    server->stays = !server->starting || options->multi || options->address.kind == ADDRESS_LAUNCHD;
    if (options->wait_for) {
        waiter_start(&server->waiter, options->wait_for, true);
        log_notice("waiting for a process named %s to start", options->wait_for);
    }
    if (options->attach)
        return search_pid_or_name(options->attach, &pid, err) && control_attach(&server->control, pid, err);
    struct launch launch = {options->program, environ, .stdio = {0, 1, 2}, .keep_aslr = options->keep_aslr};
    return !options->program || server_launch(server, &launch, &pid, err);
}

/* One that was ignored when we started, as under nohup, stays ignored. A shell does that to SIGINT and SIGQUIT for
 * every background job, so those two are taken all the same. */
static void watch_quit_signals(struct server *server)
{
    static const int numbers[QUIT_SIGNALS_MAX] = {SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU};
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    for (size_t i = 0; i < COUNT(numbers); i++) {
        struct sigaction current;
        sigaction(numbers[i], NULL, &current);
        if (current.sa_handler == SIG_IGN && numbers[i] != SIGINT && numbers[i] != SIGQUIT)
            continue;
        uv_signal_init(&server->loop, &server->quit_signals[i]);
        server->quit_signals[i].data = server;
        uv_signal_start(&server->quit_signals[i], on_quit_signal, numbers[i]);
    }
}

static bool open_server(struct server *server, struct error *err)
{
    const struct options *options = server->options;
    uv_timer_t *timers[] = {&server->linger_timer, &server->scan_timer, &server->idle_timer, &server->quit_timer};
    for (size_t i = 0; i < COUNT(timers); i++) {
        uv_timer_init(&server->loop, timers[i]);
        timers[i]->data = server;
    }
    uv_idle_init(&server->loop, &server->more_work);
    server->more_work.data = server;
    waiter_init(&server->waiter, &server->loop, connection_attach_found, server);
    server->started_at = uv_now(&server->loop);
    watch_quit_signals(server);

    int status = uv_poll_init(&server->loop, &server->target_poll, target_fd());
    if (status != 0)
        return fail(err, ERROR_SYSTEM, "cannot watch for the program's events: %s", uv_strerror(status));
    server->target_poll.data = server;
    if (options->token_file && !token_load(options->token_file, &server->token, err))
        return false;
    server->gate_options = (struct gate_options){
        .token = options->token_file ? &server->token : NULL,
        .allow = &options->allow,
        .context = server,
        .on_client = connection_accept,
        .on_exhausted = on_exhausted,
    };
    server->gate = gate_open(&server->loop, &options->address, &server->gate_options, err);
    return server->gate && start_process(server, err);
}

int serve(const struct options *options)
{
    struct server server = {.options = options};
    struct error err;
    if (options->new_session)
        setsid();
    if ((options->logs && !log_open(options->log_file, options->logs_packets, &err)) || !target_open(&err)) {
        log_notice("%s", err.text);
        return 1;
    }
    int status = uv_loop_init(&server.loop);
    if (status != 0) {
        log_notice("cannot start the event loop: %s", uv_strerror(status));
        return 1;
    }
    control_open(&server.control, (struct control_listener){on_report, connection_print, &server});
    control_client_lost(&server.control);
    rescue_on_crash(&server.control);
    if (open_server(&server, &err)) {
        server_advance(&server);
    } else {
        server_fail(&server, &err);
        close_server(&server);
    }
    uv_run(&server.loop, UV_RUN_DEFAULT);

    rescue_on_crash(NULL);
    control_close(&server.control);
    uv_loop_close(&server.loop);
    target_close();
    return server.status;
}
