/* Starting and stopping a trace, its settings, and how it stands. */
#include <inttypes.h>

#include "control/tracing.h"
#include "rsp/inspect/registers.h"
#include "rsp/trace/trace_packets.h"

static bool reset(struct client *client, struct cursor *args, struct error *err)
{
    if (!cursor_finish(args, err))
        return false;
    tracing_stop(client->control, TRACE_STOPPED);
    trace_reset(control_trace(client->control));
    client->is_in_trace_frame = false;
    return reply_ok(client);
}

static bool start(struct client *client, struct cursor *args, struct error *err)
{
    if (!cursor_finish(args, err))
        return false;
    client->is_in_trace_frame = false;
    return tracing_start(client->process, client_registers(client), err) && reply_ok(client);
}

static bool stop(struct client *client, struct cursor *args, struct error *err)
{
    if (!cursor_finish(args, err))
        return false;
    tracing_stop(client->control, TRACE_STOPPED);
    return reply_ok(client);
}

static bool set_switch(struct client *client, struct cursor *args, bool *setting, struct error *err)
{
    bool is_on = parse_flag(args);
    if (!cursor_finish(args, err))
        return false;
    *setting = is_on;
    return reply_ok(client);
}

static bool set_disconnected(struct client *client, struct cursor *args, struct error *err)
{
    return set_switch(client, args, &control_trace(client->control)->outlives_client, err);
}

static bool set_circular(struct client *client, struct cursor *args, struct error *err)
{
    return set_switch(client, args, &control_trace(client->control)->is_circular, err);
}

/* The frames that there are stay, even if they no longer fit. */
static bool set_buffer_size(struct client *client, struct cursor *args, struct error *err)
{
    uint64_t size = cursor_accept_text(args, ":-1") ? TRACE_BUFFER_DEFAULT : parse_next_hex(args);
    if (!cursor_finish(args, err))
        return false;
    if (size > TRACE_BUFFER_MAX)
        return fail(err, ERROR_LIMIT, "the trace buffer takes at most %d bytes", TRACE_BUFFER_MAX);
    control_trace(client->control)->buffer_size = size;
    return reply_ok(client);
}

static bool set_notes(struct client *client, struct cursor *args, struct error *err)
{
    struct trace *trace = control_trace(client->control);
    while (cursor_left(args)) {
        struct cursor value = cursor_field(args, ';'), key = cursor_field(&value, ':');
        char *text = cursor_is(&key, "user")    ? trace->user
                     : cursor_is(&key, "notes") ? trace->notes
                     : cursor_is(&key, "tstop") ? trace->stop_note
                                                : NULL;
        if (text && (!parse_trace_text(&value, text, err) || !cursor_finish(&value, err)))
            return false;
    }
    return reply_ok(client);
}

static void put_end(const struct trace *trace, struct buf *out)
{
    static const char *const names[] = {
        [TRACE_NOT_RUN] = "tnotrun",   [TRACE_STOPPED] = "tstop",
        [TRACE_FULL] = "tfull",        [TRACE_DISCONNECTED] = "tdisconnected",
        [TRACE_PASSED] = "tpasscount", [TRACE_FAILED] = "terror",
    };
    buf_printf(out, "%s:", names[trace->state]);
    /* Even an empty note is sent, or gdb would crash in `tsave`. */
    if (trace->state == TRACE_FAILED || trace->state == TRACE_STOPPED) {
        buf_put_hex_text(out, trace->state == TRACE_FAILED ? trace->failure.text : trace->stop_note);
        buf_put_byte(out, ':');
    }
    buf_printf(out, "%x;", trace->state == TRACE_NOT_RUN ? 0 : trace->last_tracepoint);
}

static bool describe_status(struct client *client, struct cursor *args UNUSED, struct error *err UNUSED)
{
    const struct trace *trace = tracing_catch_up(client->control);
    struct buf *out = &client->reply;
    struct cursor used = frames_bytes(&trace->frames);
    buf_printf(out, "T%d;", trace->state == TRACE_RUNNING);
    if (trace->state != TRACE_RUNNING)
        put_end(trace, out);
    put_hex_field(out, "username", trace->user);
    put_hex_field(out, "notes", trace->notes);
    buf_printf(out, "tframes:%zx;tcreated:%" PRIx64 ";tfree:%" PRIx64 ";tsize:%" PRIx64, frames_count(&trace->frames),
               trace->frames_created, trace->buffer_size - min_u64(trace->buffer_size, cursor_left(&used)),
               trace->buffer_size);
    buf_printf(out, ";circular:%d;disconn:%d;starttime:%" PRIx64 ";stoptime:%" PRIx64, trace->is_circular,
               trace->outlives_client, trace->start_time, trace->stop_time);
    return true;
}

const struct packet trace_run_packets[] = {
    {"QTinit", FAILS_IN_WORDS, reset},
    {"QTStart", FAILS_IN_WORDS | NEEDS_PROCESS, start},
    {"QTStop", FAILS_IN_WORDS, stop},
    {"QTDisconnected", FAILS_IN_WORDS, set_disconnected},
    {"QTBuffer:circular", FAILS_IN_WORDS, set_circular},
    {"QTBuffer:size", FAILS_IN_WORDS | ANNOUNCED, set_buffer_size},
    {"QTNotes:", FAILS_IN_WORDS, set_notes},
    {"qTStatus", NEEDS_NOTHING, describe_status},
    /* gdb does not move these sections to where the program was loaded. The mappings say what is read-only. */
    {"QTro", NEEDS_NOTHING, acknowledge},
    {0},
};
