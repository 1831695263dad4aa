/* The secret that rspd-link presents to rspd. No message ever quotes it. */
#pragma once

#include "base/error.h"

#define TOKEN_MAX 512

/* The bytes after `len` are zero. */
struct token {
    uint8_t bytes[TOKEN_MAX];
    size_t len;
};

/* Refuses a file that another user owns, or can read or write. */
bool token_load(const char *path, struct token *token, struct error *err);

/* Takes a file's contents as editors and shells leave them: a byte order mark, UTF-16 and white space around the
 * token mean nothing; nor do case and spacing in a token made of hex digits. */
bool token_parse(const void *contents, size_t len, struct token *token, struct error *err);

/* Takes the same time whatever the tokens hold. */
bool token_equal(const struct token *a, const struct token *b);
