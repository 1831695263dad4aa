#include "daemon/services.h"

#include <unistd.h>

#include "base/log.h"
#include "base/outlet.h"
#include "daemon/spawned.h"

static void send_bytes(void *context, const void *bytes, size_t len)
{
    const struct session *session = context;
    if (!session->is_catching_up)
        stream_write(session->stream, bytes, len);
}

void services_print(void *context, const char *text, size_t len)
{
    struct session *session = context;
    if (!session->client || !client_print(session->client, text, len))
        outlet_write(STDOUT_FILENO, text, len);
    else if (stream_congested(session->stream))
        session->loop->stalled = true;
}

/* With no client to take it, the output goes to ours, so that the program is not held up. */
static bool terminal_may_flow(const struct session *session)
{
    if (!session->client)
        return !session->stream;
    /* Darwin does not let a program end before its terminal has been read. */
    return session->control->policy.non_stop || client_is_busy(session->client) || !session->control->processes.count ||
           (session->client->owed == OWED_STOP && !stream_congested(session->stream));
}

void services_update_terminal(struct session *session)
{
    if (session->terminal)
        terminal_set_flowing(session->terminal, terminal_may_flow(session));
}

static void on_terminal_output(void *context, const void *bytes, size_t len)
{
    struct session *session = context;
    if (!session->client || !client_print(session->client, bytes, len))
        outlet_write(STDOUT_FILENO, bytes, len);
    services_update_terminal(session);
}

