#include "elfview/cfi.h"

enum {
    CFA_NOP = 0x00,
    CFA_ADVANCE_LOC1 = 0x02,
    CFA_ADVANCE_LOC4 = 0x04,
    CFA_RESTORE_EXTENDED = 0x06,
    CFA_UNDEFINED = 0x07,
    CFA_SAME_VALUE = 0x08,
    CFA_REGISTER = 0x09,
    CFA_DEF_CFA = 0x0c,
    CFA_DEF_CFA_OFFSET = 0x0e,
    CFA_DEF_CFA_EXPRESSION = 0x0f,
    CFA_EXPRESSION = 0x10,
    CFA_OFFSET_EXTENDED_SF = 0x11,
    CFA_VAL_EXPRESSION = 0x16,
    /* These three hold an operand in their low bits. */
    CFA_ADVANCE_LOC = 0x40,
    CFA_OFFSET = 0x80,
    CFA_RESTORE = 0xc0,
    SMALL_OPERAND_MAX = 0x3f,
};

static unsigned dwarf_number(const struct cfi *cfi, unsigned column)
{
    return unwind_column_to_dwarf(cfi->abi->cpu, column);
}

static unsigned return_column(const struct cfi *cfi)
{
    return cfi->abi->lr == UNWIND_NONE ? UNWIND_PC : cfi->abi->lr;
}

static bool is_expression(struct unwind_rule rule)
{
    return rule.kind == RULE_EXPRESSION || rule.kind == RULE_AT_EXPRESSION;
}

static bool is_in_memory(struct unwind_rule rule)
{
    return rule.kind == RULE_AT || rule.kind == RULE_AT_EXPRESSION;
}

/* Expressions never count as equal, since two rows may keep them in different places. */
static bool rules_equal(struct unwind_rule a, struct unwind_rule b)
{
    if (a.kind != b.kind || is_expression(a))
        return false;
    return a.kind == RULE_SAME || a.kind == RULE_UNDEFINED || (a.base == b.base && a.offset == b.offset);
}

/* The return address is stripped by an expression, which works whether or not gdb knows of pointer authentication.
 * The kernel also signs the pointers that it saves in a signal frame. */
static bool is_signed(const struct cfi *cfi, const struct unwind_row *row, unsigned column)
{
    if (cfi->abi->cpu != CPU_ARM64 || row->rules[column].kind == RULE_UNDEFINED)
        return false;
    if (row->interrupted && row->rules[column].kind != RULE_SAME)
        return column == UNWIND_PC || column == cfi->abi->lr || column == cfi->abi->fp || column == cfi->abi->sp;
    return row->return_is_signed && column == cfi->abi->lr;
}

void cfi_put_register_sum(const struct cfi *cfi, struct unwind_rule rule, struct buf *code)
{
    buf_put_byte(code, DWARF_OP_BREGX);
    buf_put_uleb(code, dwarf_number(cfi, rule.base));
    buf_put_sleb(code, rule.offset);
}

enum expression_result {
    GIVES_ADDRESS,
    GIVES_VALUE,
    GIVES_STRIPPED_VALUE,
};

/* A register's expression starts with the CFA on its stack. */
static void put_expression(struct cfi *cfi, const struct unwind_row *row, struct unwind_rule rule,
                           enum expression_result result)
{
    struct buf code = {0};
    if (is_expression(rule)) {
        buf_put(&code, row->expressions + rule.offset, rule.length);
    } else if (rule.base == UNWIND_CFA) {
        buf_put_byte(&code, DWARF_OP_CONSTS);
        buf_put_sleb(&code, rule.offset);
        buf_put_byte(&code, DWARF_OP_PLUS);
    } else {
        cfi_put_register_sum(cfi, rule, &code);
    }
    if (result != GIVES_ADDRESS && is_in_memory(rule))
        buf_put_byte(&code, DWARF_OP_DEREF);
    if (result == GIVES_STRIPPED_VALUE) {
        buf_put_byte(&code, DWARF_OP_CONSTU);
        buf_put_uleb(&code, cfi->address_mask);
        buf_put_byte(&code, DWARF_OP_AND);
    }
    buf_put_uleb(cfi->out, code.len);
    buf_put(cfi->out, code.data, code.len);
    buf_free(&code);
}

