/* A stopped thread's registers: the cache, writes, and saved copies. */
#include "control/internal.h"

/* A thread at a trap is lost if its registers cannot be put right, so a passing failure must not decide that. */
enum {
    ACCESS_ATTEMPTS = 3
};

static bool check_stopped(const struct thread *thread, struct error *err)
{
    if (thread->state->motion == MOTION_STUCK)
        return fail(err, ERROR_BUSY, "thread %llu is stuck in the kernel, and cannot be stopped",
                    (unsigned long long)thread->tid);
    if (!thread_is_at_rest(thread))
        return fail(err, ERROR_BUSY, "thread %llu is %s", (unsigned long long)thread->tid,
                    thread_is_running(thread) ? "running" : "waiting for its vfork child");
    return true;
}

const union general_regs *thread_general(struct thread *thread, struct error *err)
{
    struct register_cache *cache = &thread->state->cache;
    for (int i = 0; i < ACCESS_ATTEMPTS && cache->general_state == CACHE_EMPTY && check_stopped(thread, err); i++) {
        if (target_get_general(thread->process->pid, thread->tid, &cache->general, err))
            cache->general_state = CACHE_FILLED;
    }
    return cache->general_state == CACHE_EMPTY ? NULL : &cache->general;
}

/* A debugger goes through the threads one by one, and a copy takes 2 KiB. One that waits in vfork keeps its own, which
 * could not be read again. */
static union vector_regs *take_vector_cache(const struct thread *thread)
{
    struct process *process = thread->process;
    const struct thread *last = process_find_thread(process, process->state->last_vector_reader);
    process->state->last_vector_reader = thread->tid;
    if (!last || !last->state->cache.vector || !thread_is_at_rest(last))
        return xcalloc(1, sizeof(union vector_regs));
    union vector_regs *vector = last->state->cache.vector;
    last->state->cache.vector = NULL;
    last->state->cache.vector_state = CACHE_EMPTY;
    return memset(vector, 0, sizeof *vector);
}

const union vector_regs *thread_vector(struct thread *thread, struct error *err)
{
    struct register_cache *cache = &thread->state->cache;
    if (!cache->vector)
        cache->vector = take_vector_cache(thread);
    if (cache->vector_state == CACHE_EMPTY && check_stopped(thread, err) &&
        target_get_vector(thread->process->pid, thread->tid, cache->vector, err))
        cache->vector_state = CACHE_FILLED;
    return cache->vector_state == CACHE_EMPTY ? NULL : cache->vector;
}

bool thread_pc(struct thread *thread, uint64_t *pc)
{
    const union general_regs *regs = thread_general(thread, NULL);
    if (regs)
        *pc = arch_pc(thread->process->arch, regs);
    return regs != NULL;
}

bool thread_is_at(struct thread *thread, uint64_t address)
{
    uint64_t pc;
    return thread_pc(thread, &pc) && pc == address;
}

union general_regs *thread_edit_general(struct thread *thread)
{
    if (!thread_general(thread, NULL))
        return NULL;
    thread->state->cache.general_state = CACHE_EDITED;
    thread->process->epoch++;
    return &thread->state->cache.general;
}

void thread_flush(struct thread *thread)
{
    struct register_cache *cache = &thread->state->cache;
    for (int i = 0; i < ACCESS_ATTEMPTS && cache->general_state == CACHE_EDITED; i++) {
        if (target_set_general(thread->process->pid, thread->tid, &cache->general, NULL))
            cache->general_state = CACHE_FILLED;
    }
}

void thread_forget_registers(struct thread *thread)
{
    thread->state->cache.general_state = thread->state->cache.vector_state = CACHE_EMPTY;
    thread->process->epoch++;
}

/* The kernel may adjust what it is given, so the cache is dropped and not updated. */
static bool put_general(struct thread *thread, const union general_regs *regs, struct error *err)
{
    if (!check_stopped(thread, err) || !target_set_general(thread->process->pid, thread->tid, regs, err))
        return false;
    thread->state->cache.general_state = CACHE_EMPTY;
    thread->process->epoch++;
    return true;
}

static bool put_vector(struct thread *thread, const union vector_regs *regs, struct error *err)
{
    if (!check_stopped(thread, err) || !target_set_vector(thread->process->pid, thread->tid, regs, err))
        return false;
    thread->state->cache.vector_state = CACHE_EMPTY;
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
    if (!program_register(&thread->process->program, thread->tid, info, err))
        return false;
    if (info->set == SET_VECTOR) {
        union vector_regs vector = *thread->state->cache.vector;
        memcpy((uint8_t *)&vector + info->offset, bytes, info->size);
        return thread_write_vector(thread, &vector, err);
    }
    union general_regs general = thread->state->cache.general;
    memcpy((uint8_t *)&general + info->offset, bytes, info->size);
    return thread_write_general(thread, &general, err);
}

bool thread_write_siginfo(struct thread *thread, const void *bytes, size_t len, struct error *err)
{
    return target_set_siginfo(thread->process->pid, thread->tid, bytes, len, err);
}

bool thread_copy_registers(struct thread *thread, struct register_copy *copy, struct error *err)
{
    if (!thread_general(thread, err))
        return false;
    *copy = (struct register_copy){.general = thread->state->cache.general, .has_vector = thread_vector(thread, NULL)};
    if (copy->has_vector)
        copy->vector = *thread->state->cache.vector;
    return true;
}

bool thread_put_registers(struct thread *thread, const struct register_copy *copy, struct error *err)
{
    return put_general(thread, &copy->general, err) && (!copy->has_vector || put_vector(thread, &copy->vector, err));
}

bool thread_save_registers(struct thread *thread, uint32_t *number, struct error *err)
{
    struct thread_state *state = thread->state;
    struct saved_registers saved = {.number = ++state->recovery.last_saved_number};
    if (!check_stopped(thread, err) || !thread_copy_registers(thread, &saved.regs, err))
        return false;
    /* A client need not restore what it saved, so the oldest copy makes way. */
    if (state->recovery.saved.count == SAVED_REGISTERS_MAX)
        VEC_REMOVE(&state->recovery.saved, 0);
    VEC_PUSH(&state->recovery.saved, saved);
    *number = saved.number;
    return true;
}

bool thread_restore_registers(struct thread *thread, uint32_t number, struct error *err)
{
    struct thread_state *state = thread->state;
    for (size_t i = 0; i < state->recovery.saved.count; i++) {
        if (state->recovery.saved.items[i].number != number)
            continue;
        calls_note_write(thread);
        if (!thread_put_registers(thread, &state->recovery.saved.items[i].regs, err))
            return false;
        VEC_REMOVE(&state->recovery.saved, i);
        return true;
    }
    return fail(err, ERROR_NOT_FOUND, "thread %llu has no saved registers numbered %u", (unsigned long long)thread->tid,
                number);
}
