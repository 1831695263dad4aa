#include "base/signals.h"

#include <stdio.h>

#include "base/util.h"

/* A zero means that the OS lacks the signal. Linux numbers them alike on all our CPUs. */
static const struct signal_row {
    const char *name;
    uint8_t gdb, on_linux, on_darwin;
} rows[] = {
    {"SIGHUP", 1, 1, 1},     {"SIGINT", 2, 2, 2},       {"SIGQUIT", 3, 3, 3},    {"SIGILL", 4, 4, 4},
    {"SIGTRAP", 5, 5, 5},    {"SIGABRT", 6, 6, 6},      {"SIGEMT", 7, 0, 7},     {"SIGFPE", 8, 8, 8},
    {"SIGKILL", 9, 9, 9},    {"SIGBUS", 10, 7, 10},     {"SIGSEGV", 11, 11, 11}, {"SIGSYS", 12, 31, 12},
    {"SIGPIPE", 13, 13, 13}, {"SIGALRM", 14, 14, 14},   {"SIGTERM", 15, 15, 15}, {"SIGURG", 16, 23, 16},
    {"SIGSTOP", 17, 19, 17}, {"SIGTSTP", 18, 20, 18},   {"SIGCONT", 19, 18, 19}, {"SIGCHLD", 20, 17, 20},
    {"SIGTTIN", 21, 21, 21}, {"SIGTTOU", 22, 22, 22},   {"SIGIO", 23, 29, 23},   {"SIGXCPU", 24, 24, 24},
    {"SIGXFSZ", 25, 25, 25}, {"SIGVTALRM", 26, 26, 26}, {"SIGPROF", 27, 27, 27}, {"SIGWINCH", 28, 28, 28},
    {"SIGUSR1", 30, 10, 30}, {"SIGUSR2", 31, 12, 31},   {"SIGPWR", 32, 30, 0},   {"SIGPOLL", 33, 29, 0},
    {"SIG32", 77, 32, 0},    {"SIG64", 78, 64, 0},      {"SIGINFO", 142, 0, 29}, {"SIGSTKFLT", 143, 16, 0},
};

/* gdb numbers the real-time signals 33 to 63 in one run; 32 and 64 came later and are rows above. */
enum {
    REALTIME_FIRST = 33,
    REALTIME_LAST = 63,
    REALTIME_TO_GDB = 12
};

static bool is_realtime(enum os os, int signal)
{
    return os == OS_LINUX && signal >= REALTIME_FIRST && signal <= REALTIME_LAST;
}

static int number_on(enum os os, const struct signal_row *row)
{
    return os == OS_LINUX ? row->on_linux : row->on_darwin;
}

static const struct signal_row *find_row(enum os os, int signal)
{
    for (size_t i = 0; signal && i < COUNT(rows); i++) {
        if (number_on(os, &rows[i]) == signal)
            return &rows[i];
    }
    return NULL;
}

int signal_to_gdb(enum os os, int signal)
{
    if (is_realtime(os, signal))
        return signal + REALTIME_TO_GDB;
    const struct signal_row *row = find_row(os, signal);
    if (row)
        return row->gdb;
    return signal ? SIGNAL_UNKNOWN : 0;
}

int signal_from_gdb(enum os os, int gdb_signal)
{
    if (gdb_signal > 0 && is_realtime(os, gdb_signal - REALTIME_TO_GDB))
        return gdb_signal - REALTIME_TO_GDB;
    for (size_t i = 0; i < COUNT(rows); i++) {
        if (rows[i].gdb == gdb_signal && number_on(os, &rows[i]))
            return number_on(os, &rows[i]);
    }
    return gdb_signal ? -1 : 0;
}

const char *signal_name(enum os os, int signal)
{
    static char numbered[16];
    const struct signal_row *row = find_row(os, signal);
    if (row)
        return row->name;
    snprintf(numbered, sizeof numbered, "SIG%d", signal);
    return numbered;
}
