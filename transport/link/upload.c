#include "transport/link/upload.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>
#include <zlib.h>

#include "base/framer.h"
#include "base/log.h"
#include "base/md5.h"
#include "base/text.h"
#include "transport/link/layout.h"

enum {
    SILENCE_SECONDS = 30,
    PIECE_SIZE = 64 << 10,
    PIECES_AHEAD = 32, /* of their replies, so that a slow link stays full */
    PROGRESS_FROM = 1 << 20,
    CREATE_FLAGS = 0x601, /* the protocol's O_WRONLY | O_CREAT | O_TRUNC */
};

struct exchange {
    int fd;
    struct framer framer;
    uint8_t bytes[4096];
    struct cursor unread;
    struct buf request, reply;
    struct error *err;
    struct buf folder; /* the program's own on the device */
    bool signs;
};

static bool fail_lost(struct exchange *exchange)
{
    return fail(exchange->err, ERROR_SYSTEM,
                "the device stopped answering: check the cable, and that this is rspd's port");
}

/* Sends and empties exchange->request. */
static bool send_request(struct exchange *exchange)
{
    struct buf frame = {0};
    frame_put(&frame, '$', exchange->request.data, exchange->request.len);
    exchange->request.len = 0;
    bool ok = true;
    for (size_t done = 0; ok && done < frame.len;) {
        ssize_t sent = write(exchange->fd, frame.data + done, frame.len - done);
        ok = sent > 0 || errno == EINTR;
        done += sent > 0 ? (size_t)sent : 0;
    }
    buf_free(&frame);
    return ok || fail_lost(exchange);
}

/* Fails for an error from rspd too. */
static bool receive_reply(struct exchange *exchange)
{
    while (framer_next(&exchange->framer, &exchange->unread) != FRAME_PACKET) {
        if (cursor_left(&exchange->unread))
            continue;
        ssize_t got = read(exchange->fd, exchange->bytes, sizeof exchange->bytes);
        if (got == 0 || (got < 0 && errno != EINTR))
            return fail_lost(exchange);
        exchange->unread = cursor_over(exchange->bytes, got > 0 ? (size_t)got : 0);
    }
    struct buf *payload = &exchange->framer.payload;
    exchange->reply.len = 0;
    frame_expand_runs(&exchange->reply, buf_text(payload), payload->len, PACKET_MAX);
    struct cursor reply = cursor_over_text(buf_text(&exchange->reply));
    if (!cursor_accept(&reply, 'E'))
        return true;
    if (cursor_accept(&reply, '.'))
        return fail(exchange->err, ERROR_DENIED, "rspd refused the connection: %s", (const char *)reply.at);
    cursor_field(&reply, ';');
    char *text = cursor_hex_string(&reply);
    error_set(exchange->err, ERROR_SYSTEM, "%s", text);
    free(text);
    return false;
}

/* `text` follows the start in hex, and may be null. */
static bool ask(struct exchange *exchange, const char *start, const char *text, const char *end)
{
    buf_put_text(&exchange->request, start);
    buf_put_hex_text(&exchange->request, text ? text : "");
    buf_put_text(&exchange->request, end);
    return send_request(exchange) && receive_reply(exchange);
}

static bool replied(struct exchange *exchange, const char *start)
{
    return starts_with(buf_text(&exchange->reply), start);
}

