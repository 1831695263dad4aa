/* Raising exceptions, after osfmk/kern/exception.c, and the ports that get them, after ipc_tt.c. */
#include "proc.h"

enum {
    RAISE_32 = 2401,
    RAISE_64 = 2405,
    RAISE_IDENTITY_PROTECTED = 2408,
    VALID_MASK = EXC_MASK_ALL | EXC_MASK_CRASH | EXC_MASK_CORPSE_NOTIFY
};

struct exception bad_access(const struct thread *thread, uint64_t address)
{
    bool mapped = vm_find(&thread->task->map, address);
    return (struct exception){EXC_BAD_ACCESS, mapped ? KERN_PROTECTION_FAILURE : KERN_INVALID_ADDRESS,
                              (int64_t)address};
}

static bool is_signal(const struct exception *exception)
{
    return exception->type == EXC_SOFTWARE && exception->code == EXC_SOFT_SIGNAL;
}

/* task_suspend waits for threads to leave user mode, not for their messages: under a seed, some come late. */
void exception_raise(struct thread *thread, struct exception exception)
{
    thread->phase = THREAD_TRAPPED;
    thread->raised.exception = exception;
    thread->raised.level = is_signal(&exception) ? LEVEL_TASK : LEVEL_THREAD; /* bsd_exception */
    thread->has_blocked = true;
    thread->delay = seeded_chance(3) ? (unsigned)seeded(0, 0, 12) : 0;
    if (!thread->delay)
        exception_send(thread);
}

static void append(struct message *message, const void *bytes, size_t size)
{
    memcpy(message->bytes + message->size, bytes, size);
    message->size += (mach_msg_size_t)size;
}

/* exception_deliver, and the request of mach_exc.defs or exc.defs. */
static void deliver(struct thread *thread, const struct exception_action *action)
{
    struct task *task = thread->task;
    const struct exception *exception = &thread->raised.exception;
    bool wide = (unsigned)action->behavior & MACH_EXCEPTION_CODES;
    uint32_t code_count = exception->type == EXC_SYSCALL && task->machine == &machine_arm64 ? 1 : 2;
    unsigned kind = (unsigned)action->behavior & ~MACH_EXCEPTION_CODES;
    bool is_protected = kind == EXCEPTION_IDENTITY_PROTECTED;
    if (kind != EXCEPTION_DEFAULT && !is_protected)
        panic("exception behaviours with a state are not modelled");

    struct message *message = allocate(sizeof *message + 84);
    thread->raised.message_id = is_protected ? RAISE_IDENTITY_PROTECTED : wide ? RAISE_64 : RAISE_32;
    append(message, &(mach_msg_header_t){.msgh_id = thread->raised.message_id}, sizeof(mach_msg_header_t));
    message->size += sizeof(mach_msg_body_t) + (is_protected ? 1 : 2) * sizeof(mach_msg_port_descriptor_t);
    append(message, &NDR_record, sizeof NDR_record);
    if (is_protected)
        append(message, &thread->id, sizeof thread->id);
    append(message, &exception->type, sizeof exception->type);
    append(message, &code_count, sizeof code_count);
    append(message, &exception->code, wide ? 8 : 4);
    if (code_count == 2)
        append(message, &exception->subcode, wide ? 8 : 4);

    bool read_only = settings.lacks & LACKS_DEVELOPER_MODE;
    if (!thread->reply_port)
        thread->reply_port = port_create(PORT_REPLY, thread);
    message->reply = thread->reply_port;
    if (is_protected) {
        message->carried[0] = port_create(PORT_TOKEN, task->port);
    } else {
        message->carried[0] = read_only ? thread->read_port : thread->port;
        message->carried[1] = read_only ? task->read_port : task->port;
    }
    thread->phase = THREAD_WAITING;
    port_enqueue(action->port, message);
    if (action->port->kind == PORT_GUEST)
        wakeup(action->port->object, MESSAGE_CHANNEL, true);
    if (thread->aborted)
        thread_interrupt(thread, false);
}

/* exception_triage_thread, from the level that the thread has reached. */
void exception_send(struct thread *thread)
{
    const struct exception *exception = &thread->raised.exception;
    TRACE("thread %#" PRIx64 " of pid %d at %#" PRIx64 ": exception %d {%#" PRIx64 ", %#" PRIx64 "}", thread->id,
          thread->task->proc->pid, thread->registers.pc, exception->type, exception->code, exception->subcode);
    for (; thread->raised.level < LEVEL_HOST; thread->raised.level++) {
        const struct exception_action *actions =
            thread->raised.level == LEVEL_THREAD ? thread->actions : thread->task->actions;
        const struct exception_action *action = &actions[exception->type];
        if (action->port && !action->port->dead) {
            deliver(thread, action);
            return;
        }
    }
    thread_return_to_user(thread);
    if (exception->type == EXC_CRASH)
        proc_exit(thread->task->proc, (int)(exception->code >> 24));
    else if (is_signal(exception))
        signal_answered(thread);
    else
        signal_from_exception(thread, exception);
}

void exception_answer(struct thread *thread, kern_return_t result)
{
    if (thread->phase != THREAD_WAITING)
        return;
    thread->phase = THREAD_ANSWERED;
    thread->raised.result = result;
}

void exception_resume(struct thread *thread)
{
    if (thread->raised.exception.type == EXC_CRASH) {
        proc_exit(thread->task->proc, (int)(thread->raised.exception.code >> 24));
    } else if (is_signal(&thread->raised.exception)) { /* issignal_locked ignores the result. */
        thread_return_to_user(thread);
        signal_answered(thread);
    } else if (thread->raised.result == KERN_SUCCESS || thread->raised.result == MACH_RCV_PORT_DIED) {
        thread_return_to_user(thread);
    } else {
        thread->raised.level++;
        exception_send(thread);
    }
}

