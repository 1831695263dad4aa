#include "report/tool.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

enum {
    AT_ONCE = 4, /* a symbolizer may take gigabytes */
    OUTPUT_MAX = 256 << 20,
    PIECE = 1 << 16,
    LLVM_OLDEST = 11,
    LLVM_NEWEST = 30,
};

struct run {
    struct tool *tool; /* NULL while the slot is free */
    pid_t pid;
    int socket; /* its input and output */
    size_t sent;
    uint64_t due;
};

static bool find_named(const char *name, const char *suffix, char path[TOOL_PATH_MAX])
{
    const char *folders = getenv("PATH");
    for (folders = folders ? folders : "/usr/bin:/bin"; *folders; folders += *folders == ':') {
        int len = (int)strcspn(folders, ":");
        if (*folders == '/' && snprintf(path, TOOL_PATH_MAX, "%.*s/%s%s", len, folders, name, suffix) < TOOL_PATH_MAX &&
            access(path, X_OK) == 0)
            return true;
        folders += len;
    }
    return false;
}

bool tool_find(const char *name, char path[TOOL_PATH_MAX])
{
    bool is_found = find_named(name, "", path);
    for (int version = LLVM_NEWEST; !is_found && starts_with(name, "llvm-") && version >= LLVM_OLDEST; version--) {
        char suffix[16];
        snprintf(suffix, sizeof suffix, "-%d", version);
        is_found = find_named(name, suffix, path);
    }
    return is_found;
}

static void start(struct run *run, struct tool *tool, uint64_t patience_ms)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) != 0)
        return;
    fcntl(pair[0], F_SETFD, FD_CLOEXEC);
    fcntl(pair[1], F_SETFD, FD_CLOEXEC);
    fcntl(pair[0], F_SETFL, O_NONBLOCK);
#ifdef SO_NOSIGPIPE
    setsockopt(pair[0], SOL_SOCKET, SO_NOSIGPIPE, &(int){1}, sizeof(int));
#endif
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, pair[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, pair[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    if (tool->file >= 0)
        posix_spawn_file_actions_adddup2(&actions, tool->file, 3);
    *run = (struct run){.socket = pair[0], .due = now_ms() + patience_ms};
    if (posix_spawn(&run->pid, tool->path, &actions, NULL, (char *const *)tool->argv, environ) == 0)
        run->tool = tool;
    else
        close(pair[0]);
    posix_spawn_file_actions_destroy(&actions);
    close(pair[1]);
}

static void feed(struct run *run)
{
    const struct buf *input = &run->tool->input;
    ssize_t sent = send(run->socket, input->data + run->sent, min_u64(input->len - run->sent, PIECE), MSG_NOSIGNAL);
    run->sent = sent >= 0 ? run->sent + (size_t)sent : errno == EAGAIN || errno == EINTR ? run->sent : input->len;
    if (run->sent == input->len)
        shutdown(run->socket, SHUT_WR);
}

/* Its status is not asked, since a backend that waits for any child may have taken that. */
static void advance(struct run *run, short events)
{
    struct tool *tool = run->tool;
    if (events & POLLOUT)
        feed(run);
    ssize_t got = recv(run->socket, buf_extend(&tool->output, PIECE), PIECE, 0);
    tool->output.len -= PIECE - (got > 0 ? (size_t)got : 0);
    if (got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR))) {
        if (!(tool->is_cut_short = now_ms() >= run->due || tool->output.len > OUTPUT_MAX))
            return;
    }
    close(run->socket);
    if (waitpid(run->pid, NULL, WNOHANG) == 0) {
        kill(run->pid, SIGKILL);
        waitpid(run->pid, NULL, 0);
    }
    run->tool = NULL;
}

void tools_run(struct tool *tools, size_t count, uint64_t patience_ms)
{
    struct run runs[AT_ONCE] = {0};
    for (size_t next = 0;;) {
        struct pollfd polls[AT_ONCE];
        uint64_t due = UINT64_MAX;
        for (size_t i = 0; i < AT_ONCE; i++) {
            struct run *run = &runs[i];
            while (!run->tool && next < count)
                start(run, &tools[next++], patience_ms);
            bool has_input = run->tool && run->sent < run->tool->input.len;
            polls[i] = (struct pollfd){run->tool ? run->socket : -1, has_input ? POLLIN | POLLOUT : POLLIN, 0};
            due = run->tool ? min_u64(due, run->due) : due;
        }
        if (due == UINT64_MAX)
            return;
        poll(polls, AT_ONCE, (int)(due - min_u64(due, now_ms())));
        for (size_t i = 0; i < AT_ONCE; i++)
            if (runs[i].tool)
                advance(&runs[i], polls[i].revents);
    }
}

void tool_free(struct tool *tool)
{
    buf_free(&tool->input);
    buf_free(&tool->output);
}
