/* A stopped thread's registers: the cache, writes, and saved copies. */
#include "control/internal.h"

static bool check_stopped(const struct thread *thread, struct error *err)
{
    if (thread->state->running)
        return fail(err, ERROR_BUSY, "thread %llu is %s", (unsigned long long)thread->tid,
                    thread->state->at_vfork ? "waiting for its vfork child" : "running");
    return true;
}

const union general_regs *thread_general(struct thread *thread, struct error *err)
{
    struct thread_state *state = thread->state;
    if (!state->has_general)
        state->has_general =
            check_stopped(thread, err) && target_get_general(thread->process->pid, thread->tid, &state->general, err);
    return state->has_general ? &state->general : NULL;
}

const union vector_regs *thread_vector(struct thread *thread, struct error *err)
{
    struct thread_state *state = thread->state;
    if (!state->vector)
        state->vector = xcalloc(1, sizeof *state->vector);
    if (!state->has_vector)
        state->has_vector =
            check_stopped(thread, err) && target_get_vector(thread->process->pid, thread->tid, state->vector, err);
    return state->has_vector ? state->vector : NULL;
}

const uint8_t *thread_register(struct thread *thread, const struct register_info *info, struct error *err)
{
    const void *set = info->set == SET_GENERAL ? (const void *)thread_general(thread, err) : thread_vector(thread, err);
    return set ? (const uint8_t *)set + info->offset : NULL;
}

bool thread_pc(struct thread *thread, uint64_t *pc)
{
    const union general_regs *regs = thread_general(thread, NULL);
    if (regs)
        *pc = arch_pc(thread->process->arch, regs);
    return regs != NULL;
}

union general_regs *thread_edit_general(struct thread *thread)
{
    if (!thread_general(thread, NULL))
        return NULL;
    thread->state->general_changed = true;
    thread->process->epoch++;
    return &thread->state->general;
}

void thread_flush(struct thread *thread)
{
    if (thread->state->general_changed)
        target_set_general(thread->process->pid, thread->tid, &thread->state->general, NULL);
    thread->state->general_changed = false;
}

void thread_forget_registers(struct thread *thread)
{
    thread->state->has_general = thread->state->has_vector = thread->state->general_changed = false;
    thread->process->epoch++;
}

/* The kernel may adjust what it is given, so the cache is dropped and not updated. */
static bool put_general(struct thread *thread, const union general_regs *regs, struct error *err)
{
    if (!check_stopped(thread, err) || !target_set_general(thread->process->pid, thread->tid, regs, err))
        return false;
    thread->state->has_general = thread->state->general_changed = false;
    thread->process->epoch++;
    return true;
}

static bool put_vector(struct thread *thread, const union vector_regs *regs, struct error *err)
{
    if (!check_stopped(thread, err) || !target_set_vector(thread->process->pid, thread->tid, regs, err))
        return false;
    thread->state->has_vector = false;
    thread->process->epoch++;
    return true;
}

bool thread_write_general(struct thread *thread, const union general_regs *regs, struct error *err)
{
    calls_note_write(thread);
    return put_general(thread, regs, err);
}

bool thread_write_vector(struct thread *thread, const union vector_regs *regs, struct error *err)
{
    calls_note_write(thread);
    return put_vector(thread, regs, err);
}

bool thread_write_register(struct thread *thread, const struct register_info *info, const void *bytes,
                           struct error *err)
{
    if (!thread_register(thread, info, err))
        return false;
    if (info->set == SET_VECTOR) {
        union vector_regs vector = *thread->state->vector;
        memcpy((uint8_t *)&vector + info->offset, bytes, info->size);
        return thread_write_vector(thread, &vector, err);
    }
    union general_regs general = thread->state->general;
    memcpy((uint8_t *)&general + info->offset, bytes, info->size);
    return thread_write_general(thread, &general, err);
}

bool thread_copy_registers(struct thread *thread, struct register_copy *copy, struct error *err)
{
    if (!thread_general(thread, err))
        return false;
    *copy = (struct register_copy){.general = thread->state->general, .has_vector = thread_vector(thread, NULL)};
    if (copy->has_vector)
        copy->vector = *thread->state->vector;
    return true;
}

bool thread_put_registers(struct thread *thread, const struct register_copy *copy, struct error *err)
{
    return put_general(thread, &copy->general, err) && (!copy->has_vector || put_vector(thread, &copy->vector, err));
}

static bool thread_leave_syscall(struct thread *thread, struct error *err)
{
    if (!check_stopped(thread, err))
        return false;
    thread_flush(thread);
    target_leave_syscall(thread->process->pid, thread->tid);
    thread_forget_registers(thread);
    return true;
}

bool thread_save_registers(struct thread *thread, uint32_t *number, struct error *err)
{
    struct thread_state *state = thread->state;
    struct saved_registers saved = {.number = ++state->last_saved_number};
    if (!thread_leave_syscall(thread, err) || !thread_copy_registers(thread, &saved.regs, err))
        return false;
    /* A client need not restore what it saved, so the oldest copy makes way. */
    if (state->saved.count == SAVED_REGISTERS_MAX)
        VEC_REMOVE(&state->saved, 0);
    VEC_PUSH(&state->saved, saved);
    *number = saved.number;
    return true;
}

bool thread_restore_registers(struct thread *thread, uint32_t number, struct error *err)
{
    struct thread_state *state = thread->state;
    for (size_t i = 0; i < state->saved.count; i++) {
        if (state->saved.items[i].number != number)
            continue;
        calls_note_write(thread);
        if (!thread_put_registers(thread, &state->saved.items[i].regs, err))
            return false;
        VEC_REMOVE(&state->saved, i);
        return true;
    }
    return fail(err, ERROR_NOT_FOUND, "thread %llu has no saved registers numbered %u", (unsigned long long)thread->tid,
                number);
}
