#include "rsp/platform/stdio_files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/errand.h"
#include "target/target.h"

struct stdio_files {
    char paths[3][2 * TARGET_PATH_MAX];
    int fds[3], errors[3];
    atomic_int opened; /* how many have been tried */
    atomic_int users;  /* the thread and the owner */
};

static void let_go(struct stdio_files *files)
{
    if (--files->users)
        return;
    for (size_t i = 0; i < COUNT(files->fds); i++) {
        if (files->fds[i] >= 0)
            close(files->fds[i]);
    }
    free(files);
}

static void open_all(struct stdio_files *files)
{
    for (int i = 0; i < 3 && files->users > 1; files->opened = ++i) {
        if (!files->paths[i][0])
            continue;
        if (i == 2 && files->fds[1] >= 0 && strcmp(files->paths[2], files->paths[1]) == 0)
            files->fds[2] = fcntl(files->fds[1], F_DUPFD_CLOEXEC, 0);
        else
            files->fds[i] =
                open(files->paths[i], (i ? O_WRONLY | O_CREAT | O_TRUNC : O_RDONLY) | O_NOCTTY | O_CLOEXEC, 0666);
        files->errors[i] = files->fds[i] < 0 ? errno : 0;
    }
}

static void *open_on_thread(void *files)
{
    open_all(files);
    let_go(files);
    return NULL;
}

struct stdio_files *stdio_files_open(char *const paths[3], const char *directory)
{
    struct stdio_files *files = xcalloc(1, sizeof *files);
    files->users = 2;
    for (size_t i = 0; i < COUNT(files->fds); i++) {
        bool is_relative = paths[i] && directory && paths[i][0] != '/';
        snprintf(files->paths[i], sizeof files->paths[i], "%s%s%s", is_relative ? directory : "",
                 is_relative ? "/" : "", paths[i] ? paths[i] : "");
        files->fds[i] = -1;
    }
    if (!(paths[0] || paths[1] || paths[2]) || !errand_start_thread(open_on_thread, files)) {
        open_all(files);
        files->users = 1;
    }
    return files;
}

const char *stdio_files_awaited(const struct stdio_files *files)
{
    int opened = files->opened;
    return opened < 3 ? files->paths[opened] : NULL;
}

bool stdio_files_get(const struct stdio_files *files, int stdio[3], struct error *err)
{
    for (int i = 0; i < 3; i++) {
        errno = files->errors[i];
        if (errno)
            return fail_errno(err, "cannot open %s for the program's %s", files->paths[i], i ? "output" : "input");
        stdio[i] = files->fds[i] >= 0 ? files->fds[i] : stdio[i];
    }
    return true;
}

/* Left waiting, the thread would take the place of the pipe's next reader or writer. */
static void end_wait_for_pipe(void *path)
{
    struct stat status;
    int fd = stat(path, &status) == 0 && S_ISFIFO(status.st_mode) ? open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC) : -1;
    if (fd >= 0)
        close(fd);
}

void stdio_files_close(struct stdio_files *files)
{
    static const struct errand errand = {end_wait_for_pipe, NULL, .state_size = sizeof files->paths[0]};
    char awaited[sizeof files->paths[0]] = "";
    int opened = files->opened;
    copy_text(awaited, sizeof awaited, opened < 3 ? files->paths[opened] : "");
    let_go(files);
    if (awaited[0])
        errand_run(&errand, 1, awaited);
}
