/* Text from the target, made safe for where it is going. The input is any bytes; the output is valid UTF-8. */
#pragma once

#include "base/buf.h"

/* For a terminal or a log: control characters, those that reorder text, and invalid bytes become \xNN. */
void text_put_terminal(struct buf *out, const char *text);
void text_put_terminal_bytes(struct buf *out, const void *bytes, size_t len);

/* For XML content or a quoted attribute. What XML 1.0 cannot carry, or a terminal should not get, becomes \xNN. */
void text_put_xml(struct buf *out, const char *text);

/* A JSON string with its quotes. Invalid bytes become U+FFFD. */
void text_put_json(struct buf *out, const char *text);

/* One word for a POSIX shell, in single quotes. */
void text_put_shell(struct buf *out, const char *text);
