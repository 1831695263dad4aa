#include "daemon/options.h"

#include <limits.h>
#include <string.h>
#include <strings.h>

#include "base/arguments.h"
#include "base/vec.h"
#include "target/apps.h"

enum {
    DEFAULT_LINGER_SECONDS = 300,
    DEFAULT_MAX_SESSIONS = 16,
};

static const char usage[] =
    "Usage: rspd [OPTIONS] ADDRESS [--] PROGRAM [ARGS...]   launch a program\n"
    "       rspd [OPTIONS] ADDRESS --attach PID|NAME        attach (also: --attach ADDRESS PID)\n"
    "       rspd [OPTIONS] ADDRESS --waitfor NAME           attach to the next program of that name\n"
    "       rspd [OPTIONS] ADDRESS --app ID [ARGS...]       launch the iOS app with that bundle id\n"
    "       rspd [OPTIONS] [--multi] ADDRESS                let the client launch or attach; be lldb's platform\n"
    "\n"
    "       rspd backtrace [--json] [--source] PID|NAME     print the stack of every thread\n"
    "       rspd crash [--json] [--source] [--children] [--core FILE] (--attach PID | -- PROGRAM [ARGS...])\n"
    "                                                       write a report if the program crashes\n"
    "       rspd symbolicate [--symbols PATH] REPORT.json   add source lines to a stored report\n"
    "       rspd check-unwind [--json] [--arch ARCH] FILE   find wrong unwind tables\n"
    "       rspd elf-view [--dsym PATH] MACHO --output FILE write a Mach-O as ELF, for gdb\n"
    "       rspd apps [--json]                              list the installed iOS apps\n"
    "       rspd doctor                                     check that debugging works here\n"
    "\n"
    "A debug server for lldb and gdb. ADDRESS is HOST:PORT, [IPV6]:PORT, unix:PATH, /dev/LINE, or - for stdio.\n"
    "HOST is the address to bind: :PORT is loopback only, *:PORT is every interface. Port 0 picks one.\n"
    "\n"
    "Options:\n"
    "  --once              exit after the first client\n"
    "  --multi             keep serving when the process has ended\n"
    "  --linger SECONDS    how long to hold a process for a lost client (300; 0 with --once)\n"
    "  --max-sessions N    how many sessions lldb's platform may have at once (16)\n"
    "  --working-dir DIR   where programs start\n"
    "  --env NAME=VALUE    set a variable for them; may repeat\n"
    "  --programs-dir DIR  where rspd-link puts the programs that it copies over ($TMPDIR/rspd-UID)\n"
    "  --token-file FILE   serve only peers that present this secret, as rspd-link does\n"
    "  --allow CIDR        accept only these peers; may repeat\n"
    "  --keep-aslr         launch programs at random addresses\n"
    "  --wrapper WORDS --  launch through a command that execs the program, such as env (Linux)\n"
    "  --compress          offer lldb compression on loopback too, as for a tunnel\n"
    "  --log FILE          write diagnostics there\n"
    "  --log-packets       log the traffic too (to stderr without --log)\n"
    "  --launchd NAME      in place of ADDRESS: take the sockets of a launchd job\n"
    "  --fd N              in place of ADDRESS: use an inherited descriptor\n"
    "  --reverse-connect   connect to ADDRESS instead of listening there\n"
    "  --help, --version\n"
    "\n"
    "Examples:\n"
    "  rspd :1234 ./app\n"
    "  lldb ./app -o 'gdb-remote 1234'\n"
    "  gdb ./app -ex 'target remote :1234'\n";

static void claim_address(struct arguments *arguments, struct address address)
{
    struct options *options = arguments->context;
    if (options->address.kind != ADDRESS_NONE)
        arguments_refuse(arguments, "give only one of ADDRESS, --fd and --launchd");
    options->address = address;
}

static void take_address(struct arguments *arguments, const char *text)
{
    struct address address;
    struct error err;
    if (!address_parse(text, &address, &err))
        arguments_refuse(arguments, "%s", err.text);
    claim_address(arguments, address);
}

static void take_fd(struct arguments *arguments, const char *value)
{
    claim_address(arguments,
                  (struct address){ADDRESS_FD, .fd = (int)arguments_number(arguments, "--fd", value, INT_MAX)});
}

static void take_launchd(struct arguments *arguments, const char *name)
{
    claim_address(arguments, (struct address){ADDRESS_LAUNCHD, .name = name});
}

static void take_allow(struct arguments *arguments, const char *cidr)
{
    struct error err;
    if (!allow_add(&((struct options *)arguments->context)->allow, cidr, &err))
        arguments_refuse(arguments, "%s", err.text);
}

