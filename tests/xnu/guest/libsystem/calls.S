/* System call stubs, thread entry points and the lookup of thread-local variables. */
#include "../loader_calls.h"
#include "../stubs.inc"

/* Goes to cerror on failure. */
.macro CHECK
#if defined(__arm64__)
    b.cc 1f
    b _cerror
#elif defined(__x86_64__)
    jnc 1f
    movq %rax, %rdi
    jmp _cerror
#else
    bcc 1f
    b.w _cerror
#endif
1:
.endm

/* armv7 has the fifth and sixth arguments on the stack, and the kernel wants them in r4 and r5. */
.macro CALL name, number, many=0
    BEGIN_LEAF \name
#ifdef __arm__
    .if \many
    push {r4, r5}
    ldrd r4, r5, [sp, #8]
    .endif
    TRAP \number
    .if \many
    pop {r4, r5}
    .endif
#else
    TRAP \number
#endif
    CHECK
    RETURN
    END_LEAF
.endm

/* The outermost frame of a thread, whose record holds zeros. `function` has its argument in place and never returns. */
.macro THREAD_ENTRY name, function
    BEGIN_LEAF \name
#if defined(__arm64__)
    .cfi_undefined x30
    stp xzr, xzr, [sp, #-16]!
    .cfi_def_cfa_offset 16
    mov x29, sp
    bl \function
    brk #1
#elif defined(__x86_64__)
    .cfi_undefined rip
    pushq $0
    .cfi_def_cfa_offset 16
    pushq $0
    .cfi_def_cfa_offset 24
    movq %rsp, %rbp
    callq \function
    ud2
#else
    push {r7, lr}
    mov r7, sp
    bl \function
    trap
#endif
    END_LEAF
.endm

    .text
CALL __exit, 1
CALL ___fork, 2
CALL _read, 3
CALL _write, 4
CALL ___open, 5
CALL _close, 6
CALL ___wait4, 7
CALL _unlink, 10
CALL _chdir, 12
PLAIN_CALL _getpid, 20
PLAIN_CALL _getuid, 24
PLAIN_CALL _geteuid, 25
CALL _ptrace, 26
CALL _access, 33
CALL _kill, 37
PLAIN_CALL _getppid, 39
CALL _dup, 41
CALL ___pipe, 42
CALL ___sigaction, 46
CALL _sigprocmask, 48
CALL _sigpending, 52
CALL _sigaltstack, 53
CALL ___ioctl, 54
CALL _execve, 59
CALL _munmap, 73
CALL _mprotect, 74
CALL _setitimer, 83
CALL _dup2, 90
CALL ___fcntl, 92
CALL ___sigsuspend, 111
CALL ___gettimeofday, 116
CALL _csops, 169
CALL _memorystatus_control, 440
CALL ___sigreturn, 184
CALL _mmap, 197, 1
CALL _lseek, 199
CALL _poll, 230
CALL ___pthread_kill, 328
CALL ___pthread_sigmask, 329
CALL ___sigwait, 330
CALL ___semwait_signal, 334, 1
CALL ___proc_info, 336, 1
CALL ___bsdthread_create, 360
CALL ___bsdthread_terminate, 361
CALL _kqueue, 362
CALL _kevent, 363, 1
CALL ___bsdthread_register, 366
CALL ___workq_kernreturn, 368
PLAIN_CALL ___thread_selfid, 372
PLAIN_CALL ___ulock_wait, 515
PLAIN_CALL ___ulock_wake, 516
PLAIN_CALL _sched_yield, -59
PLAIN_CALL _task_set_exception_ports, SYS_SET_EXCEPTION_PORTS
PLAIN_CALL ___port_allocate, SYS_PORT_ALLOCATE
PLAIN_CALL ___receive, -31
PLAIN_CALL ___send, SYS_SEND
PLAIN_CALL ___reply, SYS_REPLY
CALL ___getcwd, SYS_GETCWD
CALL _xnu_hang, SYS_HANG

THREAD_ENTRY _thread_start, __pthread_start
THREAD_ENTRY _start_wqthread, __pthread_wqthread

/* Takes a descriptor and returns an address, keeping every other register. */
FUNCTION __tlv_bootstrap
#if defined(__arm64__)
    mov x17, x1
    TRAP SYS_THREAD_LOCAL
    mov x1, x17
#elif defined(__x86_64__)
    pushq %rcx
    pushq %rdx
    pushq %r10
    pushq %r11
    TRAP SYS_THREAD_LOCAL
    popq %r11
    popq %r10
    popq %rdx
    popq %rcx
#else
    push {r1, r12}
    TRAP SYS_THREAD_LOCAL
    pop {r1, r12}
#endif
    RETURN

/* Stacks are mapped whole, so there is nothing to probe. Binds are never lazy. */
FUNCTION ___chkstk_darwin
    .globl ____chkstk_darwin, dyld_stub_binder
____chkstk_darwin:
dyld_stub_binder:
    RETURN
