/* What the test programs share. They are plain POSIX C, so that one source serves Linux, Darwin and the XNU model. */
#ifndef PROGRAM_H
#define PROGRAM_H

#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A function that keeps its name, its frame and its calls at any level of optimisation. */
#define KEEP __attribute__((noinline, used))

/* Makes a value needed here, which also stops the call before it from becoming a jump. */
#define USE(value) __asm__ volatile("" : : "r"(value) : "memory")

#define SAY(...) (printf(__VA_ARGS__), fflush(stdout))

static inline int number_argument(int argc, char **argv, int index, int otherwise)
{
    return index < argc ? atoi(argv[index]) : otherwise;
}

static inline void name_thread(const char *name)
{
#ifdef __APPLE__
    pthread_setname_np(name);
#else
    pthread_setname_np(pthread_self(), name);
#endif
}

/* Reads a line without its newline. Returns 0 at the end of the input. */
static inline int read_line(char *line, size_t size)
{
    size_t length = 0;
    for (;;) {
        char c;
        ssize_t count = read(0, &c, 1);
        if (count == 0)
            return 0;
        if (count == 1 && c == '\n')
            break;
        if (count == 1 && length + 1 < size)
            line[length++] = c;
    }
    line[length] = '\0';
    return 1;
}

#endif
