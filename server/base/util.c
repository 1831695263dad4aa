#include "base/util.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static void *allocated(void *block)
{
    if (!block) {
        fputs("rspd: out of memory\n", stderr);
        abort();
    }
    return block;
}

void *xcalloc(size_t count, size_t size)
{
    return allocated(calloc(count ? count : 1, size ? size : 1));
}

void *xrealloc(void *block, size_t count, size_t size)
{
    size_t total;
    if (__builtin_mul_overflow(count, size, &total))
        return allocated(NULL);
    return allocated(realloc(block, total ? total : 1));
}

char *xstrdup(const char *text)
{
    return allocated(strdup(text));
}

char *xstrndup(const char *text, size_t len)
{
    return allocated(strndup(text, len));
}

bool copy_text(char *out, size_t size, const char *text)
{
    size_t len = strnlen(text, size - 1);
    memmove(out, text, len);
    bool whole = text[len] == '\0';
    out[len] = '\0';
    return whole;
}

bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

const char *path_basename(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *path_expand_home(const char *path)
{
    const char *home = getenv("HOME");
    if (!home || path[0] != '~' || (path[1] && path[1] != '/'))
        return xstrdup(path);
    size_t size = strlen(home) + strlen(path);
    char *expanded = xcalloc(size, 1);
    snprintf(expanded, size, "%s%s", home, path + 1);
    return expanded;
}

bool parse_decimal(const char *text, uint64_t max, uint64_t *value)
{
    uint64_t sum = 0;
    if (!*text)
        return false;
    for (; *text; text++) {
        if (*text < '0' || *text > '9' || __builtin_mul_overflow(sum, 10, &sum) ||
            __builtin_add_overflow(sum, *text - '0', &sum) || sum > max)
            return false;
    }
    *value = sum;
    return true;
}

uint64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}
