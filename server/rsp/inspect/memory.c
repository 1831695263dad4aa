/* Reading and searching memory, and its mappings. */
#include "rsp/client/packets.h"

#define DIRTY_PAGES_MAX 8192                  /* in one reply */
#define DIRTY_SEARCH_MAX (UINT64_C(16) << 30) /* a larger region says nothing of them */

/* A search or a checksum holds up the loop, so its length is bounded. */
enum {
    SCAN_MAX = 256 << 20,
    SCAN_CHUNK = 256 << 10
};

static bool fail_to_read(uint64_t address, struct error *err)
{
    return fail(err, ERROR_MEMORY, "cannot read memory at %#llx", (unsigned long long)address);
}

/* A short reply is legal, so an oversized length is clamped. */
static bool read_range(struct client *client, struct range range, size_t max, struct buf *bytes, struct error *err)
{
    size_t len = min_u64(min_u64(range.len, max), range.address ? -range.address : max);
    client->memory_reads++;
    uint8_t *room = buf_extend(bytes, len);
    bytes->len = len ? program_read(client->program, range.address, room, len) : 0;
    return bytes->len || !len || fail(err, ERROR_MEMORY, "the memory is not mapped, or not readable");
}

static bool read_hex(struct client *client, struct cursor *args, struct error *err)
{
    struct buf bytes = {0};
    struct range range = parse_range(args, ',');
    bool ok = cursor_finish(args, err) && read_range(client, range, PACKET_MAX / 2, &bytes, err);
    buf_put_hex(&client->reply, bytes.data, bytes.len);
    buf_free(&bytes);
    return ok && (range.len || reply_ok(client));
}

/* Whether lldb would take these bytes for OK, or for an error with or without its text. */
static bool looks_like_status(struct cursor bytes)
{
    uint8_t code;
    if (cursor_is(&bytes, "OK"))
        return true;
    if (!cursor_accept(&bytes, 'E'))
        return false;
    cursor_hex_bytes(&bytes, &code, 1);
    if (cursor_accept(&bytes, ';')) {
        while (hex_digit_value(cursor_peek(&bytes)) >= 0)
            cursor_u8(&bytes);
    }
    return cursor_finish(&bytes, NULL);
}

/* With no mark to tell data from a status, a read that looks like one is cut short and the client asks for the rest.
 * A lone + or - cannot be cut, so it gets a surplus byte, which lldb drops. */
static void avoid_status(struct buf *bytes, uint64_t asked)
{
    if (looks_like_status(cursor_over(bytes->data, bytes->len)))
        bytes->len = 1;
    if (asked == 1 && bytes->len == 1 && (bytes->data[0] == '+' || bytes->data[0] == '-'))
        buf_put_byte(bytes, 0);
}

static bool read_binary(struct client *client, struct cursor *args, struct error *err)
{
    struct buf bytes = {0};
    struct range range = parse_range(args, ',');
    if (!cursor_finish(args, err))
        return false;
    if (client->dialect.marks_binary_reads)
        buf_put_byte(&client->reply, 'b');
    /* lldb probes with an empty read, also before there is a process. */
    if (!range.len)
        return client->reply.len || reply_ok(client);
    bool ok = client_select(client, NEEDS_PROCESS, (struct thread_id){0}, err) &&
              read_range(client, range, PACKET_MAX / 2, &bytes, err);
    if (ok && !client->dialect.marks_binary_reads)
        avoid_status(&bytes, range.len);
    buf_put_escaped(&client->reply, bytes.data, bytes.len);
    buf_free(&bytes);
    return ok;
}

static void put_mapping(const struct region *region, struct buf *reply)
{
    buf_printf(reply, "permissions:%s%s%s;", region->protection & PROTECT_READ ? "r" : "",
               region->protection & PROTECT_WRITE ? "w" : "", region->protection & PROTECT_EXECUTE ? "x" : "");
    put_hex_field(reply, "name", region->name);
    if (region->is_stack || region->is_heap)
        buf_printf(reply, "type:%s;", region->is_stack ? "stack" : "heap");
}

/* An unmapped address gets the gap up to the next mapping, with no permissions. */
/* lldb needs every one or none, so a region with very many is cut to the piece around `address`. */
static bool find_dirty_pages(const struct program *program, uint64_t address, struct region *region,
                             struct page_runs *runs)
{
    uint64_t piece = DIRTY_PAGES_MAX * (uint64_t)program->info->page_size, total = 0;
    if (region->end - region->start <= DIRTY_SEARCH_MAX) {
        if (!program_dirty_pages(program, region->start, region->end, runs, NULL))
            return false;
        VEC_EACH (run, &runs->list)
            total += run->end - run->start;
    }
    if (total <= piece)
        return region->end - region->start <= DIRTY_SEARCH_MAX || !region->protection;
    region->start += align_down(address - region->start, piece);
    region->end = min_u64(region->end, region->start + piece);
    runs->list.count = 0;
    return program_dirty_pages(program, region->start, region->end, runs, NULL);
}

