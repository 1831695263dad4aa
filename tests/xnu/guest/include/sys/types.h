/* The stand-in libSystem's headers. Constants are Darwin's; opaque types are its own. */
#ifndef _SYS_TYPES_H_
#define _SYS_TYPES_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define __BEGIN_DECLS extern "C" {
#define __END_DECLS }
#else
#define __BEGIN_DECLS
#define __END_DECLS
#endif
#define __dead __attribute__((noreturn))

typedef long ssize_t, off_t, time_t;
typedef int pid_t, suseconds_t;
typedef unsigned uid_t, useconds_t, sigset_t;
typedef unsigned short mode_t;
typedef struct pthread *pthread_t;

struct timespec {
    time_t tv_sec;
    long tv_nsec;
};

#endif
