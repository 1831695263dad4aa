/* Calls `tick` for each of three falling values of a double and a float, of which only the double starts at zero. */
#include "program.h"

double ratio;
float share = 0.5F;
int billion = 1000000000;

KEEP void tick(void)
{
}

int main(void)
{
    for (int i = 3; i > 0; i--) {
        ratio = i;
        share /= 2;
        tick();
    }
    return 0;
}
