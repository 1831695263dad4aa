/* vFile: the device's files. Flags, error numbers and the stat record are the protocol's, never the host's. */
#include "rsp/platform/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "base/md5.h"
#include "rsp/darwin/elf_views.h"
#include "rsp/platform/file_calls.h"
#include "rsp/platform/launch.h"

enum {
    OPEN_FILES_MAX = 4096,
    FIRST_READ_AHEAD = 32 << 10,
    GUESSED_BLOCK = 128 << 10,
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

    /* What one errand read for the small pieces that a fetch guesses at. It holds for that fetch alone. */
    struct file_call block;
    uint64_t block_fetch;
};

static int release_file(struct open_file *file)
{
    file->is_open = false;
    if (!file->view)
        return (int)file_call(&(struct file_call){FILE_CLOSE, .fd = file->fd});
    served_view_close(file->view);
    return 0;
}

static void release_files(void *state)
{
    struct files *files = state;
    struct file_call closing = {.operation = FILE_CLOSE_ALL};
    VEC_EACH (file, &files->handles) {
        if (file->is_open && file->view)
            served_view_close(file->view);
        else if (file->is_open)
            buf_put(&closing.bytes, &file->fd, sizeof file->fd);
    }
    if (closing.bytes.len)
        file_call(&closing);
    buf_free(&closing.bytes);
    VEC_FREE(&files->handles);
    buf_free(&files->block.bytes);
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
    if (len >= 0)
        buf_put_byte(&client->reply, ';');
    for (int64_t done = 0; done < len; done += REPLY_PART) {
        client_send_part(client);
        buf_put_escaped(&client->reply, (const uint8_t *)bytes + done, min_u64((uint64_t)(len - done), REPLY_PART));
    }
    return true;
}

static void join_path(const char *directory, const char *named, struct file_call *call)
{
    bool is_relative = directory && named[0] != '/';
    snprintf(call->path, sizeof call->path, "%s%s%s", is_relative ? directory : "", is_relative ? "/" : "", named);
}

static bool note_existence(const struct process_entry *entry UNUSED, void *exists)
{
    *(bool *)exists = true;
    return false;
}

/* A process that is not ours is taken to share our files, and one that does not exist has none. */
static void find_root(struct client *client, char root[TARGET_NAME_MAX])
{
    int pid = files_of(client)->pid;
    const struct process *process = pid ? control_find_process(client->control, pid) : NULL;
    bool exists = process || !pid;
    if (process)
        process->program.source->filesystem_root(pid, root);
    if (!exists)
        target_list_processes(pid, note_existence, &exists);
    if (!exists)
        copy_text(root, TARGET_NAME_MAX, "/dev/null");
}

/* Returns where the client's own words start in call->path. gdb, which alone uses extended mode, sets a directory for
 * the program and not for its files. */
static const char *parse_path(struct client *client, struct cursor *args, struct file_call *call)
{
    char *named = cursor_hex_string(args);
    size_t len = strlen(named);
    if (named[0] == '/')
        find_root(client, call->root);
    join_path(client->extended ? client->host.directory : launch_directory(client), named, call);
    free(named);
    return strchr(call->path, '\0') - min_u64(len, strlen(call->path));
}

char *files_find_directory(const char *from, const char *named, struct error *err)
{
    struct file_call call = {.operation = FILE_REALPATH};
    join_path(from, named, &call);
    bool exists = file_call(&call) == 0;
    if (exists && S_ISDIR(call.status.st_mode))
        return (char *)call.bytes.data;
    errno = exists ? ENOTDIR : errno;
    error_set_errno(err, "cannot work in %s", named);
    buf_free(&call.bytes);
    return NULL;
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
    /* A pipe or a device is not to wait for its other end. */
    int host = access_modes[flags & 3] | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    for (size_t i = 0; i < COUNT(options); i++)
        host |= flags & (uint64_t)options[i][0] ? options[i][1] : 0;
    return host;
}

static size_t next_free(const struct files *files, size_t index)
{
    while (index < files->handles.count && files->handles.items[index].is_open)
        index++;
    return index;
}

