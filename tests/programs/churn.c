/* Prints `ready`, and has threads born and die until its input ends. Answers each line once one more has lived. */
#include "program.h"

static volatile int finished, births;

static void *live_briefly(void *unused)
{
    births++;
    return unused;
}

static void *breed(void *unused)
{
    while (!finished) {
        pthread_t children[3];
        for (int i = 0; i < 3; i++)
            pthread_create(&children[i], NULL, live_briefly, NULL);
        for (int i = 0; i < 3; i++)
            pthread_join(children[i], NULL);
    }
    return unused;
}

int main(void)
{
    pthread_t breeders[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&breeders[i], NULL, breed, NULL);
    SAY("ready\n");
    char line[16];
    while (read_line(line, sizeof line)) {
        for (int before = births; births == before;)
            usleep(100);
        SAY("alive\n");
    }
    finished = 1;
    for (int i = 0; i < 2; i++)
        pthread_join(breeders[i], NULL);
    return 0;
}
