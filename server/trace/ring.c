#include "trace/ring.h"

enum {
    SETTLED_MAX = 1 << 16
};

bool ring_write(const struct ring *ring, uint64_t offset, const void *bytes, size_t len)
{
    return ring->memory.write(ring->memory.memory.context, ring->address + offset, bytes, len, NULL);
}

static uint64_t limit_of(const struct ring *ring)
{
    return ring->next_ticket + ring->shape.count - 1;
}

static void publish_limit(const struct ring *ring)
{
    ring_write(ring, RING_LIMIT, &(uint64_t){limit_of(ring)}, 8);
}

void ring_open(struct ring *ring, uint64_t address, struct writable_memory memory, struct ring_shape shape)
{
    *ring = (struct ring){address, memory, shape, .next_ticket = 1};
    publish_limit(ring);
}

void ring_close(struct ring *ring)
{
    map_free(&ring->settled);
    ring->address = 0;
}

static void settle(struct ring *ring, uint64_t ticket)
{
    if (ticket > ring->next_ticket)
        map_put(&ring->settled, ticket, ring);
    if (ticket != ring->next_ticket)
        return;
    do
        ring->next_ticket++;
    while (ring->settled.count && map_remove(&ring->settled, ring->next_ticket));
}

bool ring_is_jammed(const struct ring *ring)
{
    return ring->settled.count >= SETTLED_MAX;
}

void ring_void_ticket(struct ring *ring, uint64_t ticket)
{
    if (!ring_is_jammed(ring))
        settle(ring, ticket);
}

static bool is_settled(const struct ring *ring, uint64_t ticket)
{
    return ticket < ring->next_ticket || (ring->settled.count && map_get(&ring->settled, ticket));
}

void ring_drain(struct ring *ring, bool (*take)(void *context, uint64_t ticket, uint64_t check, struct cursor entry),
                void *context)
{
    const size_t count = ring->shape.count, size = ring->shape.entry_size;
    uint64_t last;
    if (!ring->address || !memory_read_le(&ring->memory.memory, ring->address + RING_LAST_TICKET, 8, &last))
        return;
    last = min_u64(last, limit_of(ring));
    struct buf entries = {0};
    for (uint64_t first = ring->next_ticket, end; first <= last; first = end) {
        end = min_u64(last, first | (count - 1)) + 1;
        entries.len = 0;
        const uint8_t *entry = buf_extend(&entries, (end - first) * size);
        if (!memory_read(&ring->memory.memory, ring->address + RING_ENTRIES + first % count * size, entries.data,
                         entries.len))
            break;
        for (uint64_t ticket = first; ticket < end; ticket++, entry += size) {
            if (!is_settled(ring, ticket) && take(context, ticket, load_u64(entry), cursor_over(entry + 8, size - 8)))
                settle(ring, ticket);
        }
    }
    buf_free(&entries);
    publish_limit(ring);
}