static bool open_file(struct client *client, struct cursor *args, struct error *err)
{
    struct files *files = files_of(client);
    struct file_call call = {.operation = FILE_OPEN};
    const char *as_named = parse_path(client, args, &call);
    call.flags = host_open_flags(parse_next_number(args));
    call.mode = parse_next_number(args) & 0777;
    if (!cursor_finish(args, err))
        return false;
    size_t index = next_free(files, 0);
    if (index == OPEN_FILES_MAX)
        return reply_errno(client, EMFILE);
    struct open_file file = {.is_open = true, .fd = -1};
    if ((call.flags & O_ACCMODE) == O_RDONLY && !elf_views_open(client, files->pid, as_named, &file.view, err)) {
        log_notice("%s", err->text);
        return reply_errno(client, EINVAL);
    }
    if (client->host.is_platform && (call.flags & (O_CREAT | O_TRUNC | O_EXCL)) == (O_CREAT | O_TRUNC))
        call.operation = FILE_REPLACE;
    if (!file.view)
        file.fd = (int)file_call(&call);
    if (!file.view && file.fd < 0)
        return reply_errno(client, errno);
    if (index == files->handles.count)
        VEC_PUSH(&files->handles, file);
    files->handles.items[index] = file;
    for (size_t i = 0, next = index; i < FETCH_VIEW_HANDLES; i++) {
        next = next_free(files, next + 1);
        client->next_view_handles[i] = file.view && next < OPEN_FILES_MAX ? next + 1 : 0;
    }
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

static bool reply_from_block(struct client *client, int fd, uint64_t offset, size_t len)
{
    struct files *files = files_of(client);
    struct file_call *block = &files->block;
    if (files->block_fetch != client->fetch_count || block->fd != fd || offset < block->offset ||
        offset - block->offset >= GUESSED_BLOCK) {
        buf_free(&block->bytes);
        *block = (struct file_call){FILE_READ, .fd = fd, .offset = offset};
        buf_extend(&block->bytes, GUESSED_BLOCK);
        int64_t got = file_call(block);
        block->bytes.len = got > 0 ? (size_t)got : 0;
        files->block_fetch = client->fetch_count;
    }
    uint64_t start = offset - block->offset;
    return start + len <= block->bytes.len && reply_bytes(client, block->bytes.data + start, (int64_t)len);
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
    struct file_call call = {FILE_READ, .fd = file->fd, .offset = offset};
    size_t len = fit_read(file, count, offset);
    if (client->is_guessing && !file->view && len && len <= GUESSED_BLOCK / 8 &&
        reply_from_block(client, file->fd, offset, len)) {
        file->next_offset = offset + len;
        return true;
    }
    uint8_t *bytes = buf_extend(&call.bytes, len);
    int64_t got = file->view ? (int64_t)served_view_read(file->view, offset, bytes, len) : file_call(&call);
    file->next_offset = offset + (uint64_t)got;
    reply_bytes(client, call.bytes.data, got);
    buf_free(&call.bytes);
    return true;
}

static bool write_file(struct client *client, struct cursor *args, struct error *err)
{
    const struct open_file *file = parse_handle(client, args);
    struct file_call call = {FILE_WRITE, .fd = file ? file->fd : -1, .offset = parse_next_number(args)};
    cursor_expect(args, ',');
    cursor_unescape(args, &call.bytes);
    bool ok = cursor_finish(args, err) && reply_result(client, file_call(&call));
    buf_free(&call.bytes);
    return ok;
}

static bool reply_stat(struct client *client, int64_t result, const struct stat *status)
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
    const struct open_file *file = parse_handle(client, args);
    struct file_call call = {FILE_FSTAT, .fd = file ? file->fd : -1};
    if (!cursor_finish(args, err))
        return false;
    if (file && file->view)
        return reply_stat(client, 0,
                          &(struct stat){.st_mode = S_IFREG | 0555, .st_size = (off_t)served_view_size(file->view)});
    return reply_stat(client, file_call(&call), &call.status);
}

static bool choose_file_system(struct client *client, struct cursor *args, struct error *err)
{
    int pid = parse_pid(args);
    if (!cursor_finish(args, err))
        return false;
    files_of(client)->pid = pid > 0 ? pid : 0;
    return reply_result(client, 0);
}

static bool reply_status(struct client *client, const struct file_call *call, int64_t result)
{
    return reply_stat(client, result, &call->status);
}

static bool reply_size(struct client *client, const struct file_call *call, int64_t result)
{
    return reply_result(client, result < 0 ? result : call->status.st_size);
}

static bool reply_mode(struct client *client, const struct file_call *call, int64_t result)
{
    return reply_result(client, result < 0 ? result : (int64_t)(call->status.st_mode & 0777));
}

static bool reply_existence(struct client *client, const struct file_call *call UNUSED, int64_t result)
{
    buf_printf(&client->reply, "F,%d", result == 0);
    return true;
}

static bool reply_link(struct client *client, const struct file_call *call, int64_t result)
{
    return reply_bytes(client, call->bytes.data, result);
}

static bool reply_plainly(struct client *client, const struct file_call *call UNUSED, int64_t result)
{
    return reply_result(client, result);
}

/* As two little-endian numbers. */
static bool reply_digest(struct client *client, const struct file_call *call, int64_t result)
{
    buf_put_text(&client->reply, result < 0 ? "F,x" : "F,");
    for (size_t at = 0; result == 0 && at < MD5_SIZE; at += 8)
        buf_printf(&client->reply, "%016llx", (unsigned long long)load_le(call->bytes.data + at, 8));
    return true;
}

