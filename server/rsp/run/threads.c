/* Listing and selecting threads. */
#include <stdio.h>

#include "base/json.h"
#include "base/text.h"
#include "rsp/client/packets.h"
#include "rsp/darwin/darwin.h"
#include "rsp/inspect/tls.h"
#include "rsp/run/stacks.h"
#include "rsp/run/stop_reply.h"

static bool list_ids(struct client *client, struct cursor *args UNUSED, struct error *err UNUSED)
{
    VEC_EACH (process, &client->control->processes) {
        VEC_EACH (thread, &(*process)->threads) {
            if (!process_is_visible(*process))
                break;
            buf_put_byte(&client->reply, client->reply.len ? ',' : 'm');
            put_thread_id(client, (*process)->pid, (*thread)->tid, &client->reply);
        }
    }
    if (!client->reply.len)
        buf_put_text(&client->reply, client->dialect.takes_empty_thread_list ? "l" : "OK");
    return true;
}

static bool end_ids(struct client *client, struct cursor *args UNUSED, struct error *err UNUSED)
{
    buf_put_byte(&client->reply, 'l');
    return true;
}

static void put_thread_element(const struct client *client, struct thread *thread, struct buf *out)
{
    struct thread_info info = {0};
    buf_put_text(out, "<thread id=\"");
    put_thread_id(client, thread->process->pid, thread->tid, out);
    if (program_describe_thread(&thread->process->program, thread->tid, &info)) {
        if (info.core >= 0)
            buf_printf(out, "\" core=\"%d", info.core);
        if (info.name[0])
            buf_put_text(out, "\" name=\"");
        text_put_xml(out, info.name);
        uint8_t handle[sizeof(uint64_t)];
        store_le(handle, sizeof handle, tls_thread_handle(&thread->process->program, thread->tid, &info));
        if (load_u64(handle)) {
            buf_put_text(out, "\" handle=\"");
            buf_put_hex(out, handle, thread->process->program.arch->pointer_size);
        }
    }
    if (info.kernel_state[0] && !thread_is_running(thread)) {
        buf_put_text(out, "\">cannot be stopped: ");
        text_put_xml(out, info.kernel_state);
        buf_put_text(out, "</thread>\n");
    } else {
        buf_put_text(out, "\"/>\n");
    }
}

static bool list_as_xml(struct client *client, struct cursor *annex UNUSED, struct error *err UNUSED)
{
    struct buf *out = &client->reply;
    buf_put_text(out, "<threads>\n");
    VEC_EACH (process, &client->control->processes) {
        VEC_EACH (thread, &(*process)->threads) {
            if (process_is_visible(*process))
                put_thread_element(client, *thread, out);
        }
    }
    buf_put_text(out, "</threads>\n");
    return true;
}

/* Unwinding starts from pc, sp, fp and lr. The others are worth their bytes only when the stacks go too. */
static void put_json_registers(struct thread *thread, bool all, struct buf *json)
{
    const struct register_table *table = thread->process->program.registers;
    if (!thread_general(thread, NULL))
        return;
    json_open_object(json, "registers");
    for (unsigned i = 0; i < table->count && table->registers[i].set == SET_GENERAL; i++) {
        const struct register_info *info = &table->registers[i];
        char number[12];
        snprintf(number, sizeof number, "%u", i);
        if (all || (info->role && strcmp(info->role, "flags") != 0))
            json_put_hex(json, number, program_register(&thread->process->program, thread->tid, info, NULL),
                         info->size);
    }
    json_close_object(json);
}

static bool list_as_json(struct client *client, struct cursor *args UNUSED, struct error *err)
{
    struct process *process = client_find_process(client, 0, err);
    if (!process)
        return false;
    struct buf json = {0};
    struct buf name = {0};
    size_t budget = stacks_plan_list(client, process);
    json_open_array(&json, NULL);
    VEC_EACH (thread, &process->threads) {
        json_open_object(&json, NULL);
        stop_put_json(client, *thread, &json);
        name.len = 0;
        struct thread_info info = thread_put_name(*thread, &name);
        if (name.len)
            json_put_string(&json, "name", buf_text(&name));
        darwin_put_queue_json(&process->program, &info, &json);
        put_json_registers(*thread, budget > 0, &json);
        if (budget && (*thread)->tid != (uint64_t)client->selected.tid)
            stacks_put_json(*thread, budget, &json);
        json_close_object(&json);
    }
    json_close_array(&json);
    buf_free(&name);
    return reply_json(client, &json);
}

static struct thread *parse_thread(const struct client *client, struct cursor *args, struct error *err)
{
    struct thread_id id = parse_thread_id(args);
    return cursor_finish(args, err) ? client_find_thread(client, id, err) : NULL;
}

static bool select_thread(struct client *client, struct cursor *args, struct error *err)
{
    bool to_resume = cursor_accept(args, 'c');
    if (!to_resume && !cursor_accept(args, 'g'))
        cursor_fail(args, "g or c");
    struct thread_id id = parse_thread_id(args);
    if (!cursor_finish(args, err))
        return false;
    /* "Any thread" is accepted with no process too: gdb asks for it before it knows whether there is one. */
    const struct thread *thread = client_find_thread(client, id, err);
    if (!thread && (id.tid > 0 || id.pid > 0))
        return false;
    if (to_resume)
        client->resumed = id;
    else if (thread)
        client->selected = (struct thread_id){thread->process->pid, (int64_t)thread->tid};
    return reply_ok(client);
}

static bool name_selected(struct client *client, struct cursor *args UNUSED, struct error *err UNUSED)
{
    buf_put_text(&client->reply, "QC");
    put_thread_id(client, client->process->pid, client->thread->tid, &client->reply);
    return true;
}

static bool check_alive(struct client *client, struct cursor *args, struct error *err)
{
    return parse_thread(client, args, err) && reply_ok(client);
}

static bool say_why_thread_stopped(struct client *client, struct cursor *args, struct error *err)
{
    const struct thread *thread = parse_thread(client, args, err);
    if (!thread)
        return false;
    struct stop stop = stop_of_thread(thread);
    stop_reply_put(client, &stop, &client->reply);
    return true;
}

/* How a gdb without XML learns a thread's name. */
static bool describe_thread(struct client *client, struct cursor *args, struct error *err)
{
    struct buf name = {0};
    cursor_expect(args, ',');
    const struct thread *thread = parse_thread(client, args, err);
    if (thread)
        thread_put_name(thread, &name);
    buf_put_hex(&client->reply, name.data, name.len);
    buf_free(&name);
    return thread != NULL;
}

const struct packet thread_packets[] = {
    {"H", NEEDS_NOTHING, select_thread},
    {"T", NEEDS_NOTHING, check_alive},
    {"qC", NEEDS_THREAD, name_selected},
    {"qfThreadInfo", NEEDS_NOTHING, list_ids},
    {"qsThreadInfo", NEEDS_NOTHING, end_ids},
    {"qXfer:threads:read", OBJECT, list_as_xml},
    {"jThreadsInfo", NEEDS_NOTHING, list_as_json},
    {"qThreadStopInfo*", NEEDS_NOTHING, say_why_thread_stopped},
    {"qThreadExtraInfo", NEEDS_NOTHING, describe_thread},
    {0},
};
