/* The host's header, with Darwin's way to learn a descriptor's path. */
#pragma GCC system_header
#include_next <fcntl.h>

#ifndef XNU_FCNTL_H
#define XNU_FCNTL_H

#define F_GETPATH 50

#define fcntl(...) xnu_fcntl(__VA_ARGS__)
int fcntl(int fd, int command, ...);

#endif
