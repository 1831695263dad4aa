#include "rsp/monitor/record.h"

#include <inttypes.h>

#include "base/text.h"
#include "control/breakpoints.h"
#include "control/recordings.h"
#include "rsp/monitor/condition.h"

enum {
    SHOWN_MAX = 100,
};

static void put_recording(const struct process *process, const struct recording *recording, struct buf *out)
{
    buf_printf(out, "0x%" PRIx64 ": ", recording->address);
    text_put_terminal(out, recording->text);
    buf_printf(out, " (%" PRIu64 " hits)\n", recording->hits);
    struct patch_state state;
    if (patching_next_state(process, &(uint64_t){recording->address}, &state) && state.address == recording->address &&
        state.reason)
        buf_printf(out, "  Each hit traps: %s.\n", state.reason);
    if (recording->trapped_hits < recording->hits)
        buf_printf(out,
                   "  The program has recorded %" PRIu64 " of them itself, by the unwind rules that rspd gave it.\n",
                   recording->hits - recording->trapped_hits);
    if (recording->log.dropped)
        buf_printf(out, "  The ring has wrapped: hits before %" PRIu64 " are no longer kept.\n",
                   hit_log_at(&recording->log, recording->log.count - 1)->number);
    if (recording->failures)
        buf_printf(out, "  At %" PRIu64 " of them it could not be evaluated: %s.\n", recording->failures,
                   recording->last_failure.text);
}

static bool list(struct process *process, struct buf *out)
{
    uint64_t position = 0;
    for (const struct recording *recording; (recording = recording_next(process, &position));)
        put_recording(process, recording, out);
    if (!out->len)
        buf_put_text(out, "Nothing is being recorded.\n");
    return true;
}

static bool clear(struct process *process, struct cursor place, struct buf *out, struct error *err)
{
    uint64_t address = 0;
    bool is_all = !cursor_left(&place) || cursor_is(&place, "all");
    if (!is_all && !condition_parse_place(process, place, &address, err))
        return false;
    size_t cleared = !is_all && recording_clear(process, address);
    for (const struct recording *recording; is_all && (recording = recording_next(process, &address));)
        cleared += recording_clear(process, recording->address);
    if (!is_all && !cleared)
        return fail(err, ERROR_NOT_FOUND, "nothing is being recorded at 0x%" PRIx64, address);
    buf_printf(out, "Cleared %zu recording%s.\n", cleared, cleared == 1 ? "" : "s");
    return true;
}

static void put_matches(struct process *process, const struct recording *recording, uint64_t value, bool is_only,
                        struct buf *out)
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
    if (recording->log.dropped || !is_only)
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
    uint64_t position = 0;
    const struct recording *recording = recording_next(process, &position), *next;
    for (bool is_first = true; recording; recording = next, is_first = false) {
        next = recording_next(process, &position);
        put_matches(process, recording, value, is_first && !next, out);
    }
    return out->len || list(process, out);
}

static bool start(struct process *process, struct cursor place, struct cursor text, struct buf *out, struct error *err)
{
    struct bytecode code;
    uint64_t address;
    if (!cursor_left(&text))
        return fail(err, ERROR_MALFORMED,
                    "usage: monitor record ADDRESS EXPRESSION | find VALUE | list | clear [ADDRESS]");
    if (!condition_parse_place(process, place, &address, err) ||
        !condition_compile(process, &text, &code, NULL, out, err))
        return false;
    const struct recording *recording = recording_start(process, address, text, code, err);
    if (recording)
        put_recording(process, recording, out);
    return recording != NULL;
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
