#include "daemon/options.h"

#include <limits.h>
#include <string.h>

enum {
    DEFAULT_LINGER_SECONDS = 300
};

const char options_help[] =
    "Usage: rspd [OPTIONS] ADDRESS [--] PROGRAM [ARGS...]   launch a program\n"
    "       rspd [OPTIONS] ADDRESS --attach PID|NAME        attach (also: --attach ADDRESS PID)\n"
    "       rspd [OPTIONS] ADDRESS --waitfor NAME           attach to the next program of that name\n"
    "       rspd [OPTIONS] [--multi] ADDRESS                let the client launch or attach\n"
    "\n"
    "       rspd backtrace [--json] PID|NAME                print the stack of every thread\n"
    "       rspd crash [--json] [--output FILE] (--attach PID | -- PROGRAM [ARGS...])\n"
    "                                                       write a report if the program crashes\n"
    "       rspd check-unwind [--json] [--arch ARCH] FILE   find wrong unwind tables\n"
    "       rspd elf-view [--dsym PATH] MACHO --output FILE write a Mach-O as ELF, for gdb\n"
    "       rspd doctor                                     check that debugging works here\n"
    "\n"
    "A debug server for lldb and gdb. ADDRESS is HOST:PORT, [IPV6]:PORT, unix:PATH, or - for stdio.\n"
    "HOST is the address to bind: :PORT is loopback only, *:PORT is every interface. Port 0 picks one.\n"
    "\n"
    "Options:\n"
    "  --once              exit after the first client\n"
    "  --multi             keep serving when the process has ended\n"
    "  --linger SECONDS    how long to hold a process for a lost client (300; 0 with --once)\n"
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
    "Example:  rspd :1234 ./app     then in lldb: gdb-remote 1234     or in gdb: target remote :1234\n";

enum option {
    OPTION_ALLOW,
    OPTION_ATTACH,
    OPTION_COMPRESS,
    OPTION_DISABLE_ASLR,
    OPTION_FD,
    OPTION_HELP,
    OPTION_IGNORED,
    OPTION_KEEP_ASLR,
    OPTION_LAUNCH_STYLE,
    OPTION_LAUNCHD,
    OPTION_LINGER,
    OPTION_LOG,
    OPTION_LOG_CHOICE,
    OPTION_LOG_PACKETS,
    OPTION_MULTI,
    OPTION_NAMED_PIPE,
    OPTION_ONCE,
    OPTION_PIPE,
    OPTION_REVERSE,
    OPTION_SETSID,
    OPTION_TOKEN_FILE,
    OPTION_VERSION,
    OPTION_WAITFOR,
    OPTION_WRAPPER,
};

static const struct spelling {
    const char *name, *short_name;
    enum option option;
    bool takes_value;
} spellings[] = {
    {"--allow", NULL, OPTION_ALLOW, true},
    {"--attach", "-a", OPTION_ATTACH, true},
    {"--compress", NULL, OPTION_COMPRESS, false},
    {"--fd", NULL, OPTION_FD, true},
    {"--help", "-h", OPTION_HELP, false},
    {"--keep-aslr", NULL, OPTION_KEEP_ASLR, false},
    {"--launchd", NULL, OPTION_LAUNCHD, true},
    {"--linger", NULL, OPTION_LINGER, true},
    {"--log", NULL, OPTION_LOG, true},
    {"--log-packets", NULL, OPTION_LOG_PACKETS, false},
    {"--multi", NULL, OPTION_MULTI, false},
    {"--once", NULL, OPTION_ONCE, false},
    {"--reverse-connect", "-R", OPTION_REVERSE, false},
    {"--token-file", NULL, OPTION_TOKEN_FILE, true},
    {"--version", "-V", OPTION_VERSION, false},
    {"--waitfor", "-w", OPTION_WAITFOR, true},
    {"--wrapper", NULL, OPTION_WRAPPER, false},
    /* What lldb passes to debugserver and lldb-server. */
    {"--disable-aslr", NULL, OPTION_DISABLE_ASLR, false},
    {"--launch", "-x", OPTION_LAUNCH_STYLE, true},
    {"--log-channels", NULL, OPTION_LOG_CHOICE, true},
    {"--log-file", "-l", OPTION_LOG, true},
    {"--log-flags", "-f", OPTION_LOG_CHOICE, true},
    {"--named-pipe", "-P", OPTION_NAMED_PIPE, true},
    {"--native-regs", "-r", OPTION_IGNORED, false},
    {"--pipe", NULL, OPTION_PIPE, true},
    {"--setsid", "-S", OPTION_SETSID, false},
    {"--unmask-signals", "-U", OPTION_IGNORED, false},
    /* What GDB's test suite passes to gdbserver. */
    {"--disable-randomization", NULL, OPTION_DISABLE_ASLR, false},
    {"--no-disable-randomization", NULL, OPTION_KEEP_ASLR, false},
    {"--no-startup-with-shell", NULL, OPTION_IGNORED, false},
};

