/* Chooses between the commands that need no client and the server. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "base/version.h"
#include "commands/check_unwind.h"
#include "commands/doctor.h"
#include "commands/elf_view.h"
#include "commands/stack.h"
#include "daemon/server.h"

enum {
    STATUS_USAGE = 2
};

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
} commands[] = {
    {"backtrace", command_backtrace}, {"check-unwind", command_check_unwind}, {"crash", command_crash},
    {"doctor", command_doctor},       {"elf-view", command_elf_view},
};

/* Otherwise a socket could become descriptor 1, and a launched program would write to it. */
static void fill_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
    }
}

int main(int argc, char **argv)
{
    fill_standard_descriptors();
    for (size_t i = 0; argc > 1 && i < COUNT(commands); i++) {
        if (strcmp(argv[1], commands[i].name) == 0)
            return commands[i].run(argc - 1, argv + 1);
    }
    struct options options;
    struct error err;
    if (!options_parse(argc, argv, &options, &err)) {
        log_notice("%s", err.text);
        return STATUS_USAGE;
    }
    if (options.shows_help || options.shows_version)
        return fputs(options.shows_help ? options_help : "rspd " RSPD_VERSION "\n", stdout) < 0;
    return serve(&options);
}
