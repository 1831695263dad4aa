/* oddities WHAT [LIBRARY]: does one of the things that programs do to upset a debugger. */
#include "program.h"

#include <dlfcn.h>

static volatile int traps;

KEEP void reached(void)
{
    USE(traps);
}

static void count_trap(int number)
{
    USE(number);
    traps++;
}

static void *outlive_main(void *main_thread)
{
    pthread_join(*(pthread_t *)main_thread, NULL);
    reached();
    exit(6);
}

static void *exit_at_once(void *unused)
{
    USE(unused);
    _exit(6);
}

static void *call_forever(void *unused)
{
    for (;;)
        reached();
    return unused;
}

static int reload(const char *path)
{
    int total = 0;
    for (int i = 0; i < 3; i++) {
        void *library = dlopen(path, RTLD_NOW);
        total += ((int (*)(int))dlsym(library, "plugin_entry"))(i);
        dlclose(library);
    }
    return total;
}

int main(int argc, char **argv)
{
    static pthread_t self;
    pthread_t other;
    const char *what = argc > 1 ? argv[1] : "";
    if (strcmp(what, "main-leaves") == 0) {
        self = pthread_self();
        pthread_create(&other, NULL, outlive_main, &self);
        pthread_exit(NULL);
    } else if (strcmp(what, "exit-among-hits") == 0) {
        for (int i = 0; i < 3; i++)
            pthread_create(&other, NULL, call_forever, NULL);
        usleep(2000);
        pthread_create(&other, NULL, exit_at_once, NULL);
        call_forever(NULL);
    } else if (strcmp(what, "reload") == 0) {
        return reload(argv[2]);
    } else if (strcmp(what, "flood") == 0) {
        for (int i = 0; i < 20000; i++)
            printf("line %d of many\n", i);
    } else if (strcmp(what, "own-sigtrap") == 0) {
        signal(SIGTRAP, count_trap);
        raise(SIGTRAP);
        reached();
        return traps;
    } else if (strcmp(what, "stop-self") == 0) {
        raise(SIGSTOP);
        reached();
    } else if (strcmp(what, "kill-self") == 0) {
        kill(getpid(), SIGKILL);
    }
#ifdef __clang__
    if (strcmp(what, "debugtrap") == 0)
        __builtin_debugtrap();
#endif
    return 6;
}
