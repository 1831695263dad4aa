/* Names for display, by the libraries and tools that the system has. */
#pragma once

#include "base/util.h"

enum {
    NAME_KEPT_MAX = 4096, /* bytes, after which a name is cut */
};

/* Whether it looks like a name of C++, Rust or Swift. */
bool name_is_mangled(const char *name);

/* Gives each of `readable` a string to free, or NULL where the name is not mangled or nothing here can read it. */
void demangle_all(const char *const *names, size_t count, char **readable);

/* The same for the name in a std::type_info. */
char *demangle_type(const char *name);
