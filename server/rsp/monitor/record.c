#include "rsp/monitor/record.h"

#include <inttypes.h>

#include "base/text.h"
#include "control/breakpoints.h"
#include "report/hit_log.h"
#include "rsp/monitor/condition.h"

enum {
    RECORDINGS_MAX = 16,
    SHOWN_MAX = 100,
};

struct recording {
    uint64_t address; /* with the Thumb bit */
    char *text;
    struct bytecode code;
    uint64_t hits, failures;
    struct error last_failure;
    struct hit_log log;
};

struct recordings {
    VEC(struct recording *) list;
};

static void free_recording(struct recording *recording)
{
    free(recording->text);
    free(recording->code.bytes);
    hit_log_free(&recording->log);
    free(recording);
}

static void release(void *state)
{
    struct recordings *recordings = state;
    VEC_EACH (recording, &recordings->list)
        free_recording(*recording);
    VEC_FREE(&recordings->list);
}

static struct recordings *recordings_of(struct process *process)
{
    static const struct attachment_kind kind = {sizeof(struct recordings), release};
    return attachments_get(&process->program.attachments, &kind);
}

static bool on_hit(void *context, struct thread *thread, struct stop *stop UNUSED)
{
    struct recording *recording = context;
    struct program *program = &thread->process->program;
    struct bytecode_scope scope = {.program = program, .hits = ++recording->hits, .tid = thread->tid};
    uint64_t value;
    if (bytecode_run(&recording->code, &scope, &value, &recording->last_failure))
        hit_log_add(&recording->log, program, thread->tid, recording->hits, value);
    else
        recording->failures++;
    return false;
}

static void put_recording(const struct process *process, const struct recording *recording, struct buf *out)
{
    buf_printf(out, "0x%" PRIx64 ": ", arch_code_address(process->arch, recording->address));
    text_put_terminal(out, recording->text);
    buf_printf(out, " (%" PRIu64 " hits)\n", recording->hits);
    if (recording->log.dropped)
        buf_printf(out, "  The ring has wrapped: hits before %" PRIu64 " are no longer kept.\n",
                   hit_log_at(&recording->log, recording->log.count - 1)->number);
    if (recording->failures)
        buf_printf(out, "  At %" PRIu64 " of them it could not be evaluated: %s.\n", recording->failures,
                   recording->last_failure.text);
}

static bool list(struct process *process, struct buf *out)
{
    VEC_EACH (recording, &recordings_of(process)->list)
        put_recording(process, *recording, out);
    if (!out->len)
        buf_put_text(out, "Nothing is being recorded.\n");
    return true;
}

/* All, if `address` is 0. Returns how many. */
static size_t stop_recording(struct process *process, uint64_t address)
{
    struct recordings *recordings = recordings_of(process);
    size_t before = recordings->list.count;
    for (size_t i = before; i-- > 0;) {
        struct recording *recording = recordings->list.items[i];
        if (address &&
            arch_code_address(process->arch, address) != arch_code_address(process->arch, recording->address))
            continue;
        hook_remove(process, recording->address, (struct hook){on_hit, recording});
        free_recording(recording);
        VEC_REMOVE(&recordings->list, i);
    }
    return before - recordings->list.count;
}

static bool clear(struct process *process, struct cursor place, struct buf *out, struct error *err)
{
    uint64_t address = 0;
    bool is_all = !cursor_left(&place) || cursor_is(&place, "all");
    if (!is_all && !condition_parse_place(process, place, &address, err))
        return false;
    size_t cleared = is_all || address ? stop_recording(process, address) : 0;
    if (!is_all && !cleared)
        return fail(err, ERROR_NOT_FOUND, "nothing is being recorded at 0x%" PRIx64, address);
    buf_printf(out, "Cleared %zu recording%s.\n", cleared, cleared == 1 ? "" : "s");
    return true;
}

static void put_matches(struct process *process, const struct recording *recording, uint64_t value, struct buf *out)
{
    /* A 32-bit register is signed in an expression, and an address is not. */
    uint64_t mask = process->arch->pointer_size == 4 ? UINT32_MAX : UINT64_MAX;
    size_t found = 0;
    for (size_t age = 0; age < recording->log.count; age++) {
        const struct logged_hit *hit = hit_log_at(&recording->log, age);
        if (((hit->value ^ value) & mask) || ++found > SHOWN_MAX)
            continue;
        buf_printf(out, "Hit %" PRIu64 ", in thread %" PRIu64 ":\n", hit->number, hit->tid);
        hit_log_put_stack(hit, &process->program, out);
    }
    if (found > SHOWN_MAX)
        buf_printf(out, "%zu earlier hits have that value too.\n", found - SHOWN_MAX);
    if (!found)
        buf_printf(out, "No hit has the value 0x%" PRIx64 ".\n", value);
    if (recording->log.dropped || recordings_of(process)->list.count > 1)
        put_recording(process, recording, out);
}

static bool find(struct client *client, struct cursor text, struct buf *out, struct error *err)
{
    struct process *process = client->process;
    struct bytecode code;
    struct bytecode_scope scope = {.program = &process->program, .tid = (uint64_t)client->selected.tid};
    uint64_t value;
    if (!cursor_left(&text))
        return fail(err, ERROR_MALFORMED, "usage: monitor record find VALUE");
    if (!condition_compile(process, &text, &code, NULL, out, err))
        return false;
    bool has_value = bytecode_run(&code, &scope, &value, err);
    free(code.bytes);
    if (!has_value)
        return false;
    VEC_EACH (recording, &recordings_of(process)->list)
        put_matches(process, *recording, value, out);
    return out->len || list(process, out);
}

static bool start(struct process *process, struct cursor place, struct cursor text, struct buf *out, struct error *err)
{
    struct recordings *recordings = recordings_of(process);
    struct bytecode code;
    uint64_t address;
    if (!cursor_left(&text))
        return fail(err, ERROR_MALFORMED,
                    "usage: monitor record ADDRESS EXPRESSION | find VALUE | list | clear [ADDRESS]");
    if (!condition_parse_place(process, place, &address, err) ||
        !condition_compile(process, &text, &code, NULL, out, err))
        return false;
    struct recording *recording = xcalloc(1, sizeof *recording);
    recording->address = address;
    recording->text = xstrndup((const char *)text.at, cursor_left(&text));
    recording->code = code;
    if (address)
        stop_recording(process, address);
    bool has_room = recordings->list.count < RECORDINGS_MAX ||
                    fail(err, ERROR_LIMIT, "%d addresses are being recorded already", RECORDINGS_MAX);
    if (!has_room || !hook_add(process, address, (struct hook){on_hit, recording}, err)) {
        free_recording(recording);
        return false;
    }
    VEC_PUSH(&recordings->list, recording);
    put_recording(process, recording, out);
    return true;
}

bool record_command(struct client *client, struct cursor words, struct buf *out, struct error *err)
{
    struct cursor first = cursor_word(&words);
    if (!cursor_left(&first) || (cursor_is(&first, "list") && !cursor_left(&words)))
        return list(client->process, out);
    if (cursor_is(&first, "clear"))
        return clear(client->process, words, out, err);
    if (cursor_is(&first, "find"))
        return find(client, words, out, err);
    return start(client->process, first, words, out, err);
}
