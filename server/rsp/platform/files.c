/* vFile: the device's files. Flags, error numbers and the stat record are the protocol's, never the host's. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "rsp/client/packets.h"
#include "rsp/darwin/elf_views.h"

enum {
    OPEN_FILES_MAX = 4096,
    FIRST_READ_AHEAD = 32 << 10
};

struct open_file {
    bool is_open;
    int fd; /* -1 for a view */
    struct served_view *view;
    uint64_t next_offset;
    size_t read_ahead;
};

struct files {
    VEC(struct open_file) handles;
    int pid; /* whose view of the file system applies, or 0 for ours */
};

static int release_file(struct open_file *file)
{
    file->is_open = false;
    if (!file->view)
        return close(file->fd);
    served_view_close(file->view);
    return 0;
}

static void release_files(void *state)
{
    struct files *files = state;
    VEC_EACH (file, &files->handles) {
        if (file->is_open)
            release_file(file);
    }
    VEC_FREE(&files->handles);
}

static struct files *files_of(struct client *client)
{
    static const struct attachment_kind kind = {sizeof(struct files), release_files};
    return attachments_get(&client->attachments, &kind);
}

static bool reply_errno(struct client *client, int number)
{
    static const int numbers[][2] = {
        {EPERM, 1},   {ENOENT, 2},  {EINTR, 4},   {EIO, 5},      {EBADF, 9},   {EACCES, 13}, {EFAULT, 14},
        {EBUSY, 16},  {EEXIST, 17}, {ENODEV, 19}, {ENOTDIR, 20}, {EISDIR, 21}, {EINVAL, 22}, {ENFILE, 23},
        {EMFILE, 24}, {EFBIG, 27},  {ENOSPC, 28}, {ESPIPE, 29},  {EROFS, 30},  {ENOSYS, 88}, {ENAMETOOLONG, 91},
    };
    int protocols = 9999;
    for (size_t i = 0; i < COUNT(numbers); i++) {
        if (numbers[i][0] == number)
            protocols = numbers[i][1];
    }
    buf_printf(&client->reply, "F-1,%x", (unsigned)protocols);
    return true;
}

/* A negative result stands for errno. */
static bool reply_result(struct client *client, int64_t result)
{
    if (result < 0)
        return reply_errno(client, errno);
    buf_printf(&client->reply, "F%llx", (unsigned long long)result);
    return true;
}

static bool reply_bytes(struct client *client, const void *bytes, int64_t len)
{
    reply_result(client, len);
    if (len >= 0) {
        buf_put_byte(&client->reply, ';');
        buf_put_escaped(&client->reply, bytes, (size_t)len);
    }
    return true;
}

struct path {
    char as_named[TARGET_PATH_MAX + 1]; /* one that fills this is too long for the system, which will say so */
    char resolved[TARGET_NAME_MAX + TARGET_PATH_MAX + 1];
};

static void parse_path(struct client *client, struct cursor *args, struct path *path)
{
    char root[TARGET_NAME_MAX] = "";
    char *named = cursor_hex_string(args);
    copy_text(path->as_named, sizeof path->as_named, named);
    free(named);
    if (files_of(client)->pid && path->as_named[0] == '/')
        target_filesystem_root(files_of(client)->pid, root);
    snprintf(path->resolved, sizeof path->resolved, "%s%s", root, path->as_named);
}

static uint64_t parse_next_number(struct cursor *args)
{
    cursor_expect(args, ',');
    return cursor_hex(args);
}

/* Null, with errno set, for a handle that is not open. */
static struct open_file *parse_handle(struct client *client, struct cursor *args)
{
    struct files *files = files_of(client);
    uint64_t index = cursor_hex(args) - 1;
    errno = EBADF;
    return index < files->handles.count && files->handles.items[index].is_open ? &files->handles.items[index] : NULL;
}

static int host_open_flags(uint64_t flags)
{
    static const int access_modes[] = {O_RDONLY, O_WRONLY, O_RDWR, O_RDWR};
    static const int options[][2] = {
        {0x8, O_APPEND}, {0x200, O_CREAT}, {0x400, O_TRUNC}, {0x800, O_EXCL}, {1 << 29, O_NOFOLLOW},
    };
    /* A pipe or a device must never hold up the loop. */
    int host = access_modes[flags & 3] | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    for (size_t i = 0; i < COUNT(options); i++)
        host |= flags & (uint64_t)options[i][0] ? options[i][1] : 0;
    return host;
}

