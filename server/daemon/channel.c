#include "daemon/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/descriptors.h"

struct channel {
    uv_poll_t poll;
    int fd;
    void (*on_message)(void *context, const struct message *message, int fd);
    void *context;

    struct message message;
    size_t received;
    int passed_fd;

    /* XNU's garbage collector takes a socket that only a message refers to for dead, and shuts it down. So ours stays
     * open until its receipt. */
    VEC(int) in_flight;
};

static void on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

static void close_oldest_in_flight(struct channel *channel)
{
    close(channel->in_flight.items[0]);
    VEC_REMOVE(&channel->in_flight, 0);
}

static void take_message(struct channel *channel, int fd)
{
    if (fd >= 0)
        channel_send(channel, &(struct message){.kind = MESSAGE_RECEIPT}, -1);
    if (channel->message.kind == MESSAGE_RECEIPT && channel->in_flight.count)
        close_oldest_in_flight(channel);
    else if (channel->on_message)
        channel->on_message(channel->context, &channel->message, fd);
    else if (fd >= 0)
        close(fd);
}

static void on_readable(uv_poll_t *poll, int status UNUSED, int events UNUSED)
{
    struct channel *channel = poll->data;
    ssize_t got = descriptors_receive(channel->fd, (uint8_t *)&channel->message + channel->received,
                                      sizeof channel->message - channel->received, &channel->passed_fd, 1);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    channel->received = got > 0 ? (channel->received + (size_t)got) % sizeof channel->message : 0;
    while (got <= 0 && channel->in_flight.count)
        close_oldest_in_flight(channel);
    if (got <= 0 && channel->on_message) {
        channel->on_message(channel->context, NULL, -1);
    } else if (got > 0 && !channel->received) {
        int fd = channel->passed_fd;
        channel->passed_fd = -1;
        take_message(channel, fd);
    }
    if (!channel->on_message)
        channel_close(channel);
}

struct channel *channel_open(uv_loop_t *loop, int fd,
                             void (*on_message)(void *context, const struct message *message, int fd), void *context)
{
    struct channel *channel = xcalloc(1, sizeof *channel);
    *channel = (struct channel){.fd = fd, .on_message = on_message, .context = context, .passed_fd = -1};
    int room = 16 * sizeof(struct message);
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
    setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &room, sizeof room);
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    if (uv_poll_init(loop, &channel->poll, fd) != 0) {
        close(fd);
        free(channel);
        return NULL;
    }
    channel->poll.data = channel;
    uv_poll_start(&channel->poll, UV_READABLE, on_readable);
    return channel;
}

void channel_send(struct channel *channel, const struct message *message, int fd)
{
    if (descriptors_send(channel->fd, message, sizeof *message, &fd, fd >= 0) != sizeof *message)
        shutdown(channel->fd, SHUT_RDWR);
    if (fd >= 0)
        VEC_PUSH(&channel->in_flight, fd);
}

void channel_close(struct channel *channel)
{
    channel->on_message = NULL;
    if (channel->in_flight.count || uv_is_closing((uv_handle_t *)&channel->poll))
        return;
    VEC_FREE(&channel->in_flight);
    uv_close((uv_handle_t *)&channel->poll, on_closed);
    close(channel->fd);
    if (channel->passed_fd >= 0)
        close(channel->passed_fd);
}
