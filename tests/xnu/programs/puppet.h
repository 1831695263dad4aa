/* How the tests of mistakes work their program: it writes this table to its output, then obeys commands, one byte
 * each, and answers each with a byte when it is done. */
#ifndef PUPPET_H
#define PUPPET_H

#include <stdint.h>

struct puppet_table {
    uint64_t tick;   /* a function that adds one to *ticks */
    uint64_t ticks;  /* an int, like the next three */
    uint64_t caught; /* how many times SIGUSR1 was handled */
    uint64_t watched;
    uint64_t spins;
};

enum puppet_command {
    TICK = 't',
    TICK_IN_THREADS = 'm', /* three of them */
    TICK_IN_CHILD = 'c',   /* answers with the signal that killed the child, or 0 */
    TICK_IN_WORKER = 'd',
    WRITE_WATCHED = 'w',
    WRITE_WATCHED_IN_THREAD = 'W',
    START_SPINNER = 's',
    FAULT = 'f',
    EXEC = 'e',
    LOAD_LIBRARY = 'l',
    TAKE_PORTS = 'p',
    DENY_ATTACH = 'D',
    START_SIGNAL_STORM = 'S', /* four threads raise SIGUSR1 for ever */
    SLEEP_IN_READ = '1',
    SLEEP_IN_MACH_MSG,
    SLEEP_IN_KEVENT,
    SLEEP_IN_SIGWAIT,
    SLEEP_IN_NANOSLEEP,
    QUIT = 'q', /* with status 7 */
};

#endif
