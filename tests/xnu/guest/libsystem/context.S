/* setjmp, and the one signal trampoline that Darwin writes in assembly. A buffer's first two words belong to
 * signal.c, whose __setjmp_mask returns to the caller in the place of these functions. */
#include "../stubs.inc"

.macro SETJMP name, saves_mask
    BEGIN_LEAF \name
#if defined(__arm64__)
    .ifnb \saves_mask
    mov w1, #\saves_mask
    .endif
    stp x19, x20, [x0, #16]
    stp x21, x22, [x0, #32]
    stp x23, x24, [x0, #48]
    stp x25, x26, [x0, #64]
    stp x27, x28, [x0, #80]
    stp x29, x30, [x0, #96]
    stp d8, d9, [x0, #112]
    stp d10, d11, [x0, #128]
    stp d12, d13, [x0, #144]
    stp d14, d15, [x0, #160]
    mov x2, sp
    str x2, [x0, #176]
    b ___setjmp_mask
#elif defined(__x86_64__)
    .ifnb \saves_mask
    movl $(\saves_mask), %esi
    .endif
    movq %rbx, 16(%rdi)
    movq %rbp, 24(%rdi)
    movq %r12, 32(%rdi)
    movq %r13, 40(%rdi)
    movq %r14, 48(%rdi)
    movq %r15, 56(%rdi)
    leaq 8(%rsp), %rax
    movq %rax, 64(%rdi)
    movq (%rsp), %rax
    movq %rax, 72(%rdi)
    jmp ___setjmp_mask
#else
    .ifnb \saves_mask
    movs r1, #\saves_mask
    .endif
    add r2, r0, #8
    mov r12, sp
    stmia r2!, {r4-r8, r10-r12, lr}
    vstmia r2, {d8-d15}
    b.w ___setjmp_mask
#endif
    END_LEAF
.endm

    .text
SETJMP _setjmp, 1
SETJMP __setjmp, 0
SETJMP _sigsetjmp

BEGIN_LEAF ___longjmp_registers
#if defined(__arm64__)
    ldp x19, x20, [x0, #16]
    ldp x21, x22, [x0, #32]
    ldp x23, x24, [x0, #48]
    ldp x25, x26, [x0, #64]
    ldp x27, x28, [x0, #80]
    ldp x29, x30, [x0, #96]
    ldp d8, d9, [x0, #112]
    ldp d10, d11, [x0, #128]
    ldp d12, d13, [x0, #144]
    ldp d14, d15, [x0, #160]
    ldr x2, [x0, #176]
    mov sp, x2
    mov w0, w1
    ret
#elif defined(__x86_64__)
    movq 16(%rdi), %rbx
    movq 24(%rdi), %rbp
    movq 32(%rdi), %r12
    movq 40(%rdi), %r13
    movq 48(%rdi), %r14
    movq 56(%rdi), %r15
    movq 64(%rdi), %rsp
    movl %esi, %eax
    jmp *72(%rdi)
#else
    add r2, r0, #8
    ldmia r2!, {r4-r8, r10-r12, lr}
    vldmia r2, {d8-d15}
    mov sp, r12
    mov r0, r1
    bx lr
#endif
END_LEAF

#ifdef __x86_64__
/* The interrupted register with DWARF number `column` is at `offset` in the mcontext: DW_CFA_expression with
 * DW_OP_breg3 48, DW_OP_deref, DW_OP_plus_uconst. */
.macro SAVED column, offset
    .cfi_escape 0x10, \column, 6, 0x73, 48, 0x06, 0x23, 0x80 | (\offset & 0x7f), \offset >> 7
.endm

/* (handler, style, signal, siginfo, ucontext). The ucontext stays in rbx across the handler, where the unwind
 * information finds it. */
FUNCTION __sigtramp
    .cfi_startproc
    .cfi_signal_frame
    pushq %rbp
    .cfi_def_cfa_offset 16
    movq %rsp, %rbp
    movq %rdi, %rax
    movq %r8, %rbx
    .cfi_escape 0x0f, 6, 0x73, 48, 0x06, 0x23, 72, 0x06
    SAVED 0, 16
    SAVED 3, 24
    SAVED 2, 32
    SAVED 1, 40
    SAVED 5, 48
    SAVED 4, 56
    SAVED 6, 64
    SAVED 7, 72
    SAVED 8, 80
    SAVED 9, 88
    SAVED 10, 96
    SAVED 11, 104
    SAVED 12, 112
    SAVED 13, 120
    SAVED 14, 128
    SAVED 15, 136
    SAVED 16, 144
    movl %edx, %edi
    movq %rcx, %rsi
    movq %r8, %rdx
    callq *%rax
    movq %rbx, %rdi
    movl $30, %esi
    callq ___sigreturn
    ud2
    .cfi_endproc
#endif
