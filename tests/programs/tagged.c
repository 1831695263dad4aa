/* tagged: stores to the middle of `block` through a pointer with a tag in its top byte, which arm64 ignores. */
#include "program.h"

_Alignas(256) volatile int block[64];

int main(void)
{
    volatile int *pointer = (volatile int *)((uintptr_t)&block[40] | (uintptr_t)0x5a << 56);
    *pointer = 7;
    return block[40];
}
