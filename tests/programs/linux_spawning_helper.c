/* Has a function that runs a command, for a debugger to call. */
#include "program.h"

KEEP int helper(void)
{
    return system("exit 4") >> 8;
}

int main(void)
{
    return helper() != 4;
}
