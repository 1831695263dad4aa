/* replaced_library FIRST SECOND: uses the first library's thread-local variable, closes it, and opens the second. */
#include <dlfcn.h>

#include "program.h"

KEEP void ready(void)
{
    USE(0);
}

static int use(void *library)
{
    return ((int (*)(void))dlsym(library, "get"))();
}

int main(int argc, char **argv)
{
    USE(argc);
    void *first = dlopen(argv[1], RTLD_NOW);
    use(first);
    dlclose(first);
    void *second = dlopen(argv[2], RTLD_NOW);
    ready();
    use(second);
    ready();
    return 0;
}
