/* The steps whose end no trap announces, and which are therefore looked at on a timer: into a system call that may
 * sleep, and into a signal handler. */
#include "target/mach/backend.h"

enum {
    HANDLER_TICKS_MAX = 250
};

void steps_watch_syscall(struct mach_process *process, struct mach_thread *thread)
{
    thread->watched_pc = state_pc(process, thread->port.name);
    watch_timer(process);
}

/* sendsig would save x86's trap flag in the frame, to come back at sigreturn even after a detach, and traps planted for
 * a step lie beyond the handler. But a suspended thread still has its frame built, and then runs no instruction. */
void steps_before_signal(struct mach_process *process, struct mach_thread *thread, int signal)
{
    bool needs_help = thread->resume.step ? process->info.cpu == CPU_X86_64 : thread->resume.halts_in_handler;
    if (!thread->running || !needs_help || !process_catches_signal(process->pid, signal) || !thread_hold(thread))
        return;
    step_set(process, thread, false, NULL);
    thread->is_entering_handler = true;
    thread->watched_pc = state_pc(process, thread->port.name);
    thread->watched_ticks = 0;
    watch_timer(process);
}

static bool is_watched(const struct mach_thread *thread)
{
    return thread->running && !thread->waits_to_start &&
           (thread->is_entering_handler || thread->resume.halts_in_syscall);
}

/* pc stays where it was if the handler has just been removed, or if the thread stood at the trampoline already. */
static bool has_arrived(const struct mach_process *process, struct mach_thread *thread)
{
    if (thread->hold.kind != HOLD_NONE || (thread->is_entering_handler && thread_is_busy(thread)))
        return false;
    return state_pc(process, thread->port.name) != thread->watched_pc ||
           (thread->is_entering_handler && thread->watched_ticks++ >= HANDLER_TICKS_MAX);
}

void steps_advance(struct mach_process *process)
{
    int pid = process->pid;
    uint64_t in_syscall = 0;
    bool is_any_watched = false;
    EACH_THREAD (thread, process) {
        if (!is_watched(thread))
            continue;
        is_any_watched = true;
        if (!has_arrived(process, thread))
            continue;
        if (thread->is_entering_handler)
            emit_stop(process, thread, (struct target_event){.kind = EVENT_STEPPED});
        else
            in_syscall = thread->id;
    }
    if (is_any_watched)
        watch_timer(process);
    if (in_syscall)
        target_halt_thread(pid, in_syscall);
}
