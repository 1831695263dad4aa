/* What a program needs to handle its own exceptions with EXCEPTION_DEFAULT, and no more. */
#ifndef _MACH_MACH_H_
#define _MACH_MACH_H_

#include <sys/types.h>

__BEGIN_DECLS
#define KERN_SUCCESS 0
#define KERN_NO_SPACE 3
#define KERN_FAILURE 5
#define MACH_PORT_NULL 0
#define MACH_PORT_RIGHT_RECEIVE 1
#define MACH_MSG_TYPE_MOVE_SEND_ONCE 18
#define MACH_MSG_TYPE_MAKE_SEND 20
#define MACH_SEND_MSG 1
#define MACH_RCV_MSG 2
#define MACH_RCV_INTERRUPTED 0x10004005
#define EXCEPTION_DEFAULT 1
#define EXC_MASK_BAD_ACCESS 0x2
#define EXC_MASK_SOFTWARE 0x20
#define EXC_MASK_BREAKPOINT 0x40
#define EXC_MASK_ALL 0x1bfe
#define mach_task_self() 0x203

typedef unsigned mach_port_t;

typedef struct {
    unsigned msgh_bits, msgh_size;
    mach_port_t msgh_remote_port, msgh_local_port, msgh_voucher_port;
    int msgh_id;
} mach_msg_header_t;

typedef struct {
    mach_msg_header_t Head;
    unsigned char NDR[8];
    int RetCode;
} mig_reply_error_t;

int mach_port_allocate(mach_port_t task, unsigned right, mach_port_t *name);
int mach_port_insert_right(mach_port_t task, mach_port_t name, mach_port_t port, unsigned disposition);
int task_set_exception_ports(mach_port_t task, unsigned mask, mach_port_t port, int behavior, int flavor);

/* Receives with no timeout, or sends either the reply to an exception or a bare header with MAKE_SEND. */
int mach_msg(mach_msg_header_t *message, int option, unsigned send_size, unsigned receive_size, mach_port_t port,
             unsigned timeout, mach_port_t notify);
__END_DECLS

#endif
