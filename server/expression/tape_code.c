#include "expression/tape_code.h"

#include "expression/instruction.h"

enum slot {
    VALUE,
    SPARE,
    ENTRY,
    CHECK,
    CURSOR, /* in the entry's rules */
    CURSOR_END,
    PC,
    SP,
    FP,
    RULE,
    RULE_END,
    CFA,
};

/* The accumulator becomes itself combined with a constant, on its right. */
static void apply(struct assembler *assembler, enum operation operation, uint64_t right)
{
    assemble_store(assembler, SPARE);
    assemble_constant(assembler, right);
    assemble_operation(assembler, SPARE, operation);
}

static void compute(struct assembler *assembler, enum slot left, enum operation operation, uint64_t right)
{
    assemble_constant(assembler, right);
    assemble_operation(assembler, left, operation);
}

static void branch_unless(struct assembler *assembler, enum slot left, enum operation test, enum slot right,
                          unsigned label)
{
    assemble_fetch(assembler, right);
    assemble_operation(assembler, left, test);
    assemble_branch(assembler, BRANCH_IF_ZERO, label);
}

/* Writes the accumulator at an offset from an address, and mixes it into the check. */
static void put_checked(struct assembler *assembler, enum slot address, unsigned offset)
{
    assemble_write(assembler, address, offset);
    assemble_store(assembler, SPARE);
    compute(assembler, CHECK, OPERATION_MULTIPLY, TAPE_FACTOR);
    assemble_operation(assembler, SPARE, OPERATION_ADD);
    assemble_store(assembler, CHECK);
}

static void claim_entry(struct assembler *assembler)
{
    assemble_ticket(assembler);
    assemble_store(assembler, CHECK);
    assemble_constant(assembler, assembler->counters + TAPE_LIMIT);
    assemble_load(assembler, 8);
    assemble_store(assembler, SPARE);
    assemble_fetch(assembler, CHECK);
    assemble_operation(assembler, SPARE, OPERATION_LESS_UNSIGNED);
    assemble_branch(assembler, BRANCH_IF_NOT_ZERO, LABEL_TRAP);

    compute(assembler, CHECK, OPERATION_AND, TAPE_ENTRIES - 1);
    apply(assembler, OPERATION_MULTIPLY, TAPE_ENTRY_SIZE);
    apply(assembler, OPERATION_ADD, assembler->counters + TAPE_RING);
    assemble_store(assembler, ENTRY);
    compute(assembler, ENTRY, OPERATION_ADD, TAPE_ENTRY_RULES);
    assemble_store(assembler, CURSOR);
    compute(assembler, CURSOR, OPERATION_ADD, 2 * (uint64_t)TAPE_DEPTH_MAX);
    assemble_store(assembler, CURSOR_END);
}

/* Sets RULE to that of PC, or traps. */
static void find_rule(struct assembler *assembler)
{
    unsigned next_place = assembler_new_labels(assembler, 2), found = next_place + 1;
    compute(assembler, PC, OPERATION_MULTIPLY, TAPE_FACTOR);
    apply(assembler, OPERATION_SHIFT_RIGHT_UNSIGNED, 64 - TAPE_RULE_BITS);
    apply(assembler, OPERATION_MULTIPLY, sizeof(struct tape_rule));
    apply(assembler, OPERATION_ADD, assembler->counters + TAPE_TABLE);
    assemble_store(assembler, RULE);
    compute(assembler, RULE, OPERATION_ADD, TAPE_RULE_PLACES * sizeof(struct tape_rule));
    assemble_store(assembler, RULE_END);

    assembler_bind(assembler, next_place);
    assemble_fetch(assembler, RULE);
    assemble_load(assembler, 8);
    assemble_operation(assembler, PC, OPERATION_XOR);
    assemble_branch(assembler, BRANCH_IF_ZERO, found);
    compute(assembler, RULE, OPERATION_ADD, sizeof(struct tape_rule));
    assemble_store(assembler, RULE);
    assemble_operation(assembler, RULE_END, OPERATION_XOR);
    assemble_branch(assembler, BRANCH_IF_NOT_ZERO, next_place);
    assemble_branch(assembler, BRANCH_ALWAYS, LABEL_TRAP);
    assembler_bind(assembler, found);
}

