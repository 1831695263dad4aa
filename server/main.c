/* Chooses between the commands that need no client and the server. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "commands/commands.h"
#include "daemon/daemon.h"

static const struct {
    const char *name;
    int (*run)(char **argv);
} commands[] = {
    {"apps", command_apps},
    {"backtrace", command_backtrace},
    {"check-unwind", command_check_unwind},
    {"crash", command_crash},
    {"doctor", command_doctor},
    {"elf-view", command_elf_view},
    {"symbolicate", command_symbolicate},
    {"session", worker_run},
    {"own-libraries", command_own_libraries},
    {"shell-words", command_shell_words},
};

/* Otherwise a socket could become descriptor 1, and a launched program would write to it. */
static void fill_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDWR | O_CLOEXEC);
    }
}

int main(int argc, char **argv)
{
    fill_standard_descriptors();
    for (size_t i = 0; argc > 1 && i < COUNT(commands); i++) {
        if (strcmp(argv[1], commands[i].name) == 0)
            return commands[i].run(argv + 1);
    }
    struct options options;
    options_parse(argv, &options);
    return daemon_run(&options);
}
