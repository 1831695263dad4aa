#include "transport/listener.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/log.h"

struct listener {
    struct listening_socket {
        uv_poll_t poll;
        int fd;
        struct ip ip;
        uint16_t port; /* 0 for a Unix socket */
    } sockets[LISTENERS_MAX];
    size_t count, open_handles;
    bool paused;
    const char *made_path;
    void (*on_connection)(void *context, int fd);
    void *context;
};

static void on_readable(uv_poll_t *poll, int status UNUSED, int events UNUSED)
{
    struct listener *listener = poll->data;
    int fd = accept(((struct listening_socket *)poll)->fd, NULL, NULL);
    if (fd >= 0 || errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM)
        listener->on_connection(listener->context, fd);
}

struct listener *listener_open(uv_loop_t *loop, const struct sockets *sockets, const struct address *address,
                               void (*on_connection)(void *context, int fd), void *context, struct error *err)
{
    struct listener *listener = xcalloc(1, sizeof *listener);
    listener->paused = true;
    listener->made_path = address->kind == ADDRESS_UNIX ? address->name : NULL;
    listener->on_connection = on_connection;
    listener->context = context;
    for (size_t i = 0; i < sockets->listener_count; i++) {
        struct listening_socket *socket = &listener->sockets[i];
        socket->fd = sockets->listeners[i];
        errno = 0;
        int status = socket_own_ip(socket->fd, &socket->ip, &socket->port) ? 0 : uv_translate_sys_error(errno);
        status = status ? status : uv_poll_init(loop, &socket->poll, socket->fd);
        if (status != 0) {
            listener_close(listener);
            error_set(err, ERROR_SYSTEM, "cannot wait for connections: %s", uv_strerror(status));
            return NULL;
        }
        socket->poll.data = listener;
        listener->open_handles = ++listener->count;
    }
    return listener;
}

void listener_pause(struct listener *listener, bool paused)
{
    if (listener->paused == paused)
        return;
    listener->paused = paused;
    for (size_t i = 0; i < listener->count; i++)
        uv_poll_start(&listener->sockets[i].poll, paused ? 0 : UV_READABLE, on_readable);
}

uint16_t listener_port(const struct listener *listener)
{
    return listener->sockets[0].port;
}

bool listener_is_exposed(const struct listener *listener)
{
    for (size_t i = 0; i < listener->count; i++) {
        if (listener->sockets[i].port && !ip_is_loopback(&listener->sockets[i].ip))
            return true;
    }
    return false;
}

static void describe_unix(int fd, bool has_token, struct buf *line)
{
    struct sockaddr_un address = {0};
    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address - 1});
    const char *path = address.sun_path;
    buf_printf(line, "Listening on port 0 (unix:%s); ", path);
    if (has_token)
        buf_put_text(line, "forward a port to it and connect through rspd-link with the token");
    else
        buf_printf(line, "gdb: target remote %s; lldb: process connect unix-connect://%s", path, path);
}

static void describe_tcp(const struct listener *listener, bool has_token, struct buf *line)
{
    char text[ENDPOINT_TEXT_MAX];
    const struct ip *ip = &listener->sockets[0].ip;
    uint16_t port = listener_port(listener);
    buf_printf(line, "Listening on port %u (", port);
    for (size_t i = 0; i < listener->count; i++) {
        endpoint_text(&listener->sockets[i].ip, listener->sockets[i].port, text);
        buf_printf(line, "%s%s", i ? " and " : "", text);
    }
    if (ip_is_wildcard(ip))
        snprintf(text, sizeof text, "HOST:%u", port);
    else
        endpoint_text(ip, port, text);
    if (has_token)
        buf_printf(line, "); gdb: target remote | rspd-link [--tcp HOST] --token-file FILE %u", port);
    else
        buf_printf(line, "); gdb: target remote %s; lldb: gdb-remote %s", text, text);
}

void listener_announce(const struct listener *listener, bool has_token)
{
    struct buf line = {0};
    if (listener_port(listener))
        describe_tcp(listener, has_token, &line);
    else
        describe_unix(listener->sockets[0].fd, has_token, &line);
    log_plain(buf_text(&line));
    buf_free(&line);
}

static void on_closed(uv_handle_t *handle)
{
    struct listener *listener = handle->data;
    if (!--listener->open_handles)
        free(listener);
}

void listener_close(struct listener *listener)
{
    if (listener->made_path)
        unlink(listener->made_path);
    for (size_t i = 0; i < listener->count; i++) {
        uv_close((uv_handle_t *)&listener->sockets[i].poll, on_closed);
        close(listener->sockets[i].fd);
    }
    if (!listener->count)
        free(listener);
}
