/* family [restless]: prints `ready`. For each line of input, a second thread works out a checksum that it knows, and
 * has a forked child do so, before and after an exec; then it answers `right`. When restless it does so all the time.
 * The line `exec` makes the program itself start afresh. A wrong sum or a child's death ends it with 1; the end of its
 * input, with 0. */
#include "program.h"

#include <errno.h>
#include <sys/wait.h>

#define EXPECTED 0xc23e574au

static char **arguments;
static int orders[2], reports[2];
static volatile int is_restless, must_settle;
_Alignas(8) volatile unsigned latest;

KEEP unsigned mix(unsigned sum, unsigned i)
{
    return (sum << 5) + (sum >> 3) + i * 2654435761u;
}

KEEP unsigned checksum(void)
{
    unsigned sum = 1;
    for (unsigned i = 0; i < 4; i++) {
        sum = mix(sum, i);
        latest = sum;
    }
    return sum;
}

static void require(int holds, const char *what, int value)
{
    if (!holds) {
        SAY("wrong: %s %#x\n", what, value);
        _exit(1);
    }
}

static void check_sum(void)
{
    unsigned sum = checksum();
    require(sum == EXPECTED, "sum", (int)sum);
}

static void check_child(void)
{
    int status = -1;
    pid_t child = fork();
    if (child == 0) {
        check_sum();
        execl(arguments[0], arguments[0], "child", (char *)NULL);
        _exit(2);
    }
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    require(status == 0, "child's status", status);
}

static void await_byte(int fd)
{
    for (char byte; read(fd, &byte, 1) != 1;) {
    }
}

static void *work(void *unused)
{
    for (;;) {
        int is_asked = !is_restless || must_settle;
        if (is_asked)
            await_byte(orders[0]);
        check_sum();
        check_child();
        if (is_asked) {
            must_settle = 0;
            write(reports[1], "", 1);
        }
        usleep(200);
    }
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t worker;
    char line[16];
    check_sum();
    if (argc > 1 && strcmp(argv[1], "child") == 0)
        return 0;
    arguments = argv;
    is_restless = argc > 1;
    require(pipe(orders) == 0 && pipe(reports) == 0, "pipe", errno);
    pthread_create(&worker, NULL, work, NULL);
    SAY("ready\n");

    while (read_line(line, sizeof line)) {
        if (strcmp(line, "exec") == 0)
            execv(argv[0], argv);
        must_settle = 1;
        write(orders[1], "", 1);
        await_byte(reports[0]);
        SAY("right\n");
    }
    return 0;
}
