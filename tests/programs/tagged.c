/* tagged [TAG]: stores to the middle of `block` through a pointer with that top byte, which arm64 ignores. */
#include "program.h"

_Alignas(256) volatile int block[64];

int main(int argc, char **argv)
{
    uintptr_t tag = (uintptr_t)number_argument(argc, argv, 1, 0);
    volatile int *pointer = (volatile int *)((uintptr_t)&block[40] | tag << 56);
    *pointer = 7;
    return block[40];
}
