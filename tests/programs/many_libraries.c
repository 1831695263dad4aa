/* many_libraries LIBRARY...: loads them all, then has the last one call back. Exits with status 7. */
#include "program.h"

#include <dlfcn.h>

KEEP void all_loaded(void)
{
    USE(0);
}

KEEP int called_back(int n)
{
    return n + 1;
}

int main(int argc, char **argv)
{
    void *library = NULL;
    for (int i = 1; i < argc; i++) {
        library = dlopen(argv[i], RTLD_NOW);
        if (!library)
            return 1;
    }
    int (*relay)(int (*)(int)) = (int (*)(int (*)(int)))dlsym(library, "relay");
    all_loaded();
    int status = relay(called_back);
    USE(status);
    return status;
}
