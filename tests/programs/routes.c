/* routes ROUNDS [THREADS [ALARMS]]: thread T calls `made(T * 1000000 + R)` for each round R, by a route that R decides:
 *   R % 4 == 0   from `worker`
 *   R % 4 == 1   through `sized`, whose frame's size varies
 *   R % 4 == 2   through R % 50 + 1 frames of `nest`
 *   R % 4 == 3   through `sized` and two frames of `nest`
 * With ALARMS, a timer's handler calls `made(-1)` too, `alarms` times in all. Exits with 0 if every result is right. */
#include "program.h"

#include <sys/time.h>

static long rounds;
static volatile int wrong, wants_alarm;
volatile int alarms;

KEEP long made(long tag)
{
    long mixed = 0x123456789abcdef;
    __asm__ volatile("" : "+r"(mixed));
    return (mixed ^ tag) ^ 0x123456789abcdef;
}

KEEP long nest(long tag, long depth)
{
    long result = depth ? nest(tag, depth - 1) : made(tag);
    USE(result);
    return result;
}

KEEP long sized(long tag)
{
    char *room = __builtin_alloca(16 + (size_t)tag % 200);
    USE(room);
    long result = tag % 4 == 3 ? nest(tag, 1) : made(tag);
    USE(room);
    return result;
}

KEEP void done(void)
{
    USE(wrong);
}

KEEP void *worker(void *first_tag)
{
    for (long round = 0; round < rounds; round++) {
        if (round % 2048 == 0 && !first_tag && wants_alarm) {
            wants_alarm = 0;
            setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 200}}, NULL);
        }
        long tag = (long)first_tag + round;
        if ((round % 2 ? sized(tag) : round % 4 ? nest(tag, round % 50) : made(tag)) != tag)
            wrong = 1;
    }
    return NULL;
}

KEEP void on_alarm(int number)
{
    alarms -= (int)made(-1);
    wants_alarm = number;
}

int main(int argc, char **argv)
{
    pthread_t threads[64];
    int count = number_argument(argc, argv, 2, 1);
    rounds = number_argument(argc, argv, 1, 1000);
    wants_alarm = number_argument(argc, argv, 3, 0);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL);
    for (long i = 1; i < count; i++)
        pthread_create(&threads[i], NULL, worker, (void *)(i * 1000000));
    worker(NULL);
    for (int i = 1; i < count; i++)
        pthread_join(threads[i], NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    done();
    return wrong;
}
