/* Memory and strings, with the variants that Apple's compilers and headers call. */
#include "internal.h"

typedef uint64_t __attribute__((aligned(1), may_alias)) loose_word;

void *memmove(void *to, const void *from, size_t size)
{
    char *out = to;
    const char *in = from;
    if ((uintptr_t)out - (uintptr_t)in < size) {
        while (size--)
            out[size] = in[size];
        return to;
    }
    for (; size >= 8; size -= 8, out += 8, in += 8)
        *(loose_word *)out = *(const loose_word *)in;
    while (size--)
        *out++ = *in++;
    return to;
}

void *memcpy(void *to, const void *from, size_t size)
{
    return memmove(to, from, size);
}

void *memset(void *to, int byte, size_t size)
{
    char *out = to;
    for (; size >= 8; size -= 8, out += 8)
        *(loose_word *)out = (uint8_t)byte * UINT64_C(0x0101010101010101);
    while (size--)
        *out++ = (char)byte;
    return to;
}

void bzero(void *to, size_t size)
{
    memset(to, 0, size);
}

void __bzero(void *to, size_t size)
{
    memset(to, 0, size);
}

void memset_pattern16(void *to, const void *pattern, size_t size)
{
    for (size_t at = 0; at < size; at += 16)
        memcpy((char *)to + at, pattern, MIN(size - at, 16));
}

void *__memcpy_chk(void *to, const void *from, size_t size, size_t room)
{
    if (size > room)
        abort();
    return memcpy(to, from, size);
}

void *__memset_chk(void *to, int byte, size_t size, size_t room)
{
    if (size > room)
        abort();
    return memset(to, byte, size);
}

int memcmp(const void *first, const void *second, size_t size)
{
    const uint8_t *left = first, *right = second;
    for (size_t i = 0; i < size; i++)
        if (left[i] != right[i])
            return left[i] - right[i];
    return 0;
}

void *memchr(const void *memory, int byte, size_t size)
{
    for (const char *at = memory; size--; at++)
        if (*at == (char)byte)
            return (void *)at;
    return NULL;
}

size_t strnlen(const char *text, size_t limit)
{
    size_t length = 0;
    while (length < limit && text[length])
        length++;
    return length;
}

size_t strlen(const char *text)
{
    return strnlen(text, SIZE_MAX);
}

int strncmp(const char *first, const char *second, size_t limit)
{
    for (; limit; limit--, first++, second++)
        if (*first != *second || !*first)
            return (uint8_t)*first - (uint8_t)*second;
    return 0;
}

int strcmp(const char *first, const char *second)
{
    return strncmp(first, second, SIZE_MAX);
}

char *stpcpy(char *to, const char *from)
{
    while ((*to = *from++))
        to++;
    return to;
}

char *strcpy(char *to, const char *from)
{
    stpcpy(to, from);
    return to;
}

char *strncpy(char *to, const char *from, size_t size)
{
    return memcpy(memset(to, 0, size), from, strnlen(from, size));
}

char *strcat(char *to, const char *from)
{
    stpcpy(to + strlen(to), from);
    return to;
}

char *strchr(const char *text, int character)
{
    return memchr(text, character, strlen(text) + 1);
}

char *strrchr(const char *text, int character)
{
    for (size_t i = strlen(text) + 1; i--;)
        if (text[i] == (char)character)
            return (char *)text + i;
    return NULL;
}

char *strstr(const char *text, const char *part)
{
    for (size_t length = strlen(part); strncmp(text, part, length); text++)
        if (!*text)
            return NULL;
    return (char *)text;
}

size_t strcspn(const char *text, const char *stops)
{
    size_t length = 0;
    while (!strchr(stops, text[length]))
        length++;
    return length;
}

char *strdup(const char *text)
{
    size_t size = strlen(text) + 1;
    char *copy = malloc(size);
    return copy ? memcpy(copy, text, size) : NULL;
}

char *strerror(int error)
{
    static char *const texts[] = {
        [EPERM] = "Operation not permitted",
        [ENOENT] = "No such file or directory",
        [EINTR] = "Interrupted system call",
        [EBADF] = "Bad file descriptor",
        [ECHILD] = "No child processes",
        [ENOMEM] = "Cannot allocate memory",
        [EACCES] = "Permission denied",
        [EINVAL] = "Invalid argument",
        [EPIPE] = "Broken pipe",
    };
    static char unknown[32];
    if ((size_t)error < sizeof texts / sizeof *texts && texts[error])
        return texts[error];
    snprintf(unknown, sizeof unknown, "Unknown error: %d", error);
    return unknown;
}
