/* XNU cannot stop a child at birth. A forked one runs on with a copy of every trap that was in its parent, and with
 * our exception port. So we keep what each trap replaced, and put that back in the child: as soon as we hear of the
 * fork, or else when the child runs into one. */
#include "target/mach/backend.h"

#include <sys/sysctl.h>

#include "arch/step.h"

/* The traps of the last image that left us, whose children may outlive it. */
static struct mach_process departed;

static bool is_trap(const struct mach_process *process, const void *bytes, size_t len)
{
    struct trap trap;
    for (unsigned kind = 2; kind <= 4; kind++) {
        if (arch_trap(arch_of(process->info.cpu), OS_DARWIN, kind, &trap) && trap.size == len &&
            memcmp(trap.bytes, bytes, len) == 0)
            return true;
    }
    return false;
}

/* A record outlasts its trap, which a child may have copied just before it was removed. */
void traps_note_write(struct mach_process *process, uint64_t address, const void *bytes, size_t len)
{
    struct planted_trap planted = {.address = address, .size = (uint8_t)len};
    if (!is_trap(process, bytes, len) ||
        task_read(process->task.name, process->info.page_size, address, planted.original, len) != len ||
        memcmp(planted.original, bytes, len) == 0)
        return;
    memcpy(planted.trap, bytes, len);
    handlers_reclaim(process);

    struct planted_trap *record = map_get(&process->traps, address);
    if (!record) {
        record = xcalloc(1, sizeof *record);
        map_put(&process->traps, address, record);
    }
    *record = planted;
}

void children_close(void)
{
    struct planted_trap *trap;
    for (size_t position = 0; (trap = map_next(&departed.traps, &position));)
        free(trap);
    map_free(&departed.traps);
}

void traps_forget(struct mach_process *process)
{
    if (process->traps.count == 0)
        return;
    children_close();
    departed.info = process->info;
    departed.signs_state = process->signs_state;
    departed.traps = process->traps;
    process->traps = (struct map){0};
}

static bool holds_bytes(const struct mach_process *process, task_t task, const struct planted_trap *trap,
                        const uint8_t *expected)
{
    uint8_t bytes[sizeof trap->trap];
    return task_read(task, process->info.page_size, trap->address, bytes, trap->size) == trap->size &&
           memcmp(bytes, expected, trap->size) == 0;
}

bool trap_undo(const struct mach_process *process, task_t task, thread_t thread)
{
    const struct arch *arch = arch_of(process->info.cpu);
    union general_regs regs;
    if (state_get_general(process, thread, &regs) != KERN_SUCCESS)
        return false;
    const struct planted_trap *trap = map_get(&process->traps, arch_pc(arch, &regs) - arch->trap_pc_advance);
    if (!trap || holds_bytes(process, task, trap, trap->trap))
        return false;
    arch_set_pc(arch, &regs, trap->address);
    return arch->trap_pc_advance == 0 || state_set_general(process, thread, &regs) == KERN_SUCCESS;
}

static void remove_traps(const struct mach_process *parent, task_t child)
{
    const struct planted_trap *trap;
    for (size_t position = 0; (trap = map_next(&parent->traps, &position));) {
        if (holds_bytes(parent, child, trap, trap->trap))
            task_write(child, &parent->info, false, trap->address, trap->original, trap->size, NULL);
    }
}

static bool was_repaired(const struct mach_process *process, int pid)
{
    VEC_EACH (child, &process->children) {
        if (*child == pid)
            return true;
    }
    return false;
}

/* NOTE_FORK does not say who the child is. */
void children_repair(struct mach_process *process)
{
    if (process->traps.count == 0)
        return;
    size_t count;
    struct kinfo_proc *records = process_records(&count);
    __typeof__(process->children) living = {0};
    for (size_t i = 0; i < count; i++) {
        int pid = records[i].kp_proc.p_pid;
        if (records[i].kp_eproc.e_ppid != process->pid || (records[i].kp_proc.p_flag & P_EXEC))
            continue;
        task_t child;
        if (!was_repaired(process, pid) && task_for_pid(mach_task_self(), pid, &child) == KERN_SUCCESS) {
            remove_traps(process, child);
            port_release(child);
        }
        VEC_PUSH(&living, pid);
    }
    VEC_FREE(&process->children);
    process->children = living;
    free(records);
}

/* A thread that was stepped through fork hands x86's trap flag to the child. */
static bool clear_trap_flag(const struct mach_process *parent, thread_t thread)
{
    union general_regs regs;
    if (state_get_general(parent, thread, &regs) != KERN_SUCCESS)
        return false;
    regs.x86_64.eflags &= ~X86_TRAP_FLAG;
    return state_set_general(parent, thread, &regs) == KERN_SUCCESS;
}

static bool rescue(const struct mach_process *parent, const struct exception_request *request)
{
    if (parent->info.cpu == CPU_X86_64 && request->exception.codes[0] == CODE_X86_DEBUG)
        return clear_trap_flag(parent, request->thread_port);

    uint64_t address = state_pc(parent, request->thread_port) - arch_of(parent->info.cpu)->trap_pc_advance;
    if (!map_get(&parent->traps, address))
        return false;
    remove_traps(parent, request->task_port);
    return trap_undo(parent, request->task_port, request->thread_port);
}

void child_on_exception(int pid, const struct exception_request *request)
{
    struct kinfo_proc record;
    bool is_rescued = false;
    if (request->exception.type == EXC_BREAKPOINT && pid > 0 && process_record(pid, &record) &&
        !(record.kp_proc.p_flag & P_EXEC)) {
        const struct mach_process *parent;
        for (size_t i = 0; !is_rescued && (parent = process_at(i)); i++)
            is_rescued = rescue(parent, request);
        if (!is_rescued && departed.traps.count > 0)
            is_rescued = rescue(&departed, request);
    }
    exception_answer(request->reply_port, is_rescued ? KERN_SUCCESS : KERN_FAILURE);
}
