/* Says what the table claims, what the code does, and what the difference does to a backtrace. */
#include <inttypes.h>

#include "base/buf.h"
#include "unwind/tables/pdata.h"
#include "unwind/verify/private.h"

struct wording {
    const struct unwind_abi *abi;
    const struct mismatch *mismatch;
    const struct state *state;
    struct value cfa;
    struct buf table, code, effect;
};

const char *fault_name(enum fault fault)
{
    static const char *const names[] = {
        [FAULT_STACK_POINTER] = "stack-pointer", [FAULT_RETURN_ADDRESS] = "return-address",
        [FAULT_REGISTER] = "register",           [FAULT_SIGNING] = "signing",
        [FAULT_MACHINE_FRAME] = "machine-frame", [FAULT_RANGE] = "range",
        [FAULT_ENCODING] = "encoding",
    };
    return names[fault];
}

const char *unchecked_reason_text(enum unchecked_reason reason)
{
    static const char *const texts[UNCHECKED_REASONS] = {
        [CHECKED] = "checked",
        [UNCHECKED_NO_CODE] = "the file holds no code where the entry points",
        [UNCHECKED_TOO_LARGE] = "too large or too tangled to follow",
        [UNCHECKED_UNDECODABLE] = "a path runs into bytes that are no instruction",
        [UNCHECKED_UNREACHED] = "no known path leads to some of its code",
        [UNCHECKED_UNKNOWN_VALUE] = "the table relies on a value that the code does not show",
        [UNCHECKED_UNKNOWN_ENTRY] = "entered with a frame that no other function was seen to build",
        [UNCHECKED_TRAMPOLINE] = "a signal trampoline, whose frame the kernel builds",
        [UNCHECKED_SWITCHES_STACK] = "it switches to another stack",
        [UNCHECKED_SHARES_FRAME] = "it works on its caller's frame and does not return as it was called",
        [UNCHECKED_BAD_ENTRY] = "its entry cannot be decoded",
    };
    return texts[reason];
}

static const char *name_of(const struct wording *wording, unsigned column)
{
    return unwind_column_name(wording->abi->cpu, column);
}

static const char *subject_of(const struct wording *wording, unsigned column)
{
    return column == UNWIND_PC ? "the return address" : name_of(wording, column);
}

static struct answer answer_for(const struct wording *wording, unsigned column)
{
    return row_answer(wording->abi, wording->mismatch->row, wording->mismatch->address, wording->state, wording->cfa,
                      column);
}

/* A stack address as a register plus an offset, counted from `preferred` if that is possible. */
static bool put_address(const struct wording *wording, struct value address, unsigned preferred, struct buf *out)
{
    unsigned candidates[] = {preferred, wording->abi->sp, wording->abi->fp};
    for (unsigned i = 0; i < COUNT(candidates) + UNWIND_PC; i++) {
        unsigned reg = i < COUNT(candidates) ? candidates[i] : i - COUNT(candidates);
        if (reg >= UNWIND_PC || value_base(wording->state->registers[reg]) != value_base(address))
            continue;
        buf_printf(out, "%s%+" PRId64, name_of(wording, reg),
                   value_offset(address) - value_offset(wording->state->registers[reg]));
        return true;
    }
    return false;
}

/* Slots are counted from the CFA, as the directives that declare them are. */
static void put_slot(const struct wording *wording, struct value address, struct buf *out)
{
    if (value_base(address) == wording->abi->sp && value_equal(wording->cfa, caller_sp(wording->abi)))
        buf_printf(out, "CFA%+" PRId64, value_offset(address) - value_offset(wording->cfa));
    else if (!value_is_fixed(wording->abi, address) || !put_address(wording, address, wording->abi->sp, out))
        buf_printf(out, "an address that is not fixed in the frame");
}

static void put_contents(const struct wording *wording, struct value value, struct buf *out)
{
    const struct unwind_abi *abi = wording->abi;
    if (value_restores(abi, value, return_column(abi)))
        buf_printf(out, "the return address");
    else if (value_is_stack(abi, value))
        buf_printf(out, "an address in the stack");
    else if (value.packed < UNWIND_COLUMNS)
        buf_printf(out, "the caller's %s", name_of(wording, value_base(value)));
    else
        buf_printf(out, "nothing of the caller's");
}

static void put_separator(struct buf *out)
{
    if (out->len)
        buf_put_text(out, "; ");
}

static void put_claim(struct wording *wording, unsigned column)
{
    const struct unwind_row *row = wording->mismatch->row;
    struct unwind_rule rule = column == UNWIND_PC ? row_return_rule(wording->abi, row) : row->rules[column];
    struct answer answer = answer_for(wording, column);
    struct buf *out = &wording->table;
    put_separator(out);
    buf_printf(out, "%s ", subject_of(wording, column));
    if (rule.kind == RULE_SAME) {
        buf_printf(out, column == UNWIND_PC && wording->abi->lr != UNWIND_NONE ? "is still in lr" : "is unchanged");
        return;
    }
    if (rule.kind == RULE_UNDEFINED) {
        buf_printf(out, "is undefined");
        return;
    }
    if (rule.kind == RULE_AT || rule.kind == RULE_AT_EXPRESSION) {
        buf_printf(out, "is saved at ");
        put_slot(wording, answer.address, out);
    } else if (rule.kind == RULE_VALUE) {
        buf_printf(out, rule.offset ? "is %s%+d" : "is in %s", name_of(wording, rule.base), (int)rule.offset);
    } else {
        buf_printf(out, "is the result of an expression");
    }
    buf_printf(out, ", which holds ");
    put_contents(wording, answer.value, out);
}

