/* JSON, as far as packets and reports need it. */
#pragma once

#include "base/cursor.h"

/* Writing. `out` holds nothing but the document, so commas can be placed by looking at its last byte.
 * `key` names a member of an object; it is null for an element of an array and for the document itself. */
void json_open_object(struct buf *out, const char *key);
void json_close_object(struct buf *out);
void json_open_array(struct buf *out, const char *key);
void json_close_array(struct buf *out);
void json_put_string(struct buf *out, const char *key, const char *text); /* null text gives null */
void json_put_number(struct buf *out, const char *key, uint64_t value);
void json_put_bool(struct buf *out, const char *key, bool value);
void json_put_address(struct buf *out, const char *key, uint64_t address);          /* "0x1f" */
void json_put_hex(struct buf *out, const char *key, const void *bytes, size_t len); /* "1f00" */

/* Reading. json_parse validates the whole document once; a value is then a view of its text, and needs no memory. */
#define JSON_DEPTH_MAX 32

enum json_type {
    JSON_MISSING,
    JSON_NULL,
    JSON_BOOL,
    JSON_NUMBER,
    JSON_STRING,
    JSON_ARRAY,
    JSON_OBJECT,
};

struct json {
    enum json_type type;
    struct cursor text;
};

bool json_parse(const void *text, size_t len, struct json *document, struct error *err);

/* The same for the first of several documents, which it takes off *text. */
bool json_parse_next(struct cursor *text, struct json *document, struct error *err);

/* Takes the first member off *object. `key` is a string. */
bool json_next_member(struct json *object, struct json *key, struct json *value);

/* JSON_MISSING if `object` is no object or lacks the member. Keys are compared as written, without unescaping. */
struct json json_member(struct json object, const char *key);

/* Takes the first element off *array. False when none is left, or if it is no array. */
bool json_next(struct json *array, struct json *element);

bool json_is_true(struct json value);

/* False unless the value is a whole number from 0 to 2^64-1. */
bool json_get_number(struct json value, uint64_t *number);

/* Appends the string as UTF-8. False if the value is no string. */
bool json_get_string(struct json value, struct buf *out);
