/* A program's own exception port. */
#include "internal.h"

#include <mach/mach.h>

mach_port_t __port_allocate(void);
int __receive(mach_port_t port, mach_msg_header_t *message, unsigned size);
int __send(mach_port_t port, int id);
int __reply(mach_port_t reply_port, int result);

int mach_port_allocate(mach_port_t task, unsigned right, mach_port_t *name)
{
    (void)task, (void)right;
    *name = __port_allocate();
    return *name ? KERN_SUCCESS : KERN_NO_SPACE;
}

/* The model counts no rights of a guest. */
int mach_port_insert_right(mach_port_t task, mach_port_t name, mach_port_t port, unsigned disposition)
{
    (void)task, (void)disposition;
    return name == port ? KERN_SUCCESS : KERN_FAILURE;
}

int mach_msg(mach_msg_header_t *message, int option, unsigned send_size, unsigned receive_size, mach_port_t port,
             unsigned timeout, mach_port_t notify)
{
    (void)send_size, (void)timeout, (void)notify;
    if (option & MACH_SEND_MSG && message->msgh_bits == MACH_MSG_TYPE_MAKE_SEND)
        return __send(message->msgh_remote_port, message->msgh_id);
    if (option & MACH_SEND_MSG)
        return __reply(message->msgh_remote_port, ((mig_reply_error_t *)message)->RetCode);
    int result;
    while ((result = __receive(port, message, receive_size)) == MACH_RCV_INTERRUPTED)
        continue;
    return result;
}
