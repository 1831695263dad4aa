/* Keeps the pthread_t of each of its three threads in `handles`, and calls ready(). */
#include "program.h"

pthread_t handles[3];

KEEP void ready(void)
{
    USE(handles);
}

static void *rest(void *argument)
{
    while (pause())
        continue;
    return argument;
}

int main(void)
{
    handles[0] = pthread_self();
    for (int i = 1; i < 3; i++)
        pthread_create(&handles[i], NULL, rest, NULL);
    ready();
    return 0;
}
