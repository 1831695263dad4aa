/* As much of Mach as a guest needs to handle its own exceptions. Each call stands for a trap or for a message to the
 * task port. */
#include "syscall.h"

#include "../guest/loader_calls.h"

/* A guest's name for a port is its position in the task's table, from 1. */
static struct port *port_named(const struct task *task, uint64_t argument)
{
    mach_port_name_t name = (mach_port_name_t)argument;
    return name >= 1 && name <= COUNT(task->own_ports) ? task->own_ports[name - 1] : NULL;
}

/* Returns the name, or 0. */
static int64_t sys_port_allocate(struct thread *thread, const uint64_t *argument)
{
    struct task *task = thread->task;
    (void)argument;
    for (size_t i = 0; i < COUNT(task->own_ports); i++) {
        if (!task->own_ports[i]) {
            task->own_ports[i] = port_create(PORT_GUEST, task);
            return (int64_t)i + 1;
        }
    }
    return MACH_PORT_NULL;
}

/* (task, mask, port, behaviour) */
static int64_t sys_set_exception_ports(struct thread *thread, const uint64_t *argument)
{
    struct port *port = port_named(thread->task, argument[2]);
    if (!port && (mach_port_name_t)argument[2] != MACH_PORT_NULL)
        return MACH_SEND_INVALID_RIGHT;
    return exception_actions_set(thread->task, thread->task->actions, (exception_mask_t)argument[1],
                                 (struct exception_action){port, (exception_behavior_t)argument[3], 0});
}

/* (port, buffer, size). The reply right is named by the id of the thread that waits; the descriptors are null. */
static int64_t sys_receive(struct thread *thread, const uint64_t *argument)
{
    struct port *port = port_named(thread->task, argument[0]);
    if (!port)
        return MACH_RCV_INVALID_NAME;
    struct message *message = port->queue;
    if (!message) {
        thread->call.channel = MESSAGE_CHANNEL;
        thread->call.interrupted_result = MACH_RCV_INTERRUPTED;
        return CALL_SLEEPS;
    }

    port->queue = message->next;
    const struct thread *sender = message->reply ? message->reply->object : NULL;
    mach_msg_header_t *header = (mach_msg_header_t *)message->bytes;
    header->msgh_size = message->size;
    header->msgh_remote_port = sender ? (mach_port_t)sender->id : MACH_PORT_DEAD;
    if (message->size + sizeof(mach_msg_trailer_t) > (mach_msg_size_t)argument[2] ||
        !copyout(&thread->task->map, argument[1], message->bytes, message->size)) {
        message_destroy(message);
        return MACH_RCV_TOO_LARGE;
    }
    free(message);
    return MACH_MSG_SUCCESS;
}

/* (port, id): a bare header, to a port of its own. */
static int64_t sys_send(struct thread *thread, const uint64_t *argument)
{
    struct port *port = port_named(thread->task, argument[0]);
    if (!port)
        return MACH_SEND_INVALID_DEST;
    struct message *message = allocate(sizeof *message + sizeof(mach_msg_header_t));
    message->size = sizeof(mach_msg_header_t);
    memcpy(message->bytes, &(mach_msg_header_t){.msgh_id = (mach_msg_id_t)argument[1]}, message->size);
    port_enqueue(port, message);
    wakeup(thread->task, MESSAGE_CHANNEL, true);
    return MACH_MSG_SUCCESS;
}

/* (reply right, result) */
static int64_t sys_reply(struct thread *thread, const uint64_t *argument)
{
    for (const struct proc *proc = procs; proc; proc = proc->next) {
        for (struct thread *sender = proc->task ? proc->task->threads : NULL; sender; sender = sender->next) {
            if (sender != thread && sender->id == (mach_port_name_t)argument[0]) {
                exception_answer(sender, (kern_return_t)argument[1]);
                return MACH_MSG_SUCCESS;
            }
        }
    }
    return MACH_SEND_INVALID_DEST;
}

const struct syscall mach_syscalls[] = {
    {SYS_PORT_ALLOCATE, sys_port_allocate},
    {SYS_SET_EXCEPTION_PORTS, sys_set_exception_ports},
    {MACH_MSG_TRAP, sys_receive},
    {SYS_SEND, sys_send},
    {SYS_REPLY, sys_reply},
    {0},
};
