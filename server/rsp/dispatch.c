/* Finding a packet's handler, and the parsing that handlers share. */
#include <limits.h>

#include "base/json.h"
#include "rsp/client/packets.h"
#include "rsp/darwin/darwin.h"
#include "rsp/darwin/elf_views.h"
#include "rsp/fetch/fetch.h"

enum {
    PACKET_NAME_MAX = 48
};

/* The busiest come first. */
static const struct packet *const tables[] = {
    memory_packets,   run_packets,       breakpoint_packets,   register_packets,      thread_packets,   file_packets,
    transfer_packets, handshake_packets, launch_packets,       process_packets,       monitor_packets,  tls_packets,
    stop_packets,     fetch_packets,     darwin_image_packets, darwin_thread_packets, elf_view_packets,
};

static bool is_name_letter(int byte)
{
    return ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z') || byte == '_';
}

static void read_name(struct cursor *packet, char name[PACKET_NAME_MAX])
{
    size_t len = 0;
    name[len++] = (char)cursor_u8(packet);
    size_t longest = name[0] && strchr("qQvj", name[0]) ? PACKET_NAME_MAX - 1 : 1;
    if (name[0] == '_')
        longest = 2;
    while (len < longest && is_name_letter(cursor_peek(packet)))
        name[len++] = (char)cursor_u8(packet);
    name[len] = '\0';
    /* Its thread id follows with no separator, and may begin with a letter. */
    if (starts_with(name, "qThreadStopInfo")) {
        name[strlen("qThreadStopInfo")] = '\0';
        cursor_seek(packet, strlen(name));
    }
}

static const struct packet *find_packet(const char *name)
{
    for (size_t i = 0; i < COUNT(tables); i++) {
        for (const struct packet *row = tables[i]; row->name; row++) {
            if (row->name[0] == name[0] && strcmp(row->name, name) == 0)
                return row;
        }
    }
    return NULL;
}

/* Cuts a trailing ";thread:ID;" off *args. */
static bool take_thread_suffix(struct cursor *args, struct thread_id *id, struct error *err)
{
    static const char key[] = ";thread:";
    const uint8_t *found = memmem(args->at, cursor_left(args), key, strlen(key));
    if (!found)
        return true;
    struct cursor suffix = *args;
    suffix.at = found + strlen(key);
    args->end = found;
    *id = parse_thread_id(&suffix);
    cursor_accept(&suffix, ';');
    return cursor_finish(&suffix, err);
}

bool client_select(struct client *client, enum packet_needs needs, struct thread_id id, struct error *err)
{
    client->thread = needs == NEEDS_THREAD ? client_find_thread(client, id, err) : NULL;
    client->process = needs == NEEDS_PROCESS ? client_find_process(client, id.pid, err) : NULL;
    if (client->thread)
        client->process = client->thread->process;
    return needs == NEEDS_NOTHING || client->process;
}

bool dispatch_packet(struct client *client, struct cursor packet, struct error *err)
{
    char name[PACKET_NAME_MAX];
    read_name(&packet, name);
    dialect_observe(&client->dialect, &client->control->policy, name);
    const struct packet *row = find_packet(name);
    if (!row)
        return true;
    struct thread_id id = {0};
    if (row->needs == NEEDS_THREAD && !take_thread_suffix(&packet, &id, err))
        return false;
    return client_select(client, row->needs, id, err) && row->handle(client, &packet, err);
}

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

bool parse_flag(struct cursor *args)
{
    cursor_expect(args, ':');
    bool is_on = cursor_accept(args, '1');
    if (!is_on && !cursor_accept(args, '0'))
        cursor_fail(args, "0 or 1");
    return is_on;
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
