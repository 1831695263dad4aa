#include "expression/tape_code.h"

#include "expression/instruction.h"

enum slot {
    VALUE,
    PC,
    SP,
    FP,
    RULE,
    RULE_END,
    CFA,
};

/* Sets RULE to that of PC, or traps. */
static void find_rule(struct assembler *assembler)
{
    unsigned next_place = assembler_new_labels(assembler, 2), found = next_place + 1;
    ring_compute(assembler, PC, OPERATION_MULTIPLY, RING_FACTOR);
    ring_apply(assembler, OPERATION_SHIFT_RIGHT_UNSIGNED, 64 - TAPE_RULE_BITS);
    ring_apply(assembler, OPERATION_MULTIPLY, sizeof(struct tape_rule));
    ring_apply(assembler, OPERATION_ADD, assembler->counters + TAPE_TABLE);
    assemble_store(assembler, RULE);
    ring_compute(assembler, RULE, OPERATION_ADD, TAPE_RULE_PLACES * sizeof(struct tape_rule));
    assemble_store(assembler, RULE_END);

    assembler_bind(assembler, next_place);
    assemble_fetch(assembler, RULE);
    assemble_load(assembler, 8);
    assemble_operation(assembler, PC, OPERATION_XOR);
    assemble_branch(assembler, BRANCH_IF_ZERO, found);
    ring_compute(assembler, RULE, OPERATION_ADD, sizeof(struct tape_rule));
    assemble_store(assembler, RULE);
    assemble_operation(assembler, RULE_END, OPERATION_XOR);
    assemble_branch(assembler, BRANCH_IF_NOT_ZERO, next_place);
    assemble_branch(assembler, BRANCH_ALWAYS, LABEL_TRAP);
    assembler_bind(assembler, found);
}

static void load_field(struct assembler *assembler, size_t offset)
{
    ring_compute(assembler, RULE, OPERATION_ADD, offset);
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
    ring_apply(assembler, OPERATION_XOR, TAPE_FROM_SP);
    assemble_branch(assembler, BRANCH_IF_ZERO, has_base);
    assemble_fetch(assembler, FP);
    assemble_store(assembler, CFA);
    assembler_bind(assembler, has_base);
    load_field(assembler, offsetof(struct tape_rule, above));
    assemble_operation(assembler, CFA, OPERATION_ADD);
    assemble_store(assembler, CFA);

    assemble_fetch(assembler, SP);
    assemble_operation(assembler, CFA, OPERATION_SUBTRACT);
    ring_apply(assembler, OPERATION_LESS_UNSIGNED, FRAME_SIZE_MAX);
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
    ring_begin_entry(assembler, (struct ring_shape){TAPE_ENTRIES, TAPE_ENTRY_SIZE});
    assemble_fetch(assembler, VALUE);
    ring_put(assembler, 8);
    assemble_thread_word(assembler, tid_offset);
    ring_put(assembler, 8);
    start_from(assembler, program, "sp", SP);
    start_from(assembler, program, "fp", FP);
    assemble_constant(assembler, TAPE_KEY_OF_SITE);
    assemble_store(assembler, PC);

    assembler_bind(assembler, next_frame);
    find_rule(assembler);
    load_field(assembler, offsetof(struct tape_rule, number));
    ring_put(assembler, 2);
    ring_branch_unless_below(assembler, RING_CURSOR, RING_END, done);
    if (program->arch->has_link_register)
        start_from(assembler, program, "ra", PC);
    step_to_caller(assembler, done);
    ring_compute(assembler, PC, OPERATION_AND,
                 program->arch->has_link_register ? program->info->address_mask : UINT64_MAX);
    assemble_store(assembler, PC);
    assemble_branch(assembler, BRANCH_IF_NOT_ZERO, next_frame);

    assembler_bind(assembler, done);
    ring_end_entry(assembler);
}
