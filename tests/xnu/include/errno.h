/* The host's header and the errors that only Darwin has. Modelled calls set errno by name. */
#pragma GCC system_header
#include_next <errno.h>

#ifndef XNU_ERRNO_H
#define XNU_ERRNO_H

#define EBADEXEC 85
#define EBADARCH 86
#define EBADMACHO 88

#endif
