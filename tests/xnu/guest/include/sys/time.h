#ifndef _SYS_TIME_H_
#define _SYS_TIME_H_

#include <sys/types.h>
#include <time.h>

__BEGIN_DECLS
#define ITIMER_REAL 0

struct timeval {
    time_t tv_sec;
    suseconds_t tv_usec;
};

struct itimerval {
    struct timeval it_interval, it_value;
};

int gettimeofday(struct timeval *time, void *zone);
int setitimer(int which, const struct itimerval *timer, struct itimerval *old);
__END_DECLS

#endif
