/* gdb's own displaced steps. It copies an instruction elsewhere, points the thread at the copy, steps, and moves the
 * thread back. If it is lost in between, the thread would run on from the copy, so we move it back instead. */
#include "control/internal.h"

void client_step_note(struct thread *thread, const union general_regs *before)
{
    struct process *process = thread->process;
    const union general_regs *now = thread_general(thread, NULL);
    uint64_t from = arch_pc(process->arch, before);
    if (thread->want != WANT_STEP || !now || arch_pc(process->arch, now) == from || !breakpoint_is_set(process, from))
        return;
    struct client_step *step = xcalloc(1, sizeof *step);
    *step = (struct client_step){.before = *before, .as_resumed = *now};
    thread->state->recovery.client_step = step;
}

void client_step_forget(struct thread *thread)
{
    free(thread->state->recovery.client_step);
    thread->state->recovery.client_step = NULL;
}

/* The client may have lent a register to stand in for pc. */
static void return_borrowed(const struct process *process, const struct client_step *step, union general_regs *regs)
{
    const struct register_table *table = process->program.registers;
    for (const struct register_info *info = table->registers; info->set == SET_GENERAL; info++) {
        const uint8_t *before = (const uint8_t *)&step->before + info->offset;
        if (memcmp(before, (const uint8_t *)&step->as_resumed + info->offset, info->size) != 0)
            memcpy((uint8_t *)regs + info->offset, before, info->size);
    }
}

/* An x86 call has pushed an address in the copy and, if it is relative, has missed its target by as much. */
static uint64_t repair_call(struct process *process, const union general_regs *regs, uint64_t from, uint64_t to)
{
    uint64_t sp = arch_sp(process->arch, regs);
    uint64_t pushed;
    size_t size = process->arch->pointer_size;
    if (!memory_read_le(&process->program.memory, sp, size, &pushed) || pushed - to > INSTRUCTION_MAX)
        return 0;
    uint8_t bytes[sizeof pushed];
    store_le(bytes, size, pushed - to + from);
    process_write(process, sp, bytes, size, NULL);
    return arch_pushes_relative_call(process->arch, &process->program.memory, from) ? from - to : 0;
}

static void move_back(struct process *process, const struct client_step *step, union general_regs *regs)
{
    const struct arch *arch = process->arch;
    uint64_t from = arch_pc(arch, &step->before);
    uint64_t to = arch_pc(arch, &step->as_resumed);
    uint64_t pc = arch_pc(arch, regs);
    union general_regs emulated = step->before;
    if (pc != to && arch_emulate(arch, &emulated, &process->program.memory)) {
        *regs = emulated;
        return;
    }
    return_borrowed(process, step, regs);
    if (pc - to <= INSTRUCTION_MAX + 1)
        pc += from - to;
    else if (!arch->has_link_register)
        pc += repair_call(process, regs, from, to);
    arch_set_pc(arch, regs, pc);
}

void client_step_finish(struct thread *thread)
{
    struct client_step *step = thread->state->recovery.client_step;
    if (!step)
        return;
    step->orphaned = true;
    if (!thread_is_at_rest(thread))
        return;
    /* Whatever the client has written since was the start of this same job. */
    calls_undo_writes(thread);
    union general_regs *regs = thread_edit_general(thread);
    if (regs)
        move_back(thread->process, step, regs);
    client_step_forget(thread);
}
