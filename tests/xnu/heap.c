/* Measures rspd's own heap, which Unicorn's would otherwise drown. The linker sends here the calls of rspd's objects
 * only; the model allocates by reallocarray, which is left alone, and blocks from elsewhere are ignored. */
#include <malloc.h>
#include <pthread.h>
#include <search.h>
#include <stdint.h>
#include <string.h>

extern uint64_t xnu_peak_heap;

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
char *__real_strdup(const char *text);
char *__real_strndup(const char *text, size_t limit);
void __real_free(void *block);

static void *blocks;
static uint64_t live;
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static int compare(const void *first, const void *second)
{
    return ((uintptr_t)first > (uintptr_t)second) - ((uintptr_t)first < (uintptr_t)second);
}

static void *remember(void *block)
{
    pthread_mutex_lock(&lock);
    if (block && tsearch(block, &blocks, compare))
        live += malloc_usable_size(block);
    if (live > xnu_peak_heap)
        xnu_peak_heap = live;
    pthread_mutex_unlock(&lock);
    return block;
}

static void *forget(void *block)
{
    pthread_mutex_lock(&lock);
    if (block && tdelete(block, &blocks, compare))
        live -= malloc_usable_size(block);
    pthread_mutex_unlock(&lock);
    return block;
}

void *__wrap_malloc(size_t size)
{
    return remember(__real_malloc(size));
}

void *__wrap_calloc(size_t count, size_t size)
{
    return remember(__real_calloc(count, size));
}

void *__wrap_realloc(void *block, size_t size)
{
    return remember(__real_realloc(forget(block), size));
}

char *__wrap_strdup(const char *text)
{
    return remember(__real_strdup(text));
}

char *__wrap_strndup(const char *text, size_t limit)
{
    return remember(__real_strndup(text, limit));
}

void __wrap_free(void *block)
{
    __real_free(forget(block));
}
