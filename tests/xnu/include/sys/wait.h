/* The host's header, with waitpid sent to the model. Both systems encode a status alike. */
#pragma GCC system_header
#include_next <sys/wait.h>

#ifndef XNU_SYS_WAIT_H
#define XNU_SYS_WAIT_H

#define waitpid(...) xnu_waitpid(__VA_ARGS__)
int waitpid(int pid, int *status, int options);

#endif
