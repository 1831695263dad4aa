/* Answers each line with its square, like `service`. After the line `hang` another thread sleeps in the kernel where no
 * signal reaches it, as on a dead disk, until the line `free` or the end of the input. It then calls `freed`. */
#include "program.h"

#include <sched.h>
#include <sys/wait.h>

static int gate[2];
static char stack[1 << 16] __attribute__((aligned(16)));

KEEP void freed(void)
{
}

KEEP static long square(long number)
{
    return number * number;
}

static long (*volatile operation)(long) = square;

/* An indirect call cannot be moved on x86-64, so getting past it needs the other threads stopped. */
KEEP long handle(long number)
{
    return operation(number) + 0 * number;
}

static int hold_parent(void *unused)
{
    char byte;
    close(gate[1]);
    return write(1, "hung\n", 5) != 5 || read(gate[0], &byte, 1) < 0 || unused;
}

KEEP static void *hang(void *unused)
{
    waitpid(clone(hold_parent, stack + sizeof stack, CLONE_VM | CLONE_VFORK | CLONE_UNTRACED, NULL), NULL, __WALL);
    freed();
    return unused;
}

int main(void)
{
    pthread_t sleeper;
    char line[32];
    if (pipe(gate) != 0)
        return 1;
    SAY("ready\n");
    while (read_line(line, sizeof line)) {
        if (strcmp(line, "hang") == 0)
            pthread_create(&sleeper, NULL, hang, NULL);
        else if (strcmp(line, "free") == 0)
            close(gate[1]);
        else
            SAY("answer %ld\n", handle(atol(line)));
    }
    close(gate[1]);
    return pthread_join(sleeper, NULL);
}