static void take_variable(struct arguments *arguments, const char *setting)
{
    struct options *options = arguments->context;
    if (setting[0] == '=' || !strchr(setting, '='))
        arguments_refuse(arguments, "--env takes NAME=VALUE, not '%s'", setting);
    if (options->variable_count == COUNT(options->variables))
        arguments_refuse(arguments, "--env may be given at most %zu times", COUNT(options->variables));
    options->variables[options->variable_count++] = (char *)setting;
}

static void disable_aslr(struct arguments *arguments, const char *value UNUSED)
{
    ((struct options *)arguments->context)->keep_aslr = false;
}

static void require_apps(struct arguments *arguments)
{
    struct error err;
    if (!target_has_apps(&err))
        arguments_refuse(arguments, "%s", err.text);
}

/* As debugserver, by how the word starts. Its three launchers are generations of one. */
static void take_launch_style(struct arguments *arguments, const char *word)
{
    static const struct {
        const char *start;
        enum launch_style style;
    } styles[] = {{"auto", LAUNCH_BY_NAME}, {"posix", LAUNCH_PROGRAMS}, {"fork", LAUNCH_PROGRAMS},
                  {"spring", LAUNCH_APPS},  {"backboard", LAUNCH_APPS}, {"frontboard", LAUNCH_APPS}};
    size_t i = 0;
    while (strncasecmp(word, styles[i].start, strlen(styles[i].start)) != 0) {
        if (++i == COUNT(styles))
            arguments_refuse(arguments, "-x takes auto, posix, fork, frontboard, backboard or spring, not '%s'", word);
    }
    ((struct options *)arguments->context)->launch_style = styles[i].style;
    if (styles[i].style == LAUNCH_APPS)
        require_apps(arguments);
}

/* After the address, all that follows the id is the app's. */
static void take_app(struct arguments *arguments, const char *id UNUSED)
{
    require_apps(arguments);
    arguments->options_ended = ((struct options *)arguments->context)->address.kind != ADDRESS_NONE;
    if (arguments->options_ended && *arguments_left(arguments) && strcmp(*arguments_left(arguments), "--") == 0)
        arguments_take(arguments);
}

/* gdbserver has `--attach ADDRESS PID`. A bare port and a pid look alike, so that order is recognised by the pid that
 * comes next. */
static void take_attach(struct arguments *arguments, const char *value)
{
    struct options *options = arguments->context;
    char **left = arguments_left(arguments);
    uint64_t pid;
    if (options->address.kind != ADDRESS_NONE || value != left[-1] || !*left ||
        !address_parse(value, &(struct address){0}, NULL) ||
        (parse_decimal(value, INT_MAX, &pid) && !parse_decimal(*left, INT_MAX, &pid)))
        return;
    take_address(arguments, value);
    options->attach = arguments_take(arguments);
}

static void take_wrapper(struct arguments *arguments, const char *value UNUSED)
{
    struct options *options = arguments->context;
    options->wrapper = arguments_left(arguments);
    const char *word;
    for (options->wrapper_count = 0; (word = arguments_take(arguments)) && strcmp(word, "--") != 0;)
        options->wrapper_count++;
    if (!word || !options->wrapper_count)
        arguments_refuse(arguments, "--wrapper needs a command, and -- after it");
}

/* lldb-server takes its own options from among the program's arguments too, up to a `--`. */
static char **gather_program(struct arguments *arguments, char *first)
{
    static VEC(char *) words;
    for (char *word = first; word; word = *arguments_next(arguments))
        VEC_PUSH(&words, word);
    VEC_PUSH(&words, NULL);
    return words.items;
}

