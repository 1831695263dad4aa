/* XNU cannot stop a child at birth. A forked one runs on with a copy of every patch that was in its parent, and with
 * our exception port. So the parent's journal is undone in it: as soon as we hear of the fork, or else when it traps.
 *
 * NOTE_FORK does not say who the child is, and by the time we look, a daemon's parent is gone, and so is that one's. So
 * a descendant is any process that has the program's name, began after the attach and has made no exec. To take a
 * stranger for one does no harm, since a patch is undone only where it is found. */
#include "target/mach/backend.h"

#include <sys/sysctl.h>

enum {
    DEPARTED_MAX = 8
};

static struct {
    VEC(struct mach_process *) departed; /* images that have left us, and whose children may outlive them */
    VEC(struct mach_process *) mended;   /* suspended until any trap or fork of theirs is through the kernel */
    struct map seen;                     /* by pid */
    bool must_look_again;
} children;

/* Our processes and then the departed images; null past the last. */
static const struct mach_process *ancestor_at(size_t index)
{
    size_t living = 0;
    while (process_at(living))
        living++;
    if (index < living)
        return process_at(index);
    return index - living < children.departed.count ? children.departed.items[index - living] : NULL;
}

static bool has_name_of(const struct kinfo_proc *record, const struct mach_process *ancestor)
{
    return strncmp(record->kp_proc.p_comm, ancestor->short_name, MAXCOMLEN) == 0;
}

static bool may_descend(const struct kinfo_proc *record, const struct mach_process *ancestor)
{
    return !(record->kp_proc.p_flag & (P_EXEC | P_TRACED)) && !journal_is_empty(ancestor->journal) &&
           record->kp_proc.p_starttime.tv_sec >= ancestor->seized_at && has_name_of(record, ancestor);
}

static struct task_memory undo_patches(const struct mach_process *ancestor, task_t task)
{
    struct task_memory memory;
    task_memory_open(&memory, task, &ancestor->info);
    journal_undo(ancestor->journal, &memory.access, UNDO_TRAPS, 0);
    return memory;
}

/* One that is out of reach may have just exited, and left a child of its own. */
static void mend(const struct mach_process *ancestor, int pid)
{
    task_t task;
    int owner = pid;
    if (task_for_pid(mach_task_self(), pid, &task) != KERN_SUCCESS) {
        children.must_look_again = true;
        return;
    }
    pid_for_task(task, &owner); /* the child of a vfork may have its parent's task */
    if (owner != pid || undo_patches(ancestor, task).writes == 0) {
        port_release(task);
        return;
    }
    struct mach_process *child = xcalloc(1, sizeof *child);
    child->task = (struct right){task, 1};
    task_hold(child);
    VEC_PUSH(&children.mended, child);
}

static void children_look(void)
{
    const struct mach_process *ancestor;
    bool has_patches = false;
    for (size_t i = 0; (ancestor = ancestor_at(i)); i++)
        has_patches |= !journal_is_empty(ancestor->journal);
    size_t count = 0;
    struct kinfo_proc *records = has_patches ? process_records(&count) : NULL;

    struct map seen = {0};
    children.must_look_again = false;
    for (const struct kinfo_proc *record = records; count-- > 0; record++) {
        int pid = record->kp_proc.p_pid;
        for (size_t i = 0; (ancestor = ancestor_at(i)); i++) {
            if (!may_descend(record, ancestor))
                continue;
            map_put(&seen, (uint64_t)pid, &children);
            if (!map_get(&children.seen, (uint64_t)pid))
                mend(ancestor, pid);
        }
    }
    map_free(&children.seen);
    children.seen = seen;
    free(records);
    if (children_are_unsettled())
        watch_children();
}

int *children_list(void)
{
    size_t count, found = 0;
    struct kinfo_proc *records = process_records(&count);
    int *pids = xcalloc(count + 1, sizeof *pids);
    for (const struct kinfo_proc *record = records; count-- > 0; record++) {
        const struct mach_process *ancestor;
        for (size_t i = 0; (ancestor = ancestor_at(i)) && !may_descend(record, ancestor);)
            i++;
        if (ancestor)
            pids[found++] = record->kp_proc.p_pid;
    }
    free(records);
    return pids;
}

