/* Start and exit, children, libraries, time, and the wrappers of other system calls. */
#include "internal.h"

#include "../dyld_interface.h"

#include <assert.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/time.h>
#include <sys/wait.h>

/* A system call's two results. The first is -1 on failure. */
#ifdef __LP64__
typedef __int128 pair;
#else
typedef long long pair;
#endif
#define SECOND_OF(results) ((int)((results) >> 8 * sizeof(long)))

pair __fork(void);
pair __pipe(void);
int __open(const char *path, int flags, int mode);
int __fcntl(int fd, int command, int argument);
int __ioctl(int fd);
int __wait4(pid_t pid, int *status, int options, void *usage);
int __getcwd(char *buffer, size_t size);
int __gettimeofday(struct timeval *time, void *zone, uint64_t *nanoseconds);
int __semwait_signal(int condition, int mutex, int has_timeout, int relative, long seconds, long nanoseconds);

char **environ;
uintptr_t __stack_chk_guard = 0x5a00c0de;

static const struct dyld_interface *dyld;
static struct {
    void (*function)(void *);
    void *argument;
} exit_handlers[64];
static unsigned exit_handler_count;

void __libSystem_initializer(char **envp, const struct dyld_interface *interface)
{
    environ = envp;
    dyld = interface;
    threads_start();
}

int *__error(void)
{
    return &pthread_self()->error;
}

HIDDEN long cerror(int error)
{
    errno = error;
    return -1;
}

int __cxa_atexit(void (*function)(void *), void *argument, void *image)
{
    (void)image;
    if (exit_handler_count == sizeof exit_handlers / sizeof *exit_handlers)
        return -1;
    exit_handlers[exit_handler_count].function = function;
    exit_handlers[exit_handler_count++].argument = argument;
    return 0;
}

int atexit(void (*function)(void))
{
    return __cxa_atexit((void *)function, NULL, NULL);
}

void exit(int status)
{
    while (exit_handler_count) {
        exit_handler_count--;
        exit_handlers[exit_handler_count].function(exit_handlers[exit_handler_count].argument);
    }
    fflush(NULL);
    _exit(status);
}

void _Exit(int status)
{
    _exit(status);
}

void __assert_rtn(const char *function, const char *file, int line, const char *text)
{
    dprintf(2, "Assertion failed: (%s), function %s, file %s, line %d.\n", text, function, file, line);
    abort();
}

void __stack_chk_fail(void)
{
    abort();
}

void __missing_symbol(void)
{
    dprintf(2, "dyld: called a function that the stand-in libSystem lacks\n");
    abort();
}

char *getenv(const char *name)
{
    size_t length = strlen(name);
    for (char **entry = environ; *entry; entry++)
        if (!strncmp(*entry, name, length) && (*entry)[length] == '=')
            return *entry + length + 1;
    return NULL;
}

pid_t fork(void)
{
    pthread_mutex_lock(&heap_lock);
    pair results = __fork();
    pthread_mutex_unlock(&heap_lock);
    if ((int)results < 0 || !SECOND_OF(results))
        return (int)results;
    pthread_self()->id = __thread_selfid();
    return 0;
}

/* As since macOS 12. */
pid_t vfork(void)
{
    return fork();
}

int execv(const char *path, char *const argv[])
{
    return execve(path, argv, environ);
}

int execl(const char *path, const char *first, ...)
{
    char *argv[64] = {(char *)first};
    va_list arguments;
    va_start(arguments, first);
    for (size_t i = 1; i < 63 && argv[i - 1]; i++)
        argv[i] = va_arg(arguments, char *);
    va_end(arguments);
    return execv(path, argv);
}

pid_t waitpid(pid_t pid, int *status, int options)
{
    return __wait4(pid, status, options, NULL);
}

pid_t wait(int *status)
{
    return waitpid(-1, status, 0);
}

/* An initialiser may itself call dlopen, so the lock is recursive. */
static pthread_mutex_t dyld_lock;
static pthread_t dyld_owner;
static unsigned dyld_depth;

