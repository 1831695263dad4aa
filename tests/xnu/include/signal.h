/* The host's header, with kill sent to the model. It takes Darwin's numbers; the SIG macros remain the host's. */
#pragma GCC system_header
#include_next <signal.h>

#ifndef XNU_SIGNAL_H
#define XNU_SIGNAL_H

#define kill(...) xnu_kill(__VA_ARGS__)
int kill(int pid, int signal);
int __pthread_kill(unsigned name, int signal);

#endif
