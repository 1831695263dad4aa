/* reloader LIBRARY: prints `ready`, then loads and unloads the library over and over. Exits with 0 when its input ends.
 */
#include "program.h"

#include <dlfcn.h>

static void *await_end(void *unused)
{
    char line[8];
    while (read_line(line, sizeof line))
        continue;
    _exit(0);
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t reader;
    pthread_create(&reader, NULL, await_end, NULL);
    SAY("ready\n");
    for (void *library; (library = dlopen(argv[argc - 1], RTLD_NOW));)
        dlclose(library);
    return 1;
}
