/* initializer [ARG...]: has a function that runs before main. Prints its arguments, $HOME and $GREETING, and exits with
 * 7. */
#include "program.h"

static volatile int is_prepared;

__attribute__((constructor)) KEEP static void prepare(void)
{
    is_prepared = 1;
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        printf("<%s>", argv[i]);
    printf(" home=%s greeting=%s\n", getenv("HOME"), getenv("GREETING") ? getenv("GREETING") : "none");
    return is_prepared ? 7 : 1;
}
