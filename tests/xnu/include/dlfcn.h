/* The host's header, with dlsym finding the model's calls before glibc's. */
#pragma GCC system_header
#include_next <dlfcn.h>

#ifndef XNU_DLFCN_H
#define XNU_DLFCN_H

#define dlsym(...) xnu_dlsym(__VA_ARGS__)
void *dlsym(void *handle, const char *name);

#endif