static bool is_register_plus_size(struct unwind_rule rule)
{
    return rule.kind == RULE_VALUE && rule.offset >= 0;
}

static void put_cfa(struct cfi *cfi, const struct unwind_row *row, struct unwind_rule before)
{
    if (!is_register_plus_size(row->cfa)) {
        buf_put_byte(cfi->out, CFA_DEF_CFA_EXPRESSION);
        put_expression(cfi, row, row->cfa, GIVES_VALUE);
        return;
    }
    if (is_register_plus_size(before) && before.base == row->cfa.base) {
        buf_put_byte(cfi->out, CFA_DEF_CFA_OFFSET);
    } else {
        buf_put_byte(cfi->out, CFA_DEF_CFA);
        buf_put_uleb(cfi->out, dwarf_number(cfi, row->cfa.base));
    }
    buf_put_uleb(cfi->out, row->cfa.offset);
}

static void put_operation(struct cfi *cfi, uint8_t operation, unsigned column)
{
    buf_put_byte(cfi->out, operation);
    buf_put_uleb(cfi->out, dwarf_number(cfi, column));
}

static void put_saved_at_cfa(struct cfi *cfi, unsigned column, int32_t words_below)
{
    if (words_below >= 0 && dwarf_number(cfi, column) <= SMALL_OPERAND_MAX) {
        buf_put_byte(cfi->out, CFA_OFFSET | dwarf_number(cfi, column));
        buf_put_uleb(cfi->out, words_below);
    } else {
        put_operation(cfi, CFA_OFFSET_EXTENDED_SF, column);
        buf_put_sleb(cfi->out, words_below);
    }
}

static void put_rule(struct cfi *cfi, const struct unwind_row *row, unsigned column)
{
    struct unwind_rule rule = row->rules[column];
    int32_t word = cfi->abi->word;
    if (is_signed(cfi, row, column)) {
        put_operation(cfi, CFA_VAL_EXPRESSION, column);
        put_expression(cfi, row, rule.kind == RULE_SAME ? rule_value(column, 0) : rule, GIVES_STRIPPED_VALUE);
    } else if (rule.kind == RULE_SAME && cfi->initial.rules[column].kind != RULE_SAME) {
        put_operation(cfi, CFA_SAME_VALUE, column);
    } else if (rule.kind == RULE_SAME && dwarf_number(cfi, column) <= SMALL_OPERAND_MAX) {
        buf_put_byte(cfi->out, CFA_RESTORE | dwarf_number(cfi, column));
    } else if (rule.kind == RULE_SAME) {
        put_operation(cfi, CFA_RESTORE_EXTENDED, column);
    } else if (rule.kind == RULE_UNDEFINED) {
        put_operation(cfi, CFA_UNDEFINED, column);
    } else if (rule.kind == RULE_AT && rule.base == UNWIND_CFA && rule.offset % word == 0) {
        put_saved_at_cfa(cfi, column, -(rule.offset / word));
    } else if (rule.kind == RULE_VALUE && rule.base != UNWIND_CFA && rule.offset == 0) {
        put_operation(cfi, CFA_REGISTER, column);
        buf_put_uleb(cfi->out, dwarf_number(cfi, rule.base));
    } else {
        put_operation(cfi, is_in_memory(rule) ? CFA_EXPRESSION : CFA_VAL_EXPRESSION, column);
        put_expression(cfi, row, rule, is_in_memory(rule) ? GIVES_ADDRESS : GIVES_VALUE);
    }
}

static void advance_to(struct cfi *cfi, uint64_t address)
{
    uint64_t distance = address - cfi->location;
    cfi->location = address;
    if (distance > UINT8_MAX) {
        buf_put_byte(cfi->out, CFA_ADVANCE_LOC4);
        buf_put_le(cfi->out, 4, distance);
    } else if (distance > SMALL_OPERAND_MAX) {
        buf_put_byte(cfi->out, CFA_ADVANCE_LOC1);
        buf_put_byte(cfi->out, distance);
    } else if (distance > 0) {
        buf_put_byte(cfi->out, CFA_ADVANCE_LOC | distance);
    }
}

