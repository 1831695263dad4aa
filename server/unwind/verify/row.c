/* Runs a table's row on a symbolic state, as an unwinder would run it on a thread. */
#include "unwind/tables/dwarf_expression.h"
#include "unwind/verify/private.h"

static const struct value unknown = {BASE_UNKNOWN};

/* DWARF expressions work on numbers, so each base gets a number of its own, far from all the others. */
struct stand_ins {
    const struct unwind_abi *abi;
    const struct state *state;
    unsigned shift;
    bool met_unknown;
};

static uint64_t number_of(const struct stand_ins *stand_ins, struct value value)
{
    uint64_t base = value_base(value) == BASE_CONSTANT ? 0 : value_base(value) + 128;
    return (base << stand_ins->shift) + (uint64_t)value_offset(value);
}

static struct value value_of_number(const struct stand_ins *stand_ins, uint64_t number)
{
    uint64_t base = (number + (UINT64_C(1) << (stand_ins->shift - 1))) >> stand_ins->shift;
    if (base < 128 || base > 128 + BASE_OTHER)
        return value_of(BASE_OTHER, 0);
    return value_plus(value_of(base - 128, 0), (int64_t)(number - (base << stand_ins->shift)));
}

static size_t read_slot(void *context, uint64_t address, void *out, size_t len)
{
    struct stand_ins *stand_ins = context;
    struct value place = value_of_number(stand_ins, address);
    /* Code that moves sp by a computed amount may keep the old one there, where no slots are followed. */
    struct value value =
        value_base(place) == BASE_VARYING ? unknown : state_load(stand_ins->abi, stand_ins->state, place);
    stand_ins->met_unknown |= value_equal(value, unknown);
    if (len > 8 || value_equal(value, unknown))
        return 0;
    store_le(out, len, number_of(stand_ins, value));
    return len;
}

static struct value evaluate(const struct unwind_abi *abi, const struct unwind_row *row, struct unwind_rule rule,
                             uint64_t pc, const struct state *state, const struct value *cfa)
{
    struct stand_ins stand_ins = {.abi = abi, .state = state, .shift = abi->word == 4 ? 24 : 48};
    struct memory memory = {read_slot, &stand_ins};
    uint64_t values[UNWIND_COLUMNS], result, cfa_number = cfa ? number_of(&stand_ins, *cfa) : 0;
    struct dwarf_inputs inputs = {.cpu = abi->cpu, .values = values, .known = COLUMN_BIT(UNWIND_PC), .memory = &memory};
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++) {
        values[column] = column == UNWIND_PC ? pc : number_of(&stand_ins, state->registers[column]);
        if (!value_equal(state->registers[column], unknown))
            inputs.known |= COLUMN_BIT(column) & abi->columns;
    }
    struct error err;
    if (!dwarf_evaluate(&inputs, row->expressions, rule, cfa ? &cfa_number : NULL, &result, &err))
        return err.kind == ERROR_MALFORMED && !stand_ins.met_unknown ? value_of(BASE_OTHER, 0) : unknown;
    return value_of_number(&stand_ins, result);
}

static struct answer apply_rule(const struct unwind_abi *abi, const struct unwind_row *row, struct unwind_rule rule,
                                uint64_t pc, const struct state *state, const struct value *cfa)
{
    struct value result = unknown;
    if (rule.kind == RULE_EXPRESSION || rule.kind == RULE_AT_EXPRESSION)
        result = evaluate(abi, row, rule, pc, state, cfa);
    else if (rule.kind != RULE_VALUE && rule.kind != RULE_AT)
        return (struct answer){unknown, unknown};
    else if (rule.base == UNWIND_CFA && cfa)
        result = value_plus(*cfa, rule.offset);
    else if (rule.base < UNWIND_COLUMNS)
        result =
            rule.base == UNWIND_PC ? value_of(BASE_OTHER, 0) : value_plus(state->registers[rule.base], rule.offset);
    if (rule.kind == RULE_AT || rule.kind == RULE_AT_EXPRESSION)
        return (struct answer){state_load(abi, state, result), result};
    return (struct answer){result, unknown};
}

struct value row_cfa(const struct unwind_abi *abi, const struct unwind_row *row, uint64_t pc, const struct state *state)
{
    return apply_rule(abi, row, row->cfa, pc, state, NULL).value;
}

