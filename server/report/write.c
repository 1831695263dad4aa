/* A report as text and as JSON. */
#include <inttypes.h>

#include "base/text.h"
#include "report/report.h"

enum {
    OUTPUT_BUDGET = 32 << 20, /* bytes, after which names are cut to NAME_SHOWN_MIN and inlined calls left out */
    NAME_SHOWN_MIN = 32,
};

struct writer {
    const struct report *report;
    struct buf *out;
    char cut[NAME_SHOWN_MIN + 1];
};

static bool is_over_budget(const struct writer *writer)
{
    return writer->out->len > OUTPUT_BUDGET + 2 * (uint64_t)writer->report->stored_size;
}

static const char *shown(struct writer *writer, const char *name)
{
    if (!name || !is_over_budget(writer) || copy_text(writer->cut, sizeof writer->cut, name))
        return name;
    memcpy(writer->cut + NAME_SHOWN_MIN - 3, "...", 4);
    return writer->cut;
}

/* ---- Groups ---- */

struct member {
    const struct report_thread *thread;
    const struct report_thread *leader; /* the first with the same stack */
    bool is_crashed;
};

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_stacks(const struct member *a, const struct member *b)
{
    int order = a->is_crashed != b->is_crashed ? a->is_crashed - b->is_crashed : strcmp(a->thread->end, b->thread->end);
    order = order ? order : compare_numbers(a->thread->frames.count, b->thread->frames.count);
    order = order ? order : compare_numbers(a->thread->omitted, b->thread->omitted);
    for (size_t i = 0; !order && i < a->thread->frames.count; i++)
        order = compare_numbers(a->thread->frames.items[i].place->pc, b->thread->frames.items[i].place->pc);
    return order;
}

static int by_stack(const void *left, const void *right)
{
    const struct member *a = left, *b = right;
    int order = compare_stacks(a, b);
    return order ? order : compare_numbers((uintptr_t)a->thread, (uintptr_t)b->thread);
}

static int by_leader(const void *left, const void *right)
{
    const struct member *a = left, *b = right;
    int order = compare_numbers((uintptr_t)a->leader, (uintptr_t)b->leader);
    return order ? order : compare_numbers((uintptr_t)a->thread, (uintptr_t)b->thread);
}

/* The threads in the order to show them, and then a zeroed one. The crashed thread is in no group. */
static struct member *list_members(const struct report *report, bool groups)
{
    size_t count = report->threads.count;
    struct member *members = xcalloc(count + 1, sizeof *members);
    for (size_t i = 0; i < count; i++) {
        const struct report_thread *thread = &report->threads.items[i];
        members[i] = (struct member){thread, thread, report->is_crash && thread->tid == report->crash.tid};
    }
    if (!groups)
        return members;
    qsort(members, count, sizeof *members, by_stack);
    for (size_t i = 1; i < count; i++)
        if (!compare_stacks(&members[i - 1], &members[i]))
            members[i].leader = members[i - 1].leader;
    qsort(members, count, sizeof *members, by_leader);
    return members;
}

/* ---- Text ---- */

static int digits_of(const struct report *report)
{
    return report->arch ? 2 * report->arch->pointer_size : 16;
}

static void put_quoted(struct buf *out, const char *before, const char *text, const char *after)
{
    buf_put_text(out, before);
    text_put_terminal(out, text);
    buf_put_text(out, after);
}

static void put_location(struct writer *writer, const struct source_call *call)
{
    if (call->file)
        put_quoted(writer->out, " at ", shown(writer, call->file), "");
    if (call->file && call->line)
        buf_printf(writer->out, ":%" PRIu64, call->line);
}

static void put_line_start(struct writer *writer, const struct report_frame *frame, const char *name)
{
    buf_printf(writer->out, "#%-3" PRIu64 " 0x%0*" PRIx64 " ", frame->depth, digits_of(writer->report),
               frame->place->pc);
    text_put_terminal(writer->out, name ? shown(writer, name) : "??");
}

static void put_frame_text(struct writer *writer, const struct report_frame *frame)
{
    const struct place *place = frame->place;
    const struct source_call *own = place->source.count ? &place->source.items[place->source.count - 1] : NULL;
    struct buf *out = writer->out;
    for (const struct source_call *call = place->source.items; call != own && own && !is_over_budget(writer); call++) {
        put_line_start(writer, frame, call->function);
        put_location(writer, call);
        buf_put_text(out, " [inlined]\n");
    }
    put_line_start(writer, frame, place->symbol || !own ? place->symbol : own->function);
    if (place->symbol && place->offset)
        buf_printf(out, " + %" PRIu64, place->offset);
    if (place->image) {
        put_quoted(out, " (", path_basename(place->image->path), "");
        if (!place->symbol)
            buf_printf(out, " + 0x%" PRIx64, place->offset);
        buf_put_text(out, ")");
    }
    if (own)
        put_location(writer, own);
    buf_printf(out, "%s [%s]\n", place->is_signal_frame ? " <signal frame>" : "", unwind_method_name(frame->method));
}

