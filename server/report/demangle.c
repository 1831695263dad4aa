#include "report/demangle.h"

#include <dlfcn.h>
#include <string.h>

#include "base/util.h"

enum {
    NAME_MAX_LENGTH = 1024, /* demanglers recurse */
    EXPANSION_MAX = 8 << 20,
    SUBSTITUTIONS_MAX = 1024,
};

/* Loaded on first use, so that rspd neither needs a C++ library nor pays for one. */
static void *find_demangler(void)
{
    static const char *const libraries[] = {"/usr/lib/libc++abi.dylib", "libstdc++.so.6", "libc++abi.so.1"};
    static void *demangler;
    static bool has_looked;
    for (size_t i = 0; !has_looked && !demangler && i < COUNT(libraries); i++) {
        void *library = dlopen(libraries[i], RTLD_LAZY | RTLD_LOCAL);
        demangler = library ? dlsym(library, "__cxa_demangle") : NULL;
    }
    has_looked = true;
    return demangler;
}

/* The number of a back reference such as S_, S3_ or T0_, or -1. */
static int reference_at(const char *text)
{
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";
    size_t length = *text == 'S' || *text == 'T' ? strspn(text + 1, digits) : SIZE_MAX;
    if (length == SIZE_MAX || text[1 + length] != '_')
        return -1;
    uint64_t number = 0;
    for (size_t i = 1; i <= length; i++)
        number = min_u64(number * 36 + (uint64_t)(strchr(digits, text[i]) - digits), SUBSTITUTIONS_MAX - 2);
    return (int)number + (length > 0);
}

/* A name is untrusted, and back references let a short one expand to terabytes. What a substitution stands for is no
 * longer than all the text before the first use of it, or of a later one. Template parameters likewise, in each scope;
 * and a pack expansion may repeat anything. */
static bool expands_modestly(const char *name)
{
    uint64_t total = 0, parameter = 0, bounds[SUBSTITUTIONS_MAX];
    int bounded = 0;
    for (const char *next = name; *next && total <= EXPANSION_MAX; next++) {
        int number = reference_at(next);
        total += 1 + (next[0] == 'D' && next[1] == 'p' ? total : 0);
        if (next[0] == 'Z' || next[0] == 'I')
            parameter = 0;
        if (number >= 0 && *next == 'T') {
            parameter = parameter ? parameter : total;
            total += parameter;
        } else if (number >= 0) {
            while (bounded <= number)
                bounds[bounded++] = total;
            total += bounds[number];
        }
    }
    return total <= EXPANSION_MAX;
}

char *demangle_type(const char *name)
{
    if (strnlen(name, NAME_MAX_LENGTH) == NAME_MAX_LENGTH || !expands_modestly(name))
        return NULL;
    char *(*demangler)(const char *name, char *out, size_t *size, int *status) = find_demangler();
    int status;
    return demangler ? demangler(name, NULL, NULL, &status) : NULL;
}

char *demangle(const char *name)
{
    return starts_with(name, "_Z") ? demangle_type(name) : NULL;
}
