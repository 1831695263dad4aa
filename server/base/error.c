#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(struct error *err, enum error_kind kind, const char *format, ...)
{
    if (!err)
        return;
    char text[sizeof err->text];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    err->kind = kind;
    copy_text(err->text, sizeof err->text, text);
}

static enum error_kind kind_of_errno(int number)
{
    switch (number) {
    case ENOENT:
    case ESRCH:
        return ERROR_NOT_FOUND;
    case EPERM:
    case EACCES:
        return ERROR_DENIED;
    case EFAULT:
        return ERROR_MEMORY;
    case EBUSY:
    case EADDRINUSE:
        return ERROR_BUSY;
    default:
        return ERROR_SYSTEM;
    }
}

void error_set_errno(struct error *err, const char *format, ...)
{
    int number = errno;
    char context[sizeof err->text];
    va_list values;
    va_start(values, format);
    vsnprintf(context, sizeof context, format, values);
    va_end(values);
    error_set(err, kind_of_errno(number), "%s: %s", context, strerror(number));
    errno = number;
}
