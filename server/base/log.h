/* Messages for the person who runs the program, and the diagnostic log. Each is one line, made safe for a terminal,
 * and none waits for a reader. */
#pragma once

#include "base/error.h"

/* The name that starts each message on stderr. It is "rspd" until set. */
void log_set_program(const char *name);

/* Starts the diagnostic log, in `path` or, if that is null, on stderr. `packets` adds the traffic. */
bool log_open(const char *path, bool packets, struct error *err);

enum log_part {
    LOG_DEBUG,
    LOG_PACKETS,
    LOG_TIMES,
};

/* Switches a part of the log while running. With no log open, it goes to stderr. */
void log_switch(enum log_part part, bool is_on);

/* Goes to stderr, without the program's name. */
void log_plain(const char *text);

/* Goes to stderr and to the log. */
void log_notice(const char *format, ...) PRINTF_LIKE(1, 2);

/* Go to the log alone, if there is one. */
void log_debug(const char *format, ...) PRINTF_LIKE(1, 2);
void log_packet(const char *direction, const void *bytes, size_t len);
