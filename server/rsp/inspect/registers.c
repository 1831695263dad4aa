/* Reading registers. */
#include "rsp/inspect/registers.h"

#include "rsp/client/packets.h"

const struct register_table *client_registers(const struct client *client)
{
    const struct program *program = client->program;
    if (cpu_is_x86(program->arch->cpu) && !client->dialect.reads_x86_descriptions)
        return register_table_of(program->arch, program->info->features & FEATURE_LINUX_X86);
    return program->registers;
}

static bool read_all(struct client *client, struct cursor *args, struct error *err)
{
    struct buf *out = &client->reply;
    const struct register_table *table = client_registers(client);
    if (!cursor_finish(args, err) || !program_general(client->program, client->tid, err))
        return false;
    bool has_vector = program_vector(client->program, client->tid, NULL) != NULL;
    for (const struct register_info *info = table->registers; info < table->registers + table->count; info++) {
        if (info->set == SET_GENERAL || has_vector)
            buf_put_hex(out, program_register(client->program, client->tid, info, NULL), info->size);
        else
            memset(buf_extend(out, (size_t)info->size * 2), 'x', (size_t)info->size * 2);
    }
    return true;
}

const struct register_info *parse_register(const struct client *client, struct cursor *args)
{
    const struct register_table *table = client_registers(client);
    uint64_t number = cursor_hex(args);
    if (number < table->count)
        return &table->registers[number];
    cursor_fail(args, "the number of a register that this CPU has");
    return &table->registers[0];
}

static bool read_one(struct client *client, struct cursor *args, struct error *err)
{
    const struct register_info *info = parse_register(client, args);
    const uint8_t *bytes = cursor_finish(args, err) ? program_register(client->program, client->tid, info, err) : NULL;
    if (bytes)
        buf_put_hex(&client->reply, bytes, info->size);
    return bytes != NULL;
}

const struct packet register_packets[] = {
    {"g", NEEDS_THREAD, read_all},
    {"p", NEEDS_THREAD, read_one},
    {0},
};
