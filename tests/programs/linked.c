/* Is linked with relay.c's library, and exits with what that gives: 7. */
#include "program.h"

int relay(int (*callback)(int));

KEEP int called_back(int n)
{
    return n + 1;
}

int main(void)
{
    int status = relay(called_back);
    SAY("status %d\n", status);
    return status;
}
