/* Sending and receiving, after osfmk/ipc/mach_msg.c, ipc_kmsg.c and ipc_mqueue.c. */
#include "proc.h"

NDR_record_t NDR_record = {.int_rep = 1};

/* MIG's checks of a reply to mach_exception_raise. Any failure sends the exception to the next level. */
static void answer(struct thread *thread, const mach_msg_header_t *header, mach_msg_size_t size)
{
    mig_reply_error_t reply;
    if (header->msgh_id != thread->raised.message_id + 100) {
        fault("a reply to an exception has id %d", header->msgh_id);
        exception_answer(thread, MIG_REPLY_MISMATCH);
    } else if (size != sizeof reply || header->msgh_bits & MACH_MSGH_BITS_COMPLEX || header->msgh_local_port) {
        fault("a reply to an exception is malformed: %u bytes, bits %#x", size, header->msgh_bits);
        exception_answer(thread, MIG_TYPE_ERROR);
    } else {
        memcpy(&reply, header, sizeof reply);
        exception_answer(thread, reply.RetCode);
    }
}

static mach_port_type_t right_needed(mach_msg_type_name_t disposition)
{
    switch (disposition) {
    case MACH_MSG_TYPE_MOVE_SEND_ONCE:
        return MACH_PORT_TYPE_SEND_ONCE;
    case MACH_MSG_TYPE_MOVE_SEND:
    case MACH_MSG_TYPE_COPY_SEND:
        return MACH_PORT_TYPE_SEND;
    case MACH_MSG_TYPE_MAKE_SEND:
    case MACH_MSG_TYPE_MAKE_SEND_ONCE:
        return MACH_PORT_TYPE_RECEIVE;
    default:
        return 0;
    }
}

/* ipc_kmsg_copyin_header. A send that fails uses up nothing: a dead reply right is still the sender's to release. */
static mach_msg_return_t send_message(const mach_msg_header_t *header, mach_msg_size_t size)
{
    if (size < sizeof *header || size % 4)
        return MACH_SEND_MSG_TOO_SMALL;
    mach_msg_type_name_t disposition = MACH_MSGH_BITS_REMOTE(header->msgh_bits);
    if (!right_needed(disposition) || (header->msgh_local_port && !MACH_MSGH_BITS_LOCAL(header->msgh_bits)))
        return MACH_SEND_INVALID_HEADER;
    struct right *right = right_find(header->msgh_remote_port);
    if (!right || !(right->type & right_needed(disposition)))
        return MACH_SEND_INVALID_DEST;

    struct port *port = right->port;
    if (disposition == MACH_MSG_TYPE_MOVE_SEND_ONCE || disposition == MACH_MSG_TYPE_MOVE_SEND)
        right_consume(right);
    if (port->kind == PORT_REPLY) {
        answer(port->object, header, size);
    } else if (port->kind == PORT_USER) {
        struct message *message = allocate(sizeof *message + size);
        message->size = size;
        memcpy(message->bytes, header, size);
        port_enqueue(port, message);
    }
    return MACH_MSG_SUCCESS;
}

static bool has_message(void *port)
{
    return port_with_message(port);
}

/* ipc_kmsg_copyout */
static void copy_out(const struct port *port, const struct message *message, mach_msg_header_t *header)
{
    memcpy(header, message->bytes, message->size);
    header->msgh_size = message->size;
    header->msgh_local_port = port->name;
    header->msgh_remote_port = message->reply ? right_give_send_once(message->reply) : MACH_PORT_NULL;
    header->msgh_bits = MACH_MSGH_BITS(message->reply ? MACH_MSG_TYPE_PORT_SEND_ONCE : 0, MACH_MSG_TYPE_PORT_SEND);
    if (message->carried[0]) {
        mach_msg_body_t *body = (mach_msg_body_t *)(header + 1);
        mach_msg_port_descriptor_t *descriptors = (mach_msg_port_descriptor_t *)(body + 1);
        header->msgh_bits |= MACH_MSGH_BITS_COMPLEX;
        body->msgh_descriptor_count = message->carried[1] ? 2 : 1;
        for (size_t i = 0; i < body->msgh_descriptor_count; i++)
            descriptors[i] = (mach_msg_port_descriptor_t){.name = right_give_send(message->carried[i]),
                                                          .disposition = MACH_MSG_TYPE_PORT_SEND};
    }
    mach_msg_trailer_t trailer = {0, sizeof trailer};
    memcpy((uint8_t *)header + message->size, &trailer, sizeof trailer);
}

static mach_msg_return_t receive_message(mach_msg_header_t *header, mach_msg_option_t option, mach_msg_size_t size,
                                         mach_port_name_t name, mach_msg_timeout_t timeout)
{
    const struct right *right = right_find(name);
    if (!right || !(right->type & (MACH_PORT_TYPE_RECEIVE | MACH_PORT_TYPE_PORT_SET)))
        return MACH_RCV_INVALID_NAME;
    struct port *port = right->port;
    if (!run_until(has_message, port, option & MACH_RCV_TIMEOUT ? timeout * MILLISECOND : NEVER, "mach_msg"))
        return MACH_RCV_TIMED_OUT;

    port = port_with_message(port);
    struct message *message = port->queue;
    bool fits = message->size + sizeof(mach_msg_trailer_t) <= size;
    if (!fits && option & MACH_RCV_LARGE) {
        header->msgh_size = message->size;
        return MACH_RCV_TOO_LARGE;
    }
    port->queue = message->next;
    if (!fits) {
        message_destroy(message);
        return MACH_RCV_TOO_LARGE;
    }
    copy_out(port, message, header);
    free(message);
    return MACH_MSG_SUCCESS;
}

mach_msg_return_t mach_msg(mach_msg_header_t *message, mach_msg_option_t option, mach_msg_size_t send_size,
                           mach_msg_size_t receive_size, mach_port_name_t receive_name, mach_msg_timeout_t timeout,
                           mach_port_name_t notify)
{
    MACH_CALL();
    (void)notify;
    mach_msg_return_t result = option & MACH_SEND_MSG ? send_message(message, send_size) : MACH_MSG_SUCCESS;
    if (result == MACH_MSG_SUCCESS && option & MACH_RCV_MSG)
        result = receive_message(message, option, receive_size, receive_name, timeout);
    return result;
}

/* libsyscall/mach/mach_msg.c */
void mach_msg_destroy(mach_msg_header_t *message)
{
    mach_port_deallocate(mach_task_self(), message->msgh_remote_port);
    if (!(message->msgh_bits & MACH_MSGH_BITS_COMPLEX))
        return;
    const mach_msg_body_t *body = (const mach_msg_body_t *)(message + 1);
    const mach_msg_port_descriptor_t *descriptors = (const mach_msg_port_descriptor_t *)(body + 1);
    for (mach_msg_size_t i = 0; i < body->msgh_descriptor_count; i++)
        mach_port_deallocate(mach_task_self(), descriptors[i].name);
}