static void lock_dyld(void)
{
    if (dyld_owner != pthread_self())
        pthread_mutex_lock(&dyld_lock);
    dyld_owner = pthread_self();
    dyld_depth++;
}

static void unlock_dyld(void)
{
    if (--dyld_depth)
        return;
    dyld_owner = NULL;
    pthread_mutex_unlock(&dyld_lock);
}

void *dlopen(const char *path, int mode)
{
    (void)mode;
    lock_dyld();
    void *handle = path ? dyld->open(path) : RTLD_DEFAULT;
    unlock_dyld();
    return handle;
}

void *dlsym(void *handle, const char *name)
{
    return dyld->symbol(handle == RTLD_DEFAULT ? NULL : handle, name);
}

int dlclose(void *handle)
{
    lock_dyld();
    dyld->close(handle);
    unlock_dyld();
    return 0;
}

char *dlerror(void)
{
    static char text[512];
    return dyld->error(text, sizeof text) ? text : NULL;
}

int open(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    int mode = flags & O_CREAT ? va_arg(arguments, int) : 0;
    va_end(arguments);
    return __open(path, flags, mode);
}

int fcntl(int fd, int command, ...)
{
    va_list arguments;
    va_start(arguments, command);
    int argument = va_arg(arguments, int);
    va_end(arguments);
    return __fcntl(fd, command, argument);
}

int pipe(int fds[2])
{
    pair results = __pipe();
    fds[0] = (int)results;
    fds[1] = SECOND_OF(results);
    return fds[0] < 0 ? -1 : 0;
}

int isatty(int fd)
{
    return !__ioctl(fd);
}

char *getcwd(char *buffer, size_t size)
{
    char own[1024];
    if (buffer)
        return __getcwd(buffer, size) ? NULL : buffer;
    return __getcwd(own, sizeof own) ? NULL : strdup(own);
}

int getpagesize(void)
{
#ifdef __arm64__
    return 0x4000;
#else
    return 0x1000;
#endif
}

long sysconf(int name)
{
    return name == _SC_PAGESIZE ? getpagesize() : name == _SC_NPROCESSORS_ONLN ? 8 : cerror(EINVAL);
}

int gettimeofday(struct timeval *time, void *zone)
{
    return __gettimeofday(time, zone, NULL);
}

int clock_gettime(clockid_t clock, struct timespec *time)
{
    struct timeval wall;
    uint64_t steady;
    __gettimeofday(&wall, NULL, &steady);
    if (clock == CLOCK_REALTIME)
        *time = (struct timespec){wall.tv_sec, wall.tv_usec * 1000L};
    else
        *time = (struct timespec){(time_t)(steady / 1000000000), (long)(steady % 1000000000)};
    return 0;
}

time_t time(time_t *result)
{
    struct timeval wall;
    gettimeofday(&wall, NULL);
    return result ? *result = wall.tv_sec : wall.tv_sec;
}

int nanosleep(const struct timespec *span, struct timespec *left)
{
    uint64_t begin = 0, end;
    if (left)
        __gettimeofday(NULL, NULL, &begin);
    __semwait_signal(0, 0, 1, 1, span->tv_sec, span->tv_nsec);
    if (errno == ETIMEDOUT)
        return 0;
    if (left) {
        __gettimeofday(NULL, NULL, &end);
        uint64_t whole = (uint64_t)span->tv_sec * 1000000000 + (uint64_t)span->tv_nsec,
                 rest = whole - MIN(whole, end - begin);
        *left = (struct timespec){(time_t)(rest / 1000000000), (long)(rest % 1000000000)};
    }
    return -1;
}

int usleep(useconds_t microseconds)
{
    return nanosleep(&(struct timespec){microseconds / 1000000, microseconds % 1000000 * 1000}, NULL);
}

unsigned sleep(unsigned seconds)
{
    struct timespec left;
    return nanosleep(&(struct timespec){seconds, 0}, &left) ? (unsigned)left.tv_sec + (left.tv_nsec > 0) : 0;
}

unsigned alarm(unsigned seconds)
{
    struct itimerval old;
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_sec = seconds}, &old);
    return (unsigned)old.it_value.tv_sec + (old.it_value.tv_usec > 0);
}
