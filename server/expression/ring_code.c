#include "expression/ring_code.h"

void ring_compute(struct assembler *assembler, unsigned slot, enum operation operation, uint64_t right)
{
    assemble_constant(assembler, right);
    assemble_operation(assembler, slot, operation);
}

void ring_apply(struct assembler *assembler, enum operation operation, uint64_t right)
{
    assemble_store(assembler, RING_SPARE);
    ring_compute(assembler, RING_SPARE, operation, right);
}

void ring_branch_unless_below(struct assembler *assembler, unsigned left, unsigned right, unsigned label)
{
    assemble_fetch(assembler, right);
    assemble_operation(assembler, left, OPERATION_LESS_UNSIGNED);
    assemble_branch(assembler, BRANCH_IF_ZERO, label);
}

void ring_begin_entry(struct assembler *assembler, struct ring_shape shape)
{
    assemble_ticket(assembler);
    assemble_store(assembler, RING_CHECK);
    assemble_constant(assembler, assembler->counters + RING_LIMIT);
    assemble_load(assembler, 8);
    ring_apply(assembler, OPERATION_ADD, 1);
    assemble_store(assembler, RING_END);
    ring_branch_unless_below(assembler, RING_CHECK, RING_END, LABEL_TRAP);

    ring_compute(assembler, RING_CHECK, OPERATION_AND, shape.count - 1);
    ring_apply(assembler, OPERATION_MULTIPLY, shape.entry_size);
    ring_apply(assembler, OPERATION_ADD, assembler->counters + RING_ENTRIES);
    assemble_store(assembler, RING_ENTRY);
    ring_compute(assembler, RING_ENTRY, OPERATION_ADD, 8);
    assemble_store(assembler, RING_CURSOR);
    /* The last word is left for the spill of a short one. */
    ring_compute(assembler, RING_ENTRY, OPERATION_ADD, shape.entry_size - 8);
    assemble_store(assembler, RING_END);
}

void ring_put(struct assembler *assembler, unsigned size)
{
    assemble_write(assembler, RING_CURSOR);
    assemble_store(assembler, RING_SPARE);
    ring_compute(assembler, RING_CHECK, OPERATION_MULTIPLY, RING_FACTOR);
    assemble_operation(assembler, RING_SPARE, OPERATION_ADD);
    assemble_store(assembler, RING_CHECK);
    ring_compute(assembler, RING_CURSOR, OPERATION_ADD, size);
    assemble_store(assembler, RING_CURSOR);
}

void ring_end_entry(struct assembler *assembler)
{
    assemble_fetch(assembler, RING_CHECK);
    assemble_write(assembler, RING_ENTRY);
}
