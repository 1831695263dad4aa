/* The part of a trampoline that writes a fast tracepoint's frame to a ring. After its check, an entry has the words:
 *
 *   the tracepoint's serial; its mask of registers, and each of those in order;
 *   for each stretch of memory, its length (not 0), its address, and the aligned words that hold it;
 *   and 0.
 *
 * A frame that does not fit is left to rspd. */
#pragma once

#include "expression/bytecode.h"
#include "expression/ring_code.h"

enum {
    CAPTURE_ENTRIES = 1024,
    CAPTURE_ENTRY_SIZE = 512,
    CAPTURE_SIZE = RING_ENTRIES + CAPTURE_ENTRIES * CAPTURE_ENTRY_SIZE,

    /* The assembler's slots. */
    CAPTURE_SLOTS_START = RING_SLOTS_START - 2,
    CAPTURE_ADDRESS = CAPTURE_SLOTS_START,
    CAPTURE_LENGTH,
};

struct capture {
    uint64_t serial;    /* 0 if there is nothing to capture */
    uint64_t registers; /* a bit for each number */
    const struct bytecodes *expressions;
};

bool capture_begin(struct assembler *assembler, const struct capture *capture, const struct register_table *registers,
                   struct error *err);

/* Of CAPTURE_LENGTH bytes at CAPTURE_ADDRESS. Changes both. */
void capture_memory(struct assembler *assembler);
void capture_end(struct assembler *assembler);