static bool open_exchange(struct exchange *exchange, struct route *route, struct link_hello hello)
{
    struct timeval limit = {.tv_sec = SILENCE_SECONDS};
    exchange->fd = device_connect(route, exchange->err);
    if (exchange->fd < 0)
        return false;
    fcntl(exchange->fd, F_SETFL, 0);
    fcntl(exchange->fd, F_SETFD, FD_CLOEXEC);
    setsockopt(exchange->fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    setsockopt(exchange->fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    exchange->unread = cursor_over_text("");
    hello.beat_ms = 0;
    link_hello_put(&exchange->request, &hello);
    return ask(exchange, "", NULL, "");
}

static void close_exchange(struct exchange *exchange)
{
    if (exchange->fd >= 0)
        close(exchange->fd);
    framer_free(&exchange->framer);
    buf_free(&exchange->request);
    buf_free(&exchange->reply);
    buf_free(&exchange->folder);
}

/* The name goes into the debugger's commands, so only the known ones are taken. */
static const char *platform_of(struct exchange *exchange)
{
    static const char *const names[] = {"remote-linux", "remote-macosx", "remote-ios"};
    const char *field = strstr(buf_text(&exchange->reply), ";" LINK_PLATFORM);
    for (size_t i = 0; field && i < COUNT(names); i++) {
        if (starts_with(field + strlen(";" LINK_PLATFORM), names[i]))
            return names[i];
    }
    return "";
}

bool upload_probe(struct route *route, const struct link_hello *hello, char platform[PLATFORM_NAME_MAX],
                  struct error *err)
{
    struct exchange exchange = {.err = err};
    bool ok = open_exchange(&exchange, route, *hello);
    copy_text(platform, PLATFORM_NAME_MAX, platform_of(&exchange));
    close_exchange(&exchange);
    return ok;
}

/* Programs of one name from different folders are kept apart. */
static bool choose_folder(struct exchange *exchange, const char *program)
{
    if (!ask(exchange, "qRspdProgramsFolder", NULL, ""))
        return false;
    struct cursor reply = cursor_over_text(buf_text(&exchange->reply));
    cursor_accept_text(&reply, "folder:");
    cursor_hex_run(&reply, &exchange->folder);
    buf_printf(&exchange->folder, "/%08lx", crc32(0, (const Bytef *)program, (uInt)strlen(program)));
    return true;
}

/* Those on the way to `path`, from the program's own on. */
static bool make_folders(struct exchange *exchange, char *path)
{
    bool ok = true;
    for (char *slash = path + exchange->folder.len; ok && slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        ok = ask(exchange, "qPlatform_mkdir:1c0,", path, "");
        *slash = '/';
    }
    return ok;
}

static void show_progress(const char *name, uint64_t before, uint64_t done, uint64_t size)
{
    bool is_terminal = isatty(STDERR_FILENO);
    uint64_t steps = is_terminal ? 100 : 4;
    if (size < PROGRESS_FROM || (before && before * steps / size == done * steps / size))
        return;
    if (before && is_terminal)
        fputs("\033[A\033[K", stderr);
    log_notice("copying %s to the device: %" PRIu64 "%% of %.1f MB", name, done * 100 / size, (double)size / 1e6);
}

static bool fail_to_write(struct exchange *exchange, const char *path)
{
    const char *code = strchr(buf_text(&exchange->reply), ',');
    long number = code ? strtol(code + 1, NULL, 16) : ENOSPC; /* the protocol's low numbers are every system's */
    return fail(exchange->err, ERROR_SYSTEM, "cannot write %s on the device: %s", path,
                strerror(number <= EROFS ? (int)number : EIO));
}

static bool copy(struct exchange *exchange, const struct upload *upload, int fd, const char *from, const char *to)
{
    char flags[16], handle[24];
    snprintf(flags, sizeof flags, ",%x,1c0", CREATE_FLAGS);
    if (!ask(exchange, "vFile:open:", to, flags))
        return false;
    if (replied(exchange, "F-") || !replied(exchange, "F") ||
        !copy_text(handle, sizeof handle, buf_text(&exchange->reply) + 1))
        return fail_to_write(exchange, to);
    uint64_t size = (uint64_t)lseek(fd, 0, SEEK_END), sent = 0, done = 0;
    while (done < size && !upload->is_cancelled) {
        if (sent < size && sent - done < (uint64_t)PIECES_AHEAD * PIECE_SIZE) {
            uint8_t bytes[PIECE_SIZE];
            size_t len = min_u64(size - sent, sizeof bytes);
            if (pread(fd, bytes, len, (off_t)sent) != (ssize_t)len)
                return fail(exchange->err, ERROR_SYSTEM, "%s changed while it was being copied", from);
            buf_printf(&exchange->request, "vFile:pwrite:%s,%" PRIx64 ",", handle, sent);
            buf_put_escaped(&exchange->request, bytes, len);
            sent += len;
            if (!send_request(exchange))
                return false;
            continue;
        }
        uint64_t len = min_u64(size - done, PIECE_SIZE);
        if (!receive_reply(exchange))
            return false;
        if (!replied(exchange, "F") || strtoull(buf_text(&exchange->reply) + 1, NULL, 16) != len)
            return fail_to_write(exchange, to);
        show_progress(path_basename(from), done, done + len, size);
        done += len;
    }
    if (done < size)
        return fail(exchange->err, ERROR_BUSY, "the copy was cancelled");
    return ask(exchange, "vFile:close:", NULL, handle) && (replied(exchange, "F0") || fail_to_write(exchange, to));
}

/* Signing changes the file, so it is done to a copy, and the next comparison is with the original. */
static bool sign(struct exchange *exchange, const char *path)
{
    struct buf command = {0};
    buf_put_text(&command, "p=");
    text_put_shell(&command, path);
    buf_put_text(&command, "; cp \"$p.original\" \"$p.new\" || exit; ldid -M -S \"$p.new\" >/dev/null 2>&1; s=$?; mv "
                           "\"$p.new\" \"$p\" && exit $s");
    bool ok = ask(exchange, "qPlatform_shell:", buf_text(&command), ",1e");
    if (ok && !replied(exchange, "F,00000000,"))
        log_notice("could not sign %s on the device. If iOS kills it at the start, install ldid there, or sign it here "
                   "with `ldid -S` or `codesign -s -`",
                   path_basename(path));
    buf_free(&command);
    return ok;
}

static bool bring_up_to_date(struct exchange *exchange, const struct upload *upload, const char *from, char *path)
{
    uint8_t digest[MD5_SIZE] = {0};
    int fd = open(from, O_RDONLY | O_CLOEXEC);
    bool ok = (fd >= 0 && md5_of_file(fd, digest)) || fail_errno(exchange->err, "cannot read %s", from);
    char same[2 * MD5_SIZE + 3];
    snprintf(same, sizeof same, "F,%016" PRIx64 "%016" PRIx64, load_le(digest, 8), load_le(digest + 8, 8));
    struct buf original = {0};
    buf_printf(&original, "%s%s", path, exchange->signs ? ".original" : "");
    ok = ok && ask(exchange, "vFile:MD5:", buf_text(&original), "");
    if (ok && !replied(exchange, same))
        ok = make_folders(exchange, path) && ask(exchange, "vFile:unlink:", path, "") &&
             copy(exchange, upload, fd, from, buf_text(&original));
    if (ok && exchange->signs)
        ok = ask(exchange, "vFile:exists:", path, "") && (replied(exchange, "F,1") || sign(exchange, path));
    buf_free(&original);
    if (fd >= 0)
        close(fd);
    return ok;
}

/* The loader may yet find one of that name among the device's own, so the launch goes ahead. */
static bool warn_if_absent(struct exchange *exchange, const char *library)
{
    if (!ask(exchange, "vFile:exists:", library, ""))
        return false;
    if (!replied(exchange, "F,1"))
        log_notice("the program looks for %s, which the device lacks. A library is copied only if it is found by a run "
                   "path that starts with $ORIGIN or @loader_path (in CMake, set CMAKE_BUILD_RPATH_USE_ORIGIN)",
                   library);
    return true;
}

static bool become_platform(struct exchange *exchange)
{
    if (!ask(exchange, "QStartNoAckMode", NULL, "") || !ask(exchange, "qHostInfo", NULL, ""))
        return false;
    if (!strstr(buf_text(&exchange->reply), "ostype:"))
        return fail(exchange->err, ERROR_LIMIT, "rspd has as many connections as its --max-sessions allows");
    return ask(exchange, "QEnableErrorStrings", NULL, "");
}

bool upload_program(struct upload *upload, struct error *err)
{
    struct exchange exchange = {.err = err};
    struct layout layout = layout_of(upload->path);
    bool ok = open_exchange(&exchange, &upload->route, upload->hello);
    exchange.signs = strcmp(platform_of(&exchange), "remote-ios") == 0;
    ok = ok && become_platform(&exchange) && choose_folder(&exchange, upload->path);
    /* The program comes last, and so leaves its path. */
    for (size_t i = layout.files.count; ok && !upload->is_cancelled && i-- > 0;) {
        const struct placed_file *file = &layout.files.items[i];
        if (!file->place) {
            ok = warn_if_absent(&exchange, file->path);
            continue;
        }
        upload->device_path.len = 0;
        buf_printf(&upload->device_path, "%s/%s", buf_text(&exchange.folder), file->place);
        ok = bring_up_to_date(&exchange, upload, file->path, buf_text(&upload->device_path));
    }
    close_exchange(&exchange);
    layout_free(&layout);
    return ok;
}
