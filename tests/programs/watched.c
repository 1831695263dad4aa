/* Touches variables in a known order, from named functions. */
#include "program.h"

_Alignas(8) volatile struct {
    int first, second;
} pair;

/* `straddling` crosses an 8-byte boundary. */
_Alignas(8) volatile struct __attribute__((packed)) {
    char before[6];
    int straddling;
    char after;
} odd;

volatile int source = 9, shared;
volatile long many[32];

KEEP void write_first(int value)
{
    pair.first = value;
}

KEEP void write_second(int value)
{
    pair.second = value;
}

KEEP int read_source(void)
{
    return source;
}

KEEP void write_source(void)
{
    source = 10;
}

KEEP void write_byte(int offset)
{
    ((volatile char *)&odd)[offset] = 1;
}

KEEP void *late_thread(void *unused)
{
    shared = 77;
    return unused;
}

int main(void)
{
    write_second(1);
    write_first(2);
    write_first(3);
    write_second(4);

    int seen = read_source();
    write_source();

    write_byte(5);
    write_byte(10);
    write_byte(6);
    write_byte(9);

    pthread_t thread;
    pthread_create(&thread, NULL, late_thread, NULL);
    pthread_join(thread, NULL);
    return seen == 9 && shared == 77 ? 0 : 1;
}
