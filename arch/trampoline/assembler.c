#include "arch/step.h"
#include "arch/trampoline/cpu.h"

static void add_mark(struct assembler *assembler, struct trampoline_mark mark)
{
    mark.offset = (uint16_t)assembler->trampoline->code.len;
    VEC_PUSH(&assembler->trampoline->marks, mark);
}

void assembler_mark(struct assembler *assembler, enum trampoline_debt debt, enum hit_progress progress)
{
    add_mark(assembler, (struct trampoline_mark){.debt = debt, .progress = progress});
}

void assembler_mark_debt(struct assembler *assembler, enum trampoline_debt debt)
{
    const struct trampoline *trampoline = assembler->trampoline;
    struct trampoline_mark mark = trampoline->marks.items[trampoline->marks.count - 1];
    mark.debt = debt;
    add_mark(assembler, mark);
}

/* A hit that has left no trace can simply be judged again. */
static enum hit_progress progress_if_counted(const struct assembler *assembler, enum hit_progress progress)
{
    return assembler->counters ? progress : HIT_AHEAD;
}

void assembler_mark_copy(struct assembler *assembler, unsigned original_offset)
{
    enum hit_progress progress = original_offset ? HIT_BEHIND : progress_if_counted(assembler, HIT_JUDGED);
    add_mark(assembler, (struct trampoline_mark){.original_offset = (uint8_t)original_offset, .progress = progress});
}

void assembler_note_branch(struct assembler *assembler, unsigned label)
{
    VEC_PUSH(&assembler->branches, (struct branch){(uint32_t)assembler->trampoline->code.len, label});
}

unsigned assembler_new_labels(struct assembler *assembler, size_t count)
{
    unsigned first = (unsigned)assembler->labels.count;
    for (size_t i = 0; i < count; i++)
        VEC_PUSH(&assembler->labels, 0);
    return first;
}

void assembler_bind(struct assembler *assembler, unsigned label)
{
    assembler->labels.items[label] = (uint32_t)assembler->trampoline->code.len;
    assembler->accumulator_slot = 0;
}

void assembler_begin(struct assembler *assembler, struct trampoline *trampoline, uint64_t counters,
                     enum counting counting)
{
    trampoline_free(trampoline);
    *assembler = (struct assembler){trampoline, assembler_cpu_of(trampoline->arch), .counters = counters};
    assembler_new_labels(assembler, LABEL_FIRST_FREE);
    assembler_mark(assembler, OWES_NOTHING, HIT_AHEAD);
    assembler->cpu->save(assembler);
    if (!counters)
        return;
    if (counting == COUNT_BY_TICKET) {
        assembler->cpu->constant(assembler, 0);
        assembler->cpu->store(assembler, FRAME_COUNT);
    } else {
        assembler->cpu->count(assembler, counting == COUNT_FIRST_WITH_NUMBER);
    }
    assembler_mark(assembler, OWES_FLAGS, HIT_COUNTED);
}

bool assembler_finish(struct assembler *assembler, const struct memory *memory, struct error *err)
{
    struct trampoline *trampoline = assembler->trampoline;
    assembler_bind(assembler, LABEL_GO_ON);
    assembler_mark(assembler, OWES_FLAGS, progress_if_counted(assembler, HIT_JUDGED));
    assembler->cpu->restore(assembler);
    bool is_whole = assembler->cpu->move_covered(assembler, memory, err);

    /* Twice, so that a pc which is reported past the trap is still in the code. */
    struct trap trap;
    arch_trap(trampoline->arch, trampoline->os, 0, &trap);
    assembler_bind(assembler, LABEL_TRAP);
    assembler_mark(assembler, OWES_FLAGS, progress_if_counted(assembler, HIT_COUNTED));
    buf_put(&trampoline->code, trap.bytes, trap.size);
    buf_put(&trampoline->code, trap.bytes, trap.size);

    if (is_whole && trampoline->code.len > TRAMPOLINE_SIZE_MAX)
        is_whole = fail(err, ERROR_LIMIT, "the condition takes more than %d bytes of code", TRAMPOLINE_SIZE_MAX);
    VEC_EACH (branch, &assembler->branches)
        assembler->cpu->aim(trampoline->code.data + branch->offset,
                            (int32_t)(assembler->labels.items[branch->label] - branch->offset));
    VEC_FREE(&assembler->labels);
    VEC_FREE(&assembler->branches);
    return is_whole;
}

/* The CPU, for an instruction that changes the accumulator. */
static const struct assembler_cpu *overwriting(struct assembler *assembler)
{
    assembler->accumulator_slot = 0;
    return assembler->cpu;
}

void assemble_constant(struct assembler *assembler, uint64_t value)
{
    overwriting(assembler)->constant(assembler, value);
}

bool assemble_register(struct assembler *assembler, const struct register_info *info)
{
    return info->set == SET_GENERAL && info->size == 8 &&
           overwriting(assembler)->read_register(assembler, info->offset);
}

void assemble_hit_number(struct assembler *assembler)
{
    assemble_constant(assembler, assembler->counters + COUNTERS_ELSEWHERE);
    assemble_load(assembler, 8);
    assembler->cpu->operate(assembler, FRAME_COUNT, OPERATION_ADD);
}

void assemble_ticket(struct assembler *assembler)
{
    overwriting(assembler)->count(assembler, true);
    assembler_mark(assembler, OWES_FLAGS, HIT_COUNTED);
    assembler->cpu->fetch(assembler, FRAME_COUNT);
}

void assemble_thread_word(struct assembler *assembler, int32_t offset)
{
    overwriting(assembler)->load_thread_word(assembler, offset);
}

void assemble_write(struct assembler *assembler, unsigned address_slot)
{
    assembler->cpu->write(assembler, FRAME_SLOTS + address_slot);
}

void assemble_fetch(struct assembler *assembler, unsigned slot)
{
    if (assembler->accumulator_slot != slot + 1)
        assembler->cpu->fetch(assembler, FRAME_SLOTS + slot);
    assembler->accumulator_slot = slot + 1;
}

void assemble_store(struct assembler *assembler, unsigned slot)
{
    assembler->cpu->store(assembler, FRAME_SLOTS + slot);
    assembler->accumulator_slot = slot + 1;
}

void assemble_operation(struct assembler *assembler, unsigned left_slot, enum operation operation)
{
    overwriting(assembler)->operate(assembler, FRAME_SLOTS + left_slot, operation);
}

void assemble_extension(struct assembler *assembler, unsigned bits, bool is_signed)
{
    if (bits == 0)
        assemble_constant(assembler, 0);
    else if (bits < 64)
        overwriting(assembler)->extend(assembler, bits, is_signed);
}

void assemble_load(struct assembler *assembler, unsigned size)
{
    overwriting(assembler)->load(assembler, size);
}

void assemble_branch(struct assembler *assembler, enum branch_when when, unsigned label)
{
    assembler->cpu->branch(assembler, when, label);
}
