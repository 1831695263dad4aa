/* What a shell makes of a program's arguments: variables, patterns and redirections. The shell runs `rspd shell-words`
 * in the program's place, which sends back its arguments and descriptors, so no backend need follow a shell's exec. */
#pragma once

#include "rsp/client/client.h"

/* Quoting that keeps one argument as it is. */
void shell_words_put_literal(struct buf *line, const char *word);

/* Up to version 17, gdb takes the quotes off an argument before it sends it. What can only have been quoted stays
 * literal; otherwise variables, patterns and redirections count, and no other syntax. True if the word has any. */
bool shell_words_put_guess(struct buf *line, const char *word);

/* Whether the line is anything but words and blanks. */
bool shell_words_need_shell(const char *line);

/* A zeroed one is idle. */
struct shell_words {
    int pid, socket;
    struct buf received; /* the arguments, each followed by a zero byte */
    int stdio[3];
};

/* The shell gets the environment, directory and descriptors of `launch`. */
bool shell_words_start(struct shell_words *words, const struct client_host *host, const struct launch *launch,
                       const char *line, struct error *err);

/* False while the shell is at work. */
bool shell_words_are_in(struct shell_words *words);

/* Then: whether it succeeded, and `received` and `stdio` are whole. */
bool shell_words_check(struct shell_words *words, struct error *err);

void shell_words_end(struct shell_words *words, const struct client_host *host);
