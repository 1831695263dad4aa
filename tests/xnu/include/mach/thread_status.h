/* Thread states of all three CPUs. Apple's headers give only those of the CPU being compiled for. */
#ifndef XNU_MACH_THREAD_STATUS_H
#define XNU_MACH_THREAD_STATUS_H

#include <mach/mach_types.h>

typedef natural_t *thread_state_t;
typedef int thread_state_flavor_t;

#define THREAD_STATE_MAX 1296

/* 5 on ARM and 13 on x86; the modelled machine's CPU is known only at run time. */
int xnu_thread_state_none(void);
#define THREAD_STATE_NONE xnu_thread_state_none()

#define THREAD_CONVERT_THREAD_STATE_TO_SELF 1
#define THREAD_CONVERT_THREAD_STATE_FROM_SELF 2

#define ARM_THREAD_STATE 1
#define ARM_VFP_STATE 2
#define ARM_EXCEPTION_STATE 3
#define ARM_DEBUG_STATE 4
#define ARM_THREAD_STATE64 6
#define ARM_EXCEPTION_STATE64 7
#define ARM_THREAD_STATE32 9
#define ARM_DEBUG_STATE32 14
#define ARM_DEBUG_STATE64 15
#define ARM_NEON_STATE64 17

#define ARM_THREAD_STATE_COUNT 17u
#define ARM_VFP_STATE_COUNT 65u
#define ARM_EXCEPTION_STATE_COUNT 3u
#define ARM_THREAD_STATE64_COUNT 68u
#define ARM_EXCEPTION_STATE64_COUNT 4u
#define ARM_THREAD_STATE32_COUNT 17u
#define ARM_DEBUG_STATE32_COUNT 66u
#define ARM_DEBUG_STATE64_COUNT 130u
#define ARM_NEON_STATE64_COUNT 132u

typedef struct {
    uint64_t __x[29], __fp, __lr, __sp, __pc;
    uint32_t __cpsr;
    uint32_t __pad; /* the pointer authentication flags */
} arm_thread_state64_t;

typedef struct {
    __uint128_t __v[32];
    uint32_t __fpsr, __fpcr;
} arm_neon_state64_t;

typedef struct {
    uint64_t __far;
    uint32_t __esr, __exception;
} arm_exception_state64_t;

typedef struct {
    uint64_t __bvr[16], __bcr[16], __wvr[16], __wcr[16], __mdscr_el1;
} arm_debug_state64_t;

typedef struct {
    uint32_t __r[13], __sp, __lr, __pc, __cpsr;
} arm_thread_state_t;

typedef struct {
    uint32_t __r[64], __fpscr;
} arm_vfp_state_t;

typedef struct {
    uint32_t __exception, __fsr, __far;
} arm_exception_state_t;

typedef struct {
    uint32_t __bvr[16], __bcr[16], __wvr[16], __wcr[16];
    uint64_t __mdscr_el1;
} arm_debug_state32_t;

#define x86_THREAD_STATE64 4
#define x86_FLOAT_STATE64 5
#define x86_EXCEPTION_STATE64 6
#define x86_DEBUG_STATE64 11
#define x86_AVX_STATE64 17

#define x86_THREAD_STATE64_COUNT 42u
#define x86_FLOAT_STATE64_COUNT 131u
#define x86_EXCEPTION_STATE64_COUNT 4u
#define x86_DEBUG_STATE64_COUNT 16u
#define x86_AVX_STATE64_COUNT 211u

typedef struct {
    uint64_t __rax, __rbx, __rcx, __rdx, __rdi, __rsi, __rbp, __rsp;
    uint64_t __r8, __r9, __r10, __r11, __r12, __r13, __r14, __r15;
    uint64_t __rip, __rflags, __cs, __fs, __gs;
} x86_thread_state64_t;

typedef struct {
    uint16_t __trapno, __cpu;
    uint32_t __err;
    uint64_t __faultvaddr;
} x86_exception_state64_t;

typedef struct {
    uint64_t __dr0, __dr1, __dr2, __dr3, __dr4, __dr5, __dr6, __dr7;
} x86_debug_state64_t;

#endif
