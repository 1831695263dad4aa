/* Words for a kernel or message result. */
#ifndef XNU_MACH_MACH_ERROR_H
#define XNU_MACH_MACH_ERROR_H

#include <mach/mach_types.h>

char *mach_error_string(mach_error_t error);

#endif
