/* The command line of the serving forms. */
#pragma once

#include "transport/address.h"

#define SESSIONS_MAX 256

enum launch_style {
    LAUNCH_BY_NAME, /* the name shows whether it is an app */
    LAUNCH_PROGRAMS,
    LAUNCH_APPS,
};

struct options {
    char *const *words; /* the command line, after rspd's name */
    struct address address;
    struct allow_list allow;
    const char *token_file;

    /* At most one of these three is set. */
    char *const *program;
    const char *attach; /* a pid or a name */
    const char *wait_for;

    const char *app; /* of --app, which is program[0] too */
    enum launch_style launch_style;

    char *const *wrapper; /* words that go before each program that is launched */
    size_t wrapper_count;
    char *variables[256]; /* NAME=VALUE, set in each one's environment */
    size_t variable_count;

    const char *stdio[3]; /* files for the command line's program */

    bool once, multi;
    uint64_t linger_seconds, max_sessions;
    const char *directory, *programs_folder;
    bool keep_aslr, compress;

    const char *log_file;
    bool logs, logs_packets;

    /* For lldb, when it starts the server itself. */
    bool is_lldb_server, is_lldb_platform, new_session;
    const char *port_pipe_path, *port_file;
    int port_pipe_fd; /* or -1 */
};

/* The options point into argv. */
void options_parse(char **argv, struct options *options);

static inline bool options_name_process(const struct options *options)
{
    return options->program || options->attach || options->wait_for;
}

static inline bool options_give_one_peer(const struct options *options)
{
    enum address_kind kind = options->address.kind;
    return options->address.reverse || kind == ADDRESS_STDIO || kind == ADDRESS_FD || kind == ADDRESS_SERIAL;
}

/* These are the ways in which lldb reaches a server of its own. */
static inline bool options_come_from_client(const struct options *options)
{
    return options->address.kind == ADDRESS_FD || options->address.reverse || options->port_pipe_path ||
           options->port_pipe_fd >= 0;
}
