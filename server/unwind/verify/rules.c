/* The rules that an entry must keep whatever its code does. */
#include <inttypes.h>

#include "base/buf.h"
#include "unwind/tables/pdata.h"
#include "unwind/verify/private.h"

enum {
    STRAY_START_MAX = 256,
    SVE_GROUP = 2, /* bits 25 to 28 of an instruction */
};

static void put_code(struct buf *out, const struct pdata_code *code)
{
    buf_printf(out, "%s", code->name);
    if (code->effect == PDATA_ALLOC)
        buf_printf(out, " 0x%x", code->pop);
    buf_printf(out, " (0x");
    buf_put_hex(out, code->bytes, code->size);
    buf_printf(out, " at byte %u)", code->index);
}

static bool is_frame(const struct pdata_code *code)
{
    return code->effect == PDATA_MACHINE_FRAME || code->effect == PDATA_TRAP_FRAME || code->effect == PDATA_CONTEXT;
}

static bool uses_stack(const struct pdata_code *code)
{
    return (code->effect == PDATA_ALLOC && code->pop) || code->effect == PDATA_SAVE || code->effect == PDATA_SET_FP ||
           is_frame(code);
}

/* A prologue's codes are listed last instruction first, an epilogue's in the order they run. */
static uint64_t address_of_code(const struct pdata_codes *codes, const struct pdata_code *code, uint64_t start,
                                bool is_prologue)
{
    const struct pdata_code *end = is_prologue ? codes->codes + codes->count : code;
    for (const struct pdata_code *other = is_prologue ? code + 1 : codes->codes;
         other < end && other->effect < PDATA_END_CHAINED; other++)
        start += 4 * pdata_code_is_instruction(other);
    return start;
}

static void word_late_code(const struct pdata_code *code, const struct pdata_code *frame, struct buf *table,
                           struct buf *effect)
{
    buf_printf(table, "unwind code ");
    put_code(table, code);
    buf_printf(table, " runs after ");
    put_code(table, frame);
    if (code->pop) {
        buf_printf(table, ", and adds 0x%x to sp", code->pop);
        buf_printf(effect,
                   "sp comes out 0x%x too high, so the interrupted function reads its return address from the wrong "
                   "slot: its caller vanishes from the backtrace, or garbage follows",
                   code->pop);
    } else if (code->effect == PDATA_SAVE) {
        buf_printf(table, ", and loads registers from the interrupted function's stack");
        buf_printf(effect,
                   "the interrupted function gets wrong registers, and a wrong caller if lr or fp is among them");
    } else {
        buf_printf(table, ", and replaces sp");
        buf_printf(effect, "the interrupted function gets a wrong sp, so the backtrace after it is garbage");
    }
    buf_printf(effect, ". Declare this instruction with a nop code (0xe3, .seh_nop), or declare the frame before it");
}

static bool check_codes(struct verifier *verifier, const struct unwind_entry *entry, const struct pdata_codes *codes,
                        uint64_t start, bool is_prologue, struct verdict *verdict)
{
    const struct pdata_code *frame = NULL;
    for (const struct pdata_code *code = codes->codes; code < codes->codes + codes->count; code++) {
        if (frame && uses_stack(code)) {
            struct buf table = {0}, effect = {0};
            word_late_code(code, frame, &table, &effect);
            add_finding(verifier, entry, verdict, FAULT_MACHINE_FRAME, address_of_code(codes, code, start, is_prologue),
                        buf_text(&table),
                        "the machine frame holds the interrupted sp itself, so sp is final once it has been read",
                        buf_text(&effect));
            buf_free(&table);
            buf_free(&effect);
            return false;
        }
        if (is_frame(code))
            frame = code;
    }
    return true;
}

bool check_machine_frame_rule(struct verifier *verifier, const struct unwind_entry *entry, struct verdict *verdict)
{
    struct pdata_codes codes;
    struct error reported_with_the_rows;
    if (entry->method != UNWIND_BY_PDATA ||
        !pdata_prologue_codes(verifier->image, entry, &codes, &reported_with_the_rows))
        return true;
    bool passes = check_codes(verifier, entry, &codes, entry->start, true, verdict);
    uint64_t start;
    for (size_t i = 0;
         passes && i < (entry->end - entry->start) / 4 &&
         pdata_epilogue_codes(verifier->image, entry, i, &start, &codes, &reported_with_the_rows) == TABLE_FOUND;
         i++)
        passes = check_codes(verifier, entry, &codes, start, false, verdict);
    return passes;
}

