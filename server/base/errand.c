#include "base/errand.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define STUCK_MAX 32
#define STACK_SIZE (512 << 10)

struct trip {
    const struct errand *errand;
    uint64_t subject;
    bool is_done;
    struct trip **stuck_slot; /* set once the caller has given up */
    max_align_t state[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t returned = PTHREAD_COND_INITIALIZER;
static struct trip *stuck[STUCK_MAX];

static void *travel(void *argument)
{
    struct trip *trip = argument;
    trip->errand->run(trip->state);

    pthread_mutex_lock(&lock);
    trip->is_done = true;
    bool is_late = trip->stuck_slot;
    if (is_late)
        *trip->stuck_slot = NULL;
    pthread_cond_broadcast(&returned);
    pthread_mutex_unlock(&lock);

    if (is_late && trip->errand->discard)
        trip->errand->discard(trip->state);
    if (is_late)
        free(trip);
    return NULL;
}

/* Where a trip is noted should it stick. Null if it is bound to, or if too many have. */
static struct trip **find_slot(const struct errand *errand, uint64_t subject)
{
    struct trip **slot = NULL;
    for (size_t i = 0; i < STUCK_MAX; i++) {
        if (!stuck[i])
            slot = &stuck[i];
        else if (subject && stuck[i]->errand == errand && stuck[i]->subject == subject)
            return NULL;
    }
    return slot;
}

bool errand_start_thread(void *(*run)(void *argument), void *argument)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    bool started = pthread_create(&thread, &attributes, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

struct timespec errand_deadline(unsigned milliseconds)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t nanoseconds = (uint64_t)now.tv_nsec + milliseconds * 1000000ULL;
    return (struct timespec){now.tv_sec + (time_t)(nanoseconds / 1000000000), (long)(nanoseconds % 1000000000)};
}

static void await_return(const struct trip *trip)
{
    struct timespec deadline = errand_deadline(ERRAND_PATIENCE_MS);
    while (!trip->is_done && pthread_cond_timedwait(&returned, &lock, &deadline) == 0)
        continue;
}

bool errand_run(const struct errand *errand, uint64_t subject, void *state)
{
    struct trip *trip = xcalloc(1, sizeof *trip + errand->state_size);
    *trip = (struct trip){.errand = errand, .subject = subject};
    memcpy(trip->state, state, errand->state_size);

    pthread_mutex_lock(&lock);
    struct trip **slot = find_slot(errand, subject);
    bool started = slot && errand_start_thread(travel, trip);
    if (started)
        await_return(trip);
    bool is_done = trip->is_done;
    if (started && !is_done) {
        trip->stuck_slot = slot;
        *slot = trip;
    }
    pthread_mutex_unlock(&lock);

    if (is_done)
        memcpy(state, trip->state, errand->state_size);
    if (is_done || !started)
        free(trip);
    if (!slot && errand->discard)
        errand->discard(state);
    if (slot && !started)
        errand->run(state); /* out of threads: the small risk of a hang is better than a sure failure */
    return is_done || (slot && !started);
}