static bool open_file(struct client *client, struct cursor *args, struct error *err)
{
    struct files *files = files_of(client);
    struct path path;
    parse_path(client, args, &path);
    uint64_t flags = parse_next_number(args);
    uint64_t mode = parse_next_number(args);
    if (!cursor_finish(args, err))
        return false;
    size_t index = 0;
    while (index < files->handles.count && files->handles.items[index].is_open)
        index++;
    if (index == OPEN_FILES_MAX)
        return reply_errno(client, EMFILE);
    struct open_file file = {.is_open = true, .fd = -1};
    int host_flags = host_open_flags(flags);
    if ((host_flags & O_ACCMODE) == O_RDONLY && !elf_views_open(client, files->pid, path.as_named, &file.view, err)) {
        log_notice("%s", err->text);
        return reply_errno(client, EINVAL);
    }
    if (!file.view)
        file.fd = open(path.resolved, host_flags, (unsigned)(mode & 0777));
    if (!file.view && file.fd < 0)
        return reply_errno(client, errno);
    if (index == files->handles.count)
        VEC_PUSH(&files->handles, file);
    files->handles.items[index] = file;
    return reply_result(client, (int64_t)index + 1);
}

static bool close_file(struct client *client, struct cursor *args, struct error *err)
{
    struct open_file *file = parse_handle(client, args);
    if (!cursor_finish(args, err))
        return false;
    return reply_result(client, file ? release_file(file) : -1);
}

/* gdb asks for a whole packet whenever it wants a byte, and keeps only the last one. So it gets little where it jumps
 * about, and more and more while it reads straight on. */
static size_t fit_read(struct open_file *file, uint64_t count, uint64_t offset)
{
    enum {
        MOST = PACKET_MAX / 2 - 32
    };
    if (count < PACKET_MAX)
        return min_u64(count, MOST);
    bool reads_on = offset && offset == file->next_offset && file->read_ahead;
    file->read_ahead = reads_on ? min_u64(file->read_ahead * 4, MOST) : FIRST_READ_AHEAD;
    return file->read_ahead;
}

static bool read_file(struct client *client, struct cursor *args, struct error *err)
{
    struct open_file *file = parse_handle(client, args);
    uint64_t count = parse_next_number(args);
    uint64_t offset = parse_next_number(args);
    if (!cursor_finish(args, err))
        return false;
    if (!file)
        return reply_errno(client, EBADF);
    size_t len = fit_read(file, count, offset);
    uint8_t *bytes = xrealloc(NULL, len, 1);
    ssize_t got = file->view ? (ssize_t)served_view_read(file->view, offset, bytes, len)
                             : pread(file->fd, bytes, len, (off_t)offset);
    file->next_offset = offset + (uint64_t)got;
    reply_bytes(client, bytes, got);
    free(bytes);
    return true;
}

static bool write_file(struct client *client, struct cursor *args, struct error *err)
{
    struct buf bytes = {0};
    const struct open_file *file = parse_handle(client, args);
    uint64_t offset = parse_next_number(args);
    cursor_expect(args, ',');
    cursor_unescape(args, &bytes);
    bool ok = cursor_finish(args, err);
    if (ok && file)
        reply_result(client, pwrite(file->fd, bytes.data, bytes.len, (off_t)offset));
    else if (ok)
        reply_errno(client, EBADF);
    buf_free(&bytes);
    return ok;
}

static bool reply_stat(struct client *client, int result, const struct stat *status)
{
    if (result < 0)
        return reply_errno(client, errno);
    uint64_t type = S_ISDIR(status->st_mode) ? 040000 : 0;
    if (S_ISREG(status->st_mode))
        type = 0100000;
    if (S_ISLNK(status->st_mode))
        type = 0120000;
    const uint64_t fields[][2] = {
        {4, (uint64_t)status->st_dev},
        {4, status->st_ino},
        {4, type | (status->st_mode & 0777)},
        {4, status->st_nlink},
        {4, status->st_uid},
        {4, status->st_gid},
        {4, (uint64_t)status->st_rdev},
        {8, (uint64_t)status->st_size},
        {8, (uint64_t)status->st_blksize},
        {8, (uint64_t)status->st_blocks},
        {4, (uint64_t)status->st_atime},
        {4, (uint64_t)status->st_mtime},
        {4, (uint64_t)status->st_ctime},
    };
    uint8_t record[64];
    size_t len = 0;
    for (size_t i = 0; i < COUNT(fields); i++) {
        for (uint64_t byte = fields[i][0]; byte-- > 0;)
            record[len++] = (uint8_t)(fields[i][1] >> (8 * byte));
    }
    return reply_bytes(client, record, (int64_t)len);
}

