/* Tracepoints and state variables: from the client before a run, and back to one that connects later. */
#include <inttypes.h>

#include "control/tracing.h"
#include "rsp/trace/trace_packets.h"

enum {
    /* A frame has two bytes for it, and gdb reads them as signed. */
    TRACEPOINT_NUMBER_MAX = INT16_MAX
};

/* Counts a packet whose contents are to be kept. */
static bool check_room(struct trace *trace, const struct cursor *args, struct error *err)
{
    if (trace->definitions_size + cursor_size(args) > TRACE_DEFINITIONS_SIZE_MAX)
        return fail(err, ERROR_LIMIT, "the tracepoints of a run may take %d MiB", TRACE_DEFINITIONS_SIZE_MAX >> 20);
    trace->definitions_size += cursor_size(args);
    return true;
}

uint64_t parse_next_hex(struct cursor *args)
{
    cursor_expect(args, ':');
    return cursor_hex(args);
}

bool parse_trace_text(struct cursor *args, char text[TRACE_TEXT_MAX], struct error *err)
{
    char *whole = cursor_hex_string(args);
    bool fits = strlen(whole) < TRACE_TEXT_MAX;
    if (fits)
        copy_text(text, TRACE_TEXT_MAX, whole);
    free(whole);
    return fits || fail(err, ERROR_LIMIT, "a name or a note takes at most %d bytes", TRACE_TEXT_MAX - 1);
}

/* NUMBER:ADDRESS. */
static struct tracepoint *parse_tracepoint(struct client *client, struct cursor *args, struct error *err)
{
    uint64_t number = cursor_hex(args), address = parse_next_hex(args);
    struct tracepoint *tracepoint = trace_find_tracepoint(control_trace(client->control), number, address);
    if (cursor_check(args, err) && !tracepoint)
        error_set(err, ERROR_NOT_FOUND, "there is no tracepoint %" PRIu64 " at 0x%" PRIx64, number, address);
    return cursor_ok(args) ? tracepoint : NULL;
}

static void put_instruction(struct buf *code, enum opcode opcode, size_t size, uint64_t operand)
{
    buf_put_byte(code, opcode);
    while (size-- > 0)
        buf_put_byte(code, (uint8_t)(operand >> 8 * size));
}

/* BASE,OFFSET,LENGTH, where BASE is a register's number or -1. Gives the bytecode that collects that memory. */
static struct bytecode parse_stretch(struct cursor *args)
{
    struct buf code = {0};
    uint64_t base = cursor_accept_text(args, "-1") ? UINT32_MAX : cursor_hex(args);
    cursor_expect(args, ',');
    struct range range = parse_range(args, ',');
    put_instruction(&code, OP_CONST64, 8, range.address);
    if (base <= UINT16_MAX) {
        put_instruction(&code, OP_REG, 2, base);
        buf_put_byte(&code, OP_ADD);
    } else if (base != UINT32_MAX) {
        cursor_fail(args, "the number of a register");
    }
    put_instruction(&code, OP_CONST64, 8, range.len);
    buf_put(&code, (uint8_t[]){OP_TRACE, OP_END}, 2);
    return (struct bytecode){code.data, code.len};
}

static uint64_t parse_register_mask(struct cursor *args)
{
    uint64_t mask = 0;
    while (hex_digit_value(cursor_peek(args)) >= 0)
        mask = mask << 4 | (uint64_t)hex_digit_value(cursor_u8(args)) | (mask >> 60 ? UINT64_C(1) << 63 : 0);
    return mask;
}

static bool parse_action(struct cursor *args, struct collection *collection, struct error *err)
{
    struct bytecode code;
    if (cursor_accept(args, 'R')) {
        collection->registers |= parse_register_mask(args);
    } else if (cursor_accept(args, 'M')) {
        code = parse_stretch(args);
        if (cursor_ok(args))
            VEC_PUSH(&collection->expressions.list, code);
        else
            free(code.bytes);
    } else if (!cursor_accept(args, 'X')) {
        return fail(err, ERROR_UNSUPPORTED, "rspd collects only registers, memory and expressions");
    } else if (parse_bytecode(args, &code, err)) {
        VEC_PUSH(&collection->expressions.list, code);
    } else {
        return false;
    }
    return cursor_check(args, err);
}

static bool add_actions(struct client *client, struct cursor *args, struct error *err)
{
    struct tracepoint *tracepoint = parse_tracepoint(client, args, err);
    if (!tracepoint)
        return false;
    cursor_expect(args, ':');
    tracepoint->defines_steps |= cursor_accept(args, 'S');
    while (cursor_left(args) && cursor_peek(args) != '-') {
        if (!parse_action(args, tracepoint->defines_steps ? &tracepoint->at_step : &tracepoint->at_hit, err))
            return false;
    }
    tracepoint->is_incomplete = cursor_accept(args, '-');
    return cursor_finish(args, err) && tracing_update(client->control, tracepoint, err) && reply_ok(client);
}

