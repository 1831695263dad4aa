/* Assembler macros for dyld and libSystem. Like Darwin's, a system call's stub is a leaf without a frame. */
.macro FUNCTION name
    .globl \name
    .p2align 2
#ifdef __arm__
    .thumb
    .thumb_func \name
#endif
\name:
.endm

/* Leaves the carry flag set on failure. */
.macro TRAP number
#if defined(__arm64__)
    mov x16, #\number
    svc #0x80
#elif defined(__x86_64__)
    .if \number < 0
    movl $(0x1000000 - \number), %eax
    .else
    movl $(0x2000000 + \number), %eax
    .endif
    movq %rcx, %r10
    syscall
#else
    .if \number < 0
    mvn r12, #(-(\number) - 1)
    .else
    movw r12, #\number
    .endif
    svc #0x80
#endif
.endm

.macro RETURN
#ifdef __arm__
    bx lr
#else
    ret
#endif
.endm

/* Unwind information for a leaf. armv7 has none. */
.macro BEGIN_LEAF name
    FUNCTION \name
#ifndef __arm__
    .cfi_startproc
#endif
.endm

.macro END_LEAF
#ifndef __arm__
    .cfi_endproc
#endif
.endm

/* A call that cannot fail. */
.macro PLAIN_CALL name, number
    BEGIN_LEAF \name
    TRAP \number
    RETURN
    END_LEAF
.endm
