/* Paths of a process. The iOS SDK hides this header. */
#ifndef XNU_LIBPROC_H
#define XNU_LIBPROC_H

#include <stdint.h>

#define PROC_PIDPATHINFO_MAXSIZE 4096

int proc_pidpath(int pid, void *buffer, uint32_t size);
int proc_regionfilename(int pid, uint64_t address, void *buffer, uint32_t size);

#endif
