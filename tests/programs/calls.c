/* A short chain of calls with known arguments, and functions for expressions to call. Exits with status 42. */
#include "program.h"

struct point {
    int x, y;
};

struct point origin = {3, 4};
volatile int seed = 5;
volatile int result, steps;

KEEP int add(int a, int b)
{
    return a + b;
}

KEEP double scale(double value, int factor)
{
    return value * factor;
}

KEEP int norm(const struct point *point)
{
    return point->x * point->x + point->y * point->y;
}

KEEP int inner(int n)
{
    result = n;
    steps = 1;
    steps = 2;
    return n * 2 + seed;
}

KEEP int outer(int n)
{
    int doubled = inner(n + 1); /* call inner */
    result = doubled;           /* after inner */
    USE(doubled);
    return doubled + 25;
}

int main(void)
{
    int status = outer(seed); /* call outer */
    SAY("status %d\n", status);
    return status;
}
