/* Trace frames, kept as gdb's trace files have them, so that they can be handed over as they are. */
#pragma once

#include "base/cursor.h"
#include "base/vec.h"

/* A frame is a tracepoint's number in two bytes, the size of its blocks in four, and those blocks. */
#define FRAME_HEADER_SIZE 6

struct frame_entry {
    uint64_t offset, pc, known_registers;
};

/* A queue. A zeroed one is empty. */
struct frames {
    struct buf bytes;
    VEC(struct frame_entry) index;
    size_t dropped; /* entries at the start that are no longer part of it */
};

struct trace_frame {
    unsigned tracepoint;
    uint64_t pc;
    struct cursor blocks;
    uint64_t known_registers; /* if not 0, a bit for the only ones that its BLOCK_REGISTERS truly has */
};

static inline size_t frames_count(const struct frames *frames)
{
    return frames->index.count - frames->dropped;
}

/* These two last until the next change. */
struct cursor frames_bytes(const struct frames *frames);
struct trace_frame frames_at(const struct frames *frames, size_t number);

void frames_add(struct frames *frames, struct trace_frame frame);
void frames_drop_oldest(struct frames *frames);
void frames_free(struct frames *frames);

enum block_kind {
    BLOCK_REGISTERS = 'R', /* all of them, in the order of their numbers */
    BLOCK_MEMORY = 'M',
    BLOCK_VARIABLE = 'V',
};

#define BLOCK_MEMORY_MAX UINT16_MAX

struct block {
    enum block_kind kind;
    uint64_t place; /* the address, or the variable's number */
    struct cursor bytes;
};

void block_put(struct buf *blocks, struct block block);

/* False past the last. */
bool block_next(struct cursor *blocks, size_t registers_size, struct block *block);
