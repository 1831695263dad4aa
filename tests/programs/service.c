/* service [THREADS]: prints `ready`, then for each number N that it reads has every thread call handle(N), and prints
 * `answer` and N squared. Exits with 0 when its input ends. */
#include "program.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int generation, answered, request;
volatile int last_request;

KEEP int handle(int n)
{
    last_request = n;
    return n * n;
}

/* For a debugger to call. */
KEEP int slow_call(void)
{
    write(1, "in call\n", 8);
    usleep(200000);
    return 1;
}

static void report_done(void)
{
    answered++;
    pthread_cond_broadcast(&changed);
}

KEEP static void *worker(void *unused)
{
    name_thread("worker");
    pthread_mutex_lock(&lock);
    for (int seen = 0;; seen++) {
        report_done();
        while (generation == seen)
            pthread_cond_wait(&changed, &lock);
        int n = request;
        pthread_mutex_unlock(&lock);
        if (handle(n) != n * n)
            _exit(1);
        pthread_mutex_lock(&lock);
    }
    return unused;
}

static void await_workers(int count)
{
    pthread_mutex_lock(&lock);
    while (answered < count)
        pthread_cond_wait(&changed, &lock);
    answered = 0;
    pthread_mutex_unlock(&lock);
}

KEEP static void reply(int answer)
{
    printf("answer %d\n", answer); /* answer */
    fflush(stdout);
}

int main(int argc, char **argv)
{
    int workers = number_argument(argc, argv, 1, 1) - 1;
    for (int i = 0; i < workers; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, worker, NULL);
    }
    await_workers(workers);
    SAY("ready\n");

    char line[64];
    while (read_line(line, sizeof line)) {
        pthread_mutex_lock(&lock);
        request = atoi(line);
        generation++;
        pthread_cond_broadcast(&changed);
        pthread_mutex_unlock(&lock);
        int answer = handle(request);
        await_workers(workers);
        reply(answer);
    }
    return 0;
}
