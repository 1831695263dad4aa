#include "base/outlet.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/errand.h"

enum {
    QUEUE_SIZE = 2 << 20,
    PATIENCE_MS = 250,
};

/* A thread is at work on it whenever `queued` is not 0. */
static struct outlet {
    int fd;
    uint8_t *bytes;
    size_t queued;
} outlets[3];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t emptied = PTHREAD_COND_INITIALIZER;

static void *empty(void *argument)
{
    struct outlet *outlet = argument;
    pthread_mutex_lock(&lock);
    for (size_t done = 0; done < outlet->queued;) {
        struct buf piece = {outlet->bytes + done, .len = outlet->queued - done};
        pthread_mutex_unlock(&lock);
        buf_write(&piece, outlet->fd); /* what fails has nowhere else to go */
        pthread_mutex_lock(&lock);
        done += piece.len;
    }
    outlet->queued = 0;
    pthread_cond_broadcast(&emptied);
    pthread_mutex_unlock(&lock);
    return NULL;
}

static void await_empty(const struct outlet *outlet)
{
    struct timespec deadline = errand_deadline(PATIENCE_MS);
    while (outlet->queued && pthread_cond_timedwait(&emptied, &lock, &deadline) == 0)
        continue;
}

__attribute__((destructor)) static void flush_at_exit(void)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < COUNT(outlets); i++)
        await_empty(&outlets[i]);
    pthread_mutex_unlock(&lock);
}

bool outlet_write(int fd, const void *bytes, size_t len)
{
    struct outlet *outlet = &outlets[fd == STDOUT_FILENO || fd == STDERR_FILENO ? fd : 0];
    pthread_mutex_lock(&lock);
    if (!outlet->bytes)
        outlet->bytes = xrealloc(NULL, QUEUE_SIZE, 1);
    bool was_empty = !outlet->queued, fits = len <= QUEUE_SIZE - outlet->queued;
    if (fits && len) {
        memcpy(outlet->bytes + outlet->queued, bytes, len);
        outlet->queued += len;
    }
    bool needs_writer = was_empty && outlet->queued;
    if (needs_writer)
        outlet->fd = fd;
    bool has_writer = needs_writer && errand_start_thread(empty, outlet);
    if (has_writer)
        await_empty(outlet);
    pthread_mutex_unlock(&lock);
    if (needs_writer && !has_writer)
        empty(outlet);
    return fits;
}
