/* loader LIBRARY: loads it, and exits with plugin_entry(10). */
#include "program.h"

#include <dlfcn.h>

KEEP void loaded(int (*entry)(int))
{
    USE(entry);
}

int main(int argc, char **argv)
{
    void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW) : NULL;
    if (!library)
        return 1;
    int (*entry)(int) = (int (*)(int))dlsym(library, "plugin_entry");
    loaded(entry);
    int status = entry(10);
    USE(status);
    return status;
}
