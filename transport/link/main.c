#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arguments.h"
#include "base/log.h"
#include "transport/gate.h"
#include "transport/link/debugger.h"
#include "transport/link/hosted.h"
#include "transport/link/own_user.h"
#include "transport/sockets.h"

#define BEAT_MS 5000

static const char usage[] =
    "Usage: rspd-link [OPTIONS] DEVICE_PORT -- DEBUGGER [ARGS...]   start lldb, gdb or lldb-dap, connected\n"
    "       rspd-link [OPTIONS] --listen ADDRESS DEVICE_PORT        serve debuggers at HOST:PORT or unix:PATH\n"
    "       rspd-link [OPTIONS] DEVICE_PORT                         serve one on stdio\n"
    "       rspd-link --list                                        list the attached devices\n"
    "\n"
    "Connects a debugger to rspd on a device, through usbmuxd or over TCP. In the first form, `run` copies the\n"
    "debugger's program to the device and launches it there.\n"
    "\n"
    "  --udid UDID          the device, if more than one is attached\n"
    "  --tcp HOST           reach the device over TCP\n"
    "  --token-file FILE    the secret that rspd was given (default: $RSPD_TOKEN_FILE)\n"
    "  --no-cache           let rspd answer every packet\n"
    "  --heartbeat MS       check the connection this often; 0 for never (default 5000)\n"
    "  --lldb-script        print the path of rspd's script for lldb\n"
    "  --help, --version\n"
    "\n"
    "Examples:\n"
    "  rspd-link 1234 -- lldb ./app\n"
    "  rspd-link --tcp HOST 1234 -- gdb ./app\n";

struct command {
    bool lists, names_script;
    char **debugger;
    const char *token_file, *listen;
    char host[256];
    struct session_options session;
};

static int exit_status;
static struct gate *gate;

static void take_host(struct arguments *arguments, const char *text)
{
    struct command *command = arguments->context;
    size_t len = strlen(text);
    bool bracketed = len >= 2 && text[0] == '[' && text[len - 1] == ']';
    const char *colon = strchr(text, ':');
    if (!len || len >= sizeof command->host || (colon && !strchr(colon + 1, ':')))
        arguments_refuse(arguments, "--tcp takes a host, not '%s'; the port is the last argument", text);
    snprintf(command->host, sizeof command->host, "%.*s", (int)len - 2 * bracketed, text + bracketed);
    command->session.route.tcp_host = command->host;
}

static void take_udid(struct arguments *arguments, const char *text)
{
    struct route *route = &((struct command *)arguments->context)->session.route;
    if (!*text || !copy_text(route->udid, sizeof route->udid, text))
        arguments_refuse(arguments, "'%s' is not a UDID; rspd-link --list shows them", text);
}

static void take_heartbeat(struct arguments *arguments, const char *text)
{
    uint64_t number;
    if (!parse_decimal(text, LINK_BEAT_MAX_MS, &number) || (number && number < LINK_BEAT_MIN_MS))
        arguments_refuse(arguments, "--heartbeat takes 0, or %d to %d milliseconds, not '%s'", LINK_BEAT_MIN_MS,
                         LINK_BEAT_MAX_MS, text);
    ((struct command *)arguments->context)->session.hello.beat_ms = (unsigned)number;
}

static void parse_command(char **argv, struct command *command)
{
    bool no_cache = false;
    const struct flag flags[] = {
        {"list", 'l', .is_given = &command->lists},
        {"lldb-script", .is_given = &command->names_script},
        {"version", .take = arguments_show_version},
        {"udid", 'u', "a value", .take = take_udid},
        {"tcp", 0, "a host", .take = take_host},
        {"token-file", 0, "a file", .value = &command->token_file},
        {"listen", 0, "an address", .value = &command->listen},
        {"no-cache", .is_given = &no_cache},
        {"heartbeat", 0, "a number", .take = take_heartbeat},
        {0},
    };
    struct arguments arguments = {
        "rspd-link", usage, flags, command, .has_several_forms = true, .takes_abbreviations = true, .argv = argv};
    const char *port_text = *arguments_next(&arguments);
    char **more = arguments_next(&arguments);
    if (command->lists || command->names_script)
        return;
    command->debugger = *more ? more : NULL;
    if (*more && command->listen)
        arguments_refuse(&arguments, "give --listen or a debugger, not both");
    struct route *route = &command->session.route;
    uint64_t port;
    if (!port_text || (*more && !arguments.options_ended))
        arguments_refuse(
            &arguments, "give one DEVICE_PORT, the port on which rspd listens on the device, and -- before a debugger");
    if (!parse_decimal(port_text, UINT16_MAX, &port) || !port)
        arguments_refuse(&arguments, "DEVICE_PORT must be a number from 1 to 65535, not '%s'", port_text);
    if (route->tcp_host && route->udid[0])
        arguments_refuse(&arguments, "give --udid or --tcp, not both");
    route->port = (uint16_t)port;
    command->session.may_cache = !no_cache;
}

