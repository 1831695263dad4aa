#include "commands/standalone.h"

#include <errno.h>
#include <fcntl.h>

#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "daemon/rescue.h"

static const int quit_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};

static struct standalone *current;
static int quit_pipe[2];

static void on_quit_signal(int number, siginfo_t *info, UNUSED void *context)
{
    int saved = errno;
    uint8_t byte = (uint8_t)number;
    bool is_from_terminal = !info->si_pid && (number == SIGINT || number == SIGQUIT);
    if (!(is_from_terminal && current->shares_terminal) && write(quit_pipe[1], &byte, 1) < 0)
        errno = saved;
}

static void set_handlers(struct sigaction action)
{
    for (size_t i = 0; i < COUNT(quit_signals); i++) {
        struct sigaction old;
        if (sigaction(quit_signals[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN) /* as under nohup */
            sigaction(quit_signals[i], &action, NULL);
    }
}

bool standalone_open(struct standalone *standalone, struct control_listener listener, struct error *err)
{
    if (pipe(quit_pipe) != 0)
        return fail_errno(err, "cannot make a pipe");
    for (size_t i = 0; i < COUNT(quit_pipe); i++) {
        fcntl(quit_pipe[i], F_SETFD, FD_CLOEXEC);
        fcntl(quit_pipe[i], F_SETFL, O_NONBLOCK);
    }
    if (!target_open(err))
        return false;
    control_open(&standalone->control, listener);
    current = standalone;
    set_handlers((struct sigaction){.sa_sigaction = on_quit_signal, .sa_flags = SA_SIGINFO | SA_RESTART});
    rescue_on_crash(&standalone->control);
    return true;
}

void standalone_run(struct standalone *standalone)
{
    struct control *control = &standalone->control;
    for (;;) {
        bool has_more = control_pump(control);
        bool is_over = standalone->is_done || (standalone->quit_signal && !control->processes.count);
        struct pollfd fds[] = {{.fd = target_fd(), .events = POLLIN}, {.fd = quit_pipe[0], .events = POLLIN}};
        uint8_t number;
        bool told_to_quit = poll(fds, COUNT(fds), has_more || is_over ? 0 : -1) > 0 && fds[1].revents &&
                            read(quit_pipe[0], &number, 1) == 1;
        if (is_over) {
            standalone->quit_signal = told_to_quit ? number : standalone->quit_signal;
            return;
        }
        if (!told_to_quit)
            continue;
        if (standalone->quit_signal) { /* a thread that cannot be stopped must not keep the user waiting */
            control_rescue(control);
            _exit(128 + number);
        }
        standalone->quit_signal = number;
        control_release_all(control);
    }
}

void standalone_close(struct standalone *standalone)
{
    set_handlers((struct sigaction){.sa_handler = SIG_DFL});
    rescue_on_crash(NULL);
    control_close(&standalone->control);
    target_close();
    close(quit_pipe[0]);
    close(quit_pipe[1]);
}

bool standalone_write(int fd, const struct buf *text, struct error *err)
{
    for (size_t done = 0; done < text->len;) {
        ssize_t written = write(fd, text->data + done, text->len - done);
        if (written < 0 && errno == EAGAIN) /* the program may have made a shared descriptor non-blocking */
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (written < 0 && errno != EINTR)
            return fail_errno(err, "cannot write the report");
        done += written > 0 ? (size_t)written : 0;
    }
    return true;
}
