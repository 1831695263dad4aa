/* Breakpoints in a restartable sequence. The kernel aborts one in which a thread has stopped, so the thread would meet
 * the breakpoint for ever; and a copy of the instruction is outside it, so the rest would run unprotected. Instead the
 * thread is caught at the start, where it has done nothing yet, and stepped through while the others wait. That is as
 * atomic as the kernel promises, so the sequence is hidden from the kernel meanwhile. */
#include "control/internal.h"

static bool on_start(void *context UNUSED, struct thread *thread UNUSED, struct stop *stop UNUSED)
{
    return false;
}

static const struct hook start_hook = {.hit = on_start};

static bool contains(const struct restartable_sequence *sequence, uint64_t address)
{
    return address >= sequence->start && address < sequence->end;
}

static bool has_only_our_hook(const struct process *process, const struct site *start, uint64_t end)
{
    const struct space *space = process->state->space;
    return start->actions.count == 1 && site_own_action(start, process, start_hook) &&
           space_position(space, end) == space_position(space, start->address) + 1;
}

/* A tracepoint's steps would abort it at each attempt too. */
static bool has_stepped_to_start(struct thread *thread, struct restartable_sequence *sequence)
{
    return thread->state->has_made_traced_step && !thread->state->sequence.marker &&
           target_find_sequence(thread->process->pid, thread->tid, sequence) && thread_is_at(thread, sequence->start);
}

enum sequence_place sequence_locate(struct thread *thread, struct site *site, struct restartable_sequence *sequence)
{
    struct process *process = thread->process;
    if (!site)
        return has_stepped_to_start(thread, sequence) ? AT_SEQUENCE_START : NOT_IN_SEQUENCE;
    if (site->sequence == SEQUENCE_OUTSIDE || thread->state->sequence.marker)
        return NOT_IN_SEQUENCE;
    if (!target_find_sequence(process->pid, thread->tid, sequence) || !contains(sequence, site->address)) {
        if (site->sequence == SEQUENCE_UNKNOWN)
            site->sequence = SEQUENCE_OUTSIDE;
        return NOT_IN_SEQUENCE;
    }
    site->sequence = SEQUENCE_INSIDE;
    if (site->address != sequence->start) {
        /* Bit 0 of a Thumb sequence's address is not set. */
        uint64_t mode = arch_in_thumb(process->arch, thread_general(thread, NULL));
        hook_add(process, sequence->start | mode, start_hook, NULL);
        return IN_BROKEN_SEQUENCE;
    }
    if (!has_only_our_hook(process, site, sequence->end))
        return AT_SEQUENCE_START;
    hook_remove(process, sequence->start, start_hook);
    return IN_BROKEN_SEQUENCE;
}

static void write_marker(struct thread *thread, uint64_t value)
{
    process_write(thread->process, thread->state->sequence.marker_address, &value, sizeof value, NULL);
}

void sequence_begin(struct thread *thread, const struct restartable_sequence *sequence)
{
    thread->state->sequence = *sequence;
    write_marker(thread, 0);
}

static void end(struct thread *thread)
{
    thread->state->sequence.marker = 0;
    thread->process->state->space->exclusive_thread = NULL;
    thread->process->control->unsettled = true;
}

void sequence_follow(struct thread *thread)
{
    uint64_t pc;
    if (thread->state->sequence.marker && !(thread_pc(thread, &pc) && contains(&thread->state->sequence, pc)))
        end(thread);
}

void sequence_give_up(struct thread *thread)
{
    if (!thread->state->sequence.marker)
        return;
    write_marker(thread, thread->state->sequence.marker);
    end(thread);
}