/* Returns the member after the group's last. A name that the next thread shares is given once. */
static const struct member *put_heading(const struct member *first, struct buf *out)
{
    const struct member *end = first;
    while (end->leader == first->leader)
        end++;
    if (end - first > 1)
        buf_printf(out, "%td threads:", end - first);
    else
        buf_put_text(out, "Thread");
    for (const struct member *member = first; member < end; member++) {
        const char *name = member->thread->name;
        buf_printf(out, "%s %" PRIu64, member == first ? "" : ",", member->thread->tid);
        if (name[0] && (member + 1 == end || strcmp(name, member[1].thread->name) != 0))
            put_quoted(out, " \"", name, "\"");
    }
    buf_put_text(out, first->is_crashed ? " crashed:\n" : ":\n");
    return end;
}

static void put_frames_text(struct writer *writer, const struct report_thread *thread)
{
    VEC_EACH (frame, &thread->frames) {
        if (frame > thread->frames.items && frame->depth > frame[-1].depth + 1)
            buf_printf(writer->out, "     ... %" PRIu64 " frames omitted ...\n", frame->depth - frame[-1].depth - 1);
        put_frame_text(writer, frame);
    }
}

void report_put_frames(const struct report *report, const struct report_thread *thread, struct buf *out)
{
    put_frames_text(&(struct writer){.report = report, .out = out}, thread);
}

void report_put_stacks(const struct report *report, bool groups, struct buf *out)
{
    struct writer writer = {.report = report, .out = out};
    struct member *members = list_members(report, groups);
    for (const struct member *member = members; member->thread;) {
        const struct report_thread *thread = member->thread;
        buf_put_text(out, member == members ? "" : "\n");
        member = put_heading(member, out);
        put_frames_text(&writer, thread);
        put_quoted(out, "End: ", thread->end, "\n");
    }
    free(members);
}

static void put_cause_text(const struct report_crash *crash, struct buf *out)
{
    put_quoted(out, " (", crash->path, ") crashed with ");
    text_put_terminal(out, crash->signal_name);
    if (crash->first_signal_name)
        put_quoted(out, ", raised by its handler for ", crash->first_signal_name, "");
    if (crash->is_fault)
        buf_printf(out, " at address 0x%" PRIx64, crash->fault_address);
    buf_put_text(out, crash->is_stack_overflow ? ": stack overflow" : "");
    if (!crash->exception)
        return;
    put_quoted(out, "\nException: ", crash->exception, " (");
    VEC_EACH (code, &crash->codes)
        buf_printf(out, "%s0x%" PRIx64, code == crash->codes.items ? "" : ", ", *code);
    buf_put_text(out, ")");
}

static void put_messages_text(const struct report *report, struct buf *out)
{
    VEC_EACH (image, &report->images) {
        for (const char *line = (*image)->message; line && *line; line += *line == '\n') {
            size_t len = strcspn(line, "\n");
            put_quoted(out, "\nMessage from ", path_basename((*image)->path), ": ");
            text_put_terminal_bytes(out, line, len);
            line += len;
        }
    }
}

void report_put_text(const struct report *report, bool groups, struct buf *out)
{
    const struct report_crash *crash = &report->crash;
    int digits = digits_of(report);
    buf_printf(out, "Process %" PRIu64, report->pid);
    if (report->is_crash)
        put_cause_text(crash, out);
    put_messages_text(report, out);
    if (report->core)
        put_quoted(out, "\nCore: ", report->core, "");
    buf_put_text(out, "\n\n");
    report_put_stacks(report, groups, out);
    if (!report->is_crash)
        return;
    buf_printf(out, "\nRegisters of thread %" PRIu64 ":\n", crash->tid);
    for (size_t i = 0, count = crash->registers.count; i < count; i++) {
        const struct report_register *named = &crash->registers.items[i];
        put_quoted(out, &"      "[strnlen(named->name, 6)], named -> name, "");
        buf_printf(out, " 0x%0*" PRIx64 "%s", digits, named->value, i % 4 == 3 || i + 1 == count ? "\n" : " ");
    }
    buf_put_text(out, "\nImages:\n");
    VEC_EACH (each, &report->images) {
        const struct report_image *image = *each;
        char id[IMAGE_ID_TEXT_MAX];
        buf_printf(out, "0x%0*" PRIx64 " %s", digits, image->address,
                   image->id_size ? image_id_text(image->id, image->id_size, report->has_uuids, id) : "-");
        put_quoted(out, " ", image->path, "\n");
    }
}