struct unwind_rule row_return_rule(const struct unwind_abi *abi, const struct unwind_row *row)
{
    return row->rules[row->rules[UNWIND_PC].kind == RULE_SAME ? return_column(abi) : UNWIND_PC];
}

struct answer row_answer(const struct unwind_abi *abi, const struct unwind_row *row, uint64_t pc,
                         const struct state *state, struct value cfa, unsigned column)
{
    if (column == UNWIND_PC && row->rules[column].kind == RULE_SAME)
        column = return_column(abi);
    if (row->rules[column].kind != RULE_SAME)
        return apply_rule(abi, row, row->rules[column], pc, state, &cfa);
    if (column == UNWIND_PC)
        return (struct answer){value_of(BASE_OTHER, 0), unknown};
    return (struct answer){column == abi->sp ? cfa : state->registers[column], unknown};
}

bool row_contradicts(const struct unwind_abi *abi, const struct unwind_row *row, uint64_t pc, const struct state *state)
{
    struct value cfa = row_cfa(abi, row, pc, state);
    struct value sp = row_answer(abi, row, pc, state, cfa, abi->sp).value;
    struct value return_address = row_answer(abi, row, pc, state, cfa, UNWIND_PC).value;
    return (!value_equal(sp, unknown) && !value_equal(sp, caller_sp(abi))) ||
           (!value_equal(return_address, unknown) && !value_restores(abi, return_address, return_column(abi)));
}

bool row_is_at_entry(const struct unwind_abi *abi, const struct unwind_row *row, uint64_t pc)
{
    struct state state;
    state_at_entry(abi, &state);
    struct value cfa = row_cfa(abi, row, pc, &state);
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++) {
        if (saved_columns(abi) & COLUMN_BIT(column) && row->rules[column].kind > RULE_UNDEFINED &&
            !value_is_entry(row_answer(abi, row, pc, &state, cfa, column).value, column))
            return false;
    }
    return value_equal(cfa, caller_sp(abi)) && !row->return_is_signed && !row_contradicts(abi, row, pc, &state);
}

static void assume_rule(const struct unwind_abi *abi, const struct unwind_row *row, struct unwind_rule rule,
                        uint64_t pc, struct value value, unsigned size, struct state *state)
{
    struct value cfa = caller_sp(abi), address = apply_rule(abi, row, rule, pc, state, &cfa).address;
    if (value_is_fixed(abi, address))
        state_store(abi, state, address, size, value);
    else if (rule.kind == RULE_VALUE && rule.base < UNWIND_COLUMNS && rule.base != row->cfa.base)
        state->registers[rule.base] = value_plus(value, -(int64_t)rule.offset);
    else
        state->slots_are_lost = true;
}

bool state_of_row(const struct unwind_abi *abi, const struct unwind_row *row, uint64_t pc, struct state *state)
{
    state_at_entry(abi, state);
    if (row->cfa.kind != RULE_VALUE || row->cfa.base >= UNWIND_PC || row->rules[abi->sp].kind != RULE_SAME)
        return row_is_at_entry(abi, row, pc);
    unsigned returns_by = return_column(abi);
    state->slot_count = 0;
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++) {
        bool is_kept = saved_columns(abi) & COLUMN_BIT(column) || column == returns_by;
        struct unwind_rule rule = column == returns_by ? row_return_rule(abi, row) : row->rules[column];
        if (column != UNWIND_PC && (!is_kept || rule.kind != RULE_SAME))
            state->registers[column] = is_kept || column == abi->sp ? unknown : value_of(BASE_OTHER, 0);
    }
    state->registers[row->cfa.base] = value_plus(caller_sp(abi), -(int64_t)row->cfa.offset);
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++)
        if (saved_columns(abi) & COLUMN_BIT(column) && row->rules[column].kind != RULE_SAME)
            assume_rule(abi, row, row->rules[column], pc, value_of(column, 0), column >= UNWIND_D8 ? 8 : abi->word,
                        state);

    struct value return_address = value_of(row->return_is_signed ? BASE_SIGNED : returns_by, 0);
    if (row_return_rule(abi, row).kind == RULE_SAME)
        state->registers[returns_by] = return_address;
    else
        assume_rule(abi, row, row_return_rule(abi, row), pc, return_address, abi->word, state);
    return true;
}
