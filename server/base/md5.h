/* MD5 (RFC 1321), by which lldb tells whether a file must be copied. Not for security. */
#pragma once

#include "base/util.h"

#define MD5_SIZE 16

/* Reads to the end. On failure errno says why. */
bool md5_of_file(int fd, uint8_t digest[MD5_SIZE]);
