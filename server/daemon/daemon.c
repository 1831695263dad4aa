#include "daemon/daemon.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/errand.h"
#include "base/framer.h"
#include "base/log.h"
#include "daemon/platform.h"

enum {
    IDLE_MS = 3000,
    LAUNCHD_THROTTLE_MS = 10000, /* launchd delays the next start of a job that ran for less */
};

struct daemon {
    const struct options *options;
    enum {
        DAEMON_OPENING, /* it has not said where it listens */
        DAEMON_LISTENING,
        DAEMON_CLOSED,
    } state;
    struct loop loop;
    struct session session;
    struct platform platform;
    bool has_had_client;
    struct gate *gate;
    struct entrance entrance;
    struct token token;
    uv_timer_t idle_timer;
    uint64_t started_at; /* on the loop's clock */
};

static void quit(void *context)
{
    struct daemon *daemon = context;
    loop_quit(&daemon->loop);
    loop_advance(&daemon->loop);
}

static enum admission judge(void *context, const struct arrival *arrival, struct error *reason)
{
    return platform_judge(&((struct daemon *)context)->platform, arrival, reason);
}

static void on_client(void *context, struct stream *stream, const struct arrival *arrival)
{
    struct daemon *daemon = context;
    struct newcomer newcomer = {.arrival = *arrival};
    copy_text(newcomer.name, sizeof newcomer.name, stream_name(stream));
    if (!arrival->hello.entrance.port && !arrival->hello.entrance.socket[0])
        newcomer.arrival.hello.entrance = daemon->entrance;
    if (arrival->stopped_acks) {
        struct buf frame = {0};
        frame_put(&frame, '$', GATE_NO_ACKS, strlen(GATE_NO_ACKS));
        newcomer_add(&newcomer, frame.data, newcomer.answered = frame.len);
        buf_free(&frame);
    }
    daemon->has_had_client = true;
    if (arrival->is_beside)
        platform_accept(&daemon->platform, stream, &newcomer);
    else
        session_accept(&daemon->session, stream, &newcomer);
}

static bool has_clients(const struct daemon *daemon)
{
    return daemon->session.stream || !platform_is_idle(&daemon->platform);
}

static void on_idle(uv_timer_t *timer)
{
    struct daemon *daemon = timer->data;
    if (gate_is_idle(daemon->gate))
        quit(daemon);
}

static void watch_idleness(struct daemon *daemon)
{
    uint64_t age = uv_now(&daemon->loop.uv) - daemon->started_at;
    if (has_clients(daemon) || daemon->loop.control.processes.count || daemon->session.state == SESSION_STARTING)
        uv_timer_stop(&daemon->idle_timer);
    else if (!uv_is_active((uv_handle_t *)&daemon->idle_timer))
        uv_timer_start(&daemon->idle_timer, on_idle,
                       max_u64(IDLE_MS, LAUNCHD_THROTTLE_MS - min_u64(age, LAUNCHD_THROTTLE_MS)), IDLE_MS);
}

struct port_notice {
    const char *path; /* or else the descriptor */
    int fd, flags;
    char text[8];
    size_t len;
    bool is_written;
};

static void write_port(void *state)
{
    struct port_notice *notice = state;
    int fd = notice->path ? open(notice->path, O_WRONLY | O_CLOEXEC | notice->flags, 0666) : notice->fd;
    notice->is_written = write(fd, notice->text, notice->len) == (ssize_t)notice->len;
    close(fd);
}

/* The port is decimal text, which in a pipe ends with a zero byte. A pipe that nobody reads yet gets it later. */
static void tell_port(const struct daemon *daemon)
{
    static const struct errand errand = {write_port, NULL, sizeof(struct port_notice)};
    const struct options *options = daemon->options;
    struct port_notice notice = {options->port_pipe_path, .fd = options->port_pipe_fd};
    if (options->port_file)
        notice = (struct port_notice){options->port_file, .flags = O_CREAT | O_TRUNC};
    notice.len = (size_t)snprintf(notice.text, sizeof notice.text, "%u", gate_port(daemon->gate)) + !options->port_file;
    if ((notice.path || notice.fd >= 0) && errand_run(&errand, 0, &notice) && !notice.is_written)
        log_notice("cannot write the port to %s", notice.path ? notice.path : "the debugger's pipe");
}