static void load_field(struct assembler *assembler, size_t offset)
{
    compute(assembler, RULE, OPERATION_ADD, offset);
    assemble_load(assembler, 4);
}

/* Leaves the slot as it is if the rule's field is zero. */
static void restore(struct assembler *assembler, size_t field, enum slot slot)
{
    unsigned done = assembler_new_labels(assembler, 1);
    load_field(assembler, field);
    assemble_branch(assembler, BRANCH_IF_ZERO, done);
    assemble_operation(assembler, CFA, OPERATION_SUBTRACT);
    assemble_load(assembler, 8);
    assemble_store(assembler, slot);
    assembler_bind(assembler, done);
}

/* A frame pointer that has been overwritten is left to rspd, which cannot fault. */
static void step_to_caller(struct assembler *assembler, unsigned if_outermost)
{
    unsigned has_base = assembler_new_labels(assembler, 1);
    assemble_fetch(assembler, SP);
    assemble_store(assembler, CFA);
    load_field(assembler, offsetof(struct tape_rule, base));
    assemble_branch(assembler, BRANCH_IF_ZERO, if_outermost);
    apply(assembler, OPERATION_XOR, TAPE_FROM_SP);
    assemble_branch(assembler, BRANCH_IF_ZERO, has_base);
    assemble_fetch(assembler, FP);
    assemble_store(assembler, CFA);
    assembler_bind(assembler, has_base);
    load_field(assembler, offsetof(struct tape_rule, above));
    assemble_operation(assembler, CFA, OPERATION_ADD);
    assemble_store(assembler, CFA);

    assemble_fetch(assembler, SP);
    assemble_operation(assembler, CFA, OPERATION_SUBTRACT);
    apply(assembler, OPERATION_LESS_UNSIGNED, FRAME_SIZE_MAX);
    assemble_branch(assembler, BRANCH_IF_ZERO, LABEL_TRAP);
    assemble_fetch(assembler, CFA);
    assemble_store(assembler, SP);
    restore(assembler, offsetof(struct tape_rule, fp_below), FP);
    restore(assembler, offsetof(struct tape_rule, pc_below), PC);
}

static void start_from(struct assembler *assembler, const struct program *program, const char *role, enum slot slot)
{
    assemble_register(assembler, &program->registers->registers[register_named(program->registers, role)]);
    assemble_store(assembler, slot);
}

void tape_code_assemble(struct assembler *assembler, const struct program *program, int32_t tid_offset)
{
    unsigned next_frame = assembler_new_labels(assembler, 2), done = next_frame + 1;
    claim_entry(assembler);
    assemble_fetch(assembler, VALUE);
    put_checked(assembler, ENTRY, TAPE_ENTRY_VALUE);
    assemble_thread_word(assembler, tid_offset);
    put_checked(assembler, ENTRY, TAPE_ENTRY_TID);
    start_from(assembler, program, "sp", SP);
    start_from(assembler, program, "fp", FP);
    assemble_constant(assembler, TAPE_KEY_OF_SITE);
    assemble_store(assembler, PC);

    assembler_bind(assembler, next_frame);
    find_rule(assembler);
    load_field(assembler, offsetof(struct tape_rule, number));
    put_checked(assembler, CURSOR, 0);
    compute(assembler, CURSOR, OPERATION_ADD, 2);
    assemble_store(assembler, CURSOR);
    branch_unless(assembler, CURSOR, OPERATION_LESS_UNSIGNED, CURSOR_END, done);
    if (program->arch->has_link_register)
        start_from(assembler, program, "ra", PC);
    step_to_caller(assembler, done);
    compute(assembler, PC, OPERATION_AND, program->arch->has_link_register ? program->info->address_mask : UINT64_MAX);
    assemble_store(assembler, PC);
    assemble_branch(assembler, BRANCH_IF_NOT_ZERO, next_frame);

    assembler_bind(assembler, done);
    assemble_fetch(assembler, CHECK);
    assemble_write(assembler, ENTRY, TAPE_ENTRY_CHECK);
}
