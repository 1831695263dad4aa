/* The command line of the serving forms. */
#pragma once

#include "transport/address.h"

struct options {
    struct address address;
    struct allow_list allow;
    const char *token_file;

    /* At most one of these three is set. */
    char *const *program;
    const char *attach; /* a pid or a name */
    const char *wait_for;

    char *const *wrapper; /* words that go before each program that is launched */
    size_t wrapper_count;

    bool once, multi;
    uint64_t linger_seconds;
    bool keep_aslr, compress;

    const char *log_file;
    bool logs, logs_packets;

    /* For lldb, when it starts the server itself. */
    bool new_session;
    const char *port_pipe_path;
    int port_pipe_fd; /* or -1 */
};

/* The options point into argv. */
void options_parse(char **argv, struct options *options);
