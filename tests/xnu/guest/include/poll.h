#ifndef _POLL_H_
#define _POLL_H_

#include <sys/types.h>

__BEGIN_DECLS
#define POLLIN 1
#define POLLOUT 4
#define POLLERR 8
#define POLLHUP 0x10
#define POLLNVAL 0x20

struct pollfd {
    int fd;
    short events, revents;
};

int poll(struct pollfd *entries, unsigned count, int milliseconds);
__END_DECLS

#endif
