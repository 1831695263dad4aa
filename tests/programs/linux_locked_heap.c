/* Preloaded into a process, which SIGURG then aborts as if inside the allocator: whatever needs its lock never returns.
 */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): glibc's names
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void __libc_free(void *block);
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static volatile sig_atomic_t is_locked;

static void take_lock(void)
{
    while (is_locked)
        pause();
}

void *malloc(size_t size)
{
    take_lock();
    return __libc_malloc(size);
}

void *calloc(size_t nmemb, size_t size)
{
    take_lock();
    return __libc_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
    take_lock();
    return __libc_realloc(ptr, size);
}

void free(void *ptr)
{
    if (ptr)
        take_lock();
    __libc_free(ptr);
}

static void crash(int number)
{
    is_locked = number;
    abort();
}

__attribute__((constructor)) static void prepare(void)
{
    signal(SIGURG, crash);
}
