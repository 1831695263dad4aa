/* Changing a stopped program: its memory, its registers, and the signal that it is about to get. */
#include "rsp/client/packets.h"
#include "rsp/inspect/registers.h"

enum {
    ALLOCATION_MAX = 1 << 30,
    REGISTER_SIZE_MAX = 64
};

static bool write_range(struct client *client, struct cursor *args, void (*decode)(struct cursor *, struct buf *),
                        struct error *err)
{
    struct buf bytes = {0};
    struct range range = parse_range(args, ',');
    cursor_expect(args, ':');
    decode(args, &bytes);
    bool ok = cursor_finish(args, err);
    if (ok && bytes.len != range.len)
        ok = fail(err, ERROR_MALFORMED, "the packet announces %llu bytes and carries %zu",
                  (unsigned long long)range.len, bytes.len);
    if (ok && range.address + range.len < range.address)
        ok = fail(err, ERROR_MEMORY, "the range wraps around the end of memory");
    ok = ok && process_write(client->process, range.address, bytes.data, bytes.len, err);
    buf_free(&bytes);
    return ok && reply_ok(client);
}

static bool write_hex(struct client *client, struct cursor *args, struct error *err)
{
    return write_range(client, args, cursor_hex_run, err);
}

static bool write_binary(struct client *client, struct cursor *args, struct error *err)
{
    return write_range(client, args, cursor_unescape, err);
}

static bool allocate(struct client *client, struct cursor *args, struct error *err)
{
    uint64_t size = cursor_hex(args);
    cursor_expect(args, ',');
    unsigned protection = cursor_accept(args, 'r') ? PROTECT_READ : 0;
    protection |= cursor_accept(args, 'w') ? PROTECT_WRITE : 0;
    protection |= cursor_accept(args, 'x') ? PROTECT_EXECUTE : 0;
    if (!cursor_finish(args, err))
        return false;
    if (!size || size > ALLOCATION_MAX)
        return fail(err, ERROR_LIMIT, "an allocation takes 1 to %d bytes", ALLOCATION_MAX);
    uint64_t address = 0;
    if (!process_allocate(client->process, size, protection, &address, err))
        return false;
    buf_printf(&client->reply, "%llx", (unsigned long long)address);
    return true;
}

static bool deallocate(struct client *client, struct cursor *args, struct error *err)
{
    uint64_t address = cursor_hex(args);
    return cursor_finish(args, err) && process_deallocate(client->process, address, err) && reply_ok(client);
}

static bool write_all(struct client *client, struct cursor *args, struct error *err)
{
    struct thread *thread = client->thread;
    const struct register_table *table = client_registers(client);
    const union general_regs *old_general = thread_general(thread, err);
    const union vector_regs *old_vector = old_general ? thread_vector(thread, err) : NULL;
    if (!old_vector)
        return false;
    union general_regs general = *old_general;
    union vector_regs vector = *old_vector;
    for (const struct register_info *info = table->registers; info < table->registers + table->count; info++)
        cursor_hex_bytes(args, (info->set == SET_GENERAL ? (uint8_t *)&general : (uint8_t *)&vector) + info->offset,
                         info->size);
    return cursor_finish(args, err) && thread_write_general(thread, &general, err) &&
           thread_write_vector(thread, &vector, err) && reply_ok(client);
}

static bool write_one(struct client *client, struct cursor *args, struct error *err)
{
    uint8_t bytes[REGISTER_SIZE_MAX];
    const struct register_info *info = parse_register(client, args);
    cursor_expect(args, '=');
    cursor_hex_bytes(args, bytes, info->size);
    return cursor_finish(args, err) && thread_write_register(client->thread, info, bytes, err) && reply_ok(client);
}

static bool save(struct client *client, struct cursor *args, struct error *err)
{
    uint32_t number;
    cursor_accept(args, ';');
    if (!cursor_finish(args, err) || !thread_save_registers(client->thread, &number, err))
        return false;
    buf_printf(&client->reply, "%u", number);
    return true;
}

static bool restore(struct client *client, struct cursor *args, struct error *err)
{
    cursor_expect(args, ':');
    uint32_t number = (uint32_t)min_u64(cursor_decimal(args), UINT32_MAX);
    cursor_accept(args, ';');
    return cursor_finish(args, err) && thread_restore_registers(client->thread, number, err) && reply_ok(client);
}

static bool write_siginfo(struct client *client, struct cursor *args, struct error *err)
{
    struct buf bytes = {0};
    struct buf siginfo = {0};
    cursor_expect(args, ':');
    cursor_expect(args, ':');
    uint64_t offset = cursor_hex(args);
    cursor_expect(args, ':');
    cursor_unescape(args, &bytes);
    bool ok = cursor_finish(args, err) && client_select(client, NEEDS_THREAD, (struct thread_id){0}, err) &&
              program_siginfo(client->program, client->tid, &siginfo, err);
    if (ok && offset >= siginfo.len)
        ok = fail(err, ERROR_MALFORMED, "a siginfo has only %zu bytes", siginfo.len);
    if (ok) {
        size_t len = min_u64(bytes.len, siginfo.len - offset);
        memcpy(siginfo.data + offset, bytes.data, len);
        ok = thread_write_siginfo(client->thread, siginfo.data, siginfo.len, err);
        buf_printf(&client->reply, "%zx", len);
    }
    buf_free(&bytes);
    buf_free(&siginfo);
    return ok;
}

const struct packet write_packets[] = {
    {"M", NEEDS_PROCESS, write_hex},
    {"X", NEEDS_PROCESS, write_binary},
    {"_M", NEEDS_PROCESS, allocate},
    {"_m", NEEDS_PROCESS, deallocate},
    {"G", NEEDS_THREAD, write_all},
    {"P", NEEDS_THREAD, write_one},
    {"QSaveRegisterState", NEEDS_THREAD, save},
    {"QRestoreRegisterState", NEEDS_THREAD, restore},
    {"qXfer:siginfo:write", ANNOUNCED | ON_LINUX, write_siginfo},
    {0},
};
