/* Signal numbers of each target OS, and of gdb's protocol. The host's own headers are never the source. */
#pragma once

enum os {
    OS_LINUX,
    OS_DARWIN,
};

/* No target signal is greater. */
#define SIGNAL_MAX 64

/* gdb's numbers. Those up to 31 are BSD's, so they are Darwin's too, except that Darwin's 29 is SIGINFO. */
enum {
    SIGNAL_HUP = 1,
    SIGNAL_INT = 2,
    SIGNAL_QUIT = 3,
    SIGNAL_ILL = 4,
    SIGNAL_TRAP = 5,
    SIGNAL_ABRT = 6,
    SIGNAL_EMT = 7,
    SIGNAL_FPE = 8,
    SIGNAL_KILL = 9,
    SIGNAL_BUS = 10,
    SIGNAL_SEGV = 11,
    SIGNAL_SYS = 12,
    SIGNAL_PIPE = 13,
    SIGNAL_ALRM = 14,
    SIGNAL_TERM = 15,
    SIGNAL_STOP = 17,
    SIGNAL_CONT = 19,
    SIGNAL_CHLD = 20,
    SIGNAL_UNKNOWN = 143,
};

/* 0 stands for no signal on both sides. One that the other side lacks gives SIGNAL_UNKNOWN, or -1 from gdb. */
int signal_to_gdb(enum os os, int signal);
int signal_from_gdb(enum os os, int gdb_signal);

/* "SIGSEGV"; "SIG34" for one without a name, valid until the next call. */
const char *signal_name(enum os os, int signal);