bool has_needless_sve_code(struct image *image, const struct unwind_entry *entry)
{
    struct pdata_codes codes;
    struct error err = {0};
    uint64_t start, size = entry->end - entry->start;
    if (entry->method != UNWIND_BY_PDATA)
        return false;
    if (pdata_prologue_codes(image, entry, &codes, &err))
        pdata_epilogue_codes(image, entry, 0, &start, &codes, &err);
    const uint8_t *bytes = image_bytes(image, entry->start, size);
    if (err.kind != ERROR_UNSUPPORTED || !strstr(err.text, "SVE") || !bytes || entry->is_fragment)
        return false;
    for (uint64_t offset = 0; offset + 4 <= size; offset += 4)
        if ((bytes[offset + 3] >> 1 & 15) == SVE_GROUP)
            return false;
    return true;
}

bool check_overlap(struct verifier *verifier, const struct unwind_entry *entry, const struct unwind_entry *earlier,
                   struct verdict *verdict)
{
    if (earlier->end <= entry->start)
        return true;
    struct buf table = {0}, code = {0};
    buf_printf(&table, "the entry covers 0x%" PRIx64 " to 0x%" PRIx64, earlier->start, earlier->end);
    buf_printf(&code, "another entry starts at 0x%" PRIx64, entry->start);
    add_finding(verifier, earlier, verdict, FAULT_RANGE, entry->start, buf_text(&table), buf_text(&code),
                "where they overlap, the entry that is used depends on how the unwinder searches");
    buf_free(&table);
    buf_free(&code);
    return false;
}

bool check_lookup(struct verifier *verifier, const struct unwind_entry *entry, struct verdict *verdict)
{
    struct unwind_entry found;
    struct error err;
    enum table_result result = table_entry_at(verifier->table, entry->start, &found, &err);
    if (result == TABLE_FOUND || entry->in_debug_frame)
        return true;
    add_finding(verifier, entry, verdict, FAULT_RANGE, entry->start,
                result == TABLE_BAD ? err.text : "the index does not lead to this function's entry",
                "the function has an entry", "an unwinder finds nothing here, so a backtrace stops or guesses");
    return false;
}

bool check_start(struct verifier *verifier, const struct unwind_entry *entry, struct verdict *verdict)
{
    struct image *image = verifier->image;
    const struct image_segment *segment = image_segment_at(image, entry->start);
    const struct image_function *function = image_function_at(image, entry->start);
    struct unwind_entry earlier;
    unsigned alignment = image->cpu == CPU_ARM64 ? 4 : image->cpu == CPU_ARMV7 ? 2 : 1;
    struct buf table = {0}, code = {0};
    if (entry->is_signal_frame) /* it starts early, to be found from the address before it */
        return true;
    if (!segment || !(segment->protection & IMAGE_EXECUTE) || entry->start % alignment)
        buf_printf(&code, "no instruction starts there");
    else if (entry->method == UNWIND_BY_DWARF && function && function->start < entry->start &&
             entry->start - function->start <= STRAY_START_MAX && entry->end >= function->end &&
             table_entry_at(verifier->table, function->start, &earlier, &(struct error){0}) == TABLE_NONE) {
        buf_printf(&code, "the function starts at 0x%" PRIx64, function->start);
        verdict->start = function->start;
    }
    bool passes = !code.len;
    buf_printf(&table, "the entry starts at 0x%" PRIx64, entry->start);
    if (!passes)
        add_finding(verifier, entry, verdict, FAULT_RANGE, verdict->start, buf_text(&table), buf_text(&code),
                    "part of the function has no entry, and any later rows are out of step with the code");
    buf_free(&table);
    buf_free(&code);
    return passes;
}

bool check_compact_link(struct verifier *verifier, const struct unwind_entry *entry, struct verdict *verdict)
{
    struct unwind_entry found;
    if (table_entry_at(verifier->table, entry->start, &found, &(struct error){0}) == TABLE_FOUND)
        return true;
    struct buf table = {0};
    buf_printf(&table, "encoding 0x%08" PRIx32 " defers to __eh_frame, which has no entry for this function",
               entry->word);
    add_finding(verifier, entry, verdict, FAULT_ENCODING, entry->start, buf_text(&table),
                "there is nothing to compare it with",
                "an unwinder finds nothing here, so a backtrace stops or guesses");
    buf_free(&table);
    return false;
}

void report_loose_end(struct verifier *verifier, const struct unwind_entry *entry, uint64_t address, uint64_t target,
                      struct verdict *verdict)
{
    struct buf table = {0}, code = {0};
    buf_printf(&table, "the entry ends at 0x%" PRIx64, entry->end);
    buf_printf(&code, "it goes on at 0x%" PRIx64 ", which no entry covers", target);
    add_finding(verifier, entry, verdict, FAULT_RANGE, address, buf_text(&table), buf_text(&code),
                "a backtrace from the rest of the function stops, or takes it for a leaf");
    buf_free(&table);
    buf_free(&code);
}
