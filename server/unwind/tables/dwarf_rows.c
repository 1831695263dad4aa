/* Runs an FDE's call frame instructions (DWARF 5 section 6.4.2). */
#include "unwind/tables/dwarf.h"

enum {
    CFA_NOP = 0x00,
    CFA_SET_LOC = 0x01,
    CFA_ADVANCE_LOC1 = 0x02,
    CFA_ADVANCE_LOC2 = 0x03,
    CFA_ADVANCE_LOC4 = 0x04,
    CFA_OFFSET_EXTENDED = 0x05,
    CFA_RESTORE_EXTENDED = 0x06,
    CFA_UNDEFINED = 0x07,
    CFA_SAME_VALUE = 0x08,
    CFA_REGISTER = 0x09,
    CFA_REMEMBER_STATE = 0x0a,
    CFA_RESTORE_STATE = 0x0b,
    CFA_DEF_CFA = 0x0c,
    CFA_DEF_CFA_REGISTER = 0x0d,
    CFA_DEF_CFA_OFFSET = 0x0e,
    CFA_DEF_CFA_EXPRESSION = 0x0f,
    CFA_EXPRESSION = 0x10,
    CFA_OFFSET_EXTENDED_SF = 0x11,
    CFA_DEF_CFA_SF = 0x12,
    CFA_DEF_CFA_OFFSET_SF = 0x13,
    CFA_VAL_OFFSET = 0x14,
    CFA_VAL_OFFSET_SF = 0x15,
    CFA_VAL_EXPRESSION = 0x16,
    CFA_NEGATE_RA_STATE_WITH_PC = 0x2c,
    CFA_NEGATE_RA_STATE = 0x2d,
    CFA_GNU_ARGS_SIZE = 0x2e,
    CFA_GNU_NEGATIVE_OFFSET = 0x2f,
    CFA_ADVANCE_LOC = 0x40,
    CFA_OFFSET = 0x80,
    CFA_RESTORE = 0xc0,
    REMEMBERED_MAX = 32,
};

struct state {
    struct unwind_row row;
    struct unwind_rule plain_cfa; /* the register and offset, which outlast an expression */
};

struct machine {
    const struct dwarf_fde *fde;
    struct image *image;
    struct image_range wanted;
    struct row_visitor visitor;
    struct cursor code;
    const char *problem;
    uint64_t location;
    struct state now, initial;
    size_t depth;
    struct state *remembered;
};

static int32_t narrow(struct machine *machine, uint64_t value, int64_t factor)
{
    int32_t product = 0;
    if (__builtin_mul_overflow((int64_t)value, factor, &product))
        machine->problem = "has an offset over 2 GB";
    return product;
}

static int32_t read_factored(struct machine *machine, bool is_signed)
{
    return narrow(machine, cursor_leb(&machine->code, is_signed), machine->fde->data_alignment);
}

static unsigned read_column(struct machine *machine)
{
    return unwind_column_of_dwarf(machine->image->cpu, cursor_uleb(&machine->code));
}

static struct unwind_rule read_expression(struct machine *machine, enum rule_kind kind)
{
    uint64_t length = cursor_uleb(&machine->code);
    const uint8_t *bytes = cursor_take(&machine->code, length);
    if (length > UINT16_MAX)
        machine->problem = "has an overlong expression";
    int32_t offset = bytes ? (int32_t)(bytes - machine->now.row.expressions) : 0;
    return (struct unwind_rule){.kind = (uint8_t)kind, .length = (uint16_t)length, .offset = offset};
}

static void set_rule(struct machine *machine, unsigned column, struct unwind_rule rule)
{
    if (column != UNWIND_NONE)
        machine->now.row.rules[column] = rule;
}

static void restore_rule(struct machine *machine, unsigned column)
{
    if (column != UNWIND_NONE)
        machine->now.row.rules[column] = machine->initial.row.rules[column];
}

static void set_cfa(struct machine *machine, unsigned column, int32_t offset)
{
    if (column == UNWIND_NONE)
        machine->problem = "bases the CFA on a register that is not a general one";
    machine->now.row.cfa = machine->now.plain_cfa = rule_value(column, offset);
}