static void put_changes(struct cfi *cfi, const struct unwind_row *before, const struct unwind_row *row)
{
    if (!rules_equal(before->cfa, row->cfa)) {
        advance_to(cfi, row->start);
        put_cfa(cfi, row, before->cfa);
    }
    uint64_t columns = cfi->abi->columns | COLUMN_BIT(UNWIND_PC);
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++) {
        if (!(columns & COLUMN_BIT(column)))
            continue;
        if (rules_equal(before->rules[column], row->rules[column]) &&
            is_signed(cfi, before, column) == is_signed(cfi, row, column))
            continue;
        advance_to(cfi, row->start);
        put_rule(cfi, row, column);
    }
}

/* Pads the entry at `offset` and fills in its length. */
static void close_entry(struct cfi *cfi, size_t offset)
{
    while ((cfi->out->len - offset) % cfi->abi->word != 0)
        buf_put_byte(cfi->out, CFA_NOP);
    store_le(cfi->out->data + offset, 4, cfi->out->len - offset - 4);
}

static size_t put_common_entry(struct cfi *cfi, bool for_signals)
{
    struct buf *out = cfi->out;
    size_t offset = out->len;
    buf_put_le(out, 4, 0);
    buf_put_le(out, 4, UINT32_MAX);
    buf_put_byte(out, 1); /* version */
    buf_put_text(out, for_signals ? "zS" : "");
    buf_put_byte(out, 0);
    buf_put_uleb(out, 1); /* the unit of code addresses */
    buf_put_sleb(out, -cfi->abi->word);
    buf_put_byte(out, dwarf_number(cfi, return_column(cfi)));
    if (for_signals)
        buf_put_uleb(out, 0); /* no augmentation data */
    put_changes(cfi, &(struct unwind_row){0}, &cfi->initial);
    close_entry(cfi, offset);
    return offset;
}

void cfi_begin(struct cfi *cfi, enum cpu cpu, uint64_t address_mask, struct buf *out)
{
    *cfi = (struct cfi){.out = out, .abi = unwind_abi(cpu), .address_mask = address_mask};
    row_at_entry(cpu, UNWIND_BY_LEAF, &cfi->initial);
    cfi->common_entries[false] = put_common_entry(cfi, false);
    cfi->common_entries[true] = put_common_entry(cfi, true);
}

static void open_entry(struct cfi *cfi, const struct unwind_row *row)
{
    cfi->is_open = true;
    cfi->offset = cfi->out->len;
    cfi->start = cfi->location = row->start;
    cfi->last = cfi->initial;
    buf_put_le(cfi->out, 4, 0);
    buf_put_le(cfi->out, 4, cfi->common_entries[row->interrupted]);
    buf_put_le(cfi->out, cfi->abi->word, row->start);
    buf_put_le(cfi->out, cfi->abi->word, 0);
    if (row->interrupted)
        buf_put_uleb(cfi->out, 0); /* no augmentation data */
}

void cfi_end_entry(struct cfi *cfi)
{
    if (!cfi->is_open)
        return;
    cfi->is_open = false;
    store_le(cfi->out->data + cfi->offset + 8 + cfi->abi->word, cfi->abi->word, cfi->end - cfi->start);
    close_entry(cfi, cfi->offset);
}

void cfi_add_row(struct cfi *cfi, const struct unwind_row *given)
{
    struct unwind_row row = *given;
    /* On ARM gdb makes the caller's pc, and its Thumb bit, from the column of lr. */
    if (return_column(cfi) != UNWIND_PC && !row.interrupted && row.rules[UNWIND_PC].kind != RULE_SAME) {
        row.rules[cfi->abi->lr] = row.rules[UNWIND_PC];
        row.rules[UNWIND_PC] = (struct unwind_rule){.kind = RULE_SAME};
    }
    if (row.start != cfi->end || row.interrupted != cfi->last.interrupted || row.end - cfi->start > UINT32_MAX)
        cfi_end_entry(cfi);
    if (!cfi->is_open)
        open_entry(cfi, &row);
    put_changes(cfi, &cfi->last, &row);
    cfi->last = row;
    cfi->end = row.end;
}
