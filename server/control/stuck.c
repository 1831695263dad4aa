/* The deadline on waiting for a thread. One that sleeps in the kernel where no signal reaches it, as on a dead disk or
 * mount, must not hold up the others. It stops before it runs again, so the work goes on as if it had. */
#include "control/internal.h"

enum {
    CHECK_INTERVAL_MS = 50,
    VFORK_PATIENCE_MS = 2000
};

void stuck_mark(struct thread *thread, const struct thread_info *info)
{
    const struct arch *arch = thread->process->arch;
    struct register_cache *cache = &thread->state->cache;
    thread->state->motion = MOTION_STUCK;
    if (cache->general_state != CACHE_EMPTY)
        return;
    free(cache->vector);
    *cache = (struct register_cache){CACHE_FILLED, CACHE_FILLED, .vector = xcalloc(1, sizeof *cache->vector)};
    arch_set_pc(arch, &cache->general, info->pc);
    arch_set_sp(arch, &cache->general, info->sp);
}

static bool is_awaited(const struct thread *thread)
{
    const struct process *process = thread->process;
    switch (thread->state->motion) {
    case MOTION_RUNNING:
        return process->state->space->exclusive_thread == thread;
    case MOTION_IN_VFORK:
        return process->state->vfork_parent == thread ||
               (process->phase == PHASE_DETACHING && process->state->halt_sent);
    default:
        return thread->state->motion == MOTION_HALTING;
    }
}

static void check_thread(struct thread *thread, uint64_t now)
{
    struct process_state *state = thread->process->state;
    struct thread_info info;
    /* The child may be waiting for a lock that one of the others has. */
    if (state->vfork_parent == thread && thread->state->motion == MOTION_IN_VFORK) {
        if (now - thread->state->awaited_since_ms >= VFORK_PATIENCE_MS) {
            state->vfork_parent = NULL;
            thread->process->control->unsettled = true;
        }
        return;
    }
    if (!target_is_stuck(thread->process->pid, thread->tid, now - thread->state->awaited_since_ms, &info))
        return;
    /* A step that sleeps in a fault may be waiting for one of the threads that it holds back. */
    if (thread->process->state->space->exclusive_thread == thread) {
        sequence_give_up(thread);
        step_over_give_way(thread);
    }
    if (thread->state->motion != MOTION_RUNNING)
        stuck_mark(thread, &info);
    thread->process->control->unsettled = true;
}

void stuck_check(struct control *control)
{
    uint64_t now = now_ms();
    bool is_due = now >= control->next_stuck_check_ms;
    if (is_due)
        control->next_stuck_check_ms = now + CHECK_INTERVAL_MS;
    control->awaits_thread = false;
    VEC_EACH (process, &control->processes) {
        VEC_EACH (thread, &(*process)->threads) {
            if ((*process)->phase >= PHASE_RELEASED || !is_awaited(*thread))
                continue;
            control->awaits_thread = true;
            if (is_due)
                check_thread(*thread, now);
        }
    }
}
