/* Follows a thread from the judging of a hit until the site's instruction has run, so that no hit is judged twice and
 * none is taken for an old one. The registers cannot tell: a loop may come round with the very same values. So the
 * thread is seen to come back, from a signal handler or a broken system call, or else it has come anew. */
#include "control/internal.h"

/* Hits pile up only in nested handlers, and in those that were left by a jump, which nothing announces. */
enum {
    SYSCALL_SIZE_MAX = 4,
    JUDGED_MAX = 16,
    HANDLER_PATIENCE = 4096
};

/* Declares `hit`, which the body may drop. */
#define EACH_HIT(hit, thread)                                                                                          \
    for (size_t at_ = (thread)->state->judged.count; at_-- > 0;)                                                       \
        for (struct judged_hit *hit = &(thread)->state->judged.items[at_]; hit; hit = NULL)

struct place {
    uint64_t pc, sp;
};

static struct place place_of(struct thread *thread)
{
    const struct arch *arch = thread->process->arch;
    const union general_regs *regs = thread_general(thread, NULL);
    return regs ? (struct place){arch_pc(arch, regs), arch_sp(arch, regs)} : (struct place){0};
}

static bool is_at(const struct judged_hit *hit, struct place place)
{
    return hit->address == place.pc && hit->sp == place.sp;
}

static void drop(struct thread *thread, const struct judged_hit *hit)
{
    VEC_REMOVE(&thread->state->judged, (size_t)(hit - thread->state->judged.items));
}

static bool has_hit(const struct thread *thread, enum hit_stage stage)
{
    EACH_HIT (hit, thread) {
        if (hit->stage == stage)
            return true;
    }
    return false;
}

static struct judged_hit *present_hit(struct thread *thread)
{
    EACH_HIT (hit, thread) {
        if (hit->stage == HIT_PRESENT && is_at(hit, place_of(thread)))
            return hit;
    }
    return NULL;
}

static bool is_clients(const struct thread *thread, const struct judged_hit *hit)
{
    return hit->is_reported && breakpoint_is_set(thread->process, hit->address);
}

/* A thread that is at this depth again has left any handler that began there. */
void judged_note(struct thread *thread, uint64_t address, bool is_reported)
{
    uint64_t sp = place_of(thread).sp;
    EACH_HIT (hit, thread) {
        if (hit->sp == sp && (hit->stage != HIT_PRESENT || hit->address == address))
            drop(thread, hit);
    }
    if (thread->state->judged.count == JUDGED_MAX)
        VEC_REMOVE(&thread->state->judged, 0);
    VEC_PUSH(&thread->state->judged, (struct judged_hit){HIT_PRESENT, address, sp, .is_reported = is_reported});
}

bool judged_here(struct thread *thread)
{
    return present_hit(thread) != NULL;
}

struct site *judged_site(struct thread *thread)
{
    const struct judged_hit *hit = present_hit(thread);
    struct site *site = hit && !is_clients(thread, hit) ? site_find(thread->process, hit->address) : NULL;
    return site_is_live(site) ? site : NULL;
}

bool judged_comes_back(const struct thread *thread, uint64_t address)
{
    EACH_HIT (hit, thread) {
        if (hit->address == address && hit->stage >= HIT_IN_SYSCALL)
            return true;
    }
    return false;
}

void judged_pass(struct thread *thread, bool is_syscall)
{
    struct judged_hit *hit = present_hit(thread);
    if (is_syscall)
        hit->stage = HIT_IN_SYSCALL;
    else
        drop(thread, hit);
}

/* A handler has given the thread back these registers, or is about to. */
static void on_handler_return(struct thread *thread, struct place to)
{
    EACH_HIT (hit, thread) {
        if (hit->stage != HIT_IN_HANDLER || hit->sp != to.sp)
            continue;
        /* A client that passed the signal on may have set a breakpoint here, to wait for just this. */
        const struct site *site = site_find(thread->process, hit->address);
        const struct action *report = site_action(site, ACTIONS_REPORTING);
        hit->is_reported |=
            report && !report->conditions.list.count && !report->commands.list.count && !site_filter(site);
        hit->stage = HIT_RETURNING;
        if (hit->address != to.pc)
            drop(thread, hit);
    }
}

static void lose_patience(struct thread *thread)
{
    EACH_HIT (hit, thread) {
        if (hit->stage == HIT_IN_HANDLER && !--hit->patience)
            drop(thread, hit);
    }
}

static bool on_sigreturn(void *context, struct thread *thread, struct stop *stop);
static const struct hook sigreturn_hook = {.hit = on_sigreturn};

/* Darwin, which does not stop at system calls. The argument is the context to go back to. */
static bool on_sigreturn(void *context UNUSED, struct thread *thread, struct stop *stop UNUSED)
{
    struct process *process = thread->process;
    const struct arch *arch = process->arch;
    const struct memory *memory = &process->program.memory;
    uint64_t mask = process->info.address_mask;
    uint64_t machine = arch_argument(arch, thread_general(thread, NULL), memory, 0) + arch->darwin_context.machine;
    struct place to;
    if (memory_read_le(memory, machine, arch->pointer_size, &machine) &&
        memory_read_le(memory, (machine & mask) + arch->darwin_context.pc, arch->pointer_size, &to.pc) &&
        memory_read_le(memory, (machine & mask) + arch->darwin_context.sp, arch->pointer_size, &to.sp))
        on_handler_return(thread, (struct place){arch_code_address(arch, to.pc & mask), to.sp & mask});
    bool is_needed = false;
    VEC_EACH (other, &process->threads) {
        lose_patience(*other);
        is_needed = is_needed || has_hit(*other, HIT_IN_HANDLER);
    }
    if (!is_needed)
        hook_remove(process, process->state->space->sigreturn, sigreturn_hook);
    return false;
}

