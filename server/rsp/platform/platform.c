/* lldb's platform: further sessions, the shell, and programs that run without a debugger. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/json.h"
#include "rsp/platform/launch.h"
#include "rsp/platform/modules.h"
#include "transport/link_protocol.h"

extern char **environ;

enum {
    OUTPUT_MAX = PACKET_MAX / 2 - 256,
    READS_PER_POLL = 256,
};

/* No process serves the session until it connects, and to lldb a pid of 0 is none to kill if it fails to. */
static bool expect_session(struct client *client, struct cursor *args UNUSED, struct error *err)
{
    struct entrance entrance;
    if (!client->host.expect_session(client->host.context, launch_directory(client), &entrance, err))
        return false;
    buf_printf(&client->reply, "pid:0;port:%u;", entrance.port);
    put_hex_field(&client->reply, "socket_name", entrance.socket);
    return true;
}

static bool list_waiting_sessions(struct client *client, struct cursor *args UNUSED, struct error *err UNUSED)
{
    struct entrance entrance;
    struct buf list = {0};
    json_open_array(&list, NULL);
    if (client->host.find_waiting_session(client->host.context, &entrance)) {
        json_open_object(&list, NULL);
        json_put_number(&list, "port", entrance.port);
        json_put_string(&list, "socket_name", entrance.socket);
        json_close_object(&list);
    }
    json_close_array(&list);
    return reply_json(client, &list);
}

static bool kill_spawned(struct client *client, struct cursor *args, struct error *err)
{
    cursor_expect(args, ':');
    int pid = (int)min_u64(cursor_decimal(args), INT32_MAX);
    if (!cursor_finish(args, err))
        return false;
    return client->host.kill_spawned(client->host.context, pid)
               ? reply_ok(client)
               : fail(err, ERROR_NOT_FOUND, "process %d is not one that the platform has started", pid);
}

struct shell {
    struct client_host host;
    int pid; /* 0 while no command runs */
    int output_fd, status_fd;
    struct buf output;
    uint64_t deadline;
};

static void end_shell(void *state)
{
    struct shell *shell = state;
    if (shell->pid)
        shell->host.kill_spawned(shell->host.context, shell->pid);
    if (shell->output_fd) {
        close(shell->output_fd);
        close(shell->status_fd);
    }
    buf_free(&shell->output);
    *shell = (struct shell){0};
}

static struct shell *shell_of(struct client *client)
{
    static const struct attachment_kind kind = {sizeof(struct shell), end_shell};
    return attachments_get(&client->attachments, &kind);
}

static void collect_output(struct shell *shell)
{
    uint8_t bytes[4096];
    ssize_t got;
    for (int i = 0; i < READS_PER_POLL && (got = read(shell->output_fd, bytes, sizeof bytes)) > 0; i++)
        buf_put(&shell->output, bytes, min_u64((size_t)got, OUTPUT_MAX - shell->output.len));
}

static bool await_shell(struct client *client, bool gives_up, struct error *err UNUSED)
{
    struct shell *shell = shell_of(client);
    char status[8] = "";
    ssize_t got = read(shell->status_fd, status, sizeof status - 1);
    collect_output(shell);
    if (got < 0 && !gives_up && now_ms() < shell->deadline)
        return client_wait(client, await_shell);
    if (shell->output.len == OUTPUT_MAX)
        buf_put_text(&shell->output, "\nrspd: the output is cut short here: send it to a file\n");
    if (got < 0)
        buf_put_text(&shell->output,
                     "rspd: the command was killed, since its time was up or the debugger stopped waiting\n");
    else
        shell->pid = 0; /* what it has left in the background runs on */
    buf_printf(&client->reply, "F,%08lx,%08x,", got > 0 ? strtoul(status, NULL, 10) : 128 + SIGNAL_KILL,
               got > 0 ? 0 : SIGNAL_KILL);
    buf_put_escaped(&client->reply, shell->output.data, shell->output.len);
    end_shell(shell);
    return true;
}

static bool open_pipe(int ends[2], struct error *err)
{
    if (pipe(ends) != 0)
        return fail_errno(err, "cannot make a pipe");
    fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    return true;
}

/* A backend may reap any child of ours, so an outer shell sends the status, on the pipe that it has for input. */
static bool start_shell(struct shell *shell, char *command, const char *directory, struct error *err)
{
    int output[2], status[2];
    if (!open_pipe(output, err))
        return false;
    bool ok = open_pipe(status, err);
    if (ok) {
        char *argv[] = {"sh", "-c", "sh -c \"$0\" </dev/null; echo $? >&0", command, NULL};
        struct launch launch = {argv, environ, directory, .stdio = {status[1], output[1], output[1]}};
        ok = shell->host.spawn(shell->host.context, &launch, -1, &shell->pid, err);
        shell->output_fd = output[0];
        shell->status_fd = status[0];
        close(status[1]);
    } else {
        close(output[0]);
    }
    close(output[1]);
    return ok;
}

static bool run_shell(struct client *client, struct cursor *args, struct error *err)
{
    struct shell *shell = shell_of(client);
    cursor_expect(args, ':');
    char *command = cursor_hex_string(args);
    cursor_expect(args, ',');
    uint64_t seconds = min_u64(cursor_hex(args), UINT32_MAX);
    cursor_accept(args, ',');
    char *directory = cursor_hex_string(args);
    *shell = (struct shell){client->host, .deadline = seconds ? now_ms() + seconds * 1000 : UINT64_MAX};
    bool ok = cursor_finish(args, err) &&
              (client->control->policy.non_stop || !control_is_running(client->control) ||
               fail(err, ERROR_BUSY, "stop the program first")) &&
              start_shell(shell, command, directory[0] ? directory : launch_directory(client), err);
    free(command);
    free(directory);
    if (!ok)
        end_shell(shell);
    return ok && client_wait(client, await_shell);
}

const struct packet platform_packets[] = {
    {"qLaunchGDBServer", NEEDS_NOTHING, expect_session},
    {"qQueryGDBServer", NEEDS_NOTHING, list_waiting_sessions},
    {"qKillSpawnedProcess", NEEDS_NOTHING, kill_spawned},
    {"qPlatform_shell", NEEDS_NOTHING, run_shell},
    {0},
};

static bool name_spawned(struct client *client, struct cursor *args UNUSED, struct error *err UNUSED)
{
    buf_printf(&client->reply, "QC%x", (unsigned)launch_last_spawned(client));
    return true;
}

/* lldb believes `qC` for its first launch alone, and would give every later one that pid. */
static bool describe_spawned(struct client *client, struct cursor *args UNUSED, struct error *err)
{
    int pid = launch_last_spawned(client);
    if (!pid)
        return fail(err, ERROR_NOT_FOUND, "the platform has started no process");
    buf_printf(&client->reply, "pid:%x;", (unsigned)pid);
    return true;
}

const struct packet platform_only_packets[] = {
    {"qProcessInfo", NEEDS_NOTHING, describe_spawned},
    {"qC", NEEDS_NOTHING, name_spawned},
    {"qModuleInfo", NEEDS_NOTHING, modules_describe_one},
    {0},
};
