/* Writes to address 0x1234. */
#include "program.h"

int *volatile nowhere = (int *)0x1234;

KEEP void fault(void)
{
    *nowhere = 1;
}

int main(void)
{
    fault();
    return 0;
}
