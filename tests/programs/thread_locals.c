/* Calls ready() with known values in errno, in a thread-local variable and in an array on the stack. */
#include <errno.h>

#include "program.h"

__thread int own = 7;

KEEP void ready(int *numbers)
{
    USE(numbers);
}

int main(void)
{
    int numbers[400] = {0x42};
    own = 1234;
    errno = EINVAL;
    ready(numbers);
    return numbers[0];
}
