/* `rspd session`: the process of one session, which the daemon starts with its own arguments and a channel. */
#include <unistd.h>

#include "base/descriptors.h"
#include "base/log.h"
#include "daemon/channel.h"
#include "daemon/daemon.h"

struct worker {
    struct loop loop;
    struct session session;
    struct channel *channel; /* null once the daemon has gone, which the session outlives */
    bool has_had_client;
    int told_holding;
};

static void close_channel(struct worker *worker)
{
    if (worker->channel)
        channel_close(worker->channel);
    worker->channel = NULL;
}

static void on_message(void *context, const struct message *message, int fd)
{
    struct worker *worker = context;
    worker->has_had_client = true;
    if (!message)
        close_channel(worker);
    else if (fd >= 0 && (worker->session.stream || worker->loop.state != LOOP_RUNNING))
        close(fd);
    else if (fd >= 0)
        session_adopt(&worker->session, fd, &message->newcomer);
    loop_advance(&worker->loop);
}

static void tell_daemon(struct worker *worker)
{
    struct session *session = &worker->session;
    if (session->is_told_to_exit)
        channel_send(worker->channel, &(struct message){.kind = MESSAGE_QUIT}, -1);
    session->is_told_to_exit = false;
    if (session->is_passing_on) {
        struct message message = {MESSAGE_CLIENT, .newcomer = session->newcomer};
        channel_send(worker->channel, &message, session_give_up_client(session));
    }
    int held = session_held_process(session);
    if (held != worker->told_holding)
        channel_send(worker->channel, &(struct message){MESSAGE_HOLDING, .pid = held}, -1);
    worker->told_holding = held;
}

static void on_advance(void *context)
{
    struct worker *worker = context;
    if (worker->channel)
        tell_daemon(worker);
    else
        memset(worker->session.newcomer.held, 0, sizeof worker->session.newcomer.held);
    worker->session.outlives_process = worker->session.stream || !worker->has_had_client;
    session_advance(&worker->session);
    if (worker->loop.state == LOOP_STOPPED)
        close_channel(worker);
}

int worker_run(char **argv)
{
    struct options options;
    struct worker worker = {.loop = {.on_advance = on_advance, .owner = &worker}};
    struct error err;
    options_parse(argv, &options);
    options.once = false;
    if (!session_open(&worker.session, &options, &worker.loop, &err)) {
        log_notice("%s", err.text);
        return 1;
    }
    worker.channel = channel_open(&worker.loop.uv, DESCRIPTOR_PASSED, on_message, &worker);
    if (!worker.channel)
        session_fail(&worker.session, &(struct error){ERROR_MALFORMED, "only rspd itself starts `rspd session`"});
    loop_run(&worker.loop);
    return worker.session.state == SESSION_FAILED || worker.loop.gave_up;
}
