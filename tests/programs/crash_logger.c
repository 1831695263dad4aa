/* Usage: crash_logger raise|abort|later. A handler takes a fault and then ends the program, or lets it go on first. */
#include <setjmp.h>

#include "program.h"

static const char *how;
static sigjmp_buf recovered;

static void logger(int number)
{
    signal(number, SIG_DFL);
    if (!strcmp(how, "raise"))
        raise(number);
    else if (!strcmp(how, "abort"))
        abort();
    else
        siglongjmp(recovered, 1);
}

KEEP void culprit(void)
{
    *(volatile int *)0x1230 = 1;
}

int main(int argc, char **argv)
{
    how = argv[argc - 1];
    signal(SIGSEGV, logger);
    if (!sigsetjmp(recovered, 1))
        culprit();
    abort();
}
