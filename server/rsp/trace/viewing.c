/* Looking at trace frames. While one is selected it answers for memory and registers, in the program's place. */
#include <inttypes.h>

#include "control/tracing.h"
#include "rsp/trace/trace_packets.h"

/* A copy of the selected frame, which a circular buffer may drop meanwhile. */
struct view {
    size_t number;
    uint64_t pc, known_registers;
    struct buf blocks;
};

static void release_view(void *state)
{
    buf_free(&((struct view *)state)->blocks);
}

static struct view *view_of(struct client *client)
{
    static const struct attachment_kind kind = {sizeof(struct view), release_view};
    return attachments_get(&client->attachments, &kind);
}

/* Each block of that kind in turn. *position starts as 0. */
static bool next_block(struct client *client, enum block_kind kind, size_t *position, struct block *block)
{
    struct buf *bytes = &view_of(client)->blocks;
    struct cursor blocks = cursor_over(buf_text(bytes), bytes->len);
    cursor_seek(&blocks, *position);
    while (block_next(&blocks, control_trace(client->control)->registers_size, block)) {
        *position = cursor_offset(&blocks);
        if (block->kind == kind)
            return true;
    }
    return false;
}

struct frame_query {
    uint64_t first, last; /* numbers */
    uint64_t tracepoint;  /* or 0 */
    uint64_t low_pc, high_pc;
    bool is_outside;
};

static struct frame_query parse_query(struct client *client, struct cursor *args)
{
    struct frame_query query = {client->is_in_trace_frame ? view_of(client)->number + 1 : 0, UINT64_MAX,
                                .high_pc = UINT64_MAX};
    query.is_outside = cursor_accept_text(args, "outside");
    if (query.is_outside || cursor_accept_text(args, "range")) {
        query.low_pc = parse_next_hex(args);
        query.high_pc = parse_next_hex(args);
    } else if (cursor_accept_text(args, "pc")) {
        query.low_pc = query.high_pc = parse_next_hex(args);
    } else if (cursor_accept_text(args, "tdp")) {
        query.tracepoint = parse_next_hex(args);
        query.first = query.tracepoint ? query.first : UINT64_MAX;
    } else {
        query.first = query.last = cursor_accept_text(args, "-1") ? UINT32_MAX : cursor_hex(args);
    }
    return query;
}

/* A search that fails leaves the selection as it was, and gdb counts on that. */
static bool select_frame(struct client *client, struct cursor *args, struct error *err)
{
    const struct frames *frames = &tracing_catch_up(client->control)->frames;
    struct frame_query query = parse_query(client, args);
    if (!cursor_finish(args, err))
        return false;
    if (query.last == UINT32_MAX) {
        client->is_in_trace_frame = false;
        return reply_ok(client);
    }
    for (uint64_t number = query.first; number <= query.last && number < frames_count(frames); number++) {
        struct trace_frame frame = frames_at(frames, number);
        if ((query.tracepoint && query.tracepoint != frame.tracepoint) ||
            query.is_outside == (frame.pc >= query.low_pc && frame.pc <= query.high_pc))
            continue;
        struct view *view = view_of(client);
        view->number = number;
        view->pc = frame.pc;
        view->known_registers = frame.known_registers;
        view->blocks.len = 0;
        buf_put(&view->blocks, frame.blocks.at, cursor_left(&frame.blocks));
        client->is_in_trace_frame = true;
        buf_printf(&client->reply, "F%" PRIx64 "T%x", number, frame.tracepoint);
        return true;
    }
    buf_put_text(&client->reply, "F-1");
    return true;
}

static bool describe_frame(struct client *client, struct cursor *annex UNUSED, struct error *err)
{
    struct block block;
    if (!client->is_in_trace_frame)
        return fail(err, ERROR_NOT_FOUND, "no trace frame is selected");
    buf_put_text(&client->reply, "<traceframe-info>\n");
    for (size_t position = 0; next_block(client, BLOCK_MEMORY, &position, &block);)
        buf_printf(&client->reply, "<memory start=\"0x%" PRIx64 "\" length=\"0x%zx\"/>\n", block.place,
                   cursor_left(&block.bytes));
    for (size_t position = 0; next_block(client, BLOCK_VARIABLE, &position, &block);)
        buf_printf(&client->reply, "<tvar id=\"%" PRIu64 "\"/>\n", block.place);
    buf_put_text(&client->reply, "</traceframe-info>\n");
    return true;
}

/* In a frame, the last value that was collected. */
static bool read_variable(struct client *client, struct cursor *args, struct error *err)
{
    const struct trace *trace = control_trace(client->control);
    uint64_t number = cursor_hex(args);
    const struct trace_variable *variable = trace_find_variable(trace, number);
    bool is_known = variable && !client->is_in_trace_frame && trace->state != TRACE_NOT_RUN;
    uint64_t value = is_known ? trace_variable_value(variable) : 0;
    struct block block;
    for (size_t position = 0; client->is_in_trace_frame && next_block(client, BLOCK_VARIABLE, &position, &block);) {
        is_known |= block.place == number;
        value = block.place == number ? cursor_u64(&block.bytes) : value;
    }
    if (is_known)
        buf_printf(&client->reply, "V%" PRIx64, value);
    else
        buf_put_byte(&client->reply, 'U');
    return cursor_finish(args, err);
}