struct parser {
    struct options *options;
    bool has_address, has_linger, reverses;
};

static bool take_number(const char *option, const char *value, uint64_t *number, struct error *err)
{
    return parse_decimal(value, INT_MAX, number) ||
           fail(err, ERROR_MALFORMED, "%s takes a whole number, not '%s'", option, value);
}

static bool take_descriptor(const char *option, const char *value, int *fd, struct error *err)
{
    uint64_t number;
    if (!take_number(option, value, &number, err))
        return false;
    *fd = (int)number;
    return true;
}

static bool claim_address(struct parser *parser, struct error *err)
{
    if (parser->has_address)
        return fail(err, ERROR_MALFORMED, "give only one of ADDRESS, --fd and --launchd");
    parser->has_address = true;
    return true;
}

static bool check_launch_style(const char *style, struct error *err)
{
    if (starts_with(style, "auto") || starts_with(style, "posix") || starts_with(style, "fork"))
        return true;
    return fail(err, ERROR_UNSUPPORTED,
                "rspd cannot launch through %s: start it with --waitfor NAME, then open the app on the device", style);
}

static bool apply_value(struct parser *parser, const struct spelling *spelling, const char *value, struct error *err)
{
    struct options *options = parser->options;
    switch (spelling->option) {
    case OPTION_ALLOW:
        return allow_add(&options->allow, value, err);
    case OPTION_ATTACH:
        options->attach = value;
        return true;
    case OPTION_WAITFOR:
        options->wait_for = value;
        return true;
    case OPTION_FD:
        options->address.kind = ADDRESS_FD;
        return claim_address(parser, err) && take_descriptor(spelling->name, value, &options->address.fd, err);
    case OPTION_LAUNCHD:
        options->address = (struct address){.kind = ADDRESS_LAUNCHD, .name = value};
        return claim_address(parser, err);
    case OPTION_LINGER:
        parser->has_linger = true;
        return take_number(spelling->name, value, &options->linger_seconds, err);
    case OPTION_LOG:
        options->log_file = value;
        options->logs = true;
        return true;
    case OPTION_LOG_CHOICE:
        options->logs_packets = true;
        return true;
    case OPTION_NAMED_PIPE:
        options->port_pipe_path = value;
        return true;
    case OPTION_PIPE:
        return take_descriptor(spelling->name, value, &options->port_pipe_fd, err);
    case OPTION_TOKEN_FILE:
        options->token_file = value;
        return true;
    default:
        return check_launch_style(value, err);
    }
}

static void apply_flag(struct parser *parser, enum option option)
{
    struct options *options = parser->options;
    options->compress |= option == OPTION_COMPRESS;
    options->shows_help |= option == OPTION_HELP;
    options->shows_version |= option == OPTION_VERSION;
    options->multi |= option == OPTION_MULTI;
    options->once |= option == OPTION_ONCE;
    options->new_session |= option == OPTION_SETSID;
    options->logs |= option == OPTION_LOG_PACKETS;
    options->logs_packets |= option == OPTION_LOG_PACKETS;
    parser->reverses |= option == OPTION_REVERSE;
    if (option == OPTION_KEEP_ASLR || option == OPTION_DISABLE_ASLR)
        options->keep_aslr = option == OPTION_KEEP_ASLR;
}

static const struct spelling *find_spelling(const char *word)
{
    size_t len = strcspn(word, "=");
    for (const struct spelling *spelling = spellings; spelling < spellings + COUNT(spellings); spelling++) {
        if ((strlen(spelling->name) == len && strncmp(word, spelling->name, len) == 0) ||
            (spelling->short_name && strcmp(word, spelling->short_name) == 0))
            return spelling;
    }
    return NULL;
}

