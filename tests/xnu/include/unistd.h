/* The host's header, with the user id that the model's settings choose, and no fork. */
#pragma GCC system_header
#include_next <unistd.h>

#ifndef XNU_UNISTD_H
#define XNU_UNISTD_H

#define geteuid() xnu_geteuid()
unsigned xnu_geteuid(void);

#define fork() xnu_fork()
int xnu_fork(void);

#endif