/* The caller frees its condition. */
static bool parse_definition(struct cursor *args, struct tracepoint *tracepoint, struct error *err)
{
    uint64_t number = cursor_hex(args);
    *tracepoint = (struct tracepoint){(unsigned)number, .address = parse_next_hex(args)};
    cursor_expect(args, ':');
    tracepoint->is_enabled = cursor_accept(args, 'E');
    if (!tracepoint->is_enabled)
        cursor_expect(args, 'D');
    tracepoint->step_count = parse_next_hex(args);
    tracepoint->pass_count = parse_next_hex(args);
    if (cursor_accept_text(args, ":F"))
        tracepoint->fast_size = cursor_hex(args);
    if (cursor_accept_text(args, ":X") && !parse_bytecode(args, &tracepoint->condition, err))
        return false;
    tracepoint->is_incomplete = cursor_accept(args, '-');
    if (cursor_ok(args) && (!number || number > TRACEPOINT_NUMBER_MAX))
        return fail(err, ERROR_LIMIT, "a tracepoint's number is 1 to %d", TRACEPOINT_NUMBER_MAX);
    return cursor_finish(args, err);
}

/* gdb defines a location again when its library has been unloaded and loaded during a run. */
static bool define_tracepoint(struct client *client, struct cursor *args, struct error *err)
{
    struct trace *trace = control_trace(client->control);
    struct tracepoint parsed;
    if (!check_room(trace, args, err))
        return false;
    if (cursor_accept(args, '-'))
        return add_actions(client, args, err);
    bool ok = parse_definition(args, &parsed, err);
    tracing_catch_up(client->control);
    struct tracepoint *tracepoint = trace_find_tracepoint(trace, parsed.number, parsed.address);
    if (ok && !tracepoint && trace->tracepoints.count == TRACEPOINTS_MAX)
        ok = fail(err, ERROR_LIMIT, "a trace takes at most %d tracepoints", TRACEPOINTS_MAX);
    if (!ok) {
        tracepoint_clear(&parsed);
        return false;
    }
    if (!tracepoint) {
        tracepoint = xcalloc(1, sizeof *tracepoint);
        VEC_PUSH(&trace->tracepoints, tracepoint);
    }
    parsed.hits = tracepoint->hits;
    parsed.bytes_used = tracepoint->bytes_used;
    tracepoint_clear(tracepoint);
    *tracepoint = parsed;
    return tracing_update(client->control, tracepoint, err) && reply_ok(client);
}

static bool add_source(struct client *client, struct cursor *args, struct error *err)
{
    struct tracepoint *tracepoint = parse_tracepoint(client, args, err);
    if (!tracepoint || !check_room(control_trace(client->control), args, err))
        return false;
    cursor_expect(args, ':');
    struct cursor source = *args;
    if (!cursor_accept_text(args, "at") && !cursor_accept_text(args, "cond") && !cursor_accept_text(args, "cmd"))
        cursor_fail(args, "at, cond or cmd");
    parse_next_hex(args);
    parse_next_hex(args);
    cursor_expect(args, ':');
    free(cursor_hex_string(args));
    if (!cursor_finish(args, err))
        return false;
    VEC_PUSH(&tracepoint->sources, xstrndup((const char *)source.at, cursor_left(&source)));
    /* gdb announces actions for any tracepoint with commands, even if those come to none. */
    tracepoint->is_incomplete = false;
    return reply_ok(client);
}

static bool set_enabled(struct client *client, struct cursor *args, bool is_enabled, struct error *err)
{
    struct tracepoint *tracepoint = parse_tracepoint(client, args, err);
    if (!tracepoint || !cursor_finish(args, err))
        return false;
    tracepoint->is_enabled = is_enabled;
    return tracing_update(client->control, tracepoint, err) && reply_ok(client);
}

static bool enable(struct client *client, struct cursor *args, struct error *err)
{
    return set_enabled(client, args, true, err);
}

static bool disable(struct client *client, struct cursor *args, struct error *err)
{
    return set_enabled(client, args, false, err);
}

static bool define_variable(struct client *client, struct cursor *args, struct error *err)
{
    char name[TRACE_TEXT_MAX];
    uint64_t number = cursor_hex(args);
    struct trace_variable variable = {(unsigned)number, .initial_value = parse_next_hex(args)};
    variable.is_builtin = parse_next_hex(args);
    cursor_expect(args, ':');
    if (!parse_trace_text(args, name, err) || !cursor_finish(args, err))
        return false;
    if (number >= VARIABLE_TID)
        return fail(err, ERROR_LIMIT, "a state variable's number is below %d", VARIABLE_TID);
    variable.name = xstrdup(name);
    return trace_define_variable(control_trace(client->control), variable, err) && reply_ok(client);
}

