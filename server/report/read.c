/* Reads a report back from its JSON, which may have been cut short, edited or made by something else. */
#include <inttypes.h>

#include "base/log.h"
#include "base/search.h"
#include "report/report.h"

enum {
    FIELDS_MAX = 24,
    IMAGES_MAX = 1 << 15,
};

enum kind {
    NUMBER,
    ADDRESS,
    FLAG,
    TEXT,
    TEXT_OR_NULL,
    ARRAY,
    OBJECT,
};

/* A member of an object, and the variable of its kind that takes it: an array or an object goes to a struct json. */
struct field {
    const char *name;
    enum kind kind;
    void *value;
    bool is_optional;
    bool *is_present; /* may be NULL */
};

struct reading {
    struct report *report;
    struct error *err;
    char unknown[64];                   /* the last member that no field took */
    VEC(struct report_image *) by_path; /* and then by address */
};

static bool get_address(struct json value, uint64_t *address)
{
    bool has_prefix = cursor_accept_text(&value.text, "\"0x") || cursor_accept_text(&value.text, "\"0X");
    *address = cursor_hex(&value.text);
    return has_prefix && cursor_is(&value.text, "\"");
}

static bool get_text(struct json value, char **text)
{
    struct buf bytes = {0};
    if (!json_get_string(value, &bytes))
        return false;
    *text = xrealloc(buf_text(&bytes), bytes.len + 1, 1);
    return strlen(*text) == bytes.len;
}

static bool get_field(const struct field *field, struct json value, struct error *err)
{
    static const char *const names[] = {
        "a whole number", "a hex string such as \"0x1f\"", "true or false", "a string", "a string or null", "an array",
        "an object"};
    bool fits = value.type == (field->kind == FLAG ? JSON_BOOL : field->kind == ARRAY ? JSON_ARRAY : JSON_OBJECT);
    if (field->kind == NUMBER || field->kind == ADDRESS)
        fits = (field->kind == NUMBER ? json_get_number : get_address)(value, field->value);
    else if (field->kind == TEXT || field->kind == TEXT_OR_NULL)
        fits = get_text(value, field->value) || (field->kind == TEXT_OR_NULL && value.type == JSON_NULL);
    else if (field->kind == FLAG)
        *(bool *)field->value = json_is_true(value);
    else
        *(struct json *)field->value = value;
    return fits || fail(err, ERROR_MALFORMED, "\"%s\" is not %s", field->name, names[field->kind]);
}

static bool get_fields(struct reading *reading, struct json object, const struct field *fields)
{
    bool is_seen[FIELDS_MAX] = {0},
         ok = object.type == JSON_OBJECT || fail(reading->err, ERROR_MALFORMED, "it is not an object");
    struct buf name = {0};
    for (struct json key, value; ok && json_next_member(&object, &key, &value); name.len = 0) {
        size_t i = 0;
        json_get_string(key, &name);
        while (fields[i].name && strcmp(fields[i].name, buf_text(&name)) != 0)
            i++;
        if (!fields[i].name) {
            copy_text(reading->unknown, sizeof reading->unknown, buf_text(&name));
            continue;
        }
        ok = is_seen[i] ? fail(reading->err, ERROR_MALFORMED, "\"%s\" is given twice", fields[i].name)
                        : get_field(&fields[i], value, reading->err);
        is_seen[i] = true;
    }
    buf_free(&name);
    for (size_t i = 0; ok && fields[i].name; i++) {
        if (fields[i].is_present)
            *fields[i].is_present = is_seen[i];
        ok = is_seen[i] || fields[i].is_optional ||
             fail(reading->err, ERROR_MALFORMED, "\"%s\" is missing", fields[i].name);
    }
    return ok;
}

/* An error says which element it is about. */
static bool get_each(struct reading *reading, const char *name, struct json array,
                     bool (*get)(struct reading *reading, struct json element))
{
    struct json element;
    for (size_t i = 0; json_next(&array, &element); i++)
        if (!get(reading, element))
            return fail(reading->err, ERROR_MALFORMED, "%s[%zu]: %s", name, i, reading->err->text);
    return true;
}

static bool get_id(struct cursor text, struct report_image *image)
{
    for (; cursor_left(&text) && image->id_size < IMAGE_ID_MAX; cursor_accept(&text, '-'))
        cursor_hex_bytes(&text, &image->id[image->id_size++], 1);
    return cursor_finish(&text, NULL);
}

static bool get_image(struct reading *reading, struct json object)
{
    struct report_image *image = report_add_image(reading->report, NULL);
    char *uuid = NULL, *build_id = NULL;
    bool has_uuid = false;
    const struct field fields[] = {{"path", TEXT, .value = &image->path},
                                   {"address", ADDRESS, .value = &image->address},
                                   {"uuid", TEXT_OR_NULL, .value = &uuid, true, &has_uuid},
                                   {"build_id", TEXT_OR_NULL, .value = &build_id, true},
                                   {"message", TEXT, .value = &image->message, true},
                                   {0}};
    bool ok = get_fields(reading, object, fields) &&
              (get_id(cursor_over_text(uuid       ? uuid
                                       : build_id ? build_id
                                                  : ""),
                      image) ||
               fail(reading->err, ERROR_MALFORMED, "\"%s\" is not an id in hex", uuid ? "uuid" : "build_id"));
    reading->report->has_uuids |= has_uuid;
    VEC_PUSH(&reading->by_path, image);
    free(uuid);
    free(build_id);
    return ok && (reading->by_path.count <= IMAGES_MAX || fail(reading->err, ERROR_LIMIT, "there are too many"));
}

