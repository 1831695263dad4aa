/* What the kernel presents differently to an i386 program than to an x86-64 one: system calls and siginfo. */
#include "target/linux/tracee.h"

enum {
    I386_SOCKETCALL = 102,
    I386_IPC = 117,
    FIRST_COMMON_CALL = 424, /* from here on, every CPU has the same numbers */
    IPC_SEMOP = 1,
    IPC_SEMTIMEDOP = 4,
};

/* Only those that the backend makes or looks for. The arguments that it uses are in the same places. */
static const struct equivalent {
    long native;
    uint16_t number;
    uint8_t socketcall; /* its number as a request to that call */
    bool has_narrow_time;
} equivalents[] = {
    {SYS_restart_syscall, .number = 0},
    {SYS_exit, .number = 1},
    {SYS_read, .number = 3},
    {SYS_write, .number = 4},
    {SYS_munmap, .number = 91},
    {SYS_clone, .number = 120},
    {SYS_readv, .number = 145},
    {SYS_writev, .number = 146},
    {SYS_prctl, .number = 172},
    {SYS_rt_sigtimedwait, .number = 177, .has_narrow_time = true},
    {SYS_sendfile, .number = 187},
    {CALL_MMAP, .number = 192},
    {SYS_sendfile, .number = 239},
    {SYS_io_getevents, .number = 247, .has_narrow_time = true},
    {SYS_epoll_pwait, .number = 256}, /* epoll_wait */
    {SYS_epoll_pwait, .number = 319},
    {SYS_recvmmsg, .number = 337, .socketcall = 19},
    {SYS_sendmmsg, .number = 345, .socketcall = 20},
    {SYS_connect, .number = 362, .socketcall = 3},
    {SYS_accept4, .number = 364, .socketcall = 5}, /* accept */
    {SYS_accept4, .number = 364, .socketcall = 18},
    {SYS_sendto, .number = 369, .socketcall = 9}, /* send */
    {SYS_sendto, .number = 369, .socketcall = 11},
    {SYS_sendmsg, .number = 370, .socketcall = 16},
    {SYS_recvfrom, .number = 371, .socketcall = 10}, /* recv */
    {SYS_recvfrom, .number = 371, .socketcall = 12},
    {SYS_recvmsg, .number = 372, .socketcall = 17},
    {SYS_recvmmsg, .number = 417},
    {SYS_semtimedop, .number = 420},
    {SYS_rt_sigtimedwait, .number = 421},
};

long i386_call_number(long native)
{
    for (const struct equivalent *known = equivalents; known < equivalents + COUNT(equivalents); known++) {
        if (known->native == native)
            return known->number;
    }
    return -1;
}

/* The request comes first, and a timeout last. */
static struct system_call unpack_ipc(const struct system_call *call)
{
    uint16_t request = (uint16_t)call->args[0];
    long number = request == IPC_SEMOP ? SYS_semop : request == IPC_SEMTIMEDOP ? SYS_semtimedop : -1;
    return (struct system_call){
        number, {call->args[1], call->args[4], call->args[2], call->args[5]}, call->result, .has_narrow_time = true};
}

struct system_call call_as_native(const struct tracee *tracee, struct system_call call)
{
    if (!call.is_i386 || call.number < 0 || call.number >= FIRST_COMMON_CALL)
        return call;
    if (call.number == I386_IPC)
        return unpack_ipc(&call);
    /* The arguments of socketcall lie in memory, which an attach has yet to open. Only the socket matters to us. */
    uint64_t request = call.number == I386_SOCKETCALL ? call.args[0] : 0;
    unsigned long word;
    if (request && trace(PTRACE_PEEKDATA, tracee->tid, call.args[1], (uintptr_t)&word) == 0)
        call.args[0] = (uint32_t)word;
    else
        request = 0;
    for (const struct equivalent *known = equivalents; known < equivalents + COUNT(equivalents); known++) {
        if (request ? known->socketcall == request : known->number == call.number) {
            call.number = known->native;
            call.has_narrow_time = known->has_narrow_time;
            return call;
        }
    }
    return (struct system_call){.number = -1};
}

enum {
    SIGINFO_HEAD = 12, /* the number, errno and code, which lie alike in both */
};

/* Where the 32-bit words that follow the head for i386 lie for x86-64, up to a zero. After the kernel's siginfo_layout.
 */
static const uint8_t *wide_offsets(const siginfo_t *info)
{
    static const uint8_t sender[] = {16, 20, 24, 0}, child[] = {16, 20, 24, 32, 40, 0}, fault[] = {16, 24, 32, 40, 0},
                         poll[] = {16, 24, 0}, call[] = {16, 24, 28, 0};
    if (info->si_code == SI_SIGIO)
        return poll;
    if (info->si_code <= SI_USER || info->si_code >= SI_KERNEL)
        return sender;
    switch (info->si_signo) {
    case SIGCHLD:
        return child;
    case SIGSYS:
        return call;
    case SIGILL:
    case SIGFPE:
    case SIGSEGV:
    case SIGBUS:
    case SIGTRAP:
        return fault;
    default:
        return poll;
    }
}

static void move_fields(siginfo_t *info, bool widens)
{
    uint8_t moved[sizeof *info] = {0};
    memcpy(moved, info, SIGINFO_HEAD);
    size_t narrow = SIGINFO_HEAD;
    for (const uint8_t *wide = wide_offsets(info); *wide; wide++, narrow += 4)
        memcpy(moved + (widens ? *wide : narrow), (const uint8_t *)info + (widens ? narrow : *wide), 4);
    memcpy(info, moved, sizeof moved);
}

void i386_narrow_siginfo(siginfo_t *info)
{
    move_fields(info, false);
}

void i386_widen_siginfo(siginfo_t *info)
{
    move_fields(info, true);
}
