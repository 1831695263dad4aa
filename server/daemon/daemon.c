#include "daemon/daemon.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "daemon/session.h"
#include "transport/gate.h"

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
    struct gate *gate;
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

static void on_client(void *context, struct stream *stream)
{
    session_accept(&((struct daemon *)context)->session, stream);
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
    if (daemon->session.stream || daemon->loop.control.processes.count || daemon->session.state == SESSION_STARTING)
        uv_timer_stop(&daemon->idle_timer);
    else if (!uv_is_active((uv_handle_t *)&daemon->idle_timer))
        uv_timer_start(&daemon->idle_timer, on_idle,
                       max_u64(IDLE_MS, LAUNCHD_THROTTLE_MS - min_u64(age, LAUNCHD_THROTTLE_MS)), IDLE_MS);
}

/* lldb reads the port as decimal text that ends with a zero byte. */
static void tell_port(const struct daemon *daemon)
{
    const struct options *options = daemon->options;
    int fd = options->port_pipe_path ? open(options->port_pipe_path, O_WRONLY | O_CLOEXEC) : options->port_pipe_fd;
    char text[8];
    int len = snprintf(text, sizeof text, "%u", gate_port(daemon->gate)) + 1;
    if ((fd >= 0 || options->port_pipe_path) && write(fd, text, (size_t)len) != len)
        log_notice("cannot write the port to the debugger's pipe");
    if (fd >= 0)
        close(fd);
}

static void on_advance(void *context)
{
    struct daemon *daemon = context;
    const struct session *session = &daemon->session;
    session_advance(&daemon->session);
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
    if (daemon->state == DAEMON_LISTENING && daemon->options->address.kind == ADDRESS_LAUNCHD)
        watch_idleness(daemon);
}

static bool open_gate(struct daemon *daemon, struct error *err)
{
    const struct options *options = daemon->options;
    if (options->token_file && !token_load(options->token_file, &daemon->token, err))
        return false;
    struct gate_options gate_options = {
        .token = options->token_file ? &daemon->token : NULL,
        .allow = &options->allow,
        .context = daemon,
        .on_client = on_client,
        .on_exhausted = quit,
    };
    daemon->gate = gate_open(&daemon->loop.uv, &options->address, &gate_options, err);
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
    if ((options->logs && !log_open(options->log_file, options->logs_packets, &err)) ||
        !session_open(&daemon.session, options, &daemon.loop, &err)) {
        log_notice("%s", err.text);
        return 1;
    }
    uv_timer_init(&daemon.loop.uv, &daemon.idle_timer);
    daemon.idle_timer.data = &daemon;
    daemon.started_at = uv_now(&daemon.loop.uv);
    if (!open_gate(&daemon, &err) || !session_start_process(&daemon.session, &err))
        session_fail(&daemon.session, &err);
    loop_run(&daemon.loop);
    return daemon.session.state == SESSION_FAILED || daemon.loop.gave_up;
}