/* gdb starts a pipe's command through a shell, but an IDE may not, and then nothing has expanded the tilde. */
static bool load_token(const char *path, struct token *token, struct error *err)
{
    char *expanded = path_expand_home(path);
    bool ok = token_load(expanded, token, err);
    free(expanded);
    return ok;
}

static void on_session_end(bool failed)
{
    exit_status = failed && !gate ? EXIT_FAILURE : EXIT_SUCCESS;
}

static bool serve_stdio(struct session_options *session, struct error *err)
{
    if (isatty(STDIN_FILENO))
        return fail(err, ERROR_MALFORMED,
                    "standard input is a terminal. In gdb, type: target remote | rspd-link %u. For lldb, add --listen "
                    ":2345",
                    session->route.port);
    struct sockets sockets;
    if (!sockets_open(&(struct address){.kind = ADDRESS_STDIO}, &sockets, err))
        return false;
    struct stream *client = stream_open(uv_default_loop(), sockets.in_fd, sockets.out_fd, "stdio", err);
    session->on_stdio = true;
    if (client)
        session_start(uv_default_loop(), client, session);
    return client;
}

/* How many may be served at once is for rspd to say. */
static enum admission admit_all(void *context UNUSED, const struct arrival *arrival UNUSED, struct error *reason UNUSED)
{
    return ADMIT_BESIDE;
}

static void on_client(void *context, struct stream *client, const struct arrival *arrival UNUSED)
{
    session_start(uv_default_loop(), client, context);
}

static void on_signal(uv_signal_t *handle UNUSED, int signal UNUSED)
{
    gate_close(gate);
    exit(EXIT_SUCCESS);
}

/* Another user of this machine is to have neither the token nor the files that `run` copies. */
static bool open_gate(const struct address *address, struct session_options *session, bool is_private,
                      struct error *err)
{
    struct gate_options options = {.context = session,
                                   .on_client = on_client,
                                   .judge = admit_all,
                                   .vet = is_private ? peer_is_own_user : NULL,
                                   .is_relay = true};
    gate = gate_open(uv_default_loop(), address, &options, err);
    if (gate)
        session->hello.entrance = gate_entrance(gate, address);
    return gate;
}

static bool serve_debugger(struct command *command, struct error *err)
{
    return open_gate(&(struct address){ADDRESS_TCP, .host = "127.0.0.1"}, &command->session, true, err) &&
           hosted_start(uv_default_loop(), command->debugger, &command->session, err);
}

static bool serve_listening(const struct address *address, struct session_options *session, struct error *err)
{
    bool has_token = session->hello.token.len;
    if (!open_gate(address, session, has_token, err))
        return false;
    if (has_token && gate_is_exposed(gate)) {
        gate_close(gate);
        return fail(err, ERROR_DENIED,
                    "a link that holds a token must not lend it to other hosts: listen on localhost:PORT or unix:PATH");
    }
    static const int quitting[] = {SIGTERM, SIGINT, SIGHUP};
    static uv_signal_t handles[COUNT(quitting)];
    for (size_t i = 0; i < COUNT(quitting); i++) {
        struct sigaction action;
        if (sigaction(quitting[i], NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            continue;
        uv_signal_init(uv_default_loop(), &handles[i]);
        uv_signal_start(&handles[i], on_signal, quitting[i]);
    }
    struct error absent;
    bool present = session->route.tcp_host || device_check(&session->route, &absent);
    gate_announce(gate);
    if (!present)
        log_notice("%s. Waiting for the device", absent.text);
    return true;
}

static bool serve(struct command *command, struct error *err)
{
    struct address address = {.kind = ADDRESS_STDIO};
    if (command->listen && !address_parse(command->listen, &address, err))
        return false;
    if (command->token_file && !load_token(command->token_file, &command->session.hello.token, err))
        return false;
    bool started = command->debugger               ? serve_debugger(command, err)
                   : address.kind == ADDRESS_STDIO ? serve_stdio(&command->session, err)
                                                   : serve_listening(&address, &command->session, err);
    if (started)
        uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    return started;
}

static bool print_lldb_script(struct error *err)
{
    char path[PATH_MAX];
    return debugger_find_lldb_script(path, err) && puts(path) >= 0;
}

int main(int argc UNUSED, char **argv)
{
    log_set_program("rspd-link");
    struct command command = {
        .session = {.hello = {.version = LINK_VERSION, .beat_ms = BEAT_MS}, .on_end = on_session_end},
    };
    struct error err;
    const char *token_file = getenv("RSPD_TOKEN_FILE");
    command.token_file = token_file && *token_file ? token_file : NULL;
    parse_command(argv, &command);
    if (command.names_script ? print_lldb_script(&err)
        : command.lists      ? device_print_list(&err)
                             : serve(&command, &err))
        return exit_status;
    log_notice("%s", err.text);
    return EXIT_FAILURE;
}
