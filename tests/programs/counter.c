/* counter [N]: calls tick(i) for each i below N, 1000 by default. */
#include "program.h"

volatile int ticks;

KEEP void tick(int i)
{
    ticks = i + 1;
}

KEEP void done(void)
{
    USE(ticks);
}

int main(int argc, char **argv)
{
    int count = number_argument(argc, argv, 1, 1000);
    for (int i = 0; i < count; i++)
        tick(i);
    done();
    return ticks == count ? 0 : 1;
}
