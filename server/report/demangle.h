/* C++ names for display, by the system's own C++ library where it has one. */
#pragma once

/* A string to free, or NULL if the name is not mangled or cannot be demangled. */
char *demangle(const char *name);

/* The same for the name in a std::type_info. */
char *demangle_type(const char *name);
