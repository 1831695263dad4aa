#include "transport/token.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cursor.h"

#define TOKEN_FILE_MAX 4096
#define HOW_TO_MAKE_ONE "make one with (umask 077; openssl rand -hex 32 > FILE)"

/* The next character of UTF-8 or UTF-16 text, with a no-break space as a space. Others beyond ASCII stay beyond it. */
static unsigned next_character(struct cursor *text, size_t width, bool big_endian)
{
    if (width == 1)
        return cursor_accept_text(text, "\xc2\xa0") ? ' ' : cursor_u8(text);
    unsigned character = (unsigned)(big_endian ? cursor_be(text, width) : cursor_le(text, width));
    return character == 0xa0 ? ' ' : character;
}

static bool is_space(unsigned character)
{
    return character == ' ' || (character >= '\t' && character <= '\r');
}

static bool decode_ascii(struct cursor text, struct buf *ascii, struct error *err)
{
    bool big_endian = cursor_accept_text(&text, "\xfe\xff");
    size_t width = big_endian || cursor_accept_text(&text, "\xff\xfe") ? 2 : 1;
    if (width == 1)
        cursor_accept_text(&text, "\xef\xbb\xbf");
    while (cursor_left(&text)) {
        size_t offset = cursor_offset(&text);
        unsigned character = next_character(&text, width, big_endian);
        if (!is_space(character) && (character < ' ' || character > '~'))
            return fail(err, ERROR_MALFORMED, "byte %zu is not printable ASCII; " HOW_TO_MAKE_ONE, offset + 1);
        if (ascii->len || !is_space(character))
            buf_put_byte(ascii, (uint8_t)character);
    }
    while (ascii->len && is_space(ascii->data[ascii->len - 1]))
        ascii->len--;
    return true;
}

static bool is_hex(const struct buf *text)
{
    for (size_t i = 0; i < text->len; i++) {
        if (!is_space(text->data[i]) && hex_digit_value(text->data[i]) < 0)
            return false;
    }
    return true;
}

static bool normalise(const struct buf *text, struct token *token, struct error *err)
{
    bool hex = is_hex(text);
    for (size_t i = 0; i < text->len; i++) {
        uint8_t byte = text->data[i];
        if (byte == '\n' || byte == '\r')
            return fail(err, ERROR_MALFORMED, "it has more than one line; keep only the line with the token");
        if (hex && is_space(byte))
            continue;
        if (token->len == TOKEN_MAX)
            return fail(err, ERROR_LIMIT, "the token is longer than %d characters", TOKEN_MAX);
        token->bytes[token->len++] = hex ? (uint8_t)"0123456789abcdef"[hex_digit_value(byte)] : byte;
    }
    return token->len || fail(err, ERROR_MALFORMED, "it is empty; " HOW_TO_MAKE_ONE);
}

bool token_parse(const void *contents, size_t len, struct token *token, struct error *err)
{
    *token = (struct token){0};
    struct buf text = {0};
    bool ok = decode_ascii(cursor_over(contents, len), &text, err) && normalise(&text, token, err);
    buf_free(&text);
    return ok;
}

static bool check_privacy(int fd, const char *path, struct error *err)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return fail_errno(err, "cannot examine it");
    if (!S_ISREG(status.st_mode) && !S_ISFIFO(status.st_mode))
        return fail(err, ERROR_MALFORMED, "it is not a regular file");
    if (status.st_uid != geteuid() && status.st_uid != getuid())
        return fail(err, ERROR_DENIED, "it belongs to another user (uid %u), who can read it; run: chown %u %s",
                    (unsigned)status.st_uid, (unsigned)geteuid(), path);
    /* Darwin gives every anonymous pipe the mode 0660. */
    bool anonymous_pipe = S_ISFIFO(status.st_mode) && status.st_nlink == 0;
    if (!anonymous_pipe && (status.st_mode & (S_IRGRP | S_IWGRP | S_IROTH | S_IWOTH)))
        return fail(err, ERROR_DENIED, "others can read or write it (its permissions are %03o); run: chmod 600 %s",
                    (unsigned)status.st_mode & 0777, path);
    return true;
}

static bool read_token(int fd, struct token *token, struct error *err)
{
    uint8_t contents[TOKEN_FILE_MAX + 1];
    size_t len = 0;
    while (len < sizeof contents) {
        ssize_t got = read(fd, contents + len, sizeof contents - len);
        if (got == 0)
            return token_parse(contents, len, token, err);
        if (got < 0 && errno != EINTR)
            return fail_errno(err, "cannot read it");
        len += got > 0 ? (size_t)got : 0;
    }
    return fail(err, ERROR_LIMIT, "it is longer than %d bytes, so it is no token", TOKEN_FILE_MAX);
}

bool token_load(const char *path, struct token *token, struct error *err)
{
    /* Opening a named pipe must not wait for a writer, but reading must. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return fail_errno(err, "cannot open the token file %s", path);
    fcntl(fd, F_SETFL, 0);
    struct error cause;
    bool ok = check_privacy(fd, path, &cause) && read_token(fd, token, &cause);
    close(fd);
    return ok || fail(err, cause.kind, "cannot use the token file %s: %s", path, cause.text);
}

bool token_equal(const struct token *a, const struct token *b)
{
    volatile size_t difference = a->len ^ b->len;
    for (size_t i = 0; i < TOKEN_MAX; i++)
        difference |= a->bytes[i] ^ b->bytes[i];
    return difference == 0;
}
