/* What the parts of the stand-in libSystem share. */
#ifndef XNU_LIBSYSTEM_INTERNAL_H
#define XNU_LIBSYSTEM_INTERNAL_H

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define HIDDEN __attribute__((visibility("hidden")))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define ROUND_UP(value, unit) (((value) + (unit) - 1) & ~((size_t)(unit) - 1))
#define VM_TAG(tag) ((tag) << 24)

/* A thread's TLS base points here. */
struct pthread {
    struct pthread *self;
    int error;
    struct dispatch_queue_s *queue;
    unsigned id, finished;
    void *(*function)(void *);
    void *argument, *result;
    char *stack;
    size_t stack_size;
    const void *specific[32];
};

extern char **environ;
extern HIDDEN pthread_mutex_t heap_lock;

HIDDEN void threads_start(void);

/* Hands each piece of the text to `put`, and returns its length. */
HIDDEN int format_text(void (*put)(void *sink, const char *text, size_t size), void *sink, const char *format,
                       va_list arguments);

unsigned __thread_selfid(void);
int __pthread_kill(unsigned id, int number);

#endif