static void put_truth(struct wording *wording, unsigned column)
{
    const struct unwind_abi *abi = wording->abi;
    unsigned held = column == UNWIND_PC ? return_column(abi) : column;
    const struct slot *slot = state_slot_of(abi, wording->state, held);
    unsigned reg = state_register_of(abi, wording->state, held);
    struct buf *out = &wording->code;
    put_separator(out);
    buf_printf(out, "%s ", subject_of(wording, column));
    if (slot) {
        buf_printf(out, reg == held           ? "is saved at "
                        : column == UNWIND_PC ? "is at "
                                              : "has been overwritten, and is saved at ");
        put_slot(wording, slot->address, out);
    } else if (reg == column) {
        buf_printf(out, "is unchanged and has not been saved");
    } else if (reg != UNWIND_NONE) {
        buf_printf(out, "is in %s", name_of(wording, reg));
    } else {
        buf_printf(out, "has been overwritten, and not every path saves it");
    }
}

static void put_return_effect(struct wording *wording)
{
    const struct unwind_abi *abi = wording->abi;
    struct answer answer = answer_for(wording, UNWIND_PC);
    struct unwind_rule rule = row_return_rule(abi, wording->mismatch->row);
    if (value_restores(abi, answer.value, return_column(abi))) {
        buf_printf(
            &wording->effect,
            "the caller is named correctly, but unless it has a frame pointer, the frames above it are lost or false");
    } else if (rule.kind == RULE_UNDEFINED) {
        buf_printf(&wording->effect, "a backtrace ends here as if this were the outermost frame");
    } else if (rule.kind == RULE_SAME) {
        buf_printf(&wording->effect, "a stale value is taken for the return address, so a backtrace repeats this "
                                     "function or names a false caller");
    } else {
        bool is_telling = answer.value.packed < UNWIND_COLUMNS;
        if (is_telling)
            put_contents(wording, answer.value, &wording->effect);
        buf_printf(&wording->effect,
                   "%s is taken for the return address, so a backtrace stops here or names a false caller",
                   is_telling ? "" : "some other word");
    }
}

static void word_stack_pointer(struct wording *wording)
{
    const struct unwind_abi *abi = wording->abi;
    const struct unwind_row *row = wording->mismatch->row;
    struct value sp = answer_for(wording, abi->sp).value;
    bool is_plain = row->cfa.kind == RULE_VALUE && row->rules[abi->sp].kind == RULE_SAME;
    buf_printf(&wording->table, "the CFA (the caller's sp) is ");
    if (is_plain)
        buf_printf(&wording->table, "%s%+d", name_of(wording, row->cfa.base), (int)row->cfa.offset);
    else if (!value_is_fixed(abi, sp) || !put_address(wording, sp, abi->sp, &wording->table))
        buf_printf(&wording->table, "loaded or computed from something that does not lead to it");

    if (is_plain && value_base(sp) != abi->sp)
        buf_printf(&wording->code, "%s %s; ", name_of(wording, row->cfa.base),
                   value_is_stack(abi, sp) ? "is no fixed distance from the CFA here"
                                           : "does not point into this frame here");
    buf_printf(&wording->code, "the CFA is ");
    if (!put_address(wording, caller_sp(abi), row->cfa.base, &wording->code))
        buf_printf(&wording->code, "no fixed distance from any register");

    int64_t error = value_offset(sp) - value_offset(caller_sp(abi));
    if (value_base(sp) == abi->sp)
        buf_printf(&wording->effect, "sp comes out %" PRId64 " bytes too %s; ", error < 0 ? -error : error,
                   error < 0 ? "low" : "high");
    else
        buf_printf(&wording->effect, "sp comes out wrong; ");
    put_return_effect(wording);
}

static void word_registers(struct wording *wording)
{
    uint64_t columns = wording->mismatch->columns;
    buf_printf(&wording->effect, "callers get a wrong");
    for (uint64_t left = columns; left; left &= left - 1) {
        put_claim(wording, __builtin_ctzll(left));
        put_truth(wording, __builtin_ctzll(left));
        buf_printf(&wording->effect, "%s %s",
                   left == columns     ? ""
                   : left & (left - 1) ? ","
                                       : " and",
                   name_of(wording, __builtin_ctzll(left)));
    }
    if (columns & COLUMN_BIT(wording->abi->fp))
        buf_printf(&wording->effect, ", so a backtrace goes astray at the next one that has a frame pointer");
    else
        buf_printf(&wording->effect,
                   ": a backtrace shows wrong variables in them, and an exception resumes one with corrupt state");
}