/* Ends the current row. A row has pc follow lr, so any other return address column is copied to pc. */
static void advance_to(struct machine *machine, uint64_t location)
{
    const struct unwind_entry *entry = &machine->fde->entry;
    struct unwind_row row = machine->now.row;
    if (location < machine->location)
        machine->problem = "moves backwards";
    row.start = machine->location;
    row.end = machine->location = min_u64(location, entry->end);
    if (row.start >= row.end || row.end <= machine->wanted.start || !cursor_ok(&machine->code))
        return;
    unsigned column = unwind_column_of_dwarf(machine->image->cpu, machine->fde->return_register);
    if (column == UNWIND_NONE)
        machine->problem = "keeps the return address in a register that is not a general one";
    else if (column != UNWIND_PC && column != unwind_abi(machine->image->cpu)->lr)
        row.rules[UNWIND_PC] = row.rules[column].kind == RULE_SAME ? rule_value(column, 0) : row.rules[column];
    if (!machine->problem)
        machine->visitor.visit(machine->visitor.context, &row);
}

static void advance_by(struct machine *machine, uint64_t delta)
{
    advance_to(machine, machine->location + delta * machine->fde->code_alignment);
}

/* The instructions whose first operand is the register that gets a new rule. */
static struct unwind_rule read_rule(struct machine *machine, unsigned opcode)
{
    unsigned source;
    switch (opcode) {
    case CFA_OFFSET_EXTENDED:
    case CFA_OFFSET_EXTENDED_SF:
        return rule_at(UNWIND_CFA, read_factored(machine, opcode == CFA_OFFSET_EXTENDED_SF));
    case CFA_GNU_NEGATIVE_OFFSET:
        return rule_at(UNWIND_CFA, narrow(machine, (uint64_t)read_factored(machine, false), -1));
    case CFA_VAL_OFFSET:
    case CFA_VAL_OFFSET_SF:
        return rule_value(UNWIND_CFA, read_factored(machine, opcode == CFA_VAL_OFFSET_SF));
    case CFA_EXPRESSION:
        return read_expression(machine, RULE_AT_EXPRESSION);
    case CFA_VAL_EXPRESSION:
        return read_expression(machine, RULE_EXPRESSION);
    case CFA_REGISTER:
        source = read_column(machine);
        return source == UNWIND_NONE ? (struct unwind_rule){.kind = RULE_UNDEFINED} : rule_value(source, 0);
    default:
        return (struct unwind_rule){.kind = opcode == CFA_UNDEFINED ? RULE_UNDEFINED : RULE_SAME};
    }
}

