/* mach_handler: handles EXC_BAD_ACCESS on a port of its own, as collectors and crash reporters do. Prints `ready`, then
 * for each line of input faults once. `repair` is a fault that the handler fixes, after which it prints `repairs` and
 * their number; `crash` is one that it declines. Exits with 0 when its input ends. */
#include "program.h"

#include <mach/mach.h>
#include <sys/mman.h>

#define SIZE 16384

static mach_port_t port;
static volatile char *page;
static volatile int repairs, can_repair;

static void *handle_exceptions(void *unused)
{
    for (;;) {
        mach_msg_header_t request[16];
        if (mach_msg(request, MACH_RCV_MSG, 0, sizeof request, port, 0, MACH_PORT_NULL) != KERN_SUCCESS)
            _exit(3);
        mig_reply_error_t reply = {.RetCode = KERN_FAILURE};
        reply.Head.msgh_bits = MACH_MSG_TYPE_MOVE_SEND_ONCE;
        reply.Head.msgh_remote_port = request->msgh_remote_port;
        reply.Head.msgh_id = request->msgh_id + 100;
        if (can_repair && mprotect((void *)page, SIZE, PROT_READ | PROT_WRITE) == 0) {
            reply.RetCode = KERN_SUCCESS;
            repairs++;
        }
        mach_msg(&reply.Head, MACH_SEND_MSG, sizeof reply, 0, MACH_PORT_NULL, 0, MACH_PORT_NULL);
    }
    return unused;
}

KEEP void touch(void)
{
    page[0] = 1;
}

KEEP void crash(void)
{
    page[1] = 1;
}

int main(void)
{
    pthread_t handler;
    page = mmap(NULL, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (mach_port_allocate(mach_task_self(), MACH_PORT_RIGHT_RECEIVE, &port) ||
        mach_port_insert_right(mach_task_self(), port, port, MACH_MSG_TYPE_MAKE_SEND) ||
        task_set_exception_ports(mach_task_self(), EXC_MASK_BAD_ACCESS, port, EXCEPTION_DEFAULT, 0))
        return 2;
    pthread_create(&handler, NULL, handle_exceptions, NULL);
    SAY("ready\n");

    char line[16];
    while (read_line(line, sizeof line)) {
        mprotect((void *)page, SIZE, PROT_NONE);
        can_repair = strcmp(line, "repair") == 0;
        if (can_repair)
            touch();
        else
            crash();
        SAY("repairs %d\n", repairs);
    }
    return 0;
}