static bool prepare_stdio(void *context, bool forwarded, struct launch *launch, struct error *err)
{
    struct session *session = context;
    for (int fd = 0; fd < 3; fd++)
        launch->stdio[fd] = fd;
    if (!forwarded || session->newcomer.arrival.is_platform)
        return true;
    bool is_two_way = session->client->dialect.forwards_terminal;
    if (session->terminal && control_first_process(session->control) && !is_two_way)
        return true;
    if (session->terminal && control_first_process(session->control))
        return fail(err, ERROR_BUSY,
                    "another program is using the terminal: name files for this one's input and output");
    if (session->terminal)
        terminal_close(session->terminal, session->loop);
    session->terminal = terminal_open(&session->loop->uv, is_two_way, on_terminal_output, session, err);
    for (int fd = 0; session->terminal && fd < 3; fd++)
        launch->stdio[fd] = terminal_program_fd(session->terminal, fd);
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

struct words {
    VEC(char *) list;
};

/* The last --env for a name wins, over the client too. */
static void add_variables(const struct options *options, char *const *given, struct words *envp)
{
    for (size_t i = options->variable_count; i-- > 0;)
        VEC_PUSH(&envp->list, options->variables[i]);
    for (; *given; given++)
        VEC_PUSH(&envp->list, *given);
    for (size_t i = 0; i < options->variable_count && i < envp->list.count; i++) {
        size_t name_len = strcspn(envp->list.items[i], "=") + 1;
        for (size_t later = envp->list.count; --later > i;) {
            if (strncmp(envp->list.items[later], envp->list.items[i], name_len) == 0)
                VEC_REMOVE(&envp->list, later);
        }
    }
    VEC_PUSH(&envp->list, NULL);
}

static bool is_app(const struct options *options, const struct launch *launch)
{
    if (options->launch_style == LAUNCH_APPS || (options->app && strcmp(launch->argv[0], options->app) == 0))
        return true;
    return options->launch_style == LAUNCH_BY_NAME && target_names_app(launch);
}

bool services_launch(void *context, const struct launch *launch, int *pid, struct error *err)
{
    struct session *session = context;
    const struct options *options = session->options;
    bool opens_app = !options->wrapper_count && is_app(options, launch);
    VEC(char *) argv = {0};
    for (size_t i = 0; i < options->wrapper_count; i++)
        VEC_PUSH(&argv, options->wrapper[i]);
    for (char *const *word = launch->argv; *word; word++)
        VEC_PUSH(&argv, *word);
    VEC_PUSH(&argv, NULL);
    struct launch whole = *launch;
    struct words envp = {0};
    add_variables(options, launch->envp, &envp);
    whole.argv = argv.items;
    whole.envp = envp.list.items;
    whole.is_wrapped = options->wrapper_count > 0;
    *pid = 0;
    bool ok =
        opens_app ? waiter_open_app(&session->waiter, &whole, err) : control_launch(session->control, &whole, pid, err);
    VEC_FREE(&argv);
    VEC_FREE(&envp.list);
    return ok;
}

/* A process that waits for a lost client cannot be attached to twice, so the client goes to the session that has it. */
static bool attach(void *context, int pid, struct error *err)
{
    struct session *session = context;
    struct newcomer *newcomer = &session->newcomer;
    if (newcomer->arrival.is_platform)
        return fail(err, ERROR_UNSUPPORTED,
                    "this connection opened as lldb's platform, which attaches through another");
    if (pid == newcomer->claim && control_find_process(session->control, pid))
        return true;
    newcomer->claim = 0;
    for (size_t i = 0; i < SESSIONS_MAX && !session->control->processes.count; i++) {
        if (newcomer->held[i] == pid) {
            newcomer->claim = pid;
            return session->is_passing_on = true;
        }
    }
    return control_attach(session->control, pid, err);
}

static bool attach_by_name(void *context, const char *name, enum attach_mode mode, struct error *err)
{
    struct session *session = context;
    int pid = 0;
    if (session->newcomer.arrival.is_platform || (mode != ATTACH_NEXT && search_one_process(name, &pid, err)))
        return attach(session, pid, err);
    if (mode == ATTACH_EXISTING || (mode == ATTACH_EXISTING_OR_NEXT && err->kind != ERROR_NOT_FOUND))
        return false;
    waiter_start(&session->waiter, name, mode == ATTACH_NEXT);
    return true;
}

static bool cancel_attach(void *context)
{
    struct session *session = context;
    return waiter_cancel(&session->waiter);
}

static bool spawn(void *context, const struct launch *launch, int passed_fd, int *pid, struct error *err)
{
    struct launch apart = *launch;
    const struct session *session = context;
    struct words envp = {0};
    add_variables(session->options, launch->envp, &envp);
    apart.envp = envp.list.items;
    apart.own_group = true;
    bool ok = spawned_start(session->loop, &apart, passed_fd, pid, err);
    VEC_FREE(&envp.list);
    return ok;
}

static bool kill_spawned(void *context UNUSED, int pid)
{
    return spawned_kill(pid);
}

static bool expect_session(void *context, const char *directory, struct entrance *entrance, struct error *err)
{
    struct session *session = context;
    *entrance = session->newcomer.arrival.hello.entrance;
    if (!session->may_expect || !(entrance->port || entrance->socket[0])) {
        error_set(err, ERROR_UNSUPPORTED,
                  "only an rspd that listens and was given no process starts sessions for lldb's platform");
        log_notice("%s", err->text);
        return false;
    }
    session->expected.count++;
    session->expected.since = uv_now(&session->loop->uv);
    copy_text(session->expected.directory, sizeof session->expected.directory, directory ? directory : "");
    return true;
}

/* Only the process of the command line: lldb connects to it at once, which would stop one that is held for another. */
static bool find_waiting_session(void *context, struct entrance *entrance)
{
    const struct session *session = context;
    const struct control *daemons = &session->loop->control;
    *entrance = session->newcomer.arrival.hello.entrance;
    return options_name_process(session->options) && daemons->unattended && daemons->processes.count;
}

static void quit(void *context)
{
    struct session *session = context;
    session->is_told_to_exit = true;
    loop_quit(session->loop);
}

/* An iPhone is always reached through a cable or the air, though usbmuxd makes it look like loopback. */
static bool link_is_slow(const struct session *session)
{
    const char *peer = stream_name(session->stream);
    bool is_remote =
        session->options->address.kind == ADDRESS_TCP && !starts_with(peer, "127.") && !starts_with(peer, "[::1]");
    return session->options->compress || is_remote || strcmp(target_host()->os_type, "ios") == 0;
}

struct client_host services_for(struct session *session)
{
    const struct options *options = session->options;
    const struct newcomer *newcomer = &session->newcomer;
    return (struct client_host){
        .send = send_bytes,
        .launch = services_launch,
        .prepare_stdio = prepare_stdio,
        .release_stdio = release_stdio,
        .feed_terminal = feed_terminal,
        .drain_terminal = drain_terminal,
        .attach = attach,
        .attach_by_name = attach_by_name,
        .cancel_attach = cancel_attach,
        .spawn = spawn,
        .kill_spawned = kill_spawned,
        .expect_session = expect_session,
        .find_waiting_session = find_waiting_session,
        .quit = quit,
        .context = session,
        .default_argv = options->program,
        .directory = newcomer->directory[0] ? newcomer->directory : options->directory,
        .own_path = spawned_own_path(),
        .programs_folder = options->programs_folder,
        .is_platform = newcomer->arrival.is_platform,
        .has_platform = newcomer->has_platform,
        .is_hosted = newcomer->arrival.hello.is_hosted,
        .keep_aslr = options->keep_aslr,
        .started_by_client = options_come_from_client(options),
        .takes_parts = !newcomer->arrival.is_link,
        .link_is_noisy = options->address.kind == ADDRESS_SERIAL,
        .link_is_slow = link_is_slow(session),
    };
}
