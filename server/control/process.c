/* The lives of processes and threads, and what is kept with them. */
#include "control/internal.h"

enum {
    ALLOCATIONS_MAX = 4096
};

bool process_is_visible(const struct process *process)
{
    return process->phase == PHASE_LIVE && process->state->visibility == VISIBLE;
}

bool process_is_attended(const struct process *process)
{
    return process_is_visible(process) && !process->control->unattended;
}

struct process *process_with_pid(const struct control *control, int pid)
{
    VEC_EACH (process, &control->processes) {
        if ((*process)->pid == pid)
            return *process;
    }
    return NULL;
}

struct process *control_find_process(const struct control *control, int pid)
{
    struct process *process = process_with_pid(control, pid);
    return process && process_is_visible(process) ? process : NULL;
}

struct process *control_first_process(const struct control *control)
{
    VEC_EACH (process, &control->processes) {
        if (process_is_visible(*process))
            return *process;
    }
    return NULL;
}

size_t process_read(struct process *process, uint64_t address, void *out, size_t len)
{
    return journal_read(process->pid, address, out, len);
}

bool process_write(struct process *process, uint64_t address, const void *bytes, size_t len, struct error *err)
{
    process->epoch++;
    return !len || journal_write(process->pid, address, bytes, len, err);
}

bool process_send_signal(struct process *process, int signal, struct error *err)
{
    return target_send_signal(process->pid, signal, err);
}

static size_t read_as_memory(void *process, uint64_t address, void *out, size_t len)
{
    return process_read(process, address, out, len);
}

static uint64_t thread_at(void *context, size_t index)
{
    const struct process *process = context;
    return index < process->threads.count ? process->threads.items[index]->tid : 0;
}

static const void *registers_of(void *process, uint64_t tid, enum register_set set, struct error *err)
{
    struct thread *thread = process_find_thread(process, tid);
    if (thread)
        return set == SET_GENERAL ? (const void *)thread_general(thread, err) : thread_vector(thread, err);
    error_set(err, ERROR_NOT_FOUND, "there is no thread %llu", (unsigned long long)tid);
    return NULL;
}

static uint64_t version_of(void *context)
{
    const struct process *process = context;
    return process_is_stopped(process) ? process->epoch + 1 : 0;
}

static void set_cpu(struct process *process, enum cpu cpu, unsigned features)
{
    process->arch = process->program.arch = arch_of(cpu);
    process->program.registers = register_table_of(process->arch, features);
}

struct process *process_new(struct control *control, int pid, const struct process *parent, bool shares_memory)
{
    static const struct program_source live = {thread_at, registers_of, version_of, BACKEND_PROGRAM_QUERIES};
    struct process *process = xcalloc(1, sizeof *process);
    process->control = control;
    process->pid = pid;
    process->program = (struct program){.source = &live,
                                        .pid = pid,
                                        .os = target_host()->os,
                                        .info = &process->info,
                                        .memory = {read_as_memory, process}};
    set_cpu(process, target_host()->cpu, 0);
    process->state = xcalloc(1, sizeof *process->state);
    space_join(process, shares_memory ? parent : NULL);
    VEC_PUSH(&control->processes, process);
    if (!parent)
        return process;
    process->phase = PHASE_LIVE;
    process->state->visibility = UNANNOUNCED;
    process->launched = parent->launched;
    process->info = parent->info;
    set_cpu(process, parent->info.cpu, parent->info.features);
    thread_new(process, (uint64_t)pid);
    return process;
}

bool process_describe(struct process *process, struct error *err)
{
    if (!target_describe_process(process->pid, &process->info, err))
        return false;
    set_cpu(process, process->info.cpu, process->info.features);
    return true;
}

static void forget_program(struct process *process)
{
    struct process_state *state = process->state;
    tracing_forget(process);
    while (process->threads.count)
        thread_free(process->threads.items[process->threads.count - 1]);
    space_leave(process);
    program_forget(&process->program);
    VEC_FREE(&state->watches);
    VEC_FREE(&state->allocations);
    state->slots.count = 0;
    state->debug_version = 0;
    process->epoch++;
}

