/* Calls that a client makes in the program. The protocol has no packet for one: the client overwrites registers,
 * resumes, and writes them back at a breakpoint. If it is lost in between, the program would return into nowhere, so
 * we keep what it overwrote and finish the job for it. */
#include "control/internal.h"

enum {
    CHECKPOINTS_MAX = 16
};

static struct checkpoint *innermost(const struct thread *thread)
{
    const struct thread_state *state = thread->state;
    return state->checkpoints.count ? &state->checkpoints.items[state->checkpoints.count - 1] : NULL;
}

static uint64_t code_address(const struct arch *arch, uint64_t address)
{
    return arch->cpu == CPU_ARMV7 ? address & ~(uint64_t)1 : address;
}

static bool has_returned(struct thread *thread, const struct checkpoint *call)
{
    uint64_t pc;
    return call->return_address && thread_pc(thread, &pc) &&
           pc == code_address(thread->process->arch, call->return_address);
}

void calls_note_write(struct thread *thread)
{
    struct checkpoint *last = innermost(thread);
    if (last && !last->orphaned && has_returned(thread, last)) {
        last->return_address = 0;
        last->was_call = true;
    }
    struct checkpoint checkpoint = {0};
    if ((!last || last->return_address) && thread->state->checkpoints.count < CHECKPOINTS_MAX &&
        thread_copy_registers(thread, &checkpoint.regs, NULL))
        VEC_PUSH(&thread->state->checkpoints, checkpoint);
}

static uint64_t link_register(const struct arch *arch, const union general_regs *regs)
{
    uint64_t value = 0;
    if (arch->cpu != CPU_X86_64)
        arch_dwarf_value(arch, regs, arch->dwarf_return, &value);
    return value;
}

/* Whether the writes since `before` made a new frame, as opposed to a jump, a return or an assignment. */
static bool makes_frame(const struct arch *arch, const union general_regs *before, const union general_regs *now)
{
    if (arch_sp(arch, now) != arch_sp(arch, before))
        return arch_sp(arch, now) < arch_sp(arch, before);
    return link_register(arch, now) != link_register(arch, before);
}

/* Where the call that the writes set up will return to, or 0 if they set up none. */
static uint64_t new_call_return(struct thread *thread, const union general_regs *before, const union general_regs *now)
{
    struct process *process = thread->process;
    const struct arch *arch = process->arch;
    uint64_t address = link_register(arch, now);
    if (arch_pc(arch, now) == arch_pc(arch, before) || !makes_frame(arch, before, now))
        return 0;
    if (arch->cpu == CPU_X86_64)
        memory_read_le(&process->memory, arch_sp(arch, now), arch->pointer_size, &address);
    return site_is_clients(site_find(process, code_address(arch, address))) ? address : 0;
}

void calls_note_resume(struct thread *thread)
{
    const struct arch *arch = thread->process->arch;
    client_step_forget(thread);
    const union general_regs *now = innermost(thread) ? thread_general(thread, NULL) : NULL;
    for (struct checkpoint *last; now && (last = innermost(thread)); thread->state->checkpoints.count--) {
        const union general_regs *before = &last->regs.general;
        if (!last->return_address)
            last->return_address = new_call_return(thread, before, now);
        if (!last->return_address && !last->was_call && !thread->state->client_step)
            client_step_note(thread, before);
        bool is_back = arch_sp(arch, now) > arch_sp(arch, before) ||
                       (arch_sp(arch, now) == arch_sp(arch, before) && arch_pc(arch, now) == arch_pc(arch, before));
        if (last->return_address && !is_back)
            return;
    }
}

static void roll_back(struct thread *thread)
{
    thread_put_registers(thread, &innermost(thread)->regs, NULL);
    thread->state->checkpoints.count--;
}

static bool on_orphan_returned(void *context, struct thread *thread, struct stop *stop);
static const struct hook orphan_hook = {.hit = on_orphan_returned};

static void end_orphan(struct thread *thread)
{
    uint64_t address = innermost(thread)->return_address;
    roll_back(thread);
    VEC_EACH (other, &thread->process->threads) {
        VEC_EACH (call, &(*other)->state->checkpoints) {
            if (call->orphaned && call->return_address == address)
                return;
        }
    }
    hook_remove(thread->process, address, orphan_hook);
}

static bool on_orphan_returned(void *context UNUSED, struct thread *thread, struct stop *stop UNUSED)
{
    const struct checkpoint *call = innermost(thread);
    if (call && call->orphaned && has_returned(thread, call))
        end_orphan(thread);
    return false;
}

void calls_orphan(struct thread *thread)
{
    const struct checkpoint *last = innermost(thread);
    const union general_regs *now = last ? thread_general(thread, NULL) : NULL;
    if (now && (last->return_address ? has_returned(thread, last)
                                     : last->was_call || makes_frame(thread->process->arch, &last->regs.general, now)))
        roll_back(thread);
    /* The function may hold a lock, so it is better finished than abandoned. */
    VEC_EACH (call, &thread->state->checkpoints) {
        call->orphaned = call->return_address != 0;
        if (call->orphaned)
            hook_add(thread->process, call->return_address, orphan_hook, NULL);
    }
}

void calls_undo_writes(struct thread *thread)
{
    const struct checkpoint *last = innermost(thread);
    if (last && !last->return_address)
        roll_back(thread);
}

bool calls_abandon(struct thread *thread)
{
    bool abandoned = false;
    for (const struct checkpoint *call; (call = innermost(thread)) && call->orphaned; abandoned = true)
        end_orphan(thread);
    return abandoned;
}

bool calls_are_unfinished(const struct thread *thread)
{
    const struct checkpoint *call = innermost(thread);
    return call && call->orphaned && thread->want != WANT_STOP;
}
