/* Signal frames, after sendsig and sigreturn of bsd/dev/arm/unix_signal.c and bsd/dev/i386/unix_signal.c. */
#include "proc.h"

enum {
    UC_TRAD = 1,
    UC_FLAVOR = 30,
    ON_STACK = 1,
    MAX_CONTEXT = 1032
};

/* A ucontext is two ints, then these as words. */
enum {
    UC_STACK,
    UC_STACK_SIZE,
    UC_STACK_FLAGS,
    UC_LINK,
    UC_MACHINE_SIZE,
    UC_MACHINE,
    UC_WORDS
};

static size_t context_size(const struct machine *machine)
{
    size_t size = 0;
    for (size_t i = 0; i < COUNT(machine->context_flavors); i++)
        size += 4 * machine->state_count(machine->context_flavors[i]);
    return ROUND_UP(size, machine->word);
}

static bool put_machine_context(struct thread *thread, uint64_t address)
{
    const struct machine *machine = thread->task->machine;
    for (size_t i = 0; i < COUNT(machine->context_flavors); i++) {
        _Alignas(16) uint8_t state[MAX_CONTEXT] = {0};
        size_t size = 4 * machine->state_count(machine->context_flavors[i]);
        machine->get_state(thread, machine->context_flavors[i], state);
        if (!copyout(&thread->task->map, address, state, size))
            return false;
        address += size;
    }
    return true;
}

static bool put_info(struct thread *thread, int signal, uint64_t address)
{
    const struct task *task = thread->task;
    bool faulted = signal == D_SIGSEGV || signal == D_SIGBUS;
    bool trapped = signal == D_SIGILL || signal == D_SIGFPE || signal == D_SIGTRAP;
    struct {
        int32_t signal, error, code, pid, uid, status;
        uint64_t address, rest[9];
    } info = {.signal = signal, .address = faulted ? thread->fault_address : thread->registers.pc};
    if (signal == D_SIGSEGV) /* SEGV_ACCERR or SEGV_MAPERR */
        info.code = vm_find(&task->map, thread->fault_address) ? 2 : 1;
    else if (signal == D_SIGBUS || signal == D_SIGFPE)
        info.code = signal == D_SIGFPE ? 7 : task->machine == &machine_x86_64 ? 2 : 1;
    else if (!trapped)
        info.pid = task->proc->signal_sender;
    return copyout(&thread->task->map, address, &info, task->machine->word == 8 ? 104 : 64);
}

void sendsig(struct thread *thread, int signal, const struct signal_action *action, uint32_t old_mask)
{
    struct task *task = thread->task;
    const struct machine *machine = task->machine;
    struct signal_frame frame = {.trampoline = action->trampoline,
                                 .handler = action->handler,
                                 .style = action->flags & D_SA_SIGINFO ? UC_FLAVOR : UC_TRAD,
                                 .signal = (uint64_t)signal};
    uint32_t head[] = {thread->alternate_stack.active, old_mask};
    bool switches = action->flags & D_SA_ONSTACK && thread->alternate_stack.enabled && !thread->alternate_stack.active;
    machine->place_signal_frame(switches ? thread->alternate_stack.base + thread->alternate_stack.size
                                         : thread->registers.r[machine->sp],
                                &frame);
    thread->alternate_stack.active |= switches;

    uint64_t words[UC_WORDS] = {[UC_STACK] = frame.stack,
                                [UC_STACK_SIZE] = switches ? thread->alternate_stack.size : 0,
                                [UC_STACK_FLAGS] = head[0] ? ON_STACK : 0,
                                [UC_MACHINE_SIZE] = context_size(machine),
                                [UC_MACHINE] = frame.machine_context};
    bool written = copyout(&task->map, frame.context, head, sizeof head) && put_info(thread, signal, frame.info) &&
                   put_machine_context(thread, frame.machine_context);
    for (unsigned i = 0; i < UC_WORDS && written; i++)
        written = copyout(&task->map, frame.context + sizeof head + i * machine->word, &words[i], machine->word);
    if (written && machine->enter_trampoline(thread, &frame))
        return;

    task->proc->actions[D_SIGILL].handler = D_SIG_DFL;
    thread->mask &= ~SIGNAL_BIT(D_SIGILL);
    signal_post(task->proc, thread, D_SIGILL);
}

bool sigreturn_to(struct thread *thread, uint64_t context)
{
    const struct machine *machine = thread->task->machine;
    const struct vm_map *map = &thread->task->map;
    uint32_t head[2];
    uint64_t address = 0;
    if (!copyin(map, context, head, sizeof head) ||
        !copyin(map, context + sizeof head + UC_MACHINE * machine->word, &address, machine->word))
        return false;
    for (size_t i = 0; i < COUNT(machine->context_flavors); i++) {
        _Alignas(16) uint8_t state[MAX_CONTEXT];
        size_t size = 4 * machine->state_count(machine->context_flavors[i]);
        if (!copyin(map, address, state, size))
            return false;
        if (i && machine->set_state(thread, machine->context_flavors[i], state) != KERN_SUCCESS)
            return false;
        address += size;
    }
    thread->alternate_stack.active = head[0] & ON_STACK;
    thread->mask = head[1] & ~UNBLOCKABLE;
    return true;
}
