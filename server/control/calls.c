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
    return state->recovery.checkpoints.count ? &state->recovery.checkpoints.items[state->recovery.checkpoints.count - 1]
                                             : NULL;
}

static bool has_returned(struct thread *thread, const struct checkpoint *call)
{
    return thread_is_at(thread, arch_code_address(thread->process->arch, call->return_address));
}

static bool is_under_way(const struct checkpoint *call)
{
    return call->stage == CHECKPOINT_CALLING || call->stage == CHECKPOINT_ORPHANED;
}

/* Tells the journal where the thread was before the calls that it is in. */
static void update_journal(const struct thread *thread)
{
    const struct checkpoint *outermost = innermost(thread) ? thread->state->recovery.checkpoints.items : NULL;
    journal_note_call(thread->process->pid, thread->tid,
                      outermost && is_under_way(outermost) ? &outermost->regs.general : NULL);
}

void calls_note_write(struct thread *thread)
{
    if (!thread_is_at_rest(thread))
        return;
    struct checkpoint *last = innermost(thread);
    if (last && last->stage == CHECKPOINT_CALLING && has_returned(thread, last))
        last->stage = CHECKPOINT_RETURNED;
    update_journal(thread);
    struct checkpoint checkpoint = {0};
    if ((!last || is_under_way(last)) && thread->state->recovery.checkpoints.count < CHECKPOINTS_MAX &&
        thread_copy_registers(thread, &checkpoint.regs, NULL))
        VEC_PUSH(&thread->state->recovery.checkpoints, checkpoint);
}

/* Whether the writes since `before` made a new frame, as opposed to a jump, a return or an assignment. */
static bool makes_frame(const struct arch *arch, const union general_regs *before, const union general_regs *now)
{
    if (arch_sp(arch, now) != arch_sp(arch, before))
        return arch_sp(arch, now) < arch_sp(arch, before);
    return arch->has_link_register && arch_return_address(arch, now, NULL) != arch_return_address(arch, before, NULL);
}

/* Whether the writes since the checkpoint have set up a call, which returns to a breakpoint. */
static bool begins_call(struct process *process, struct checkpoint *call, const union general_regs *now)
{
    const struct arch *arch = process->arch;
    if (arch_pc(arch, now) == arch_pc(arch, &call->regs.general) || !makes_frame(arch, &call->regs.general, now))
        return false;
    call->return_address = arch_return_address(arch, now, &process->program.memory);
    return breakpoint_is_set(process, arch_code_address(arch, call->return_address));
}

void calls_note_resume(struct thread *thread)
{
    const struct arch *arch = thread->process->arch;
    client_step_forget(thread);
    const union general_regs *now = innermost(thread) ? thread_general(thread, NULL) : NULL;
    for (struct checkpoint *last; now && (last = innermost(thread)); thread->state->recovery.checkpoints.count--) {
        const union general_regs *before = &last->regs.general;
        if (!is_under_way(last) && begins_call(thread->process, last, now))
            last->stage = CHECKPOINT_CALLING;
        if (last->stage == CHECKPOINT_WRITTEN && !thread->state->recovery.client_step)
            client_step_note(thread, before);
        bool is_back = arch_sp(arch, now) > arch_sp(arch, before) ||
                       (arch_sp(arch, now) == arch_sp(arch, before) && arch_pc(arch, now) == arch_pc(arch, before));
        if (is_under_way(last) && !is_back)
            break;
    }
    update_journal(thread);
}

static void roll_back(struct thread *thread)
{
    thread_put_registers(thread, &innermost(thread)->regs, NULL);
    thread->state->recovery.checkpoints.count--;
    update_journal(thread);
}

static bool on_orphan_returned(void *context, struct thread *thread, struct stop *stop);
static const struct hook orphan_hook = {.hit = on_orphan_returned};

static void end_orphan(struct thread *thread)
{
    uint64_t address = innermost(thread)->return_address;
    roll_back(thread);
    VEC_EACH (other, &thread->process->threads) {
        VEC_EACH (call, &(*other)->state->recovery.checkpoints) {
            if (call->stage == CHECKPOINT_ORPHANED && call->return_address == address)
                return;
        }
    }
    hook_remove(thread->process, address, orphan_hook);
}

static bool on_orphan_returned(void *context UNUSED, struct thread *thread, struct stop *stop UNUSED)
{
    const struct checkpoint *call = innermost(thread);
    if (call && call->stage == CHECKPOINT_ORPHANED && has_returned(thread, call))
        end_orphan(thread);
    return false;
}

void calls_orphan(struct thread *thread)
{
    const struct checkpoint *last = innermost(thread);
    const union general_regs *now = last ? thread_general(thread, NULL) : NULL;
    if (now && (is_under_way(last) ? has_returned(thread, last)
                                   : last->stage == CHECKPOINT_RETURNED ||
                                         makes_frame(thread->process->arch, &last->regs.general, now)))
        roll_back(thread);
    /* The function may hold a lock, so it is better finished than abandoned. */
    VEC_EACH (call, &thread->state->recovery.checkpoints) {
        if (!is_under_way(call))
            continue;
        call->stage = CHECKPOINT_ORPHANED;
        hook_add(thread->process, call->return_address, orphan_hook, NULL);
    }
}

void calls_undo_writes(struct thread *thread)
{
    const struct checkpoint *last = innermost(thread);
    if (last && !is_under_way(last))
        roll_back(thread);
}

bool calls_abandon(struct thread *thread)
{
    bool abandoned = false;
    for (const struct checkpoint *call; (call = innermost(thread)) && call->stage == CHECKPOINT_ORPHANED;
         abandoned = true)
        end_orphan(thread);
    return abandoned;
}

bool calls_are_under_way(const struct thread *thread)
{
    return innermost(thread) && is_under_way(innermost(thread));
}

bool calls_are_unfinished(const struct thread *thread)
{
    const struct checkpoint *call = innermost(thread);
    return call && call->stage == CHECKPOINT_ORPHANED && thread->want != WANT_STOP;
}
