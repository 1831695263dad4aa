/* Lines that are hard to step over. */
#include "program.h"

volatile int total;
int atomic_total;

KEEP void long_line(void)
{
    /* clang-format off */
    for (int i = 0; i < 100; i++) total += i; /* loop */
    /* clang-format on */
    total++; /* after loop */
}

/* On ARM this is a load-exclusive and a store-exclusive, which fails if a debugger stops between them. */
KEEP void exclusive(void)
{
    __atomic_fetch_add(&atomic_total, 1, __ATOMIC_SEQ_CST);
}

/* With optimisation, Thumb code has an IT block here. */
KEEP int choose(int a, int b)
{
    return a > b ? a - b : b + 3;
}

/* On x86 a step over pushf saves the trap flag, which popf would then set behind the debugger's back. */
KEEP void save_flags(void)
{
#ifdef __x86_64__
    __asm__ volatile("lea -128(%%rsp), %%rsp\npushfq\nnop\npopfq\nlea 128(%%rsp), %%rsp" : : : "cc", "memory");
#elif defined(__i386__)
    __asm__ volatile("pushfl\nnop\npopfl" : : : "cc", "memory");
#endif
}

int main(void)
{
    save_flags();
    long_line();
    exclusive();
    int chosen = choose(total, 1) + choose(1, total);
    return total == 4951 && atomic_total == 1 && chosen == 9904 ? 0 : 1;
}
