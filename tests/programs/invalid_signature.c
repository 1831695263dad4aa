/* Has Darwin kill it for its code signature: CS_OPS_MARKKILL, then CS_OPS_MARKINVALID. */
#include "program.h"

int csops(pid_t pid, unsigned operation, void *buffer, size_t size);

int main(void)
{
    return csops(getpid(), 3, NULL, 0) || csops(getpid(), 1, NULL, 0);
}
