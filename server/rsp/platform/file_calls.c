#include "rsp/platform/file_calls.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/errand.h"
#include "base/log.h"
#include "base/md5.h"
#include "base/root.h"

/* Linux refuses to write a program that runs, and Darwin kills one whose file has changed since it was last run. */
static int replace(struct file_call *call)
{
    struct stat old;
    if (lstat(call->path, &old) == 0 && S_ISREG(old.st_mode) && (old.st_mode & S_IXUSR) && old.st_nlink == 1 &&
        old.st_uid == geteuid() && unlink(call->path) == 0)
        call->mode = old.st_mode & 0777;
    return open(call->path, call->flags, call->mode);
}

static int digest(struct file_call *call)
{
    int fd = open(call->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    errno = EINVAL;
    bool ok = fstat(fd, &call->status) == 0 && S_ISREG(call->status.st_mode) &&
              md5_of_file(fd, buf_extend(&call->bytes, MD5_SIZE));
    close(fd);
    return ok ? 0 : -1;
}

static int complete(struct file_call *call)
{
    struct buf pattern = {0};
    for (const char *at = call->path; *at; at++)
        buf_printf(&pattern, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
    buf_put_byte(&pattern, '*');
    glob_t found = {0};
    glob(buf_text(&pattern), GLOB_MARK, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        buf_put(&call->bytes, found.gl_pathv[i], strlen(found.gl_pathv[i]) + 1);
    globfree(&found);
    buf_free(&pattern);
    return 0;
}

/* lldb installs a program that is a symbolic link as another link, and then sets its mode to 0700. Followed, that would
 * take one of the device's own programs away from its other users. */
static int change_mode(const struct file_call *call)
{
    struct stat status;
    if (lstat(call->path, &status) != 0 || !S_ISLNK(status.st_mode))
        return chmod(call->path, (mode_t)call->mode);
    errno = EPERM;
    return -1;
}

static int64_t make(struct file_call *call)
{
    switch (call->operation) {
    case FILE_OPEN:
        return open(call->path, call->flags, call->mode);
    case FILE_REPLACE:
        return replace(call);
    case FILE_CLOSE:
        return close(call->fd);
    case FILE_CLOSE_ALL:
        for (size_t at = 0; at < call->bytes.len; at += sizeof(int))
            close((int)load_u32(call->bytes.data + at));
        return 0;
    case FILE_READ:
        return pread(call->fd, call->bytes.data, call->bytes.len, (off_t)call->offset);
    case FILE_WRITE:
        return pwrite(call->fd, call->bytes.data, call->bytes.len, (off_t)call->offset);
    case FILE_FSTAT:
        return fstat(call->fd, &call->status);
    case FILE_STAT:
        return stat(call->path, &call->status);
    case FILE_LSTAT:
        return lstat(call->path, &call->status);
    case FILE_READLINK:
        return readlink(call->path, (char *)buf_extend(&call->bytes, TARGET_PATH_MAX), TARGET_PATH_MAX);
    case FILE_REALPATH:
        return realpath(call->path, (char *)buf_extend(&call->bytes, TARGET_PATH_MAX)) ? stat(call->path, &call->status)
                                                                                       : -1;
    case FILE_UNLINK:
        return unlink(call->path);
    case FILE_MKDIR:
        return mkdir(call->path, (mode_t)call->mode);
    case FILE_CHMOD:
        return change_mode(call);
    case FILE_SYMLINK:
        return symlink(buf_text(&call->bytes), call->path);
    case FILE_MD5:
        return digest(call);
    default:
        return complete(call);
    }
}

static bool find_under_root(struct file_call *call)
{
    char named[sizeof call->path];
    memcpy(named, call->path, sizeof named);
    bool means_link = call->operation == FILE_LSTAT || call->operation == FILE_READLINK ||
                      call->operation == FILE_UNLINK || call->operation == FILE_SYMLINK;
    return path_under_root(call->root, named, !means_link, call->path, sizeof call->path);
}

static void run(void *state)
{
    struct file_call *call = state;
    call->result = !call->root[0] || find_under_root(call) ? make(call) : -1;
    call->error = errno;
}

static void discard(void *state)
{
    struct file_call *call = state;
    if ((call->operation == FILE_OPEN || call->operation == FILE_REPLACE) && call->result >= 0)
        close((int)call->result);
    buf_free(&call->bytes);
}

int64_t file_call(struct file_call *call)
{
    static const struct errand errand = {run, discard, sizeof *call};
    uint64_t subject = crc32((uLong)call->fd, (const Bytef *)call->path, (uInt)strlen(call->path));
    call->result = -1;
    if (errand_run(&errand, subject, call)) {
        errno = call->error;
        return call->result;
    }
    log_notice("the file system of %s does not answer", call->path[0] ? call->path : "an open file");
    call->bytes = (struct buf){0};
    errno = EIO;
    return -1;
}
