/* Reading memory, and its mappings. */
#include "rsp/client/packets.h"

#define DIRTY_PAGES_MAX 8192                  /* in one reply */
#define DIRTY_SEARCH_MAX (UINT64_C(16) << 30) /* a larger region says nothing of them */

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

enum spelling {
    IN_HEX,
    IN_BINARY,
    IN_BARE_BINARY
};

/* A short reply is legal, so an oversized length is clamped. */
static bool put_range(struct client *client, struct range range, enum spelling spelling, struct error *err)
{
    size_t len = min_u64(min_u64(range.len, PACKET_MAX / 2), range.address ? -range.address : UINT64_MAX), done = 0;
    struct buf bytes = {0};
    client->memory_reads++;
    do {
        client_send_part(client);
        size_t wanted = min_u64(len - done, REPLY_PART);
        bytes.len = 0;
        uint8_t *room = buf_extend(&bytes, wanted);
        bytes.len = program_read(client->program, range.address + done, room, wanted);
        if (spelling == IN_BARE_BINARY && !done)
            avoid_status(&bytes, range.len);
        (spelling == IN_HEX ? buf_put_hex : buf_put_escaped)(&client->reply, bytes.data, bytes.len);
        done += bytes.len;
    } while (bytes.len == REPLY_PART && done < len);
    buf_free(&bytes);
    return done || fail(err, ERROR_MEMORY, "the memory is not mapped, or not readable");
}

static bool read_hex(struct client *client, struct cursor *args, struct error *err)
{
    struct range range = parse_range(args, ',');
    return cursor_finish(args, err) && (range.len ? put_range(client, range, IN_HEX, err) : reply_ok(client));
}

static bool read_binary(struct client *client, struct cursor *args, struct error *err)
{
    struct range range = parse_range(args, ',');
    if (!cursor_finish(args, err))
        return false;
    if (client->dialect.marks_binary_reads)
        buf_put_byte(&client->reply, 'b');
    /* lldb probes with an empty read, also before there is a process. */
    if (!range.len)
        return client->reply.len || reply_ok(client);
    return client_select(client, NEEDS_PROCESS, (struct thread_id){0}, err) &&
           put_range(client, range, client->dialect.marks_binary_reads ? IN_BINARY : IN_BARE_BINARY, err);
}

static void put_mapping(const struct region *region, struct buf *reply)
{
    buf_printf(reply, "permissions:%s%s%s;", region->protection & PROTECT_READ ? "r" : "",
               region->protection & PROTECT_WRITE ? "w" : "", region->protection & PROTECT_EXECUTE ? "x" : "");
    put_hex_field(reply, "name", region->name);
    if (region->is_stack || region->is_heap)
        buf_printf(reply, "type:%s;", region->is_stack ? "stack" : "heap");
}

/* On Linux only a guard below it tells a thread's stack from a heap that a coroutine runs in. */
static bool is_stack_in_use(const struct program *program, const struct region *region)
{
    struct region below;
    if (program->os != OS_LINUX || !(region->is_stack || (program_region(program, region->start - 1, &below) &&
                                                          below.end == region->start && !below.protection)))
        return false;
    uint64_t tid;
    for (size_t i = 0; (tid = program_thread_at(program, i)); i++) {
        const union general_regs *regs = program_general(program, tid, NULL);
        if (regs && arch_sp(program->arch, regs) - region->start < region->end - region->start)
            return true;
    }
    return false;
}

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

/* An unmapped address gets the gap up to the next mapping, with no permissions. A stack lists no dirty pages, which
 * lldb would save whole in place of the part that is in use. */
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
    bool knows_dirty = mapped && !is_stack_in_use(client->program, &region) &&
                       find_dirty_pages(client->program, address, &region, &dirty);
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

const struct packet memory_packets[] = {
    {"m", NEEDS_PROCESS, read_hex},
    {"x", NEEDS_NOTHING, read_binary},
    {"qMemoryRegionInfo", NEEDS_NOTHING, describe_region},
    {0},
};
