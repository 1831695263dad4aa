/* The task's exception handlers: ours while we debug it, and its own again afterwards. */
#include "target/mach/backend.h"

/* EXC_RESOURCE and the like are not stops, and belong to the system's own handlers. */
#define HANDLED_EXCEPTIONS                                                                                             \
    (EXC_MASK_BAD_ACCESS | EXC_MASK_BAD_INSTRUCTION | EXC_MASK_ARITHMETIC | EXC_MASK_EMULATION | EXC_MASK_SOFTWARE |   \
     EXC_MASK_BREAKPOINT | EXC_MASK_SYSCALL | EXC_MASK_GUARD)
#define ESSENTIAL_EXCEPTIONS (EXC_MASK_SOFTWARE | EXC_MASK_BREAKPOINT)

/* As the kernel gives them: one entry, and one reference, for each distinct handler. */
struct handler_list {
    mach_msg_type_number_t count;
    exception_mask_t masks[32];
    mach_port_t ports[32];
    exception_behavior_t behaviors[32];
    thread_state_flavor_t flavors[32];
};

static exception_mask_t ignored_exceptions;

static void save_handler(struct saved_handler *saved, const struct handler_list *list, size_t index)
{
    mach_port_t port = list->ports[index];
    port_release(saved->port);
    *saved = (struct saved_handler){0};
    if (MACH_PORT_VALID(port) && mach_port_mod_refs(mach_task_self(), port, MACH_PORT_RIGHT_SEND, 1) == KERN_SUCCESS)
        *saved = (struct saved_handler){port, list->behaviors[index], list->flavors[index]};
}

static bool list_handlers(task_t task, exception_mask_t mask, struct handler_list *list)
{
    list->count = COUNT(list->masks);
    return task_get_exception_ports(task, mask, list->masks, &list->count, list->ports, list->behaviors,
                                    list->flavors) == KERN_SUCCESS;
}

/* behavior_is_identity_protected */
static bool is_allowed(enum port_guard guard, exception_behavior_t behavior)
{
    int kind = (uint8_t)behavior;
    return guard == HANDLERS_ANY ||
           (guard == HANDLERS_IDENTITY_PROTECTED && kind != EXCEPTION_DEFAULT && kind != EXCEPTION_STATE_IDENTITY);
}

static bool could_give_back(enum port_guard guard, task_t task, exception_mask_t mask)
{
    struct handler_list current;
    bool could = guard != HANDLERS_NONE;
    if (guard != HANDLERS_IDENTITY_PROTECTED || !list_handlers(task, mask, &current))
        return could;
    for (size_t i = 0; i < current.count; i++) {
        mach_port_t port = current.ports[i];
        could &= !MACH_PORT_VALID(port) || port == exception_port() || is_allowed(guard, current.behaviors[i]);
        port_release(port);
    }
    return could;
}

/* Our own port is never saved. It is there already if we took it before, or in a child of a process that we debug. */
static kern_return_t take(struct mach_process *process, task_t task, exception_mask_t mask)
{
    enum port_guard guard = access_guards_ports(process->pid); /* an exec can change it */
    if (!could_give_back(guard, task, mask))
        return KERN_NO_ACCESS;
    unsigned behavior = guard == HANDLERS_ANY ? EXCEPTION_DEFAULT : EXCEPTION_IDENTITY_PROTECTED;
    struct handler_list old = {.count = COUNT(old.masks)};
    kern_return_t result =
        task_swap_exception_ports(task, mask, exception_port(), (exception_behavior_t)(behavior | MACH_EXCEPTION_CODES),
                                  0, old.masks, &old.count, old.ports, old.behaviors, old.flavors);
    for (size_t i = 0; result == KERN_SUCCESS && i < old.count; i++) {
        for (size_t type = 0; type < COUNT(process->saved) && old.ports[i] != exception_port(); type++) {
            if (old.masks[i] & mask & (1U << type))
                save_handler(&process->saved[type], &old, i);
        }
        port_release(old.ports[i]);
    }
    return result;
}

