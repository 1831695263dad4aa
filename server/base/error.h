/* Errors that a user can act on. The caller owns the struct; the code that knows the cause writes the sentence. */
#pragma once

#include "base/util.h"

enum error_kind {
    ERROR_NONE,
    ERROR_MALFORMED,   /* a packet, a file or an argument breaks its format */
    ERROR_NOT_FOUND,   /* no such process, thread, file or symbol */
    ERROR_DENIED,      /* the system or our own rules forbid it */
    ERROR_MEMORY,      /* target memory cannot be read or written */
    ERROR_BUSY,        /* not in this state */
    ERROR_LIMIT,       /* past a documented limit, or out of hardware slots */
    ERROR_UNSUPPORTED, /* well formed, but not something that rspd or this system does */
    ERROR_SYSTEM,      /* any other failure of a system call */
};

struct error {
    enum error_kind kind;
    char text[512];
};

/* Fills *err, unless it is null. The arguments may point into err->text, to add context to an earlier error. */
void error_set(struct error *err, enum error_kind kind, const char *format, ...) PRINTF_LIKE(3, 4);

/* The same, with the kind taken from errno and ": " and its description appended. */
void error_set_errno(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* Lets the macros below be used as statements, while compilers and analysers still see that they yield false. */
static inline bool error_result(void)
{
    return false;
}

/* Set the error and yield false: `return fail(err, ERROR_DENIED, "...")`. */
#define fail(...) (error_set(__VA_ARGS__), error_result())
#define fail_errno(...) (error_set_errno(__VA_ARGS__), error_result())
