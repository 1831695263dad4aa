#include "trace/frames.h"

struct cursor frames_bytes(const struct frames *frames)
{
    if (!frames_count(frames))
        return cursor_over_text("");
    size_t start = frames->index.items[frames->dropped].offset;
    return cursor_over(frames->bytes.data + start, frames->bytes.len - start);
}

struct trace_frame frames_at(const struct frames *frames, size_t number)
{
    const struct frame_entry *entry = &frames->index.items[frames->dropped + number];
    struct cursor bytes = cursor_over(frames->bytes.data + entry->offset, frames->bytes.len - entry->offset);
    struct trace_frame frame = {
        .tracepoint = cursor_u16(&bytes), .pc = entry->pc, .known_registers = entry->known_registers};
    frame.blocks = cursor_slice(&bytes, cursor_u32(&bytes));
    return frame;
}

void frames_add(struct frames *frames, struct trace_frame frame)
{
    VEC_PUSH(&frames->index, (struct frame_entry){frames->bytes.len, frame.pc, frame.known_registers});
    buf_put_le(&frames->bytes, 2, frame.tracepoint);
    buf_put_le(&frames->bytes, 4, cursor_left(&frame.blocks));
    buf_put(&frames->bytes, frame.blocks.at, cursor_left(&frame.blocks));
}

/* The rest moves down once a third of the bytes are dead, so a frame is moved twice on average. */
void frames_drop_oldest(struct frames *frames)
{
    frames->dropped++;
    struct cursor kept = frames_bytes(frames);
    size_t dead = frames->bytes.len - cursor_left(&kept), count = frames_count(frames);
    if (dead < frames->bytes.len / 3)
        return;
    buf_consume(&frames->bytes, dead);
    for (size_t i = 0; i < count; i++) {
        frames->index.items[i] = frames->index.items[frames->dropped + i];
        frames->index.items[i].offset -= dead;
    }
    frames->index.count = count;
    frames->dropped = 0;
}

void frames_free(struct frames *frames)
{
    buf_free(&frames->bytes);
    VEC_FREE(&frames->index);
    frames->dropped = 0;
}

void block_put(struct buf *blocks, struct block block)
{
    buf_put_byte(blocks, block.kind);
    if (block.kind != BLOCK_REGISTERS)
        buf_put_le(blocks, block.kind == BLOCK_MEMORY ? 8 : 4, block.place);
    if (block.kind == BLOCK_MEMORY)
        buf_put_le(blocks, 2, cursor_left(&block.bytes));
    buf_put(blocks, block.bytes.at, cursor_left(&block.bytes));
}

bool block_next(struct cursor *blocks, size_t registers_size, struct block *block)
{
    *block = (struct block){.kind = cursor_u8(blocks)};
    if (block->kind != BLOCK_REGISTERS)
        block->place = cursor_le(blocks, block->kind == BLOCK_MEMORY ? 8 : 4);
    size_t size = block->kind == BLOCK_MEMORY ? cursor_u16(blocks) : block->kind == BLOCK_VARIABLE ? 8 : registers_size;
    block->bytes = cursor_slice(blocks, size);
    return cursor_ok(blocks);
}
