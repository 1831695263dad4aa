/* The thread states of all three CPUs. Apple's headers give only those of the CPU being compiled for. */
#pragma once

#include "target/mach/backend.h"

enum {
    FLAVOR_ARM32_GENERAL = 1,
    FLAVOR_ARM32_VECTOR = 2,
    FLAVOR_ARM32_DEBUG = 4,
    FLAVOR_ARM32_DEBUG_ON_ARM64 = 14,
    FLAVOR_ARM64_GENERAL = 6,
    FLAVOR_ARM64_EXCEPTION = 7,
    FLAVOR_ARM64_DEBUG = 15,
    FLAVOR_ARM64_VECTOR = 17,
    FLAVOR_X86_GENERAL = 4,
    FLAVOR_X86_FLOAT = 5,
    FLAVOR_X86_EXCEPTION = 6,
    FLAVOR_X86_DEBUG = 11,
    FLAVOR_X86_AVX = 17,
};

enum {
    STATE_IS_UNSIGNED = 1,
    STATE_PROGRAM_SIGNED_LR = 2,
    STATE_KERNEL_SIGNED_PC = 4,
    STATE_KERNEL_SIGNED_LR = 8,
};

struct arm64_general_state {
    uint64_t x[29];
    uint64_t fp, lr, sp, pc;
    uint32_t cpsr, flags;
};

struct arm64_vector_state {
    uint8_t v[32][16];
    uint32_t fpsr, fpcr;
    uint32_t padding[2];
};

struct arm64_debug_state {
    uint64_t bvr[16], bcr[16], wvr[16], wcr[16];
    uint64_t mdscr;
};

struct arm32_vector_state {
    uint32_t words[64];
    uint32_t fpscr;
};

struct arm32_debug_state {
    uint32_t bvr[16], bcr[16], wvr[16], wcr[16];
    uint32_t mdscr[2]; /* on a 64-bit kernel only */
};

struct x86_general_state {
    uint64_t rax, rbx, rcx, rdx, rdi, rsi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15;
    uint64_t rip, rflags, cs, fs, gs;
};

struct x86_vector_state {
    uint32_t reserved[2];
    uint8_t fxsave[512];
    uint32_t float_state_end;
    uint8_t xsave_header[64]; /* from here on, with AVX only */
    uint8_t ymmh[16][16];
};

struct x86_last_exception {
    uint16_t trap_number, cpu;
    uint32_t error;
    uint64_t address;
};

struct x86_debug_registers {
    uint64_t dr[8];
};

_Static_assert(sizeof(struct arm64_general_state) == 68 * sizeof(natural_t), "ARM_THREAD_STATE64_COUNT");
_Static_assert(sizeof(struct arm64_vector_state) == 132 * sizeof(natural_t), "ARM_NEON_STATE64_COUNT");
_Static_assert(sizeof(struct arm64_debug_state) == 130 * sizeof(natural_t), "ARM_DEBUG_STATE64_COUNT");
_Static_assert(sizeof(struct exception_state) == 4 * sizeof(natural_t), "ARM_EXCEPTION_STATE64_COUNT");
_Static_assert(sizeof(struct armv7_general) == 17 * sizeof(natural_t), "ARM_THREAD_STATE_COUNT");
_Static_assert(sizeof(struct arm32_vector_state) == 65 * sizeof(natural_t), "ARM_VFP_STATE_COUNT");
_Static_assert(sizeof(struct arm32_debug_state) == 66 * sizeof(natural_t), "ARM_DEBUG_STATE32_COUNT");
_Static_assert(sizeof(struct x86_general_state) == 42 * sizeof(natural_t), "x86_THREAD_STATE64_COUNT");
_Static_assert(offsetof(struct x86_vector_state, xsave_header) == 131 * sizeof(natural_t), "x86_FLOAT_STATE64_COUNT");
_Static_assert(sizeof(struct x86_vector_state) == 211 * sizeof(natural_t), "x86_AVX_STATE64_COUNT");
_Static_assert(sizeof(struct x86_debug_registers) == 16 * sizeof(natural_t), "x86_DEBUG_STATE64_COUNT");

static inline mach_msg_type_number_t state_count(size_t size)
{
    return (mach_msg_type_number_t)(size / sizeof(natural_t));
}

static inline kern_return_t state_get(thread_t port, int flavor, void *state, size_t size)
{
    mach_msg_type_number_t count = state_count(size);
    return thread_get_state(port, flavor, state, &count);
}

static inline kern_return_t state_set(thread_t port, int flavor, void *state, size_t size)
{
    return thread_set_state(port, flavor, state, state_count(size));
}

/* True for KERN_SUCCESS. `action` completes "cannot ...". A thread that has died gives ERROR_NOT_FOUND. */
bool state_check(kern_return_t result, const char *action, const struct mach_thread *thread, struct error *err);

/* arm64e: writes `wanted`, whose pointers bear no signature but the program's own in lr. */
kern_return_t state_set_signed(const struct mach_process *process, thread_t port,
                               const struct arm64_general_state *wanted);

/* Takes the kernel's signatures off a state that was just read. */
void state_strip(const struct mach_process *process, struct arm64_general_state *state);