static bool read_buffer(struct client *client, struct cursor *args, struct error *err)
{
    struct cursor bytes = frames_bytes(&tracing_catch_up(client->control)->frames);
    struct range range = parse_range(args, ',');
    if (range.address >= cursor_size(&bytes))
        buf_put_byte(&client->reply, 'l');
    else
        buf_put_hex(&client->reply, bytes.at + range.address,
                    min_u64(min_u64(range.len, PACKET_MAX / 2), cursor_size(&bytes) - range.address));
    return cursor_finish(args, err);
}

/* What the program cannot have changed since is read from it. */
static void read_constant(struct client *client, struct range range, struct buf *bytes)
{
    struct region region;
    if (!client_select(client, NEEDS_PROCESS, (struct thread_id){0}, NULL) ||
        !program_region(client->program, range.address, &region) || region.start > range.address || region.shared ||
        (region.protection & PROTECT_WRITE))
        return;
    size_t len = min_u64(range.len, region.end - range.address);
    uint8_t *room = buf_extend(bytes, len);
    bytes->len = program_read(client->program, range.address, room, len);
}

static bool read_memory(struct client *client, struct cursor *args, const char *mark,
                        void (*encode)(struct buf *, const void *, size_t), struct error *err)
{
    struct range range = parse_range(args, ',');
    struct buf bytes = {0};
    struct block block;
    if (!cursor_finish(args, err))
        return false;
    range.len = min_u64(range.len, PACKET_MAX / 2 - 1);
    for (size_t position = 0; !bytes.len && next_block(client, BLOCK_MEMORY, &position, &block);) {
        uint64_t offset = range.address - block.place;
        if (offset < cursor_left(&block.bytes))
            buf_put(&bytes, block.bytes.at + offset, min_u64(range.len, cursor_left(&block.bytes) - offset));
    }
    if (!bytes.len)
        read_constant(client, range, &bytes);
    bool is_read = bytes.len;
    buf_put_text(&client->reply, mark);
    encode(&client->reply, bytes.data, bytes.len);
    buf_free(&bytes);
    return is_read || fail(err, ERROR_MEMORY, "the memory was not collected");
}

static bool read_hex(struct client *client, struct cursor *args, struct error *err)
{
    return read_memory(client, args, "", buf_put_hex, err);
}

static bool read_binary(struct client *client, struct cursor *args, struct error *err)
{
    return read_memory(client, args, client->dialect.marks_binary_reads ? "b" : "", buf_put_escaped, err);
}

/* Those from `first` to `last`. Of a frame that has none, pc is still known. */
static void put_registers(struct client *client, size_t first, size_t last)
{
    const struct register_table *table = control_trace(client->control)->registers;
    struct block block;
    bool has_all = next_block(client, BLOCK_REGISTERS, &(size_t){0}, &block);
    uint64_t known = view_of(client)->known_registers;
    uint8_t pc[8];
    store_le(pc, sizeof pc, view_of(client)->pc);
    for (size_t i = 0; i <= last && i < table->count; i++) {
        size_t size = table->registers[i].size;
        const char *role = table->registers[i].role;
        const uint8_t *bytes = has_all ? cursor_take(&block.bytes, size) : role && strcmp(role, "pc") == 0 ? pc : NULL;
        if (i >= first && bytes && (!known || (i < 64 && (known >> i & 1))))
            buf_put_hex(&client->reply, bytes, size);
        else if (i >= first)
            memset(buf_extend(&client->reply, 2 * size), 'x', 2 * size);
    }
}

static bool read_registers(struct client *client, struct cursor *args UNUSED, struct error *err UNUSED)
{
    put_registers(client, 0, SIZE_MAX);
    return true;
}

static bool read_register(struct client *client, struct cursor *args, struct error *err)
{
    size_t number = min_u64(cursor_hex(args), SIZE_MAX);
    put_registers(client, number, number);
    return cursor_check(args, err) && (client->reply.len || fail(err, ERROR_MALFORMED, "there is no such register"));
}

static bool refuse_write(struct client *client UNUSED, struct cursor *args UNUSED, struct error *err)
{
    return fail(err, ERROR_DENIED, "a trace frame's registers cannot be changed");
}

const struct packet trace_frame_packets[] = {
    {"QTFrame:", FAILS_IN_WORDS, select_frame},
    {"qXfer:traceframe-info:read", OBJECT, describe_frame},
    {"qTV:", FAILS_IN_WORDS, read_variable},
    {"qTBuffer:", FAILS_IN_WORDS, read_buffer},
    {"m", IN_TRACE_FRAME, read_hex},
    {"x", IN_TRACE_FRAME, read_binary},
    {"g", IN_TRACE_FRAME, read_registers},
    {"p", IN_TRACE_FRAME, read_register},
    {"G", IN_TRACE_FRAME, refuse_write},
    {"P", IN_TRACE_FRAME, refuse_write},
    {0},
};
