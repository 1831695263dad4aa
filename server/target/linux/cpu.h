/* The part of the backend that depends on the host's CPU. One of the cpu_*.c files provides it. */
#pragma once

#include "target/linux/tracee.h"

#if defined(__x86_64__)
#define HOST_CPU CPU_X86_64
#define NARROW_CPU CPU_I386 /* that of a 32-bit program */
#elif defined(__aarch64__)
#define HOST_CPU CPU_ARM64
#define NARROW_CPU HOST_CPU
#elif defined(__arm__)
#define HOST_CPU CPU_ARMV7
#define NARROW_CPU HOST_CPU
#else
#error "the Linux backend runs on x86-64, arm64 and armv7"
#endif

/* These fail with errno set. */
bool cpu_get_general(int tid, union general_regs *regs);
bool cpu_set_general(int tid, const union general_regs *regs);
bool cpu_get_vector(int tid, union vector_regs *regs);
bool cpu_set_vector(int tid, const union vector_regs *regs);
bool cpu_set_debug(int tid, const struct debug_slots *before, const struct debug_slots *slots);

/* Fills in the features, the address mask, and what the hardware can do. `tid` is stopped. */
void cpu_describe(int tid, struct process_info *info);

/* As host_info's address_bits. */
uint8_t cpu_address_bits(void);

/* Says what raised the SIGTRAP that a thread is stopped at, or leaves *event alone if the program or a peer did. */
void cpu_explain_trap(struct tracee *tracee, struct target_event *event);

/* The call that the registers describe. On ARM the first argument and the result share a register, so one of them is
 * wrong, and nothing shows whether there is a call at all. */
struct system_call cpu_system_call(const union general_regs *regs);

/* Whether a thread whose registers have been read is just back from a call. If so, completes cpu_system_call's view. */
bool cpu_recover_call(const struct tracee *tracee, struct system_call *call);

/* Sets the registers for an instruction at `pc` to make the call. */
void cpu_prepare_call(union general_regs *regs, uint64_t pc, const struct system_call *call);

/* The same for the system call instruction that the thread has just passed. */
void cpu_repeat_call(union general_regs *regs, const struct system_call *call);

/* For a thread that is on its way back from `call`. */
void cpu_restart_call(union general_regs *regs, const struct system_call *call);
void cpu_set_call_result(union general_regs *regs, long result);

/* A system call instruction, then a trap. */
extern const uint8_t cpu_call_code[8];

/* PTRACE_GETREGSET or PTRACE_SETREGSET. Returns the number of bytes moved, or 0 with errno set. */
size_t trace_regset(int request, int tid, unsigned type, void *bytes, size_t size);
