#include "standalone.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "rescue.h"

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
        if (standalone->is_done || (standalone->quit_signal && !control->processes.count))
            return;
        struct pollfd fds[] = {{.fd = target_fd(), .events = POLLIN}, {.fd = quit_pipe[0], .events = POLLIN}};
        uint8_t number;
        if (poll(fds, COUNT(fds), has_more ? 0 : -1) <= 0 || !fds[1].revents || read(quit_pipe[0], &number, 1) != 1)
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

struct name_search {
    const char *name;
    size_t count;
    int pid;
    struct buf pids;
};

static bool match_name(const struct process_entry *entry, void *context)
{
    struct name_search *search = context;
    if (entry->is_zombie || entry->pid == getpid() || strcmp(entry->name, search->name) != 0)
        return true;
    buf_printf(&search->pids, "%s%d", search->count++ ? ", " : "", entry->pid);
    search->pid = entry->pid;
    return true;
}

bool standalone_find_process(const char *text, int *pid, struct error *err)
{
    uint64_t number;
    if (parse_decimal(text, INT_MAX, &number)) {
        *pid = (int)number;
        return number || fail(err, ERROR_NOT_FOUND, "there is no process 0");
    }
    struct name_search search = {.name = path_basename(text)};
    target_list_processes(0, match_name, &search);
    if (!search.count)
        error_set(err, ERROR_NOT_FOUND, "no process is named %s", text);
    else if (search.count > 1)
        error_set(err, ERROR_BUSY, "%zu processes are named %s; give one of their pids: %s", search.count, text,
                  buf_text(&search.pids));
    buf_free(&search.pids);
    *pid = search.pid;
    return search.count == 1;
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
