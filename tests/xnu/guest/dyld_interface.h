/* What dyld hands to libSystem before any other initialiser runs. */
#ifndef XNU_DYLD_INTERFACE_H
#define XNU_DYLD_INTERFACE_H

#include <stddef.h>

struct dyld_interface {
    void *(*open)(const char *path);
    void *(*symbol)(void *header, const char *name);
    void (*close)(void *header);
    size_t (*error)(char *buffer, size_t size);
};

void __libSystem_initializer(char **envp, const struct dyld_interface *interface);

#endif
