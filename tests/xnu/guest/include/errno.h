#ifndef _ERRNO_H_
#define _ERRNO_H_

#include <sys/types.h>

__BEGIN_DECLS
int *__error(void);
#define errno (*__error())

#define EPERM 1
#define ENOENT 2
#define ESRCH 3
#define EINTR 4
#define EIO 5
#define E2BIG 7
#define ENOEXEC 8
#define EBADF 9
#define ECHILD 10
#define EDEADLK 11
#define ENOMEM 12
#define EACCES 13
#define EFAULT 14
#define EBUSY 16
#define EEXIST 17
#define ENOTDIR 20
#define EISDIR 21
#define EINVAL 22
#define ENOTTY 25
#define EPIPE 32
#define ERANGE 34
#define EAGAIN 35
#define EWOULDBLOCK 35
#define ENOTSUP 45
#define ETIMEDOUT 60
#define ENOSYS 78
__END_DECLS

#endif
