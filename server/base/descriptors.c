#include "base/descriptors.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

union rights {
    struct cmsghdr header;
    uint8_t space[64];
};

ssize_t descriptors_send(int socket, const void *bytes, size_t len, const int *fds, size_t count)
{
    union rights rights = {.space = {0}};
    struct iovec whole = {(void *)bytes, len};
    struct msghdr message = {.msg_iov = &whole, .msg_iovlen = 1};
    if (count) {
        rights.header.cmsg_len = CMSG_LEN(count * sizeof *fds);
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&rights.header), fds, count * sizeof *fds);
        message.msg_control = &rights;
        message.msg_controllen = CMSG_SPACE(count * sizeof *fds);
    }
    return sendmsg(socket, &message, 0);
}

ssize_t descriptors_receive(int socket, void *bytes, size_t len, int *fds, size_t count)
{
    union rights rights = {.space = {0}};
    struct iovec whole = {bytes, len};
    struct msghdr message = {
        .msg_iov = &whole, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = CMSG_SPACE(count * sizeof *fds)};
    ssize_t got = recvmsg(socket, &message, 0);
    if (got > 0 && CMSG_FIRSTHDR(&message) && rights.header.cmsg_len == CMSG_LEN(count * sizeof *fds)) {
        memcpy(fds, CMSG_DATA(&rights.header), count * sizeof *fds);
        for (size_t i = 0; i < count; i++)
            fcntl(fds[i], F_SETFD, FD_CLOEXEC);
    }
    return got;
}