static void word_signing(struct wording *wording)
{
    bool claims_signed = wording->mismatch->row->return_is_signed;
    buf_printf(&wording->table, "the return address is %s", claims_signed ? "signed" : "not signed");
    buf_printf(&wording->code, "the return address is %s", claims_signed ? "not signed" : "signed");
    buf_printf(
        &wording->effect,
        claims_signed
            ? "an unwinder that authenticates it fails, and the backtrace stops here"
            : "an unwinder that trusts the table leaves the signature on, and the backtrace stops at a bad address");
}

static void word_machine_frame(struct wording *wording)
{
    const struct mismatch *mismatch = wording->mismatch;
    struct value claimed = value_plus(answer_for(wording, UNWIND_PC).address, -8);
    struct value actual = value_plus(mismatch->frame_pc_slot, -8);
    buf_printf(&wording->table, "the machine frame starts at ");
    put_slot(&(struct wording){.abi = wording->abi, .state = wording->state}, claimed, &wording->table);
    if (value_equal(claimed, actual)) {
        buf_printf(&wording->code, "the interrupted sp, which must come first in it, is stored at ");
        for (unsigned i = 0; i < wording->state->slot_count; i++)
            if (value_equal(wording->state->slots[i].value, mismatch->frame_sp))
                actual = wording->state->slots[i].address;
    } else {
        buf_printf(&wording->code, "the machine frame starts at ");
    }
    put_slot(&(struct wording){.abi = wording->abi, .state = wording->state}, actual, &wording->code);
    buf_printf(&wording->effect, "the interrupted sp and pc are read from the wrong slots, so the interrupted function "
                                 "and its callers are lost");
}

/* In a PE prologue or epilogue, one code stands for the instruction after which the table went wrong. */
static void name_pdata_code(const struct verifier *verifier, const struct unwind_entry *entry, uint64_t address,
                            struct buf *out)
{
    struct pdata_codes codes;
    struct error ignored;
    if (!pdata_prologue_codes(verifier->image, entry, &codes, &ignored))
        return;
    uint64_t at = entry->start;
    size_t count = 0;
    while (count < codes.count && codes.codes[count].effect < PDATA_END_CHAINED)
        count++;
    for (size_t i = count; i-- > 0;) {
        const struct pdata_code *code = &codes.codes[i];
        if (pdata_code_is_instruction(code) && at == address && code->size) {
            buf_printf(out, "; the previous instruction is coded as %s (0x", code->name);
            buf_put_hex(out, code->bytes, code->size);
            buf_printf(out, " at byte %u)", code->index);
        }
        at += 4 * pdata_code_is_instruction(code);
    }
}

static void put_origin(const struct verifier *verifier, const struct unwind_entry *entry,
                       const struct mismatch *mismatch, struct buf *out)
{
    if (entry->method == UNWIND_BY_LEAF)
        buf_printf(out, ", because the function has no .pdata entry and so counts as a leaf");
    else if (entry->method == UNWIND_BY_COMPACT)
        buf_printf(out, " (encoding 0x%08" PRIx32 ")", entry->word);
    else if (entry->method == UNWIND_BY_EHABI && entry->is_inherited)
        buf_printf(out, " (from the entry of an earlier function: this one has none of its own)");
    else if (entry->method == UNWIND_BY_PDATA && entry->word & 3)
        buf_printf(out, " (packed entry 0x%08" PRIx32 ")", entry->word);
    else if (entry->method == UNWIND_BY_PDATA && mismatch->previous)
        name_pdata_code(verifier, entry, mismatch->previous, out);
}

static char *take_text(struct buf *buf)
{
    char *text = xstrdup(buf_text(buf));
    buf_free(buf);
    return text;
}

void word_mismatch(const struct verifier *verifier, const struct unwind_entry *entry, const struct mismatch *mismatch,
                   struct finding *finding)
{
    struct wording wording = {
        .abi = verifier->abi,
        .mismatch = mismatch,
        .state = &mismatch->state,
        .cfa = row_cfa(verifier->abi, mismatch->row, mismatch->address, &mismatch->state),
    };
    if (mismatch->fault == FAULT_STACK_POINTER) {
        word_stack_pointer(&wording);
    } else if (mismatch->fault == FAULT_RETURN_ADDRESS) {
        put_claim(&wording, UNWIND_PC);
        put_truth(&wording, UNWIND_PC);
        put_return_effect(&wording);
    } else if (mismatch->fault == FAULT_REGISTER) {
        word_registers(&wording);
    } else if (mismatch->fault == FAULT_SIGNING) {
        word_signing(&wording);
    } else {
        word_machine_frame(&wording);
    }
    put_origin(verifier, entry, mismatch, &wording.table);
    finding->table = take_text(&wording.table);
    finding->code = take_text(&wording.code);
    finding->effect = take_text(&wording.effect);
}
