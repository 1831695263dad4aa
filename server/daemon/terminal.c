#include "daemon/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "base/log.h"
#include "daemon/spawned.h"

extern char **environ;

/* A drain takes more than the kernel can hold, yet ends if a child of the program keeps writing. */
enum {
    READ_SIZE = 16384,
    DRAIN_READS_MAX = 64,
    INPUT_QUEUE_MAX = 1 << 20,
    DEFAULT_COLUMNS = 80,
    DEFAULT_ROWS = 24,
};

struct terminal {
    uv_poll_t poll;
    int fd, program_fd, no_input_fd;
    int watched; /* the events that `poll` has */
    bool flowing, hung_up;
    struct buf input;
    void (*on_output)(void *context, const void *bytes, size_t len);
    void *context;
};

static bool pass_output(struct terminal *terminal)
{
    uint8_t bytes[READ_SIZE];
    ssize_t got = terminal->hung_up ? 0 : read(terminal->fd, bytes, sizeof bytes);
    if (got > 0)
        terminal->on_output(terminal->context, bytes, (size_t)got);
    else if (got == 0 || (errno != EAGAIN && errno != EINTR))
        terminal->hung_up = true;
    return got > 0;
}

static void pass_input(struct terminal *terminal)
{
    ssize_t written = terminal->input.len ? write(terminal->fd, terminal->input.data, terminal->input.len) : 0;
    if (written >= 0)
        buf_consume(&terminal->input, (size_t)written);
    else if (errno != EAGAIN && errno != EINTR)
        terminal->input.len = 0;
}

static void on_ready(uv_poll_t *poll, int status, int events);

static void update_watch(struct terminal *terminal)
{
    int wanted = (terminal->flowing ? UV_READABLE : 0) | (terminal->input.len ? UV_WRITABLE : 0);
    if (terminal->hung_up)
        wanted = 0;
    if (wanted && wanted != terminal->watched)
        uv_poll_start(&terminal->poll, wanted, on_ready);
    else if (!wanted)
        uv_poll_stop(&terminal->poll);
    terminal->watched = wanted;
}

static void on_ready(uv_poll_t *poll, int status, int events UNUSED)
{
    struct terminal *terminal = poll->data;
    /* After an error libuv has stopped watching, though output may remain. */
    if (status < 0)
        terminal->watched = 0;
    pass_input(terminal);
    if (terminal->flowing)
        pass_output(terminal);
    update_watch(terminal);
}

static void resize(struct terminal *terminal, uint16_t columns, uint16_t rows)
{
    ioctl(terminal->fd, TIOCSWINSZ, &(struct winsize){.ws_row = rows, .ws_col = columns});
}

static bool open_ends(struct terminal *terminal, bool is_two_way)
{
    terminal->fd = posix_openpt(O_RDWR | O_NOCTTY);
    if (terminal->fd < 0 || fcntl(terminal->fd, F_SETFD, FD_CLOEXEC) < 0 || grantpt(terminal->fd) < 0 ||
        unlockpt(terminal->fd) < 0)
        return false;
    const char *name = ptsname(terminal->fd);
    terminal->program_fd = name ? open(name, O_RDWR | O_NOCTTY | O_CLOEXEC) : -1;
    struct termios modes;
    if (terminal->program_fd < 0 || tcgetattr(terminal->program_fd, &modes) != 0)
        return false;
    resize(terminal, DEFAULT_COLUMNS, DEFAULT_ROWS);
    if (is_two_way)
        return true;
    modes.c_oflag &= ~(tcflag_t)OPOST;
    tcsetattr(terminal->program_fd, TCSANOW, &modes);
    terminal->no_input_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return terminal->no_input_fd >= 0;
}

static void free_terminal(struct terminal *terminal)
{
    terminal_release_program_fd(terminal);
    if (terminal->fd >= 0)
        close(terminal->fd);
    buf_free(&terminal->input);
    free(terminal);
}

struct terminal *terminal_open(uv_loop_t *loop, bool is_two_way,
                               void (*on_output)(void *context, const void *bytes, size_t len), void *context,
                               struct error *err)
{
    struct terminal *terminal = xcalloc(1, sizeof *terminal);
    *terminal = (struct terminal){.program_fd = -1, .no_input_fd = -1, .on_output = on_output, .context = context};
    int status = open_ends(terminal, is_two_way) ? uv_poll_init(loop, &terminal->poll, terminal->fd)
                                                 : uv_translate_sys_error(errno);
    if (status != 0) {
        error_set(err, ERROR_SYSTEM, "cannot make a terminal for the program: %s", uv_strerror(status));
        free_terminal(terminal);
        return NULL;
    }
    terminal->poll.data = terminal;
    return terminal;
}

int terminal_program_fd(const struct terminal *terminal, int number)
{
    return number == STDIN_FILENO && terminal->no_input_fd >= 0 ? terminal->no_input_fd : terminal->program_fd;
}

void terminal_release_program_fd(struct terminal *terminal)
{
    if (terminal->program_fd >= 0)
        close(terminal->program_fd);
    if (terminal->no_input_fd >= 0)
        close(terminal->no_input_fd);
    terminal->program_fd = terminal->no_input_fd = -1;
}

void terminal_set_flowing(struct terminal *terminal, bool flowing)
{
    terminal->flowing = flowing;
    update_watch(terminal);
}

void terminal_drain(struct terminal *terminal)
{
    for (int reads = 0; reads < DRAIN_READS_MAX && pass_output(terminal); reads++)
        continue;
    update_watch(terminal);
}

bool terminal_feed(struct terminal *terminal, const void *bytes, size_t len, struct error *err)
{
    if (terminal->hung_up)
        return fail(err, ERROR_NOT_FOUND, "the program has closed its terminal");
    if (terminal->input.len + len > INPUT_QUEUE_MAX)
        return fail(err, ERROR_LIMIT, "the program has not read the last %zu bytes of input", terminal->input.len);
    buf_put(&terminal->input, bytes, len);
    pass_input(terminal);
    update_watch(terminal);
    return true;
}

static void on_closed(uv_handle_t *handle)
{
    free_terminal(handle->data);
}

/* Closing our end would send SIGHUP to a program that was detached, or to the children of one that has ended. */
static void leave_to_cat(struct terminal *terminal, struct loop *loop)
{
    char *argv[] = {"sh", "-c", "trap '' PIPE; cat 2>/dev/null; exec cat >/dev/null 2>&1", NULL};
    struct launch launch = {argv, environ, "/", {terminal->fd, STDOUT_FILENO, STDOUT_FILENO}, .own_group = true};
    struct error err;
    int pid;
    fcntl(terminal->fd, F_SETFL, fcntl(terminal->fd, F_GETFL) & ~O_NONBLOCK);
    if (!spawned_start(loop, &launch, -1, &pid, &err))
        log_notice("the program loses its terminal: %s", err.text);
}

void terminal_close(struct terminal *terminal, struct loop *loop)
{
    terminal_drain(terminal);
    if (!terminal->hung_up)
        leave_to_cat(terminal, loop);
    uv_close((uv_handle_t *)&terminal->poll, on_closed);
}
