/* `rspd shell-words`, which a shell runs for rsp/platform/shell_words.c. */
#include <string.h>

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
    return !ok;
}
