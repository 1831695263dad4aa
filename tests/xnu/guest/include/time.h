#ifndef _TIME_H_
#define _TIME_H_

#include <sys/types.h>

__BEGIN_DECLS
typedef enum {
    CLOCK_REALTIME = 0,
    CLOCK_MONOTONIC = 6
} clockid_t;

int clock_gettime(clockid_t clock, struct timespec *time);
int nanosleep(const struct timespec *span, struct timespec *left);
time_t time(time_t *result);
__END_DECLS

#endif