static int compare_to(const struct report_image *image, const char *path, uint64_t address)
{
    int order = strcmp(image->path, path);
    return order ? order : (image->address > address) - (image->address < address);
}

static int compare_images(const void *left, const void *right)
{
    const struct report_image *other = *(struct report_image *const *)right;
    return compare_to(*(struct report_image *const *)left, other->path, other->address);
}

/* A file may be loaded twice. The first release listed no images in a backtrace. */
static bool find_image(struct reading *reading, struct place *place, const char *path)
{
    struct report_image **images = reading->by_path.items;
    size_t count = reading->by_path.count, next = COUNT_LEADING(i, count, compare_to(images[i], path, place->pc) <= 0);
    if (next && !strcmp(images[next - 1]->path, path))
        return (place->image = images[next - 1]);
    if (!reading->report->lacks_images || count == IMAGES_MAX)
        return fail(reading->err, ERROR_MALFORMED, "no image of the report is %.200s and holds 0x%" PRIx64, path,
                    place->pc);
    place->image = report_add_image(reading->report, path);
    VEC_PUSH(&reading->by_path, place->image);
    images = reading->by_path.items;
    memmove((void *)(images + next + 1), (void *)(images + next), (count - next) * sizeof *images);
    images[next] = place->image;
    return true;
}

static bool get_call(struct reading *reading, struct json object)
{
    struct place *place = reading->report->places.items[reading->report->places.count - 1];
    VEC_PUSH(&place->source, (struct source_call){0});
    struct source_call *call = &place->source.items[place->source.count - 1];
    const struct field fields[] = {{"function", TEXT_OR_NULL, .value = &call->function},
                                   {"file", TEXT_OR_NULL, .value = &call->file},
                                   {"line", NUMBER, .value = &call->line},
                                   {0}};
    return get_fields(reading, object, fields);
}

static bool get_method(const char *name, enum unwind_method *method, struct error *err)
{
    for (*method = 0; *method < UNWIND_METHOD_COUNT; ++*method)
        if (!strcmp(name, unwind_method_name(*method)))
            return true;
    return fail(err, ERROR_MALFORMED, "no method is called \"%.100s\"", name);
}

static bool get_frame(struct reading *reading, struct json object)
{
    struct report *report = reading->report;
    struct report_thread *thread = &report->threads.items[report->threads.count - 1];
    struct place *place = report_add_place(report);
    const struct report_frame *callee = thread->frames.count ? &thread->frames.items[thread->frames.count - 1] : NULL;
    struct report_frame frame = {.place = place, .depth = callee ? callee->depth + 1 : 0};
    char *module = NULL, *method = NULL;
    struct json source = {0};
    const struct field fields[] = {{"pc", ADDRESS, .value = &place->pc},
                                   {"sp", ADDRESS, .value = &frame.sp},
                                   {"symbol", TEXT_OR_NULL, .value = &place->symbol},
                                   {"mangled", TEXT, .value = &place->mangled, true},
                                   {"offset", NUMBER, .value = &place->offset},
                                   {"module", TEXT_OR_NULL, .value = &module},
                                   {"method", TEXT, .value = &method},
                                   {"signal_frame", FLAG, .value = &place->is_signal_frame, true},
                                   {"depth", NUMBER, .value = &frame.depth, true},
                                   {"source", ARRAY, .value = &source, true},
                                   {0}};
    bool ok = get_fields(reading, object, fields) && get_method(method, &frame.method, reading->err) &&
              (!module || find_image(reading, place, module)) && get_each(reading, "source", source, get_call);
    /* A return address is never a function's first, unless it was put there to end a fibre. */
    place->pc_is_return = callee && !(callee->place->is_signal_frame && callee->depth + 1 == frame.depth) &&
                          !(place->symbol && !place->offset);
    VEC_PUSH(&thread->frames, frame);
    free(module);
    free(method);
    return ok;
}

static bool get_thread(struct reading *reading, struct json object)
{
    VEC_PUSH(&reading->report->threads, (struct report_thread){0});
    struct report_thread *thread = &reading->report->threads.items[reading->report->threads.count - 1];
    struct json frames;
    const struct field fields[] = {
        {"tid", NUMBER, .value = &thread->tid}, {"name", TEXT, .value = &thread->name},
        {"end", TEXT, .value = &thread->end},   {"omitted_frames", NUMBER, .value = &thread->omitted, true},
        {"frames", ARRAY, .value = &frames},    {0}};
    return get_fields(reading, object, fields) && get_each(reading, "frames", frames, get_frame);
}

