#include "loader_calls.h"
#include "stubs.inc"

    .text
/* Ends the frame chain and jumps, so that `start` is the outermost frame. */
FUNCTION __dyld_start
#if defined(__arm64__)
    mov x0, sp
    mov x29, #0
    mov x30, #0
    b _start
#elif defined(__x86_64__)
    movq %rsp, %rdi
    andq $-16, %rsp
    xorl %ebp, %ebp
    pushq $0
    jmp _start
#else
    mov r0, sp
    movs r7, #0
    mov lr, r7
    b.w _start
#endif

/* (stack, entry): starts another dyld on the stack that the kernel made. */
FUNCTION _restart
#if defined(__arm64__)
    mov sp, x0
    br x1
#elif defined(__x86_64__)
    movq %rdi, %rsp
    jmp *%rsi
#else
    mov sp, r0
    bx r1
#endif

PLAIN_CALL _loader, SYS_LOADER
PLAIN_CALL _raw_exit, 1
PLAIN_CALL _raw_write, 4
PLAIN_CALL _raw_getpid, 20
PLAIN_CALL _raw_kill, 37
PLAIN_CALL _raw_register_thread, 366

    .subsections_via_symbols