/* gdb asks about every location, also those that it has not sent. */
static bool describe_use(struct client *client, struct cursor *args, struct error *err)
{
    const struct tracepoint *tracepoint = parse_tracepoint(client, args, NULL);
    tracing_catch_up(client->control);
    buf_printf(&client->reply, "V%" PRIx64 ":%" PRIx64, tracepoint ? tracepoint->hits : 0,
               tracepoint ? tracepoint->bytes_used : 0);
    return cursor_finish(args, err);
}

/* Where each list has got to: the item after the last that was sent. */
struct uploads {
    size_t piece, variable;
};

static struct uploads *uploads_of(struct client *client)
{
    static const struct attachment_kind kind = {sizeof(struct uploads), NULL};
    return attachments_get(&client->attachments, &kind);
}

/* The link may answer the request for the first item itself, so the next is then the second. */
static bool end_list(struct client *client, size_t *position)
{
    *position = 1;
    buf_put_byte(&client->reply, 'l');
    return true;
}

static void put_definition(const struct tracepoint *tracepoint, struct buf *out)
{
    buf_printf(out, "%c:%" PRIx64 ":%" PRIx64, tracepoint->is_enabled ? 'E' : 'D', tracepoint->step_count,
               tracepoint->pass_count);
    if (tracepoint->fast_size)
        buf_printf(out, ":F%" PRIx64, tracepoint->fast_size);
    if (tracepoint->condition.len)
        buf_printf(out, ":X%zx,", tracepoint->condition.len);
    buf_put_hex(out, tracepoint->condition.bytes, tracepoint->condition.len);
}

/* A tracepoint's pieces are its definition and then its source lines, from which gdb makes the actions again. */
static bool next_piece(struct client *client, struct cursor *args UNUSED, struct error *err UNUSED)
{
    size_t piece = uploads_of(client)->piece++;
    VEC_EACH (entry, &control_trace(client->control)->tracepoints) {
        const struct tracepoint *tracepoint = *entry;
        if (piece > tracepoint->sources.count) {
            piece -= tracepoint->sources.count + 1;
            continue;
        }
        buf_printf(&client->reply, "%c%x:%" PRIx64 ":", piece ? 'Z' : 'T', tracepoint->number, tracepoint->address);
        if (piece)
            buf_put_text(&client->reply, tracepoint->sources.items[piece - 1]);
        else
            put_definition(tracepoint, &client->reply);
        return true;
    }
    return end_list(client, &uploads_of(client)->piece);
}

static bool first_piece(struct client *client, struct cursor *args, struct error *err)
{
    uploads_of(client)->piece = 0;
    return next_piece(client, args, err);
}

/* The newest first, since gdb turns the list round. */
static bool next_variable(struct client *client, struct cursor *args UNUSED, struct error *err UNUSED)
{
    const struct trace *trace = control_trace(client->control);
    size_t *position = &uploads_of(client)->variable;
    if (*position >= trace->variables.count)
        return end_list(client, position);
    const struct trace_variable *variable = &trace->variables.items[trace->variables.count - ++*position];
    buf_printf(&client->reply, "%x:%" PRIx64 ":%x:", variable->number, variable->initial_value, variable->is_builtin);
    buf_put_hex_text(&client->reply, variable->name);
    return true;
}

static bool first_variable(struct client *client, struct cursor *args, struct error *err)
{
    uploads_of(client)->variable = 0;
    return next_variable(client, args, err);
}

/* Where no jump fits, a fast tracepoint is a trap like any other. */
static bool shortest_fast_instruction(struct client *client, struct cursor *args UNUSED, struct error *err UNUSED)
{
    buf_put_byte(&client->reply, '1');
    return true;
}

const struct packet trace_definition_packets[] = {
    {"QTDP:", FAILS_IN_WORDS, define_tracepoint},
    {"QTDPsrc:", FAILS_IN_WORDS, add_source},
    {"QTDV:", FAILS_IN_WORDS, define_variable},
    {"QTEnable:", FAILS_IN_WORDS, enable},
    {"QTDisable:", FAILS_IN_WORDS, disable},
    {"qTP:", FAILS_IN_WORDS, describe_use},
    {"qTfP", NEEDS_NOTHING, first_piece},
    {"qTsP", NEEDS_NOTHING, next_piece},
    {"qTfV", NEEDS_NOTHING, first_variable},
    {"qTsV", NEEDS_NOTHING, next_variable},
    {"qTMinFTPILen", NEEDS_NOTHING, shortest_fast_instruction},
    {0},
};
