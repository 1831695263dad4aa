/* Preloaded into rspd, it stands in for a file system and a directory service that have stopped answering. */
#undef _FILE_OFFSET_BITS
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int pause(void);

static int hang(const char *call)
{
    fprintf(stderr, "hanging in %s\n", call);
    while (pause() < 0)
        continue;
    return -1;
}

static int on_path(const char *call, const char *path, long second, long third)
{
    int (*real)(const char *, long, long) = (int (*)(const char *, long, long))dlsym(RTLD_NEXT, call);
    return strstr(path, "/hung") ? hang(call) : real(path, second, third);
}

int open64(const char *path, long flags, long mode)
{
    return on_path(__func__, path, flags, mode);
}

int stat64(const char *path, long status)
{
    return on_path(__func__, path, status, 0);
}

int getpwuid_r(void)
{
    return hang(__func__);
}

int regcomp(void)
{
    return hang(__func__);
}
