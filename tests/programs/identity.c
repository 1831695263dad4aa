/* identity [ARGS...]: prints its arguments, $GREETING, its directory and its descriptors, then copies its input. */
#include "program.h"

#include <fcntl.h>

int main(int argc, char **argv)
{
    char text[1024];
    for (int i = 1; i < argc; i++)
        SAY("argument [%s]\n", argv[i]);
    SAY("greeting [%s]\n", getenv("GREETING") ? getenv("GREETING") : "");
    SAY("directory [%s]\n", getcwd(text, sizeof text));
    for (int fd = 3; fd < 64; fd++)
        if (fcntl(fd, F_GETFD) != -1)
            SAY("inherited descriptor %d\n", fd);
    fputs("to stderr\n", stderr);
    SAY("reading\n");
    while (read_line(text, sizeof text) && strcmp(text, "quit") != 0)
        SAY("read [%s]\n", text);
    SAY("finished\n");
    return 3;
}
