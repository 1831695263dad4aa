/* qGetTLSAddr: thread-local variables under glibc, which publishes the layout of its structures in symbols. */
#include "rsp/inspect/tls.h"

#include "rsp/client/packets.h"

static bool read_word(struct program *program, uint64_t address, uint64_t *value, struct error *err)
{
    return memory_read_le(&program->memory, address, program->arch->pointer_size, value) ||
           fail(err, ERROR_MEMORY, "cannot read the thread-local tables at %#llx", (unsigned long long)address);
}

/* `descriptor` names three 32-bit words: the field's size in bits, its count and its offset. */
static bool read_field(struct program *program, uint64_t structure, const char *descriptor, uint64_t *value,
                       struct error *err)
{
    uint64_t address;
    uint64_t offset;
    if (!program_find_symbol(program, descriptor, &address, NULL, NULL) ||
        !memory_read_le(&program->memory, address + 8, 4, &offset))
        return fail(err, ERROR_UNSUPPORTED, "thread-local variables need a glibc that exports %s", descriptor);
    return read_word(program, structure + offset, value, err);
}

static bool read_thread_pointer(struct program *program, uint64_t tid, uint64_t *pointer, struct error *err)
{
    const struct register_table *table = program->registers;
    int number = register_named(table, "tp");
    if (number < 0)
        return fail(err, ERROR_UNSUPPORTED, "this system does not show the thread pointer");
    const uint8_t *bytes = program_register(program, tid, &table->registers[number], err);
    if (bytes)
        *pointer = load_le(bytes, table->registers[number].size);
    return bytes != NULL;
}

/* 0 until glibc has been loaded, which says it. */
static uint64_t size_of_pthread(struct program *program)
{
    static const struct attachment_kind kind = {.size = sizeof(uint64_t)};
    uint64_t *size = attachments_get(&program->attachments, &kind);
    struct modules *modules = *size ? NULL : program_modules(program);
    for (size_t i = 0; !*size && i < modules->list.count; i++) {
        struct module *module = modules->list.items[i];
        uint64_t address = starts_with(path_basename(module->path), "libc.so")
                               ? modules_symbol_in(modules, module, "_thread_db_sizeof_pthread", NULL)
                               : 0;
        if (address)
            memory_read_le(&program->memory, address, 4, size);
    }
    return *size;
}

/* Darwin keeps it in the first slot. On x86 it is the thread pointer, and on ARM the structure lies below that. */
uint64_t tls_thread_handle(struct program *program, uint64_t tid, const struct thread_info *info)
{
    uint64_t pointer;
    if (program->os == OS_DARWIN)
        return info->thread_handle && read_word(program, info->thread_handle, &pointer, NULL) ? pointer : 0;
    if (!read_thread_pointer(program, tid, &pointer, NULL) || !pointer)
        return 0;
    if (cpu_is_x86(program->arch->cpu))
        return pointer;
    return size_of_pthread(program) ? pointer - size_of_pthread(program) : 0;
}

/* The loader counts its changes, and notes for each module's number when that was last given out. The notes lie in a
 * chain of arrays: a length, the next array, and then two words for each module. */
static bool read_generation(struct program *program, uint64_t module, uint64_t *generation, struct error *err)
{
    enum {
        ARRAYS_MAX = 1024
    };
    uint64_t word = program->arch->pointer_size, loader, array, length;
    *generation = 0;
    /* A static program exports no such thing. */
    if (!program_find_symbol(program, "_rtld_global", &loader, NULL, NULL))
        return true;
    if (!read_field(program, loader, "_thread_db_rtld_global__dl_tls_dtv_slotinfo_list", &array, err))
        return false;
    for (int i = 0; i < ARRAYS_MAX && array; i++, module -= length) {
        if (!read_word(program, array, &length, err))
            return false;
        if (module < length)
            return read_word(program, array + (2 + 2 * module) * word, generation, err);
        if (!read_word(program, array + word, &array, err))
            return false;
    }
    return fail(err, ERROR_NOT_FOUND, "the loader has no record of this library's thread-local variables");
}

/* Each thread has a vector of two-word entries, one for each module, which it brings up to date only when it uses one.
 * Entry 0 says when that was, and the one before holds the length. */
static bool find_dynamic_block(struct program *program, uint64_t thread_pointer, uint64_t module, uint64_t *block,
                               struct error *err)
{
    uint64_t word = program->arch->pointer_size;
    uint64_t vector;
    uint64_t length, updated, needed;
    if (!read_word(program, thread_pointer + (cpu_is_x86(program->arch->cpu) ? word : 0), &vector, err) ||
        !read_word(program, vector - 2 * word, &length, err) || !read_word(program, vector, &updated, err) ||
        !read_generation(program, module, &needed, err))
        return false;
    *block = 0;
    if (module && module <= length && updated >= needed && !read_word(program, vector + module * 2 * word, block, err))
        return false;
    return (*block && !(*block & 1)) || fail(err, ERROR_NOT_FOUND, "this thread has not used the variable yet");
}

/* `link_map` is 0 for a static program, which is the only module. */
static bool find_block(struct program *program, uint64_t tid, uint64_t link_map, uint64_t *block, struct error *err)
{
    uint64_t thread_pointer;
    uint64_t module = 1;
    uint64_t offset = 0;
    if (!read_thread_pointer(program, tid, &thread_pointer, err))
        return false;
    if (link_map && (!read_field(program, link_map, "_thread_db_link_map_l_tls_modid", &module, err) ||
                     !read_field(program, link_map, "_thread_db_link_map_l_tls_offset", &offset, err)))
        return false;
    if (sign_extend(offset, program->arch->pointer_size * 8U) <= 0)
        return find_dynamic_block(program, thread_pointer, module, block, err);
    *block = cpu_is_x86(program->arch->cpu) ? thread_pointer - offset : thread_pointer + offset;
    return true;
}

static bool find_variable(struct client *client, struct cursor *args, struct error *err)
{
    cursor_expect(args, ':');
    struct thread_id id = parse_thread_id(args);
    cursor_expect(args, ',');
    uint64_t offset = cursor_hex(args);
    cursor_expect(args, ',');
    uint64_t link_map = cursor_hex(args);
    uint64_t block;
    if (!cursor_finish(args, err) || !client_select(client, NEEDS_THREAD, id, err) ||
        !find_block(client->program, client->tid, link_map, &block, err))
        return false;
    buf_printf(&client->reply, "%llx", (unsigned long long)block + offset);
    return true;
}

const struct packet tls_packets[] = {
    {"qGetTLSAddr", ON_LINUX, find_variable},
    {0},
};