void process_reset_for_exec(struct process *process)
{
    forget_program(process);
    space_join(process, NULL);
}

void process_free(struct process *process)
{
    forget_program(process);
    VEC_REMOVE_ITEM(&process->control->processes, process);
    map_free(&process->state->threads_by_tid);
    VEC_FREE(&process->state->syscalls);
    VEC_FREE(&process->threads);
    free(process->state);
    free(process);
}

struct thread *process_find_thread(const struct process *process, uint64_t tid)
{
    return map_get(&process->state->threads_by_tid, tid);
}

bool thread_is_running(const struct thread *thread)
{
    return thread->state->motion == MOTION_RUNNING || thread->state->motion == MOTION_HALTING;
}

bool process_is_stopped(const struct process *process)
{
    VEC_EACH (thread, &process->threads) {
        if (thread_is_running(*thread))
            return false;
    }
    return true;
}

struct thread *thread_new(struct process *process, uint64_t tid)
{
    struct thread *thread = xcalloc(1, sizeof *thread);
    thread->process = process;
    thread->tid = tid;
    thread->state = xcalloc(1, sizeof *thread->state);
    VEC_PUSH(&process->threads, thread);
    map_put(&process->state->threads_by_tid, tid, thread);
    return thread;
}

void thread_free(struct thread *thread)
{
    struct process *process = thread->process;
    struct thread_state *state = thread->state;
    state->sequence.marker = 0;
    step_over_abandon(thread);
    client_step_forget(thread);
    journal_note_call(process->pid, thread->tid, NULL);
    VEC_EACH (stop, &state->pending) {
        struct process *child = stop_child(process->control, stop);
        if (child)
            release_child(child);
    }
    if (process->state->vfork_parent == thread)
        process->state->vfork_parent = NULL;
    map_remove(&process->state->threads_by_tid, thread->tid);
    VEC_REMOVE_ITEM(&process->threads, thread);
    VEC_FREE(&state->pending);
    VEC_FREE(&state->signals);
    VEC_FREE(&state->judged);
    VEC_FREE(&state->traced_steps);
    VEC_FREE(&state->recovery.saved);
    VEC_FREE(&state->recovery.checkpoints);
    free(state->cache.vector);
    free(state);
    free(thread);
}

static struct thread *stopped_thread(const struct process *process, struct error *err)
{
    VEC_EACH (thread, &process->threads) {
        if (thread_is_at_rest(*thread))
            return *thread;
    }
    error_set(err, ERROR_BUSY, "process %d has no stopped thread", process->pid);
    return NULL;
}

bool process_allocate(struct process *process, uint64_t size, unsigned protection, uint64_t *address, struct error *err)
{
    if (process->state->allocations.count >= ALLOCATIONS_MAX)
        return fail(err, ERROR_LIMIT, "the process already has %d allocations", ALLOCATIONS_MAX);
    const struct thread *thread = stopped_thread(process, err);
    if (!thread || !target_allocate(process->pid, thread->tid, size, protection, address, err))
        return false;
    VEC_PUSH(&process->state->allocations, (struct allocation){*address, size});
    process->epoch++;
    return true;
}

bool process_deallocate(struct process *process, uint64_t address, struct error *err)
{
    for (size_t i = 0; i < process->state->allocations.count; i++) {
        struct allocation allocation = process->state->allocations.items[i];
        if (allocation.address != address)
            continue;
        const struct thread *thread = stopped_thread(process, err);
        if (!thread || !target_deallocate(process->pid, thread->tid, address, allocation.size, err))
            return false;
        VEC_REMOVE(&process->state->allocations, i);
        process->epoch++;
        return true;
    }
    return fail(err, ERROR_NOT_FOUND, "rspd allocated nothing at %#llx", (unsigned long long)address);
}