static void run_instruction(struct machine *machine, unsigned opcode)
{
    struct cursor *code = &machine->code;
    struct state *now = &machine->now;
    enum cpu cpu = machine->image->cpu;
    unsigned column;
    switch (opcode >= CFA_ADVANCE_LOC ? opcode & 0xc0 : opcode) {
    case CFA_NOP:
        break;
    case CFA_ADVANCE_LOC:
        advance_by(machine, opcode & 0x3f);
        break;
    case CFA_ADVANCE_LOC1:
        advance_by(machine, cursor_u8(code));
        break;
    case CFA_ADVANCE_LOC2:
        advance_by(machine, cursor_u16(code));
        break;
    case CFA_ADVANCE_LOC4:
        advance_by(machine, cursor_u32(code));
        break;
    case CFA_SET_LOC:
        advance_to(machine, dwarf_read_pointer(code, machine->fde->pointer_encoding, machine->image->pointer_size));
        break;
    case CFA_OFFSET:
        set_rule(machine, unwind_column_of_dwarf(cpu, opcode & 0x3f), read_rule(machine, CFA_OFFSET_EXTENDED));
        break;
    case CFA_OFFSET_EXTENDED:
    case CFA_OFFSET_EXTENDED_SF:
    case CFA_GNU_NEGATIVE_OFFSET:
    case CFA_VAL_OFFSET:
    case CFA_VAL_OFFSET_SF:
    case CFA_EXPRESSION:
    case CFA_VAL_EXPRESSION:
    case CFA_REGISTER:
    case CFA_UNDEFINED:
    case CFA_SAME_VALUE:
        column = read_column(machine);
        set_rule(machine, column, read_rule(machine, opcode));
        break;
    case CFA_RESTORE:
        restore_rule(machine, unwind_column_of_dwarf(cpu, opcode & 0x3f));
        break;
    case CFA_RESTORE_EXTENDED:
        restore_rule(machine, read_column(machine));
        break;
    case CFA_REMEMBER_STATE:
        if (machine->depth < REMEMBERED_MAX)
            machine->remembered[machine->depth++] = *now;
        else
            machine->problem = "nests remember_state too deeply";
        break;
    case CFA_RESTORE_STATE:
        if (machine->depth)
            *now = machine->remembered[--machine->depth];
        else
            machine->problem = "is a restore_state with no remember_state before it";
        break;
    case CFA_DEF_CFA:
        column = read_column(machine);
        set_cfa(machine, column, narrow(machine, cursor_uleb(code), 1));
        break;
    case CFA_DEF_CFA_SF:
        column = read_column(machine);
        set_cfa(machine, column, read_factored(machine, true));
        break;
    case CFA_DEF_CFA_REGISTER:
        set_cfa(machine, read_column(machine), now->plain_cfa.offset);
        break;
    case CFA_DEF_CFA_OFFSET:
    case CFA_DEF_CFA_OFFSET_SF:
        now->plain_cfa.offset =
            opcode == CFA_DEF_CFA_OFFSET ? narrow(machine, cursor_uleb(code), 1) : read_factored(machine, true);
        if (now->row.cfa.kind == RULE_VALUE)
            now->row.cfa = now->plain_cfa;
        break;
    case CFA_DEF_CFA_EXPRESSION:
        now->row.cfa = read_expression(machine, RULE_EXPRESSION);
        break;
    case CFA_GNU_ARGS_SIZE:
        cursor_uleb(code);
        break;
    case CFA_NEGATE_RA_STATE:
    case CFA_NEGATE_RA_STATE_WITH_PC:
        now->row.return_is_signed = !now->row.return_is_signed;
        if (cpu != CPU_ARM64)
            machine->problem = "is reserved";
        break;
    default:
        machine->problem = "is reserved";
    }
}

static bool run(struct machine *machine, struct cursor code, struct error *err)
{
    for (machine->code = code; cursor_left(&machine->code) && machine->location < machine->wanted.end;) {
        unsigned opcode = cursor_u8(&machine->code);
        run_instruction(machine, opcode);
        if (!cursor_ok(&machine->code) || machine->problem)
            return fail(err, ERROR_MALFORMED, "call frame instruction 0x%02x at 0x%llx %s", opcode,
                        (unsigned long long)machine->location,
                        !cursor_ok(&machine->code) ? "is cut short" : machine->problem);
    }
    return true;
}

bool dwarf_each_row(struct dwarf_section *section, uint64_t offset, struct image_range wanted,
                    struct row_visitor visitor, struct error *err)
{
    struct dwarf_fde fde;
    struct state remembered[REMEMBERED_MAX];
    if (!dwarf_read_fde(section, offset, &fde, err))
        return false;
    struct machine machine = {.fde = &fde,
                              .image = section->image,
                              .wanted = wanted,
                              .visitor = visitor,
                              .location = fde.entry.start,
                              .remembered = remembered};
    machine.now.row = (struct unwind_row){.method = UNWIND_BY_DWARF,
                                          .body_only = fde.entry.body_only,
                                          .interrupted = fde.entry.is_signal_frame,
                                          .expressions = section->contents.start};
    set_cfa(&machine, unwind_abi(section->image->cpu)->sp, 0);
    if (!run(&machine, fde.initial_instructions, err))
        return false;
    machine.initial = machine.now;
    if (!run(&machine, fde.instructions, err))
        return false;
    if (machine.location < wanted.end)
        advance_to(&machine, fde.entry.end);
    return !machine.problem || fail(err, ERROR_MALFORMED, "the FDE %s", machine.problem);
}