static bool take_address(struct parser *parser, const char *word, struct error *err)
{
    return claim_address(parser, err) && address_parse(word, &parser->options->address, err);
}

/* Whether `--attach` is followed by ADDRESS PID, as gdbserver has it, and not by the process. A bare port and a pid
 * look alike, so that order is recognised by the pid that ends the line. */
static bool attaches_in_gdbservers_order(const struct parser *parser, char **words)
{
    uint64_t pid;
    struct address address;
    if (parser->has_address || !words[0] || !words[1] || !address_parse(words[0], &address, NULL))
        return false;
    return !parse_decimal(words[0], INT_MAX, &pid) || parse_decimal(words[1], INT_MAX, &pid);
}

static bool take_wrapper(struct options *options, char ***words, struct error *err)
{
    options->wrapper = *words;
    while (**words && strcmp(**words, "--") != 0)
        ++*words;
    options->wrapper_count = (size_t)(*words - options->wrapper);
    if (!**words || !options->wrapper_count)
        return fail(err, ERROR_MALFORMED, "--wrapper needs a command, and -- after it");
    ++*words;
    return true;
}

/* Takes one option and moves *words past it. */
static bool take_option(struct parser *parser, char ***words, struct error *err)
{
    const char *word = *(*words)++;
    const struct spelling *spelling = find_spelling(word);
    const char *equals = strchr(word, '=');
    if (!spelling)
        return fail(err, ERROR_MALFORMED, "there is no option %s: see rspd --help", word);
    if (spelling->option == OPTION_WRAPPER && !equals)
        return take_wrapper(parser->options, words, err);
    if (!spelling->takes_value) {
        apply_flag(parser, spelling->option);
        return !equals || fail(err, ERROR_MALFORMED, "%s takes no value", spelling->name);
    }
    if (equals)
        return apply_value(parser, spelling, equals + 1, err);
    if (spelling->option == OPTION_ATTACH && attaches_in_gdbservers_order(parser, *words) &&
        !take_address(parser, *(*words)++, err))
        return false;
    if (!**words)
        return fail(err, ERROR_MALFORMED, "%s needs a value: see rspd --help", spelling->name);
    return apply_value(parser, spelling, *(*words)++, err);
}

static bool finish(struct parser *parser, struct error *err)
{
    struct options *options = parser->options;
    if (options->shows_help || options->shows_version)
        return true;
    if (!parser->has_address)
        return fail(err, ERROR_MALFORMED, "no address to serve on: try `rspd :1234 PROGRAM`, or see rspd --help");
    if (!!options->program + !!options->attach + !!options->wait_for > 1)
        return fail(err, ERROR_MALFORMED, "give only one of PROGRAM, --attach and --waitfor");
    if (parser->reverses && options->address.kind != ADDRESS_TCP && options->address.kind != ADDRESS_UNIX)
        return fail(err, ERROR_MALFORMED, "--reverse-connect needs HOST:PORT or unix:PATH to connect to");
    options->address.reverse = parser->reverses;
    options->once |= parser->reverses || options->address.kind == ADDRESS_STDIO || options->address.kind == ADDRESS_FD;
    if (!parser->has_linger)
        options->linger_seconds = options->once ? 0 : DEFAULT_LINGER_SECONDS;
    return true;
}

bool options_parse(int argc, char **argv, struct options *options, struct error *err)
{
    *options = (struct options){.port_pipe_fd = -1};
    struct parser parser = {.options = options};
    char **words = argv + (argc > 0);
    /* Away from a Mac, lldb starts its server with lldb-server's subcommand. */
    if (*words && strcmp(*words, "gdbserver") == 0)
        words++;
    bool takes_options = true;
    while (*words && !options->program) {
        if (takes_options && strcmp(*words, "--") == 0) {
            takes_options = false;
            words++;
        } else if (takes_options && (*words)[0] == '-' && (*words)[1]) {
            if (!take_option(&parser, &words, err))
                return false;
        } else if (parser.has_address) {
            options->program = words;
        } else if (!take_address(&parser, *words++, err)) {
            return false;
        }
    }
    return finish(&parser, err);
}
