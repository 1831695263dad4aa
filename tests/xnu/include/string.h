/* The host's header, with strerror knowing the errors that only Darwin has. */
#pragma GCC system_header
#include_next <string.h>

#ifndef XNU_STRING_H
#define XNU_STRING_H

#define strerror(...) xnu_strerror(__VA_ARGS__)
char *strerror(int error);

#endif
