/* A range of a file or of a process's memory, read block by block as it is used.
 * Files are not mapped, since one that is truncated meanwhile would kill rspd with SIGBUS. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/memory.h"

struct window {
    const struct memory *source; /* a file's offsets serve as its addresses */
    uint64_t start, size;
    uint8_t *bytes;  /* allocated on first use; pages that are never read cost nothing */
    uint8_t *loaded; /* a flag for each block */
};

/* The bytes at `offset` from the start, or NULL. */
const uint8_t *window_bytes(struct window *window, uint64_t offset, uint64_t size);

/* The string at `offset`, or NULL. It is always terminated, and complete unless it is longer than a block. */
const char *window_string(struct window *window, uint64_t offset);

void window_free(struct window *window);

enum {
    WINDOW_BLOCK = 16384
};