void children_on_fork(struct mach_process *process)
{
    static const char note[] = "the program has made a child, which runs undebugged: Darwin cannot stop one at birth. "
                               "To catch one, start another rspd with --waitfor NAME";
    if (!process->has_forked && process->phase == PHASE_ACTIVE)
        emit_process_event(process, (struct target_event){.kind = EVENT_NOTICE, .note = note});
    process->has_forked = true;
    children_look();
}

bool children_are_unsettled(void)
{
    return children.must_look_again || children.mended.count > 0;
}

void children_advance(void)
{
    for (size_t i = children.mended.count; i-- > 0;) {
        struct mach_process *child = children.mended.items[i];
        if (threads_scan(child) && !threads_are_quiet(child))
            continue;
        task_unhold(child);
        process_forget(child);
        VEC_REMOVE(&children.mended, i);
    }
    exceptions_drain();
    children_look();
}

static void forget_oldest_departed(void)
{
    process_forget(children.departed.items[0]);
    VEC_REMOVE(&children.departed, 0);
}

void children_bequeath(struct mach_process *process)
{
    if (journal_is_empty(process->journal))
        return;
    if (children.departed.count == DEPARTED_MAX)
        forget_oldest_departed();
    struct mach_process *departed = xcalloc(1, sizeof *departed);
    departed->info = process->info;
    departed->signs_state = process->signs_state;
    departed->seized_at = process->seized_at;
    departed->journal = process->journal;
    process->journal = NULL;
    memcpy(departed->short_name, process->short_name, sizeof departed->short_name);
    VEC_PUSH(&children.departed, departed);
    children_look();
}

void children_close(void)
{
    VEC_EACH (child, &children.mended) {
        task_unhold(*child);
        process_forget(*child);
    }
    while (children.departed.count > 0)
        forget_oldest_departed();
    VEC_FREE(&children.mended);
    VEC_FREE(&children.departed);
    map_free(&children.seen);
}

static bool rescue(const struct mach_process *ancestor, const struct exception_request *request)
{
    union general_regs regs;
    if (state_get_general(ancestor, request->thread_port, &regs) != KERN_SUCCESS)
        return false;
    uint64_t pc = arch_pc(arch_of(ancestor->info.cpu), &regs);
    bool is_at_trap = request->exception.type == EXC_BREAKPOINT;
    /* A thread that was stepped through fork hands x86's trap flag to the child. */
    if (is_at_trap && ancestor->info.cpu == CPU_X86_64 && request->exception.codes[0] == CODE_X86_DEBUG) {
        regs.x86_64.eflags &= ~X86_TRAP_FLAG;
    } else {
        struct task_memory memory;
        task_memory_open(&memory, request->task_port, &ancestor->info);
        if (undo_patches(ancestor, request->task_port).failures ||
            !journal_mend_thread(ancestor->journal, &memory.access.memory, 0, is_at_trap, &regs))
            return false;
    }
    bool has_moved = ancestor->info.cpu == CPU_X86_64 || arch_pc(arch_of(ancestor->info.cpu), &regs) != pc;
    return !has_moved || state_set_general(ancestor, request->thread_port, &regs) == KERN_SUCCESS;
}

void child_on_exception(int pid, const struct exception_request *request)
{
    struct kinfo_proc record;
    bool is_rescued = false;
    /* A condition that is judged in a trampoline can fault there. */
    bool may_be_ours = request->exception.type == EXC_BREAKPOINT || request->exception.type == EXC_BAD_ACCESS;
    if (may_be_ours && pid > 0 && process_record(pid, &record) && !(record.kp_proc.p_flag & P_EXEC)) {
        const struct mach_process *ancestor;
        for (size_t i = 0; !is_rescued && (ancestor = ancestor_at(i)); i++)
            is_rescued = has_name_of(&record, ancestor) && rescue(ancestor, request);
    }
    exception_answer(request->reply, is_rescued ? KERN_SUCCESS : KERN_FAILURE);
}
