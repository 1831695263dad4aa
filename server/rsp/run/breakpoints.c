/* Z and z: breakpoints and watchpoints. Both are idempotent, so removing what is not there succeeds. */
#include "control/breakpoints.h"

#include "rsp/client/packets.h"

enum {
    TYPE_SOFTWARE = 0,
    TYPE_LAST = WATCH_ACCESS
};

/* Any number of X<length>,<hex>. */
static bool parse_bytecodes(struct cursor *args, struct bytecodes *codes, struct error *err)
{
    while (cursor_accept(args, 'X')) {
        struct bytecode code;
        if (codes->list.count == BYTECODES_MAX)
            return fail(err, ERROR_LIMIT, "a breakpoint takes at most %d conditions or commands", BYTECODES_MAX);
        if (!parse_bytecode(args, &code, err))
            return false;
        VEC_PUSH(&codes->list, code);
    }
    return true;
}

static bool parse_options(struct cursor *args, struct breakpoint *breakpoint, struct error *err)
{
    bool ok = true;
    while (ok && cursor_accept(args, ';')) {
        bool are_commands = cursor_accept_text(args, "cmds:");
        if (are_commands) {
            cursor_hex(args); /* whether they outlive the client: nothing does here */
            cursor_expect(args, ',');
        }
        ok = parse_bytecodes(args, are_commands ? &breakpoint->commands : &breakpoint->conditions, err);
    }
    if (ok && cursor_finish(args, err))
        return true;
    bytecodes_free(&breakpoint->conditions);
    bytecodes_free(&breakpoint->commands);
    return false;
}

static bool change_watchpoint(struct client *client, bool insert, struct debug_slot watch, struct error *err)
{
    if (!insert)
        watchpoint_clear(client->process, watch, NULL);
    return (!insert || watchpoint_set(client->process, watch, err)) && reply_ok(client);
}

static bool change_point(struct client *client, struct cursor *args, bool insert, struct error *err)
{
    uint64_t type = cursor_hex(args);
    if (type > TYPE_LAST)
        return true;
    cursor_expect(args, ',');
    uint64_t address = cursor_hex(args);
    cursor_expect(args, ',');
    uint64_t size = cursor_hex(args);
    if (type > WATCH_EXECUTE)
        return cursor_finish(args, err) &&
               change_watchpoint(client, insert, (struct debug_slot){address, size, (enum watch_kind)type}, err);

    /* lldb may mark a Thumb address with its low bit. */
    if (client->process->arch->cpu == CPU_ARMV7)
        address &= ~(uint64_t)1;
    struct breakpoint breakpoint = {address, (unsigned)min_u64(size, UINT8_MAX), .hardware = type != TYPE_SOFTWARE};
    if (insert) {
        bool is_set = parse_options(args, &breakpoint, err) && breakpoint_set(client->process, &breakpoint, err);
        client->has_patched |= is_set && !breakpoint.hardware;
        return is_set && reply_ok(client);
    }
    if (!cursor_finish(args, err))
        return false;
    uint8_t code;
    if (breakpoint_clear(client->process, address, breakpoint.hardware, NULL) && !breakpoint.hardware &&
        client->dialect.warns_of_unmapped_code && !process_read(client->process, address, &code, 1))
        return fail(err, ERROR_NOT_FOUND, "the code at %#llx is no longer mapped, and its breakpoint went with it",
                    (unsigned long long)address);
    return reply_ok(client);
}

static bool insert_point(struct client *client, struct cursor *args, struct error *err)
{
    return change_point(client, args, true, err);
}

static bool remove_point(struct client *client, struct cursor *args, struct error *err)
{
    return change_point(client, args, false, err);
}

static bool count_watchpoint_slots(struct client *client, struct cursor *args UNUSED, struct error *err UNUSED)
{
    buf_printf(&client->reply, "num:%u;", client->process->info.debug.watchpoints);
    return true;
}

const struct packet breakpoint_packets[] = {
    {"Z", NEEDS_PROCESS, insert_point},
    {"z", NEEDS_PROCESS, remove_point},
    {"qWatchpointSupportInfo", NEEDS_PROCESS, count_watchpoint_slots},
    {0},
};
