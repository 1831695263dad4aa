/* The caller's own executable. */
#ifndef XNU_MACH_O_DYLD_H
#define XNU_MACH_O_DYLD_H

#include <stdint.h>

int _NSGetExecutablePath(char *buffer, uint32_t *size);

#endif