static bool get_code(struct reading *reading, struct json value)
{
    uint64_t code;
    bool ok = get_field(&(struct field){"codes", ADDRESS, .value = &code}, value, reading->err);
    VEC_PUSH(&reading->report->crash.codes, code);
    return ok;
}

static bool get_crash(struct reading *reading, struct json registers, struct json exception)
{
    struct report_crash *crash = &reading->report->crash;
    bool ok = true;
    for (struct json key, value; ok && json_next_member(&registers, &key, &value);) {
        struct report_register named = {0};
        get_text(key, &named.name);
        ok = get_field(&(struct field){named.name, ADDRESS, .value = &named.value}, value, reading->err);
        VEC_PUSH(&crash->registers, named);
    }
    struct json codes;
    const struct field fields[] = {{"type", TEXT, .value = &crash->exception}, {"codes", ARRAY, .value = &codes}, {0}};
    return ok && (exception.type == JSON_MISSING ||
                  (get_fields(reading, exception, fields) && get_each(reading, "codes", codes, get_code)));
}

static bool get_report(struct json document, struct report *report, struct error *err)
{
    struct reading reading = {.report = report, .err = err};
    struct report_crash *crash = &report->crash;
    struct json threads = {0}, images = {0}, registers = {0}, exception = {0}, groups;
    char *arch = NULL;
    bool is_plain = json_member(document, "signal").type == JSON_MISSING &&
                    json_member(document, "crashed_tid").type == JSON_MISSING;
    const struct field fields[] = {{"threads", ARRAY, .value = &threads},
                                   {"pid", NUMBER, .value = &report->pid},
                                   {"arch", TEXT, .value = &arch, is_plain},
                                   {"images", ARRAY, .value = &images, is_plain},
                                   {"groups", ARRAY, .value = &groups, true},
                                   {"core", TEXT, .value = &report->core, true},
                                   {"path", TEXT, .value = &crash->path, is_plain},
                                   {"signal", NUMBER, .value = &crash->signal, is_plain},
                                   {"signal_name", TEXT, .value = &crash->signal_name, is_plain},
                                   {"first_signal_name", TEXT, .value = &crash->first_signal_name, true},
                                   {"crashed_tid", NUMBER, .value = &crash->tid, is_plain},
                                   {"stack_overflow", FLAG, .value = &crash->is_stack_overflow, true},
                                   {"fault_address", ADDRESS, .value = &crash->fault_address, true, &crash->is_fault},
                                   {"exception", OBJECT, .value = &exception, true},
                                   {"registers", OBJECT, .value = &registers, is_plain},
                                   {0}};
    report->is_crash = !is_plain;
    report->lacks_images = json_member(document, "images").type == JSON_MISSING;
    report->stored_size = cursor_size(&document.text);
    bool ok = get_fields(&reading, document, fields) &&
              (!arch || (report->arch = arch_named(arch)) ||
               fail(err, ERROR_UNSUPPORTED, "no CPU is called \"%.100s\"", arch)) &&
              get_crash(&reading, registers, exception) && get_each(&reading, "images", images, get_image);
    if (ok)
        sort_array((void *)reading.by_path.items, reading.by_path.count, sizeof *reading.by_path.items, compare_images);
    ok = ok && get_each(&reading, "threads", threads, get_thread);
    if (ok && reading.unknown[0])
        log_notice("\"%s\" is no part of a report that this rspd knows, and is left out", reading.unknown);
    VEC_FREE(&reading.by_path);
    free(arch);
    return ok;
}

/* Turns a failure to parse into what most likely happened. */
static bool explain(const struct cursor *text, struct cursor start, struct error *err)
{
    size_t line = 1;
    for (size_t i = 0; i < text->problem_offset; i++)
        line += text->start[i] == '\n';
    if (!cursor_left(&start))
        return fail(err, ERROR_MALFORMED, "it is empty");
    if (memchr(start.at, 0, min_u64(cursor_left(&start), 4)))
        return fail(err, ERROR_MALFORMED, "it is not a report in UTF-8: it is binary, or was saved as UTF-16");
    if (cursor_peek(&start) != '{')
        return fail(err, ERROR_MALFORMED,
                    "line %zu is not JSON. `rspd backtrace --json` and `rspd crash --json --output FILE` make reports",
                    line);
    if (text->problem_offset + strlen("fals") >= cursor_size(text) && text->end[-1] != '}')
        return fail(err, ERROR_MALFORMED, "it is cut short: the JSON ends early, at byte %zu", cursor_size(text));
    return fail(err, ERROR_MALFORMED, "its JSON is %s at line %zu: %s",
                text->problem_offset == cursor_size(text) ? "cut short" : "broken", line, err->text);
}

bool report_read(struct cursor *text, struct report *report, struct error *err)
{
    struct json document;
    cursor_trim(text);
    struct cursor start = *text;
    if (!json_parse_next(text, &document, err))
        return explain(text, start, err);
    return get_report(document, report, err) ||
           fail(err, err->kind, "it is not a report as rspd writes them: %s", err->text);
}
