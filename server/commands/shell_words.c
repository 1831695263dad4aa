/* `rspd shell-words`, which a shell runs for rsp/platform/shell_words.c. */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/descriptors.h"
#include "commands/commands.h"

int command_shell_words(char **argv)
{
    struct buf words = {0};
    while (*++argv)
        buf_put(&words, *argv, strlen(*argv) + 1);
    bool ok =
        descriptors_send(DESCRIPTOR_PASSED, "", 1, (int[]){0, 1, 2}, 3) == 1 && buf_write(&words, DESCRIPTOR_PASSED);
    buf_free(&words);
    /* XNU shuts down a socket that only a message refers to, so ours stay open until rspd has them. */
    return !ok || shutdown(DESCRIPTOR_PASSED, SHUT_WR) != 0 || read(DESCRIPTOR_PASSED, &(char){0}, 1) != 0;
}