/* A handler that the program has put in place of ours stays. */
static void give_back(const struct mach_process *process, task_t task, exception_mask_t mask)
{
    struct handler_list current;
    enum port_guard guard = mask ? access_guards_ports(process->pid) : HANDLERS_NONE;
    if (guard == HANDLERS_NONE || !list_handlers(task, mask, &current))
        return;
    exception_mask_t to_clear = 0;
    for (size_t i = 0; i < current.count; i++) {
        if (current.ports[i] == exception_port())
            to_clear |= current.masks[i] & mask;
        port_release(current.ports[i]);
    }

    for (size_t type = 0; type < COUNT(process->saved); type++) {
        const struct saved_handler *saved = &process->saved[type];
        exception_mask_t bit = 1U << type;
        if ((to_clear & bit) && saved->port && is_allowed(guard, saved->behavior) &&
            task_set_exception_ports(task, bit, saved->port, saved->behavior, saved->flavor) == KERN_SUCCESS)
            to_clear &= ~bit;
    }
    if (to_clear)
        task_set_exception_ports(task, to_clear, MACH_PORT_NULL, EXCEPTION_DEFAULT, 0);
}

static bool install(struct mach_process *process, task_t task, exception_mask_t mask, struct error *err)
{
    kern_return_t result = take(process, task, mask);
    if (result == KERN_NO_ACCESS && access_guards_ports(process->pid) != HANDLERS_ANY)
        return fail(err, ERROR_DENIED,
                    "process %d is hardened, and has an exception handler that rspd could not give back without the "
                    "entitlement com.apple.private.set-exception-port",
                    process->pid);
    if (result != KERN_SUCCESS)
        return fail(err, ERROR_DENIED, "cannot take the exception ports of process %d: %s", process->pid,
                    mach_error_string(result));
    return true;
}

bool handlers_install(struct mach_process *process, task_t task, struct error *err)
{
    return install(process, task, HANDLED_EXCEPTIONS & ~ignored_exceptions, err);
}

bool handlers_take_crashes(struct mach_process *process, struct error *err)
{
    return install(process, process->task.name, EXC_MASK_CRASH, err);
}

void handlers_reclaim(struct mach_process *process)
{
    if (process->may_have_replaced_handlers)
        take(process, process->task.name, ESSENTIAL_EXCEPTIONS);
    process->may_have_replaced_handlers = !process->task_is_held;
}

bool handlers_program_wants(const struct mach_process *process, const struct hold *hold)
{
    mach_port_t port = hold_is_fault(hold) ? process->saved[hold->exception.type].port : MACH_PORT_NULL;
    mach_port_type_t type;
    return port && mach_port_type(mach_task_self(), port, &type) == KERN_SUCCESS && (type & MACH_PORT_TYPE_SEND);
}

/* Refusing the exception would skip that handler, since it is on our own level. This way the kernel also speaks to it
 * in whichever behaviour it asked for. What it declines comes back to us as a signal. */
bool handlers_yield(struct mach_process *process, const struct hold *hold)
{
    if (!handlers_program_wants(process, hold))
        return false;
    give_back(process, process->task.name, 1U << hold->exception.type);
    return true;
}

void handlers_restore(const struct mach_process *process, task_t task)
{
    give_back(process, task, HANDLED_EXCEPTIONS | EXC_MASK_CRASH);
}

void handlers_release(struct mach_process *process)
{
    for (size_t type = 0; type < COUNT(process->saved); type++)
        port_release(process->saved[type].port);
    memset(process->saved, 0, sizeof process->saved);
}

bool target_ignore_exceptions(uint32_t mask, struct error *err)
{
    if (mask & ESSENTIAL_EXCEPTIONS)
        return fail(err, ERROR_UNSUPPORTED, "EXC_SOFTWARE and EXC_BREAKPOINT cannot be ignored: rspd works by them");
    exception_mask_t wanted_again = ignored_exceptions & ~mask & HANDLED_EXCEPTIONS;
    ignored_exceptions = mask;

    struct mach_process *process;
    for (size_t i = 0; (process = process_at(i)); i++) {
        give_back(process, process->task.name, mask & HANDLED_EXCEPTIONS);
        if (wanted_again)
            take(process, process->task.name, wanted_again);
    }
    return true;
}
