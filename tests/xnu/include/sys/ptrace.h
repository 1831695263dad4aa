/* Darwin's ptrace. The iOS SDK hides this header. */
#ifndef XNU_SYS_PTRACE_H
#define XNU_SYS_PTRACE_H

#include <mach/mach.h>
#include <sys/types.h>

#define PT_TRACE_ME 0
#define PT_CONTINUE 7
#define PT_KILL 8
#define PT_STEP 9
#define PT_ATTACH 10
#define PT_DETACH 11
#define PT_SIGEXC 12
#define PT_THUPDATE 13
#define PT_ATTACHEXC 14
#define PT_DENY_ATTACH 31

int ptrace(int request, pid_t pid, char *address, int data);

#endif
