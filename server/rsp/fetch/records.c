/* Writes the records of a fetch. Replies come from the ordinary handlers, so they are the ones a client would get. */
#include <inttypes.h>
#include <stdio.h>

#include "rsp/fetch/fetch.h"
#include "transport/fetch.h"

enum {
    /* Records go out in pieces, so that the cable carries one while the next is compressed. */
    PIECE_SIZE = 0x20000,
    SMALLEST_PAGE = 4096,
    REGIONS_AHEAD = 8,
    /* What asking costs of the budget, whatever comes of it. */
    LOOKUP_COST = 256,
};

void fetch_flush(struct fetch *fetch)
{
    if (!fetch->records.len)
        return;
    struct buf payload = {0};
    buf_put_text(&payload, FETCH_NOTIFICATION);
    buf_put_escaped(&payload, fetch->records.data, fetch->records.len);
    client_notify(fetch->client, payload.data, payload.len);
    buf_free(&payload);
    fetch->records.len = 0;
}

static void spend(struct fetch *fetch, size_t len)
{
    fetch->budget -= min_u64(fetch->budget, len);
    if (fetch->records.len >= PIECE_SIZE)
        fetch_flush(fetch);
}

static void put_text(struct fetch *fetch, const void *bytes, size_t len)
{
    buf_put_le(&fetch->records, 4, len);
    buf_put(&fetch->records, bytes, len);
}

static const struct buf *run(struct fetch *fetch, struct cursor request)
{
    fetch->client->reply.len = 0;
    struct error err = {0};
    if (!dispatch_packet(fetch->client, request, &err)) {
        fetch->client->reply.len = 0;
        dialect_put_error(&fetch->client->dialect, &err, &fetch->client->reply);
    }
    return &fetch->client->reply;
}

void fetch_add_reply(struct fetch *fetch, uint64_t tid, struct cursor request)
{
    struct client *client = fetch->client;
    struct thread_id selected = client->selected;
    struct buf id = {0};
    if (tid) {
        client->selected = (struct thread_id){fetch->program->pid, (int64_t)tid};
        put_thread_id(client, fetch->program->pid, tid, &id);
    }
    const struct buf *reply = run(fetch, request);
    client->selected = selected;

    buf_put_byte(&fetch->records, RECORD_REPLY);
    put_text(fetch, id.data, id.len);
    put_text(fetch, request.at, cursor_left(&request));
    put_text(fetch, reply->data, reply->len);
    buf_free(&id);
    spend(fetch, LOOKUP_COST + cursor_left(&request) + reply->len);
}

static bool is_mapped(struct fetch *fetch, uint64_t address)
{
    struct region *region = &fetch->region;
    if ((address < region->start || address >= region->end) && !program_region(fetch->program, address, region))
        region->start = region->end = 0;
    return address >= region->start && address < region->end;
}

/* Returns how many bytes were added. */
static size_t add_run(struct fetch *fetch, uint64_t address, size_t len)
{
    struct buf *records = &fetch->records;
    size_t start = records->len;
    buf_put_byte(records, RECORD_MEMORY);
    buf_put_le(records, 8, address);
    buf_put_le(records, 4, 0);
    size_t data = records->len;
    size_t got = align_down(program_read(fetch->program, address, buf_extend(records, len), len), FETCH_BLOCK);
    store_le(records->data + data - 4, 4, got);
    records->len = got ? data + got : start;
    for (size_t offset = 0; offset < got; offset += FETCH_BLOCK)
        map_put(&fetch->sent, (address + offset) / FETCH_BLOCK, fetch);
    spend(fetch, got);
    return got;
}

static bool is_sent(const struct fetch *fetch, uint64_t address)
{
    return map_get(&fetch->sent, address / FETCH_BLOCK);
}

void fetch_add_memory(struct fetch *fetch, uint64_t address, uint64_t len)
{
    uint64_t end = address + min_u64(len, fetch->budget);
    for (address = align_down(address, FETCH_BLOCK); address < end && fetch->budget;) {
        if (is_sent(fetch, address)) {
            address += FETCH_BLOCK;
            spend(fetch, 1);
            continue;
        }
        if (!is_mapped(fetch, address) || fetch->region.shared)
            return;
        size_t size = FETCH_BLOCK;
        while (size < PIECE_SIZE && address + size < min_u64(end, fetch->region.end) && !is_sent(fetch, address + size))
            size += FETCH_BLOCK;
        if (add_run(fetch, address, size) < size)
            return;
        address += size;
    }
}

static void put_range(struct fetch *fetch, enum fetch_record kind, uint64_t start, uint64_t end)
{
    buf_put_byte(&fetch->records, kind);
    buf_put_le(&fetch->records, 8, start);
    buf_put_le(&fetch->records, 8, end);
}

/* The link may refuse reads of a page for us only if the error is the same whatever the read. */
static void add_hole(struct fetch *fetch, uint64_t page)
{
    char request[64];
    snprintf(request, sizeof request, "m%" PRIx64 ",1", page);
    run(fetch, cursor_over_text(request));
    char *first = xstrdup(buf_text(&fetch->client->reply));
    snprintf(request, sizeof request, "x%" PRIx64 ",2", page + SMALLEST_PAGE - 2);
    run(fetch, cursor_over_text(request));
    if (first[0] == 'E' && strlen(first) >= 3 && !strcmp(first, buf_text(&fetch->client->reply))) {
        put_range(fetch, RECORD_HOLE, page, page + SMALLEST_PAGE);
        put_text(fetch, first, strlen(first));
    }
    free(first);
}

void fetch_add_asked_memory(struct fetch *fetch, uint64_t address, uint64_t len)
{
    fetch_add_memory(fetch, address, len);
    spend(fetch, LOOKUP_COST);
    if (is_sent(fetch, address) || !fetch->budget)
        return;
    if (is_mapped(fetch, address) && fetch->region.shared)
        put_range(fetch, RECORD_SHARED, fetch->region.start, fetch->region.end);
    else
        add_hole(fetch, align_down(address, SMALLEST_PAGE));
}

/* Adds the mapping at or above an address. Returns its end, or 0 if there is none. */
static uint64_t add_region(struct fetch *fetch, uint64_t address)
{
    struct region region;
    if (!program_region(fetch->program, address, &region))
        return 0;
    char request[64];
    snprintf(request, sizeof request, "qMemoryRegionInfo:%" PRIx64, region.start);
    const struct buf *reply = run(fetch, cursor_over_text(request));
    put_range(fetch, RECORD_REGION, region.start, region.end);
    put_text(fetch, reply->data, reply->len);
    spend(fetch, LOOKUP_COST + reply->len);
    return region.end;
}

void fetch_add_regions(struct fetch *fetch, uint64_t address)
{
    for (int i = 0; i < REGIONS_AHEAD && (address = add_region(fetch, address)); i++)
        continue;
    const union general_regs *regs = program_general(fetch->program, fetch->tid, NULL);
    if (regs)
        add_region(fetch, arch_sp(fetch->program->arch, regs));
}
