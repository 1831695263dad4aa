/* threads [THREADS [N]]: threads named `worker 0`, `worker 1`... each call hit(index) N times, all at once. */
#include "program.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int started, released, rounds;
int counts[1024];
__thread int mine = -1;

KEEP void hit(int index)
{
    counts[index]++;
}

KEEP void all_started(void)
{
    USE(started);
}

KEEP void done(void)
{
    USE(counts);
}

KEEP static void *worker(void *argument)
{
    int index = (int)(intptr_t)argument;
    char name[16];
    snprintf(name, sizeof name, "worker %d", index % 1024);
    name_thread(name);
    mine = 100 + index;

    pthread_mutex_lock(&lock);
    started++;
    pthread_cond_broadcast(&changed);
    while (!released)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);

    for (int i = 0; i < rounds; i++)
        hit(index);
    return NULL;
}

int main(int argc, char **argv)
{
    static pthread_t threads[1024];
    int count = number_argument(argc, argv, 1, 4);
    rounds = number_argument(argc, argv, 2, 1);
    for (int i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, worker, (void *)(intptr_t)i);

    pthread_mutex_lock(&lock);
    while (started < count)
        pthread_cond_wait(&changed, &lock);
    all_started();
    released = 1;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);

    int wrong = 0;
    for (int i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
        wrong |= counts[i] != rounds;
    }
    done();
    return wrong;
}
