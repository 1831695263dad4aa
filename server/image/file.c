/* An image's file. It may lie on a file system that has hung, so whatever could wait is an errand. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/errand.h"
#include "image/format.h"

enum {
    PIECE_MAX = 4 << 20, /* that even a slow disk reads within an errand's time */
};

struct opening {
    char path[2 * 4096];
    int fd, error;
    struct stat status;
};

static void open_file(void *state)
{
    struct opening *opening = state;
    /* Opening a device may set it going. Without O_NONBLOCK, a FIFO put in place of a library would hang. */
    bool is_found = stat(opening->path, &opening->status) == 0;
    if (is_found && S_ISREG(opening->status.st_mode))
        is_found = (opening->fd = open(opening->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)) >= 0 &&
                   fstat(opening->fd, &opening->status) == 0;
    opening->error = is_found ? 0 : errno;
}

static void close_file(void *state)
{
    const struct opening *opening = state;
    if (opening->fd >= 0)
        close(opening->fd);
}

static struct opening try_to_open(const char *path)
{
    static const struct errand errand = {open_file, close_file, sizeof(struct opening)};
    struct opening opening = {.fd = -1, .error = ENAMETOOLONG};
    /* All the candidates in one folder of the top two levels likely hang together. */
    uint64_t subject = 1;
    for (size_t i = 0, slashes = 0; path[i] && (slashes += path[i] == '/') < 3; i++)
        subject = subject * 31 + (uint8_t)path[i];
    if (copy_text(opening.path, sizeof opening.path, path) && !errand_run(&errand, subject, &opening))
        opening.error = ETIMEDOUT;
    return opening;
}

unsigned image_path_kind(const char *path)
{
    struct opening opening = try_to_open(path);
    close_file(&opening);
    return opening.error ? 0 : opening.status.st_mode & S_IFMT;
}

bool image_open_path(struct image *image, const char *path, struct error *err)
{
    struct opening opening = try_to_open(path);
    image->state->fd = opening.fd;
    if ((errno = opening.error))
        return fail_errno(err, "cannot open the file");
    if (!S_ISREG(opening.status.st_mode))
        return fail(err, ERROR_MALFORMED,
                    S_ISDIR(opening.status.st_mode) ? "a directory, not a file" : "not a regular file");
    image->path = xstrdup(path);
    image->state->source_size = (uint64_t)opening.status.st_size;
    image->state->device = (uint64_t)opening.status.st_dev + 1;
    return true;
}

struct piece {
    int fd;
    uint64_t offset;
    size_t size;
    void *bytes;
    ssize_t got;
};

static void read_piece(void *state)
{
    struct piece *piece = state;
    piece->bytes = xrealloc(NULL, piece->size, 1);
    piece->got = pread(piece->fd, piece->bytes, piece->size, (off_t)piece->offset);
}

static void free_piece(void *state)
{
    free(((struct piece *)state)->bytes);
}

static ssize_t read_some(const struct image_state *state, uint64_t offset, void *bytes, size_t size)
{
    static const struct errand errand = {read_piece, free_piece, sizeof(struct piece)};
#ifdef RWF_NOWAIT /* Linux gives what it has cached, at once */
    ssize_t got = preadv2(state->fd, &(struct iovec){bytes, size}, 1, (off_t)offset, RWF_NOWAIT);
    if (got > 0)
        return got;
#endif
    struct piece piece = {.fd = state->fd, .offset = offset, .size = (size_t)min_u64(size, PIECE_MAX)};
    if (errand_run(&errand, state->device, &piece) && piece.got > 0)
        memcpy(bytes, piece.bytes, (size_t)piece.got);
    free_piece(&piece);
    return piece.got;
}

size_t image_read_file(const struct image_state *state, uint64_t offset, void *bytes, size_t size)
{
    size_t done = 0;
    for (ssize_t got; done < size && (got = read_some(state, offset + done, (uint8_t *)bytes + done, size - done)) > 0;)
        done += (size_t)got;
    return done;
}

bool image_read_whole(const char *path, uint64_t size_max, struct buf *out)
{
    struct opening opening = try_to_open(path);
    struct image_state state = {.fd = opening.fd, .device = (uint64_t)opening.status.st_dev + 1};
    size_t size = opening.fd < 0 ? 0 : (size_t)min_u64((uint64_t)opening.status.st_size, size_max);
    size_t got = image_read_file(&state, 0, buf_extend(out, size), size);
    out->len -= size - got;
    close_file(&opening);
    return got;
}
