#include "expression/capture_code.h"

/* The most words of an entry that a stretch takes besides its length, with the 0 that may follow. */
enum {
    STRETCH_OVERHEAD = 5
};

bool capture_begin(struct assembler *assembler, const struct capture *capture, const struct register_table *registers,
                   struct error *err)
{
    ring_begin_entry(assembler, (struct ring_shape){CAPTURE_ENTRIES, CAPTURE_ENTRY_SIZE});
    assemble_constant(assembler, capture->serial);
    ring_put(assembler, 8);
    assemble_constant(assembler, capture->registers);
    ring_put(assembler, 8);
    for (uint64_t left = capture->registers; left; left &= left - 1) {
        size_t number = (size_t)__builtin_ctzll(left);
        if (number >= registers->count || !assemble_register(assembler, &registers->registers[number]))
            return fail(err, ERROR_UNSUPPORTED, "it collects other registers than the general ones");
        ring_put(assembler, 8);
    }
    return true;
}

/* Aligned words lie on the pages of the stretch, so they fault only if that would. */
void capture_memory(struct assembler *assembler)
{
    unsigned next_word = assembler_new_labels(assembler, 2), done = next_word + 1;
    ring_compute(assembler, CAPTURE_LENGTH, OPERATION_LESS_UNSIGNED, CAPTURE_ENTRY_SIZE);
    assemble_branch(assembler, BRANCH_IF_ZERO, LABEL_TRAP);
    assemble_fetch(assembler, CAPTURE_LENGTH);
    assemble_branch(assembler, BRANCH_IF_ZERO, done);
    assemble_operation(assembler, RING_CURSOR, OPERATION_ADD);
    ring_apply(assembler, OPERATION_ADD, 8 * (uint64_t)STRETCH_OVERHEAD);
    assemble_operation(assembler, RING_END, OPERATION_LESS_UNSIGNED);
    assemble_branch(assembler, BRANCH_IF_NOT_ZERO, LABEL_TRAP);

    assemble_fetch(assembler, CAPTURE_LENGTH);
    ring_put(assembler, 8);
    assemble_fetch(assembler, CAPTURE_ADDRESS);
    ring_put(assembler, 8);
    assemble_fetch(assembler, CAPTURE_ADDRESS);
    assemble_operation(assembler, CAPTURE_LENGTH, OPERATION_ADD);
    assemble_store(assembler, CAPTURE_LENGTH); /* now its end */
    ring_compute(assembler, CAPTURE_ADDRESS, OPERATION_AND, ~UINT64_C(7));
    assemble_store(assembler, CAPTURE_ADDRESS);

    assembler_bind(assembler, next_word);
    assemble_fetch(assembler, CAPTURE_ADDRESS);
    assemble_load(assembler, 8);
    ring_put(assembler, 8);
    ring_compute(assembler, CAPTURE_ADDRESS, OPERATION_ADD, 8);
    assemble_store(assembler, CAPTURE_ADDRESS);
    ring_branch_unless_below(assembler, CAPTURE_ADDRESS, CAPTURE_LENGTH, done);
    assemble_branch(assembler, BRANCH_ALWAYS, next_word);
    assembler_bind(assembler, done);
}

void capture_end(struct assembler *assembler)
{
    assemble_constant(assembler, 0);
    ring_put(assembler, 8);
    ring_end_entry(assembler);
}
