/* The fields that packets and replies of every topic share, and the processes and threads that they name. */
#include <limits.h>

#include "base/json.h"
#include "expression/bytecode.h"
#include "rsp/client/packets.h"

bool reply_ok(struct client *client)
{
    buf_put_text(&client->reply, "OK");
    return true;
}

bool acknowledge(struct client *client, struct cursor *args UNUSED, struct error *err UNUSED)
{
    return reply_ok(client);
}

bool reply_json(struct client *client, struct buf *json)
{
    buf_put_escaped(&client->reply, json->data, json->len);
    buf_free(json);
    return true;
}

bool parse_json_args(struct cursor *args, struct buf *text, struct json *document, struct error *err)
{
    cursor_unescape(args, text);
    return cursor_check(args, err) && json_parse(text->data, text->len, document, err);
}

void put_hex_field(struct buf *out, const char *key, const char *text)
{
    if (!text[0])
        return;
    buf_printf(out, "%s:", key);
    buf_put_hex_text(out, text);
    buf_put_byte(out, ';');
}

bool parse_flag(struct cursor *args)
{
    cursor_expect(args, ':');
    bool is_on = cursor_accept(args, '1');
    if (!is_on && !cursor_accept(args, '0'))
        cursor_fail(args, "0 or 1");
    return is_on;
}

/* debugserver takes a 0x, and its documentation has one. */
static uint64_t parse_hex(struct cursor *args)
{
    cursor_accept_text(args, "0x");
    return cursor_hex(args);
}

struct range parse_range(struct cursor *args, char separator)
{
    struct range range = {.address = parse_hex(args)};
    cursor_expect(args, separator);
    range.len = parse_hex(args);
    return range;
}

bool parse_bytecode(struct cursor *args, struct bytecode *code, struct error *err)
{
    uint64_t len = cursor_hex(args);
    cursor_expect(args, ',');
    if (len > BYTECODE_SIZE_MAX)
        return fail(err, ERROR_LIMIT, "the bytecode is longer than the limit of %d bytes", BYTECODE_SIZE_MAX);
    struct bytecode parsed = {xcalloc(len, 1), len};
    cursor_hex_bytes(args, parsed.bytes, len);
    if (!cursor_check(args, err) || !bytecode_check(&parsed, err)) {
        free(parsed.bytes);
        return false;
    }
    *code = parsed;
    return true;
}

static int64_t parse_id(struct cursor *args, uint64_t max)
{
    if (cursor_accept_text(args, "-1"))
        return -1;
    uint64_t id = cursor_hex(args);
    if (id <= max)
        return (int64_t)id;
    /* lldb writes -1 unsigned. */
    if (id != UINT64_MAX)
        cursor_fail(args, "a smaller process or thread id");
    return -1;
}

int parse_pid(struct cursor *args)
{
    return (int)parse_id(args, INT_MAX);
}

struct thread_id parse_thread_id(struct cursor *args)
{
    struct thread_id id = {.tid = -1};
    bool has_pid = cursor_accept(args, 'p');
    if (has_pid)
        id.pid = parse_pid(args);
    if (!has_pid || cursor_accept(args, '.'))
        id.tid = parse_id(args, INT64_MAX);
    return id;
}

void put_thread_id(const struct client *client, int pid, uint64_t tid, struct buf *out)
{
    if (client->dialect.multiprocess)
        buf_printf(out, "p%x.", (unsigned)pid);
    buf_printf(out, "%llx", (unsigned long long)tid);
}

bool thread_id_matches(struct thread_id id, const struct thread *thread)
{
    return (id.pid <= 0 || id.pid == thread->process->pid) && (id.tid <= 0 || (uint64_t)id.tid == thread->tid);
}

struct process *client_find_process(const struct client *client, int pid, struct error *err)
{
    struct process *process = control_find_process(client->control, pid > 0 ? pid : client->selected.pid);
    if (!process && pid <= 0)
        process = control_first_process(client->control);
    if (!process && pid > 0)
        error_set(err, ERROR_NOT_FOUND, "process %d is not being debugged", pid);
    else if (!process)
        error_set(err, ERROR_NOT_FOUND, "there is no process: launch one or attach to one");
    return process;
}

struct thread *client_find_thread(const struct client *client, struct thread_id id, struct error *err)
{
    if (id.tid > 0) {
        VEC_EACH (process, &client->control->processes) {
            struct thread *thread = process_find_thread(*process, (uint64_t)id.tid);
            if (thread && process_is_visible(*process) && thread_id_matches(id, thread))
                return thread;
        }
        error_set(err, ERROR_NOT_FOUND, "there is no thread %llu", (unsigned long long)id.tid);
        return NULL;
    }
    const struct process *process = client_find_process(client, id.pid, err);
    if (!process)
        return NULL;
    struct thread *thread = process_find_thread(process, (uint64_t)client->selected.tid);
    if (!thread && process->threads.count)
        thread = process->threads.items[0];
    if (!thread)
        error_set(err, ERROR_NOT_FOUND, "process %d has no thread left", process->pid);
    return thread;
}

bool client_select(struct client *client, unsigned needs, struct thread_id id, struct error *err)
{
    client->thread = needs & NEEDS_THREAD ? client_find_thread(client, id, err) : NULL;
    client->process = needs & NEEDS_PROCESS ? client_find_process(client, id.pid, err) : NULL;
    if (client->thread)
        client->process = client->thread->process;
    client->program = client->process ? &client->process->program : NULL;
    client->tid = client->thread ? client->thread->tid : 0;
    return !(needs & (NEEDS_PROCESS | NEEDS_THREAD)) || client->process;
}
