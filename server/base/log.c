#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/outlet.h"
#include "base/text.h"

static const char *program = "rspd";
static int log_fd = STDERR_FILENO;
static atomic_bool logs[] = {[LOG_DEBUG] = false, [LOG_PACKETS] = false, [LOG_TIMES] = true};

void log_set_program(const char *name)
{
    program = name;
}

bool log_open(const char *path, bool packets, struct error *err)
{
    int fd = path ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600) : STDERR_FILENO;
    if (fd < 0)
        return fail_errno(err, "cannot open the log file %s", path);
    log_fd = fd;
    logs[LOG_DEBUG] = true;
    logs[LOG_PACKETS] = packets;
    return true;
}

void log_switch(enum log_part part, bool is_on)
{
    logs[part] = is_on;
}

static void write_line(int fd, const char *label, const void *bytes, size_t len)
{
    static atomic_uint dropped[2]; /* from the log file, and from stderr */
    atomic_uint *missing = &dropped[fd == STDERR_FILENO];
    int saved_errno = errno;
    struct buf line = {0};
    if (*missing)
        buf_printf(&line, "%s: %u lines were dropped here, as they were not being read\n", program, *missing);
    if (logs[LOG_TIMES] && label && label != program) {
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        buf_printf(&line, "%lld.%06ld ", (long long)now.tv_sec, (long)now.tv_nsec / 1000);
    }
    if (label)
        buf_printf(&line, "%s: ", label);
    text_put_terminal_bytes(&line, bytes, len);
    buf_put_byte(&line, '\n');
    *missing = outlet_write(fd, line.data, line.len) ? 0 : *missing + 1;
    buf_free(&line);
    errno = saved_errno;
}

void log_plain(const char *text)
{
    write_line(STDERR_FILENO, NULL, text, strlen(text));
}

void log_notice(const char *format, ...)
{
    struct buf text = {0};
    va_list values;
    va_start(values, format);
    buf_vprintf(&text, format, values);
    va_end(values);
    write_line(STDERR_FILENO, program, text.data, text.len);
    if (log_fd != STDERR_FILENO)
        write_line(log_fd, "notice", text.data, text.len);
    buf_free(&text);
}

void log_debug(const char *format, ...)
{
    if (!logs[LOG_DEBUG])
        return;
    struct buf text = {0};
    va_list values;
    va_start(values, format);
    buf_vprintf(&text, format, values);
    va_end(values);
    write_line(log_fd, "debug", text.data, text.len);
    buf_free(&text);
}

void log_packet(const char *direction, const void *bytes, size_t len)
{
    if (logs[LOG_PACKETS])
        write_line(log_fd, direction, bytes, len);
}
