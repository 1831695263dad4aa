/* Remembers the hits that have been judged until their threads are past them. */
#include "control/internal.h"

/* They pile up only through nested signal handlers and calls, or ones that were left by longjmp. */
enum {
    JUDGED_MAX = 8
};

/* The position of the hit for the thread's present state, or the number of hits. */
static size_t find_judged(struct thread *thread)
{
    const struct thread_state *state = thread->state;
    const union general_regs *regs = state->judged.count ? thread_general(thread, NULL) : NULL;
    if (!regs)
        return state->judged.count;
    uint64_t digest = arch_state_digest(thread->process->arch, regs);
    size_t at = 0;
    while (at < state->judged.count && state->judged.items[at].digest != digest)
        at++;
    return at;
}

void judged_forget(struct thread *thread)
{
    size_t at = find_judged(thread);
    if (at < thread->state->judged.count)
        VEC_REMOVE(&thread->state->judged, at);
}

void judged_note(struct thread *thread, uint64_t address, bool reported)
{
    const union general_regs *regs = thread_general(thread, NULL);
    if (!regs)
        return;
    judged_forget(thread);
    if (thread->state->judged.count == JUDGED_MAX)
        VEC_REMOVE(&thread->state->judged, 0);
    VEC_PUSH(&thread->state->judged,
             (struct judged_hit){address, arch_state_digest(thread->process->arch, regs), .reported = reported});
}

struct site *judged_site(struct thread *thread)
{
    size_t at = find_judged(thread);
    if (at == thread->state->judged.count)
        return NULL;
    const struct judged_hit *hit = &thread->state->judged.items[at];
    struct site *site = site_find(thread->process, hit->address);
    if (!site_is_live(site) || (hit->reported && site_action(site, ACTIONS_REPORTING)))
        return NULL;
    return !hit->armed_at || hit->armed_at == site->armed_at + 1 ? site : NULL;
}

void judged_leave(struct thread *thread, bool comes_back)
{
    if (!comes_back || !judged_site(thread))
        judged_forget(thread);
    VEC_EACH (hit, &thread->state->judged) {
        const struct site *site = hit->armed_at ? NULL : site_find(thread->process, hit->address);
        if (site)
            hit->armed_at = site->armed_at + 1;
    }
}

bool judged_comes_back(const struct thread *thread, uint64_t address)
{
    VEC_EACH (hit, &thread->state->judged) {
        if (hit->address == address && hit->armed_at)
            return true;
    }
    return false;
}
