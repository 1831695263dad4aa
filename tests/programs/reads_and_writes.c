/* Ten times over: read(2) fills `value`, the program loads it once, and then stores to it what it already holds. */
#include "program.h"

volatile int value;

int main(void)
{
    int ends[2], sum = 0;
    if (pipe(ends) != 0)
        return 1;
    for (int i = 1; i <= 10; i++) {
        if (write(ends[1], &i, sizeof i) != sizeof i || read(ends[0], (void *)&value, sizeof i) != sizeof i)
            return 1;
        sum += value;
        value = i;
    }
    return sum != 55;
}
