/* Writes the records of a fetch. Replies come from the ordinary handlers, so they are the ones a client would get. */
#include <inttypes.h>
#include <stdio.h>

#include "rsp/fetch/fetch.h"

enum {
    /* Records go out in pieces, so that the cable carries one while the next is compressed. */
    PIECE_SIZE = 0x8000,
    SMALLEST_PAGE = 4096,
    REGIONS_AHEAD = 8,
    FEW_REGIONS = 256,
    FILE_HEAD = 32 << 10,
    FILE_END = 16 << 10,
    SMALL_FILE = 256 << 10,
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

void fetch_add_query(struct fetch *fetch, uint64_t tid, const char *format, ...)
{
    struct buf request = {0};
    va_list values;
    va_start(values, format);
    buf_vprintf(&request, format, values);
    va_end(values);
    fetch_add_reply(fetch, tid, cursor_over(request.data, request.len));
    buf_free(&request);
}

/* Appends the bytes of a file packet's reply. False if it tells of a failure. */
static bool take_file_bytes(struct fetch *fetch, const char *request, struct buf *bytes)
{
    const struct buf *text = run(fetch, cursor_over_text(request));
    struct cursor reply = cursor_over(text->data, text->len);
    cursor_expect(&reply, 'F');
    cursor_hex(&reply);
    cursor_expect(&reply, ';');
    cursor_unescape(&reply, bytes);
    return cursor_ok(&reply);
}

/* Appends `wanted` bytes from `offset` on, if the file has them. Returns whether it ended first. */
static bool take_file_range(struct fetch *fetch, uint64_t fd, uint64_t offset, size_t wanted, struct buf *bytes)
{
    char request[80];
    while (bytes->len < wanted) {
        size_t before = bytes->len;
        snprintf(request, sizeof request, "vFile:pread:%" PRIx64 ",%zx,%" PRIx64, fd, wanted - before, offset + before);
        if (!take_file_bytes(fetch, request, bytes))
            return false;
        if (bytes->len == before)
            return true;
    }
    return false;
}

/* The section headers and their names lie at the end. */
static void add_elf_end(struct fetch *fetch, uint64_t fd, uint64_t offset)
{
    struct buf end = {0};
    bool reaches_end = offset && take_file_range(fetch, fd, offset, FILE_END + 1, &end);
    buf_put_byte(&fetch->records, RECORD_ELF);
    buf_put_le(&fetch->records, 8, offset);
    put_text(fetch, end.data, reaches_end ? end.len : 0);
    spend(fetch, end.len);
    buf_free(&end);
}

void fetch_add_file(struct fetch *fetch, struct cursor opened)
{
    enum {
        MODE_OFFSET = 8,
        SIZE_OFFSET = 28,
        REGULAR = 0100000
    };
    char request[80];
    struct buf record = {0}, status = {0}, bytes = {0};
    cursor_expect(&opened, 'F');
    uint64_t fd = cursor_hex(&opened);
    snprintf(request, sizeof request, "vFile:fstat:%" PRIx64, fd);
    if (cursor_ok(&opened) && take_file_bytes(fetch, request, &record))
        buf_put(&status, fetch->client->reply.data, fetch->client->reply.len);
    struct cursor fields = cursor_over(record.data, record.len);
    cursor_seek(&fields, MODE_OFFSET);
    /* Reading a device may change it. */
    bool is_regular = (cursor_be(&fields, 4) & 0170000) == REGULAR;
    cursor_seek(&fields, SIZE_OFFSET);
    uint64_t size = cursor_be(&fields, 8);
    bool is_whole = is_regular && take_file_range(fetch, fd, 0, size < SMALL_FILE ? SMALL_FILE : FILE_HEAD, &bytes);
    buf_put_byte(&fetch->records, RECORD_FILE);
    put_text(fetch, status.data, status.len);
    put_text(fetch, bytes.data, bytes.len);
    buf_put_byte(&fetch->records, is_whole);
    if (bytes.len >= 4 && memcmp(bytes.data, "\177ELF", 4) == 0)
        add_elf_end(fetch, fd, size < SMALL_FILE ? 0 : size - FILE_END);
    if (is_regular && fetch->client->next_view_handles[0]) {
        buf_put_byte(&fetch->records, RECORD_VIEW);
        for (size_t i = 0; i < FETCH_VIEW_HANDLES; i++)
            buf_put_le(&fetch->records, 8, fetch->client->next_view_handles[i]);
    }
    spend(fetch, LOOKUP_COST + bytes.len);
    buf_free(&record);
    buf_free(&status);
    buf_free(&bytes);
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

static void add_region_reply(struct fetch *fetch, uint64_t start, uint64_t end)
{
    char request[64];
    snprintf(request, sizeof request, "qMemoryRegionInfo:%" PRIx64, start);
    const struct buf *reply = run(fetch, cursor_over_text(request));
    put_range(fetch, RECORD_REGION, start, end);
    put_text(fetch, reply->data, reply->len);
    spend(fetch, LOOKUP_COST + reply->len);
}

uint64_t fetch_add_region(struct fetch *fetch, uint64_t address)
{
    struct region region;
    if (!program_region(fetch->program, address, &region))
        return 0;
    add_region_reply(fetch, region.start, region.end);
    return region.end;
}

/* The reply for a gap starts at the address that was asked about, so it holds for that one alone. */
static void add_gap(struct fetch *fetch, uint64_t address)
{
    if (address != UINT64_MAX && !is_mapped(fetch, address))
        add_region_reply(fetch, address, address + 1);
}

void fetch_add_map(struct fetch *fetch, uint64_t address, uint64_t count)
{
    for (; count && fetch->budget; count--) {
        add_gap(fetch, address);
        if (!(address = fetch_add_region(fetch, address)))
            break;
    }
}

/* Linux lets a debugger write to any private mapping of a file. Mach may not, which only a first attempt shows. */
void fetch_add_code(struct fetch *fetch, bool at_any_cost)
{
    static const struct attachment_kind kind = {.size = sizeof(size_t)};
    struct program *program = fetch->program;
    size_t *region_count = attachments_get(&program->attachments, &kind);
    /* On armv7 the kind of a breakpoint is not the same throughout a mapping. */
    if (program->arch->cpu == CPU_ARMV7 || (program->os == OS_DARWIN && !fetch->client->has_patched) ||
        (*region_count > FEW_REGIONS && !at_any_cost))
        return;
    struct region region;
    *region_count = 0;
    PROGRAM_EACH_REGION (program, &region) {
        ++*region_count;
        if (!(region.protection & PROTECT_EXECUTE) || region.shared ||
            (program->os == OS_LINUX && region.name[0] != '/'))
            continue;
        put_range(fetch, RECORD_CODE, region.start, region.end);
        buf_put_byte(&fetch->records, program->arch->cpu == CPU_ARM64 ? 4 : 1);
        spend(fetch, LOOKUP_COST);
    }
}

void fetch_add_regions(struct fetch *fetch, uint64_t address)
{
    add_gap(fetch, address);
    for (int i = 0; i < REGIONS_AHEAD && (address = fetch_add_region(fetch, address)); i++)
        continue;
    const union general_regs *regs = program_general(fetch->program, fetch->tid, NULL);
    if (regs)
        fetch_add_region(fetch, arch_sp(fetch->program->arch, regs));
}
