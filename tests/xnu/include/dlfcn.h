/* The host's header, with dlopen and dlsym finding the model's libraries and calls first. */
#pragma GCC system_header
#include_next <dlfcn.h>

#ifndef XNU_DLFCN_H
#define XNU_DLFCN_H

#define dlopen(...) xnu_dlopen(__VA_ARGS__)
void *dlopen(const char *path, int mode);
#define dlsym(...) xnu_dlsym(__VA_ARGS__)
void *dlsym(void *handle, const char *name);

#endif