/* set_exception_ports_validation */
kern_return_t exception_actions_set(const struct task *task, struct exception_action *actions, exception_mask_t mask,
                                    struct exception_action action)
{
    unsigned kind = (unsigned)action.behavior & ~MACH_EXCEPTION_CODES;
    if (mask & ~(unsigned)VALID_MASK ||
        (action.port && (kind < EXCEPTION_DEFAULT || kind > EXCEPTION_STATE_IDENTITY_PROTECTED)))
        return KERN_INVALID_ARGUMENT;
    if (kind == EXCEPTION_IDENTITY_PROTECTED &&
        (settings.kernel < XNU_8019 || !((unsigned)action.behavior & MACH_EXCEPTION_CODES)))
        return KERN_INVALID_ARGUMENT;
    if (action.flavor && action.flavor != task->machine->no_flavor && !task->machine->state_count(action.flavor))
        return KERN_INVALID_ARGUMENT;
    for (unsigned type = 1; type < EXC_TYPES_COUNT; type++)
        if (mask >> type & 1)
            actions[type] = action;
    return KERN_SUCCESS;
}

/* For the debugger, with set_exception_behavior_allowed. */
static kern_return_t exception_ports_set(const struct task *task, struct exception_action *actions,
                                         exception_mask_t mask, mach_port_t name, exception_behavior_t behavior,
                                         thread_state_flavor_t flavor)
{
    const struct right *right = right_find(name);
    struct port *port = right_send_port(name);
    unsigned kind = (unsigned)behavior & ~MACH_EXCEPTION_CODES;
    if (MACH_PORT_VALID(name) && !port && !(right && right->type == MACH_PORT_TYPE_DEAD_NAME))
        return MACH_SEND_INVALID_RIGHT;
    TRY(exception_actions_set(task, actions, mask, (struct exception_action){port, behavior, flavor}));
    bool exposes_ports = port && (kind == EXCEPTION_DEFAULT || kind == EXCEPTION_STATE_IDENTITY);
    if (proc_is_hardened(task->proc) && (exposes_ports || task->proc->traits & TRAIT_ONE_EXCEPTION_PORT) &&
        settings.lacks & LACKS_SET_EXCEPTION_PORT)
        kill_debugger("it set an exception port of a hardened process without com.apple.private.set-exception-port");
    return KERN_SUCCESS;
}

/* task_get_exception_ports_internal: one entry for each distinct port, behaviour and flavor. */
static kern_return_t get_ports(const struct task *task, exception_mask_t mask, exception_mask_array_t masks,
                               mach_msg_type_number_t *count, exception_handler_array_t ports,
                               exception_behavior_array_t behaviors, exception_flavor_array_t flavors)
{
    const struct exception_action *distinct[EXC_TYPES_COUNT];
    exception_mask_t distinct_masks[EXC_TYPES_COUNT] = {0};
    unsigned found = 0;
    if (mask & ~(unsigned)VALID_MASK)
        return KERN_INVALID_ARGUMENT;
    for (unsigned type = 1; type < EXC_TYPES_COUNT; type++) {
        if (!(mask >> type & 1))
            continue;
        unsigned i = 0;
        while (i < found && memcmp(distinct[i], &task->actions[type], sizeof *distinct[i]))
            i++;
        if (i == found)
            distinct[found++] = &task->actions[type];
        distinct_masks[i] |= 1u << type;
    }
    if (found > *count)
        return MIG_ARRAY_TOO_LARGE;
    for (unsigned i = 0; i < found; i++) {
        masks[i] = distinct_masks[i];
        ports[i] = right_give_send(distinct[i]->port);
        behaviors[i] = distinct[i]->behavior;
        flavors[i] = distinct[i]->flavor;
    }
    *count = found;
    return KERN_SUCCESS;
}

kern_return_t task_get_exception_ports(task_t name, exception_mask_t mask, exception_mask_array_t masks,
                                       mach_msg_type_number_t *count, exception_handler_array_t ports,
                                       exception_behavior_array_t behaviors, exception_flavor_array_t flavors)
{
    MACH_CALL();
    struct task *task;
    TRY(task_named(name, true, &task));
    return get_ports(task, mask, masks, count, ports, behaviors, flavors);
}

kern_return_t task_set_exception_ports(task_t name, exception_mask_t mask, mach_port_t port,
                                       exception_behavior_t behavior, thread_state_flavor_t flavor)
{
    MACH_CALL();
    struct task *task;
    TRY(task_named(name, true, &task));
    return exception_ports_set(task, task->actions, mask, port, behavior, flavor);
}

kern_return_t task_swap_exception_ports(task_t name, exception_mask_t mask, mach_port_t port,
                                        exception_behavior_t behavior, thread_state_flavor_t flavor,
                                        exception_mask_array_t masks, mach_msg_type_number_t *count,
                                        exception_handler_array_t ports, exception_behavior_array_t behaviors,
                                        exception_flavor_array_t flavors)
{
    MACH_CALL();
    struct task *task;
    TRY(task_named(name, true, &task));
    struct task before = *task;
    TRY(exception_ports_set(task, task->actions, mask, port, behavior, flavor));
    return get_ports(&before, mask, masks, count, ports, behaviors, flavors);
}

kern_return_t thread_set_exception_ports(thread_act_t name, exception_mask_t mask, mach_port_t port,
                                         exception_behavior_t behavior, thread_state_flavor_t flavor)
{
    MACH_CALL();
    struct thread *thread;
    TRY(thread_named(name, true, &thread));
    return exception_ports_set(thread->task, thread->actions, mask, port, behavior, flavor);
}
