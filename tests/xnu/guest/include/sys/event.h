/* A queue can watch descriptors for input, and gives one event at a time. */
#ifndef _SYS_EVENT_H_
#define _SYS_EVENT_H_

#include <stdint.h>
#include <time.h>

__BEGIN_DECLS
#define EVFILT_READ (-1)
#define EV_ADD 1
#define EV_DELETE 2

struct kevent {
    uintptr_t ident;
    int16_t filter;
    uint16_t flags;
    uint32_t fflags;
    intptr_t data;
    void *udata;
};

int kqueue(void);
/* `timeout` must be null. */
int kevent(int queue, const struct kevent *changes, int change_count, struct kevent *events, int event_count,
           const struct timespec *timeout);
__END_DECLS

#endif
