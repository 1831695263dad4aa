/* What compilers expect a freestanding program to bring. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define KEEP __attribute__((noinline, used))

KEEP void *memset(void *to, int value, size_t size)
{
    for (volatile char *next = to; size--;)
        *next++ = (char)value;
    return to;
}

KEEP void *memmove(void *to, const void *from, size_t size)
{
    volatile char *out = to;
    const char *in = from;
    if (out < in) {
        while (size--)
            *out++ = *in++;
    } else {
        while (size--)
            out[size] = in[size];
    }
    return to;
}

KEEP void *memcpy(void *to, const void *from, size_t size)
{
    return memmove(to, from, size);
}

KEEP void bzero(void *to, size_t size)
{
    memset(to, 0, size);
}

/* Stack probes keep every register. The whole stack is mapped already, so these need not touch it. */
#if defined(_WIN32)
__asm__(".text\n.globl __chkstk\n__chkstk: ret\n");
#elif defined(__APPLE__) && !defined(__arm__)
__asm__(".text\n.globl ____chkstk_darwin\n.globl ___chkstk_darwin\n.p2align 2\n"
        "____chkstk_darwin:\n___chkstk_darwin: ret\n");
#endif