void options_parse(char **argv, struct options *options)
{
    const char *linger = NULL, *port_pipe = NULL, *stdio = NULL, *max_sessions = NULL;
    bool reverses = false, chose_channels = false, is_server = false;
    *options = (struct options){.words = argv + 1};
    const struct flag flags[] = {
        {"allow", 0, "a range of addresses", .take = take_allow},
        {"app", 0, "a bundle id", .value = &options->app, .take = take_app},
        {"attach", 'a', "a pid or a name", .value = &options->attach, .take = take_attach},
        {"compress", .is_given = &options->compress},
        {"fd", 0, "a number", .take = take_fd},
        {"keep-aslr", .is_given = &options->keep_aslr},
        {"launchd", 0, "a name", .take = take_launchd},
        {"linger", 0, "a number", .value = &linger},
        {"log", 0, "a file", .value = &options->log_file},
        {"log-packets", .is_given = &options->logs_packets},
        {"env", 'e', "NAME=VALUE", .take = take_variable},
        {"max-sessions", 0, "a number", .value = &max_sessions},
        {"programs-dir", 0, "a folder", .value = &options->programs_folder},
        {"working-dir", 'W', "a folder", .value = &options->directory},
        {"multi", .is_given = &options->multi},
        {"once", .is_given = &options->once},
        {"reverse-connect", 'R', .is_given = &reverses},
        {"token-file", 0, "a file", .value = &options->token_file},
        {"version", 'V', .take = arguments_show_version},
        {"waitfor", 'w', "a name", .value = &options->wait_for},
        {"wrapper", .take = take_wrapper},
        /* What lldb passes to debugserver and lldb-server. */
        {"disable-aslr", .take = disable_aslr},
        {"forward-env", .letter = 'F'},
        {"stdin-path", 'I', "a file", .value = &options->stdio[0]},
        {"stdout-path", 'O', "a file", .value = &options->stdio[1]},
        {"stderr-path", 'E', "a file", .value = &options->stdio[2]},
        {"stdio-path", 's', "a file", .value = &stdio},
        {"launch", 'x', "a value", .take = take_launch_style},
        {"log-channels", 0, "a value", .is_given = &chose_channels},
        {"log-file", 'l', "a file", .value = &options->log_file},
        {"log-flags", 'f', "a value", .is_given = &chose_channels},
        {"named-pipe", 'P', "a file", .value = &options->port_pipe_path},
        {"native-regs", .letter = 'r'},
        {"pipe", 0, "a number", .value = &port_pipe},
        {"setsid", 'S', .is_given = &options->new_session},
        {"unmask-signals", .letter = 'U'},
        /* lldb-server's platform. Its sessions need no ports of their own here. */
        {"listen", 'L', "an address", .take = take_address},
        {"server", .is_given = &is_server},
        {"socket-file", 0, "a file", .value = &options->port_file},
        {"gdbserver-port", .needs = "a port"},
        {"min-gdbserver-port", .needs = "a port"},
        {"max-gdbserver-port", .needs = "a port"},
        /* What GDB's test suite passes to gdbserver. */
        {"disable-randomization", .take = disable_aslr},
        {"no-disable-randomization", .is_given = &options->keep_aslr},
        {.name = "no-startup-with-shell"},
        {0},
    };
    /* lldb-server's subcommands. */
    const char *first = argv[1] ? argv[1] : "";
    options->is_lldb_platform = !strcmp(first, "platform") || !strcmp(first, "p");
    options->is_lldb_server = !strcmp(first, "gdbserver") || !strcmp(first, "g");
    argv += options->is_lldb_platform || options->is_lldb_server;
    struct arguments arguments = {"rspd", usage, flags, options, .has_several_forms = true, .argv = argv};
    char **word = arguments_next(&arguments);
    if (*word && options->address.kind == ADDRESS_NONE) {
        take_address(&arguments, *word);
        word = arguments_next(&arguments);
    }
    if (options->app)
        *--word = (char *)options->app; /* over a word that has been read */
    else if (options->is_lldb_server)
        word = gather_program(&arguments, *word);
    options->program = *word ? word : NULL;

    enum address_kind kind = options->address.kind;
    if (kind == ADDRESS_NONE)
        arguments_refuse(&arguments, "no address to serve on: try `rspd :1234 PROGRAM`");
    if (!!options->program + !!options->attach + !!options->wait_for > 1)
        arguments_refuse(&arguments, "give only one of PROGRAM, --app, --attach and --waitfor");
    if (reverses && kind != ADDRESS_TCP && kind != ADDRESS_UNIX)
        arguments_refuse(&arguments, "--reverse-connect needs HOST:PORT or unix:PATH to connect to");
    options->address.reverse |= reverses;
    options->once |= (options->is_lldb_platform && !is_server) || options_give_one_peer(options);
    for (size_t i = 0; i < COUNT(options->stdio); i++)
        options->stdio[i] = options->stdio[i] ? options->stdio[i] : stdio;
    options->logs = options->log_file || options->logs_packets;
    options->logs_packets |= chose_channels;
    options->linger_seconds = options->once ? 0 : DEFAULT_LINGER_SECONDS;
    if (linger)
        options->linger_seconds = arguments_number(&arguments, "--linger", linger, INT_MAX);
    options->max_sessions = max_sessions ? arguments_number(&arguments, "--max-sessions", max_sessions, SESSIONS_MAX)
                                         : DEFAULT_MAX_SESSIONS;
    if (!options->max_sessions)
        arguments_refuse(&arguments, "--max-sessions must be at least 1");
    options->port_pipe_fd = port_pipe ? (int)arguments_number(&arguments, "--pipe", port_pipe, INT_MAX) : -1;
}
