#include "rsp/platform/shell_words.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/text.h"

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%"

enum {
    RECEIVED_MAX = 16 << 20
};

void shell_words_put_literal(struct buf *line, const char *word)
{
    buf_put_text(line, line->len ? " " : "");
    if (word[0] && !word[strspn(word, PLAIN)])
        buf_put_text(line, word);
    else
        text_put_shell(line, word);
}

bool shell_words_put_guess(struct buf *line, const char *word)
{
    const char *rest = word + (word[0] == '1' || word[0] == '2');
    size_t operator_len = strspn(rest, "<>");
    if (operator_len == 1 && rest[1] == '&')
        operator_len++;
    rest = operator_len == 1 || (operator_len == 2 && rest[0] == '>') ? rest + operator_len : word;
    bool is_syntax = !rest[strspn(rest, PLAIN "$*?[]~{}")] && shell_words_need_shell(word);
    if (is_syntax)
        buf_printf(line, "%s%s", line->len ? " " : "", word);
    else
        shell_words_put_literal(line, word);
    return is_syntax;
}

bool shell_words_need_shell(const char *line)
{
    return line[strspn(line, PLAIN " ")];
}

bool shell_words_start(struct shell_words *words, const struct client_host *host, const struct launch *launch,
                       const char *line, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0)
        return fail_errno(err, "cannot start a shell");
    fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    *words = (struct shell_words){.socket = ends[0], .stdio = {-1, -1, -1}};
    struct buf script = {0};
    buf_printf(&script, "exec \"$0\" shell-words %s", line);
    char *argv[] = {"sh", "-c", buf_text(&script), (char *)host->own_path, NULL};
    struct launch shell = *launch;
    shell.argv = argv;
    bool ok = host->spawn(host->context, &shell, ends[1], &words->pid, err);
    close(ends[1]);
    buf_free(&script);
    return ok;
}

bool shell_words_are_in(struct shell_words *words)
{
    uint8_t bytes[16384];
    ssize_t got;
    while ((got = descriptors_receive(words->socket, bytes, sizeof bytes, words->stdio, 3)) > 0 &&
           words->received.len < RECEIVED_MAX)
        buf_put(&words->received, bytes, (size_t)got);
    return got >= 0 || errno != EAGAIN;
}

/* The message is a mark that carries the descriptors, and then the arguments. */
bool shell_words_check(struct shell_words *words, struct error *err)
{
    words->pid = 0;
    if (words->stdio[2] < 0 || words->received.len >= RECEIVED_MAX)
        return fail(err, ERROR_MALFORMED,
                    "the shell refused the program's arguments, and says why in rspd's output. To pass them as they "
                    "are: set startup-with-shell off");
    buf_consume(&words->received, 1);
    return true;
}

void shell_words_end(struct shell_words *words, const struct client_host *host)
{
    if (words->pid)
        host->kill_spawned(host->context, words->pid);
    for (size_t i = 0; words->socket && i < COUNT(words->stdio); i++) {
        if (words->stdio[i] >= 0)
            close(words->stdio[i]);
    }
    if (words->socket)
        close(words->socket);
    buf_free(&words->received);
    *words = (struct shell_words){0};
}