static bool stat_handle(struct client *client, struct cursor *args, struct error *err)
{
    struct stat status;
    const struct open_file *file = parse_handle(client, args);
    if (!cursor_finish(args, err))
        return false;
    if (file && file->view)
        return reply_stat(client, 0,
                          &(struct stat){.st_mode = S_IFREG | 0555, .st_size = (off_t)served_view_size(file->view)});
    return reply_stat(client, file ? fstat(file->fd, &status) : -1, &status);
}

static bool choose_file_system(struct client *client, struct cursor *args, struct error *err)
{
    int pid = parse_pid(args);
    if (!cursor_finish(args, err))
        return false;
    files_of(client)->pid = pid > 0 ? pid : 0;
    return reply_result(client, 0);
}

static bool stat_path(struct client *client, const char *path)
{
    struct stat status;
    return reply_stat(client, stat(path, &status), &status);
}

static bool stat_link(struct client *client, const char *path)
{
    struct stat status;
    return reply_stat(client, lstat(path, &status), &status);
}

static bool size_of_path(struct client *client, const char *path)
{
    struct stat status;
    return reply_result(client, stat(path, &status) == 0 ? status.st_size : -1);
}

static bool mode_of_path(struct client *client, const char *path)
{
    struct stat status;
    return reply_result(client, stat(path, &status) == 0 ? (int64_t)(status.st_mode & 0777) : -1);
}

static bool path_exists(struct client *client, const char *path)
{
    buf_printf(&client->reply, "F,%d", access(path, F_OK) == 0);
    return true;
}

static bool read_link(struct client *client, const char *path)
{
    char target[TARGET_PATH_MAX];
    return reply_bytes(client, target, readlink(path, target, sizeof target));
}

static bool remove_path(struct client *client, const char *path)
{
    return reply_result(client, unlink(path));
}

static bool file_operation(struct client *client, struct cursor *args, struct error *err)
{
    static const struct {
        const char *name;
        bool (*handle)(struct client *client, struct cursor *args, struct error *err);
        bool (*handle_path)(struct client *client, const char *path); /* if a path is its only argument */
    } operations[] = {
        {":pread:", read_file, NULL},    {":open:", open_file, NULL},     {":close:", close_file, NULL},
        {":pwrite:", write_file, NULL},  {":fstat:", stat_handle, NULL},  {":setfs:", choose_file_system, NULL},
        {":stat:", NULL, stat_path},     {":lstat:", NULL, stat_link},    {":size:", NULL, size_of_path},
        {":mode:", NULL, mode_of_path},  {":exists:", NULL, path_exists}, {":readlink:", NULL, read_link},
        {":unlink:", NULL, remove_path},
    };
    for (size_t i = 0; i < COUNT(operations); i++) {
        if (!cursor_accept_text(args, operations[i].name))
            continue;
        if (operations[i].handle)
            return operations[i].handle(client, args, err);
        struct path path;
        parse_path(client, args, &path);
        return cursor_finish(args, err) && operations[i].handle_path(client, path.resolved);
    }
    return true;
}

static bool change_with_mode(struct client *client, struct cursor *args, int (*change)(const char *, mode_t),
                             struct error *err)
{
    struct path path;
    cursor_expect(args, ':');
    uint64_t mode = cursor_hex(args);
    cursor_expect(args, ',');
    parse_path(client, args, &path);
    /* These two answer with the error number itself. */
    return cursor_finish(args, err) && reply_result(client, change(path.resolved, mode & 0777) == 0 ? 0 : errno);
}

static bool make_directory(struct client *client, struct cursor *args, struct error *err)
{
    return change_with_mode(client, args, mkdir, err);
}

static bool change_mode(struct client *client, struct cursor *args, struct error *err)
{
    return change_with_mode(client, args, chmod, err);
}

const struct packet file_packets[] = {
    {"vFile", NEEDS_NOTHING, file_operation},
    {"qPlatform_mkdir", NEEDS_NOTHING, make_directory},
    {"qPlatform_chmod", NEEDS_NOTHING, change_mode},
    {0},
};
