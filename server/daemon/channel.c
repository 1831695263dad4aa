#include "daemon/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

struct channel {
    uv_poll_t poll;
    int fd;
    void (*on_message)(void *context, const struct message *message, int fd);
    void *context;

    struct message message;
    size_t received;
    int passed_fd;
};

union one_descriptor {
    struct cmsghdr header;
    uint8_t space[64];
};

static void on_readable(uv_poll_t *poll, int status UNUSED, int events UNUSED)
{
    struct channel *channel = poll->data;
    union one_descriptor control;
    struct iovec rest = {(uint8_t *)&channel->message + channel->received, sizeof channel->message - channel->received};
    struct msghdr header = {
        .msg_iov = &rest, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    ssize_t got = recvmsg(channel->fd, &header, 0);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (got <= 0) {
        channel->on_message(channel->context, NULL, -1);
        return;
    }
    if (CMSG_FIRSTHDR(&header) && control.header.cmsg_len == CMSG_LEN(sizeof(int))) {
        memcpy(&channel->passed_fd, CMSG_DATA(&control.header), sizeof(int));
        fcntl(channel->passed_fd, F_SETFD, FD_CLOEXEC);
    }
    channel->received = (channel->received + (size_t)got) % sizeof channel->message;
    if (channel->received)
        return;
    int fd = channel->passed_fd;
    channel->passed_fd = -1;
    channel->on_message(channel->context, &channel->message, fd);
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
    union one_descriptor control = {.space = {0}};
    struct iovec whole = {(void *)message, sizeof *message};
    struct msghdr header = {.msg_iov = &whole, .msg_iovlen = 1};
    if (fd >= 0) {
        control.header =
            (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
        header.msg_control = &control;
        header.msg_controllen = CMSG_SPACE(sizeof fd);
    }
    if (sendmsg(channel->fd, &header, 0) != sizeof *message)
        shutdown(channel->fd, SHUT_RDWR);
    if (fd >= 0)
        close(fd);
}

static void on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

void channel_close(struct channel *channel)
{
    uv_close((uv_handle_t *)&channel->poll, on_closed);
    close(channel->fd);
    if (channel->passed_fd >= 0)
        close(channel->passed_fd);
}
