/* Code signing status. No SDK has this header. */
#ifndef XNU_SYS_CODESIGN_H
#define XNU_SYS_CODESIGN_H

#include <stddef.h>
#include <sys/types.h>

#define CS_OPS_STATUS 0
#define CS_OPS_ENTITLEMENTS_BLOB 7

#define CS_VALID 0x1
#define CS_ADHOC 0x2
#define CS_GET_TASK_ALLOW 0x4
#define CS_HARD 0x100
#define CS_KILL 0x200
#define CS_RESTRICT 0x800
#define CS_RUNTIME 0x10000
#define CS_PLATFORM_BINARY 0x4000000
#define CS_DEBUGGED 0x10000000
#define CS_SIGNED 0x20000000

int csops(pid_t pid, unsigned int operation, void *buffer, size_t size);

#endif
