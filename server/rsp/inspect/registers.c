/* Reading, writing and saving registers. */
#include "rsp/inspect/registers.h"

#include "rsp/client/packets.h"

enum {
    REGISTER_SIZE_MAX = 64
};

const struct register_table *client_registers(const struct client *client, const struct process *process)
{
    if (process->arch->cpu == CPU_X86_64 && !client->dialect.reads_x86_descriptions)
        return register_table_of(process->arch, process->info.features & FEATURE_LINUX_X86);
    return process->registers;
}

bool registers_put_all(const struct client *client, struct thread *thread, struct buf *out, struct error *err)
{
    const struct register_table *table = client_registers(client, thread->process);
    if (!thread_general(thread, err))
        return false;
    bool has_vector = thread_vector(thread, NULL) != NULL;
    for (const struct register_info *info = table->registers; info < table->registers + table->count; info++) {
        if (info->set == SET_GENERAL || has_vector)
            buf_put_hex(out, thread_register(thread, info, NULL), info->size);
        else
            memset(buf_extend(out, (size_t)info->size * 2), 'x', (size_t)info->size * 2);
    }
    return true;
}

static bool read_all(struct client *client, struct cursor *args, struct error *err)
{
    return cursor_finish(args, err) && registers_put_all(client, client->thread, &client->reply, err);
}

static bool write_all(struct client *client, struct cursor *args, struct error *err)
{
    struct thread *thread = client->thread;
    const struct register_table *table = client_registers(client, client->process);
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

static const struct register_info *parse_register(const struct client *client, struct cursor *args)
{
    const struct register_table *table = client_registers(client, client->process);
    uint64_t number = cursor_hex(args);
    if (number < table->count)
        return &table->registers[number];
    cursor_fail(args, "the number of a register that this CPU has");
    return &table->registers[0];
}

static bool read_one(struct client *client, struct cursor *args, struct error *err)
{
    const struct register_info *info = parse_register(client, args);
    const uint8_t *bytes = cursor_finish(args, err) ? thread_register(client->thread, info, err) : NULL;
    if (bytes)
        buf_put_hex(&client->reply, bytes, info->size);
    return bytes != NULL;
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

const struct packet register_packets[] = {
    {"g", NEEDS_THREAD, read_all},
    {"G", NEEDS_THREAD, write_all},
    {"p", NEEDS_THREAD, read_one},
    {"P", NEEDS_THREAD, write_one},
    {"QSaveRegisterState", NEEDS_THREAD, save},
    {"QRestoreRegisterState", NEEDS_THREAD, restore},
    {0},
};