static void enter_handler(struct thread *thread, struct judged_hit *hit)
{
    struct process *process = thread->process;
    uint64_t *sigreturn = &process->state->space->sigreturn;
    hit->stage = HIT_IN_HANDLER;
    hit->patience = HANDLER_PATIENCE;
    if (!target_host()->has_syscall_events &&
        (*sigreturn || program_find_symbol(&process->program, "__sigreturn", sigreturn, NULL, NULL)))
        hook_add(process, *sigreturn, sigreturn_hook, NULL);
}

/* Returns false if the hit is over. */
static bool leave_hit(struct thread *thread, struct judged_hit *hit, const struct resume *how, bool is_sent_back)
{
    struct place here = place_of(thread);
    bool is_waiting = hit->stage == HIT_PRESENT || hit->stage == HIT_RETURNING;
    if (hit->stage == HIT_IN_HANDLER)
        return !how->signal || hit->sp != here.sp;
    if (hit->stage == HIT_PRESENT && !is_at(hit, here))
        return calls_are_under_way(thread);

    /* On Mach, a trap that a halt has overtaken comes before the handler. */
    bool trap_may_come_first = thread->state->expects_late_trap && !target_host()->announces_threads;
    bool is_interrupted = how->signal && (hit->stage == HIT_IN_SYSCALL || is_at(hit, here));
    if (is_interrupted && !trap_may_come_first && target_catches_signal(thread->process->pid, how->signal)) {
        enter_handler(thread, hit);
        return true;
    }
    if (hit->stage == HIT_PRESENT && !how->signal && !is_sent_back) {
        hit->stage = HIT_STEPPING;
        return how->step;
    }
    if (is_waiting)
        hit->stage = HIT_RETURNING;
    return !is_waiting || site_is_live(site_find(thread->process, hit->address));
}

void judged_leave(struct thread *thread, const struct resume *how, bool is_sent_back)
{
    EACH_HIT (hit, thread) {
        if (!leave_hit(thread, hit, how, is_sent_back))
            drop(thread, hit);
    }
}

void judged_watch(struct thread *thread, struct resume *how)
{
    struct thread_state *state = thread->state;
    if (!state->judged.count || !target_host()->has_syscall_events)
        return;
    bool is_in_handler = has_hit(thread, HIT_IN_HANDLER);
    const union general_regs *regs = is_in_handler && !how->signal ? thread_general(thread, NULL) : NULL;
    if (regs && (state->syscall == SYSCALL_AT_ENTRY ||
                 (how->step && arch_at_system_call(thread->process->arch, regs, &thread->process->program.memory))))
        state->syscall_sp = place_of(thread).sp;
    how->catch_syscalls |= is_in_handler || has_hit(thread, HIT_IN_SYSCALL);
}

/* Linux restarts a call after any stop, and shows its return. Darwin does so only for a signal, and does not. */
static bool is_restart(const struct target_event *event)
{
    return target_host()->has_syscall_events || event->kind == EVENT_SIGNAL;
}

static bool stays_in_syscall(const struct judged_hit *hit, struct place here, const struct target_event *event)
{
    if (target_host()->has_syscall_events)
        return event->kind == EVENT_SYSCALL_ENTRY || event->may_restart_call;
    return event->kind == EVENT_HALTED && here.sp == hit->sp && here.pc - hit->address <= SYSCALL_SIZE_MAX;
}

/* Returns false if the hit is over. */
static bool follow_hit(struct thread *thread, struct judged_hit *hit, const struct target_event *event)
{
    const struct process *process = thread->process;
    bool is_back = is_at(hit, place_of(thread));
    bool has_trapped = event->kind == EVENT_TRAP || event->kind == EVENT_HW_BREAK;
    switch (hit->stage) {
    case HIT_STEPPING:
        hit->stage = HIT_PRESENT;
        return is_back && (event->kind == EVENT_SIGNAL || event->kind == EVENT_HALTED || event->kind == EVENT_WATCH);
    case HIT_IN_SYSCALL:
        if (!is_back)
            return stays_in_syscall(hit, place_of(thread), event);
        hit->stage = HIT_PRESENT;
        return is_restart(event);
    case HIT_RETURNING: {
        const struct patch *patch = journal_find(process->pid, hit->address);
        if (patch && patch->changed_at > thread->state->resumed_at)
            return false; /* it may have gone by while the trap was out */
        /* The return from a call is a poor place to start a step-over: signals may follow, and a register may be
         * hidden. Only x86's hardware breakpoint will not stop the thread again. */
        bool is_early = event->kind == EVENT_SYSCALL_RETURN &&
                        (process->arch->call_stops_hide_register || site_needs_trap(site_find(process, hit->address)));
        if (is_back && (has_trapped || !(is_early || is_clients(thread, hit))))
            hit->stage = HIT_PRESENT;
        return true;
    }
    default:
        return true;
    }
}

void judged_follow(struct thread *thread, const struct target_event *event)
{
    struct thread_state *state = thread->state;
    /* Only sigreturn comes out of the kernel on another stack. */
    if (state->syscall_sp && state->syscall_sp != place_of(thread).sp) {
        on_handler_return(thread, place_of(thread));
        state->resumed_at = UINT64_MAX;
    }
    state->syscall_sp = 0;
    if (event->kind == EVENT_SYSCALL_ENTRY)
        lose_patience(thread);
    EACH_HIT (hit, thread) {
        if (!follow_hit(thread, hit, event))
            drop(thread, hit);
    }
    state->resumed_at = UINT64_MAX;
}
