/* Says what it knows of its terminal. With an argument, it then waits for that file, and writes a line into it.
 * With a second, it leaves that to a child and exits. */
#include "program.h"

#include <fcntl.h>
#include <sys/ioctl.h>

int main(int argc, char **argv)
{
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    SAY("size %dx%d, /dev/tty %s.\n", size.ws_col, size.ws_row, open("/dev/tty", O_RDWR) >= 0 ? "opens" : "fails");
    if (argc < 2 || (argc > 2 && fork() != 0))
        return 0;
    alarm(600);
    int fd;
    while ((fd = open(argv[1], O_WRONLY)) < 0)
        usleep(1000);
    int can_write = write(STDOUT_FILENO, "still here\n", 11) == 11;
    return !can_write || write(fd, "survived\n", 9) != 9;
}