/* ---- JSON ---- */

static void put_frame_json(struct writer *writer, const struct report_thread *thread, const struct report_frame *frame)
{
    const struct place *place = frame->place;
    struct buf *out = writer->out;
    json_open_object(out, NULL);
    json_put_address(out, "pc", place->pc);
    json_put_address(out, "sp", frame->sp);
    json_put_string(out, "symbol", shown(writer, place->symbol));
    if (place->mangled && !is_over_budget(writer))
        json_put_string(out, "mangled", place->mangled);
    json_put_number(out, "offset", place->offset);
    json_put_string(out, "module", place->image ? place->image->path : NULL);
    json_put_string(out, "method", unwind_method_name(frame->method));
    if (place->is_signal_frame)
        json_put_bool(out, "signal_frame", true);
    if (thread->omitted)
        json_put_number(out, "depth", frame->depth);
    if (place->source.count || writer->report->has_source) {
        json_open_array(out, "source");
        for (size_t i = is_over_budget(writer) ? place->source.count - 1 : 0; i < place->source.count; i++) {
            json_open_object(out, NULL);
            json_put_string(out, "function", shown(writer, place->source.items[i].function));
            json_put_string(out, "file", shown(writer, place->source.items[i].file));
            json_put_number(out, "line", place->source.items[i].line);
            json_close_object(out);
        }
        json_close_array(out);
    }
    json_close_object(out);
}

static void put_threads_json(struct writer *writer)
{
    struct buf *out = writer->out;
    json_open_array(out, "threads");
    VEC_EACH (thread, &writer->report->threads) {
        json_open_object(out, NULL);
        json_put_number(out, "tid", thread->tid);
        json_put_string(out, "name", thread->name);
        json_put_string(out, "end", thread->end);
        if (thread->omitted)
            json_put_number(out, "omitted_frames", thread->omitted);
        json_open_array(out, "frames");
        VEC_EACH (frame, &thread->frames)
            put_frame_json(writer, thread, frame);
        json_close_array(out);
        json_close_object(out);
    }
    json_close_array(out);
}

static void put_groups_json(const struct report *report, struct buf *out)
{
    struct member *members = list_members(report, true);
    json_open_array(out, "groups");
    for (const struct member *member = members; member->thread; member++) {
        if (member->thread == member->leader)
            json_open_array(out, NULL);
        json_put_number(out, NULL, member->thread->tid);
        if (member[1].leader != member->leader)
            json_close_array(out);
    }
    json_close_array(out);
    free(members);
}

static void put_crash_json(const struct report_crash *crash, struct buf *out)
{
    json_put_string(out, "path", crash->path);
    json_put_number(out, "signal", crash->signal);
    json_put_string(out, "signal_name", crash->signal_name);
    if (crash->first_signal_name)
        json_put_string(out, "first_signal_name", crash->first_signal_name);
    json_put_number(out, "crashed_tid", crash->tid);
    json_put_bool(out, "stack_overflow", crash->is_stack_overflow);
    if (crash->is_fault)
        json_put_address(out, "fault_address", crash->fault_address);
    if (crash->exception) {
        json_open_object(out, "exception");
        json_put_string(out, "type", crash->exception);
        json_open_array(out, "codes");
        VEC_EACH (code, &crash->codes)
            json_put_address(out, NULL, *code);
        json_close_array(out);
        json_close_object(out);
    }
    json_open_object(out, "registers");
    VEC_EACH (named, &crash->registers)
        json_put_address(out, named->name, named->value);
    json_close_object(out);
}

static void put_images_json(const struct report *report, struct buf *out)
{
    json_open_array(out, "images");
    VEC_EACH (each, &report->images) {
        const struct report_image *image = *each;
        char id[IMAGE_ID_TEXT_MAX];
        json_open_object(out, NULL);
        json_put_string(out, "path", image->path);
        json_put_address(out, "address", image->address);
        json_put_string(out, report->has_uuids ? "uuid" : "build_id",
                        image->id_size ? image_id_text(image->id, image->id_size, report->has_uuids, id) : NULL);
        if (image->message)
            json_put_string(out, "message", image->message);
        json_close_object(out);
    }
    json_close_array(out);
}

void report_put_json(const struct report *report, bool groups, struct buf *out)
{
    json_open_object(out, NULL);
    json_put_number(out, "pid", report->pid);
    if (report->arch)
        json_put_string(out, "arch", report->arch->name);
    if (report->is_crash)
        put_crash_json(&report->crash, out);
    if (report->core)
        json_put_string(out, "core", report->core);
    put_threads_json(&(struct writer){.report = report, .out = out});
    if (groups)
        put_groups_json(report, out);
    if (!report->lacks_images)
        put_images_json(report, out);
    json_close_object(out);
    buf_put_text(out, "\n");
}