/* The operations whose last argument is a path. */
static bool operate_on_path(struct client *client, struct cursor *args, struct error *err)
{
    static const struct {
        const char *name;
        enum file_operation operation;
        bool (*reply)(struct client *client, const struct file_call *call, int64_t result);
    } operations[] = {
        {":stat:", FILE_STAT, reply_status},      {":lstat:", FILE_LSTAT, reply_status},
        {":size:", FILE_STAT, reply_size},        {":mode:", FILE_STAT, reply_mode},
        {":exists:", FILE_STAT, reply_existence}, {":readlink:", FILE_READLINK, reply_link},
        {":unlink:", FILE_UNLINK, reply_plainly}, {":symlink:", FILE_SYMLINK, reply_plainly},
        {":MD5:", FILE_MD5, reply_digest},
    };
    for (size_t i = 0; i < COUNT(operations); i++) {
        if (!cursor_accept_text(args, operations[i].name))
            continue;
        struct file_call call = {.operation = operations[i].operation};
        if (call.operation == FILE_SYMLINK) {
            cursor_hex_run(args, &call.bytes);
            cursor_expect(args, ',');
        }
        parse_path(client, args, &call);
        bool ok = cursor_finish(args, err) && operations[i].reply(client, &call, file_call(&call));
        buf_free(&call.bytes);
        return ok;
    }
    return true;
}

static bool change_with_mode(struct client *client, struct cursor *args, enum file_operation operation,
                             struct error *err)
{
    cursor_expect(args, ':');
    struct file_call call = {operation, .mode = cursor_hex(args) & 0777};
    cursor_expect(args, ',');
    parse_path(client, args, &call);
    if (!cursor_finish(args, err))
        return false;
    /* These two answer with the error number itself, and lldb takes a folder that is there already for made. */
    int number = file_call(&call) == 0 ? 0 : errno;
    call.operation = FILE_STAT;
    bool was_there =
        number == EEXIST && client->host.is_platform && file_call(&call) == 0 && S_ISDIR(call.status.st_mode);
    return reply_result(client, was_there ? 0 : number);
}

static bool make_directory(struct client *client, struct cursor *args, struct error *err)
{
    return change_with_mode(client, args, FILE_MKDIR, err);
}

static bool change_mode(struct client *client, struct cursor *args, struct error *err)
{
    return change_with_mode(client, args, FILE_CHMOD, err);
}

static bool complete_path(struct client *client, struct cursor *args, struct error *err)
{
    struct file_call call = {.operation = FILE_COMPLETE};
    cursor_expect(args, ':');
    bool only_folders = cursor_hex(args);
    cursor_expect(args, ',');
    size_t added = (size_t)(parse_path(client, args, &call) - call.path);
    if (!cursor_finish(args, err))
        return false;
    file_call(&call);
    buf_put_byte(&client->reply, 'M');
    for (struct cursor paths = cursor_over(buf_text(&call.bytes), call.bytes.len);
         cursor_left(&paths) && client->reply.len < PACKET_MAX / 2;) {
        struct cursor path = cursor_field(&paths, '\0');
        if (only_folders && path.end[-1] != '/')
            continue;
        cursor_take(&path, added);
        buf_put_text(&client->reply, client->reply.len > 1 ? "," : "");
        buf_put_hex(&client->reply, path.at, cursor_left(&path));
    }
    buf_free(&call.bytes);
    return true;
}

/* Where rspd-link is to put programs. Whoever else could write there could choose what we run. */
static bool name_programs_folder(struct client *client, struct cursor *args UNUSED, struct error *err)
{
    struct file_call call = {FILE_MKDIR, .mode = 0700};
    const char *temporary = getenv("TMPDIR");
    if (client->host.programs_folder)
        copy_text(call.path, sizeof call.path, client->host.programs_folder);
    else if (strcmp(target_host()->os_type, "ios") == 0) /* whose sandbox may forbid programs in /tmp */
        copy_text(call.path, sizeof call.path, "rspd-programs");
    else
        snprintf(call.path, sizeof call.path, "%s/rspd-%u", temporary && *temporary ? temporary : "/tmp",
                 (unsigned)geteuid());
    if (file_call(&call) != 0 && errno != EEXIST)
        return fail_errno(err, "cannot make %s, the folder for programs (rspd's --programs-dir)", call.path);
    call.operation = FILE_LSTAT;
    if (file_call(&call) != 0 || call.status.st_uid != geteuid() ||
        (S_ISDIR(call.status.st_mode) && (call.status.st_mode & 022)))
        return fail(err, ERROR_DENIED, "%s is not this user's alone: remove it, or give rspd another --programs-dir",
                    call.path);
    char *absolute = files_find_directory(NULL, call.path, err);
    if (!absolute)
        return false;
    put_hex_field(&client->reply, "folder", absolute);
    free(absolute);
    return true;
}

const struct packet file_packets[] = {
    {"vFile:open:", NEEDS_NOTHING, open_file},
    {"vFile:close:", NEEDS_NOTHING, close_file},
    {"vFile:pread:", NEEDS_NOTHING, read_file},
    {"vFile:pwrite:", NEEDS_NOTHING, write_file},
    {"vFile:fstat:", NEEDS_NOTHING, stat_handle},
    {"vFile:setfs:", NEEDS_NOTHING, choose_file_system},
    {"vFile", NEEDS_NOTHING, operate_on_path},
    {"qPlatform_mkdir", NEEDS_NOTHING, make_directory},
    {"qPlatform_chmod", NEEDS_NOTHING, change_mode},
    {"qPathComplete", NEEDS_NOTHING, complete_path},
    {"qRspdProgramsFolder", NEEDS_NOTHING, name_programs_folder},
    {0},
};