static void put_dirty_pages(const struct page_runs *runs, uint64_t page_size, struct buf *out)
{
    const char *separator = "";
    buf_put_text(out, "dirty-pages:");
    VEC_EACH (run, &runs->list) {
        for (uint64_t page = align_up(run->start, page_size); page < run->end; page += page_size, separator = ",")
            buf_printf(out, "%s%llx", separator, (unsigned long long)page);
    }
    buf_put_byte(out, ';');
}

static bool describe_region(struct client *client, struct cursor *args, struct error *err)
{
    if (!cursor_left(args))
        return reply_ok(client);
    cursor_expect(args, ':');
    uint64_t address = cursor_hex(args);
    if (!cursor_finish(args, err) || !client_select(client, NEEDS_PROCESS, (struct thread_id){0}, err))
        return false;
    struct region region;
    bool found = program_region(client->program, address, &region);
    bool mapped = found && region.start <= address;
    struct page_runs dirty = {0};
    bool knows_dirty = mapped && find_dirty_pages(client->program, address, &region, &dirty);
    uint64_t start = mapped ? region.start : address;
    uint64_t end = found ? region.start : UINT64_MAX;
    buf_printf(&client->reply, "start:%llx;size:%llx;", (unsigned long long)start,
               (unsigned long long)((mapped ? region.end : end) - start));
    if (mapped)
        put_mapping(&region, &client->reply);
    if (knows_dirty)
        put_dirty_pages(&dirty, client->program->info->page_size, &client->reply);
    VEC_FREE(&dirty.list);
    return true;
}

static bool fail_for_length(struct error *err)
{
    return fail(err, ERROR_LIMIT, "one packet scans at most %d MiB: ask for a shorter range", SCAN_MAX >> 20);
}

static bool find_pattern(struct client *client, struct range range, const struct buf *pattern, struct buf *window,
                         struct error *err)
{
    for (uint64_t done = 0; done < range.len && range.len - done >= pattern->len; done += SCAN_CHUNK) {
        if (done >= SCAN_MAX)
            return fail_for_length(err);
        size_t wanted = min_u64(range.len - done, SCAN_CHUNK + pattern->len - 1);
        window->len = 0;
        size_t got = program_read(client->program, range.address + done, buf_extend(window, wanted), wanted);
        const uint8_t *match = memmem(window->data, got, pattern->data, pattern->len);
        if (match) {
            buf_printf(&client->reply, "1,%llx", (unsigned long long)range.address + done + (match - window->data));
            return true;
        }
        if (got < wanted)
            return fail_to_read(range.address + done + got, err);
    }
    buf_put_byte(&client->reply, '0');
    return true;
}

static bool search(struct client *client, struct cursor *args, struct error *err)
{
    struct buf pattern = {0};
    struct buf window = {0};
    struct range range = parse_range(args, ';');
    cursor_expect(args, ';');
    cursor_unescape(args, &pattern);
    if (!pattern.len)
        cursor_fail(args, "a pattern");
    bool ok = cursor_finish(args, err) && find_pattern(client, range, &pattern, &window, err);
    buf_free(&pattern);
    buf_free(&window);
    return ok;
}

/* CRC-32 with the most significant bit first and no final inversion, which is not the one that zlib has. */
static uint32_t extend_crc(uint32_t crc, const uint8_t *bytes, size_t len)
{
    static uint32_t table[256];
    for (uint32_t i = 0; !table[255] && i < COUNT(table); i++) {
        uint32_t entry = i << 24;
        for (int bit = 0; bit < 8; bit++)
            entry = (entry << 1) ^ (entry >> 31 ? 0x04c11db7 : 0);
        table[i] = entry;
    }
    for (size_t i = 0; i < len; i++)
        crc = (crc << 8) ^ table[(crc >> 24) ^ bytes[i]];
    return crc;
}

static bool checksum(struct client *client, struct cursor *args, struct error *err)
{
    cursor_expect(args, ':');
    struct range range = parse_range(args, ',');
    if (!cursor_finish(args, err))
        return false;
    if (range.len > SCAN_MAX)
        return fail_for_length(err);
    uint8_t *chunk = xcalloc(SCAN_CHUNK, 1);
    uint32_t crc = UINT32_MAX;
    uint64_t done = 0;
    for (size_t got = 1; done < range.len && got; done += got) {
        got = program_read(client->program, range.address + done, chunk, min_u64(range.len - done, SCAN_CHUNK));
        crc = extend_crc(crc, chunk, got);
    }
    free(chunk);
    buf_printf(&client->reply, "C%x", crc);
    return done == range.len || fail_to_read(range.address + done, err);
}

const struct packet memory_packets[] = {
    {"m", NEEDS_PROCESS, read_hex},
    {"x", NEEDS_NOTHING, read_binary},
    {"qMemoryRegionInfo", NEEDS_NOTHING, describe_region},
    {"qSearch:memory:", NEEDS_PROCESS, search},
    {"qCRC", NEEDS_PROCESS, checksum},
    {0},
};