static void on_advance(void *context)
{
    struct daemon *daemon = context;
    struct session *session = &daemon->session;
    platform_advance(&daemon->platform);
    if (daemon->options->once && daemon->has_had_client && !has_clients(daemon))
        session->outlives_process = false;
    session_advance(session);
    if (daemon->loop.state != LOOP_RUNNING)
        platform_advance(&daemon->platform);
    if (daemon->state != DAEMON_CLOSED && daemon->loop.state != LOOP_RUNNING) {
        daemon->state = DAEMON_CLOSED;
        if (daemon->gate)
            gate_close(daemon->gate);
        uv_close((uv_handle_t *)&daemon->idle_timer, NULL);
    }
    /* While we wait for a name, a client may as well connect and wait with us. */
    if (daemon->state == DAEMON_OPENING && (session->state == SESSION_READY || session->waiter.name)) {
        daemon->state = DAEMON_LISTENING;
        gate_announce(daemon->gate);
        tell_port(daemon);
    }
    if (daemon->state == DAEMON_LISTENING && session->stream)
        gate_take_client(daemon->gate, session->stream);
    if (daemon->state == DAEMON_LISTENING && daemon->options->address.kind == ADDRESS_LAUNCHD)
        watch_idleness(daemon);
}

static bool open_gate(struct daemon *daemon, struct error *err)
{
    const struct options *options = daemon->options;
    if (options->token_file && !token_load(options->token_file, &daemon->token, err))
        return false;
    bool has_process = options_name_process(options);
    bool is_platform = (!has_process || options->is_lldb_platform) && !options_give_one_peer(options);
    const char *name_for_links = has_process ? "" : platform_name();
    daemon->session.may_expect = is_platform;
    struct gate_options gate_options = {
        .token = options->token_file ? &daemon->token : NULL,
        .allow = &options->allow,
        .context = daemon,
        .on_client = on_client,
        .on_exhausted = quit,
        .judge = is_platform ? judge : NULL,
        .platform = is_platform ? name_for_links : NULL,
    };
    daemon->gate = gate_open(&daemon->loop.uv, &options->address, &gate_options, err);
    if (daemon->gate)
        daemon->entrance = gate_entrance(daemon->gate, &options->address);
    return daemon->gate;
}

int daemon_run(const struct options *options)
{
    struct daemon daemon = {options, .loop = {.on_advance = on_advance, .owner = &daemon}};
    struct error err;
    if (options->new_session)
        setsid();
    /* A shell has every background job ignore these two, which are to end a server all the same. */
    signal(SIGINT, SIG_DFL);
    signal(SIGQUIT, SIG_DFL);
    if (!session_open(&daemon.session, options, &daemon.loop, &err)) {
        log_notice("%s", err.text);
        return 1;
    }
    platform_open(&daemon.platform, &daemon.session);
    uv_timer_init(&daemon.loop.uv, &daemon.idle_timer);
    daemon.idle_timer.data = &daemon;
    daemon.started_at = uv_now(&daemon.loop.uv);
    if (!open_gate(&daemon, &err) || !session_start_process(&daemon.session, &err))
        session_fail(&daemon.session, &err);
    loop_run(&daemon.loop);
    /* lldb tells its user how the server that it started has ended. */
    if (options->is_lldb_server && options_come_from_client(options) && daemon.loop.quit_signal == SIGTERM) {
        signal(SIGTERM, SIG_DFL);
        raise(SIGTERM);
    }
    return daemon.session.state == SESSION_FAILED || daemon.loop.gave_up;
}
