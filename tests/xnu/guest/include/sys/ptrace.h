#ifndef _SYS_PTRACE_H_
#define _SYS_PTRACE_H_

#include <sys/types.h>

__BEGIN_DECLS
#define PT_DENY_ATTACH 31

int ptrace(int request, pid_t pid, char *address, int data);
__END_DECLS

#endif
