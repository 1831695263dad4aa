#include "target/linux/cpu.h"

#ifdef __arm__

#include <elf.h>

/* Requests that only this CPU has. */
enum {
    REQUEST_GET_THREAD_AREA = 22,
    REQUEST_GET_DEBUG = 29,
    REQUEST_SET_DEBUG = 30,
};

#define CPSR_IT_STATE 0x0600fc00U
#define VFP_SIZE (32 * 8 + 4)
#define CONTROL_ENABLED 1U

const uint8_t cpu_call_code[8] = {0x00, 0x00, 0x00, 0xef, 0xf0, 0x01, 0xf0, 0xe7};

/* The kernel's set has one more word, r0 as it was on entry to a call, which is left out and so left alone. */
bool cpu_get_general(int tid, union general_regs *regs)
{
    *regs = (union general_regs){0};
    return trace_regset(PTRACE_GETREGSET, tid, NT_PRSTATUS, &regs->armv7, sizeof regs->armv7);
}

bool cpu_set_general(int tid, const union general_regs *regs)
{
    struct armv7_general copy = regs->armv7;
    return trace_regset(PTRACE_SETREGSET, tid, NT_PRSTATUS, &copy, sizeof copy);
}

_Static_assert(offsetof(struct armv7_vector, tpidruro) == VFP_SIZE, "the kernel's layout comes first");

bool cpu_get_vector(int tid, union vector_regs *regs)
{
    return trace_regset(PTRACE_GETREGSET, tid, NT_ARM_VFP, &regs->armv7, VFP_SIZE) &&
           trace(REQUEST_GET_THREAD_AREA, tid, 0, (uintptr_t)&regs->armv7.tpidruro) == 0;
}

bool cpu_set_vector(int tid, const union vector_regs *regs)
{
    struct armv7_vector copy = regs->armv7;
    return trace_regset(PTRACE_SETREGSET, tid, NT_ARM_VFP, &copy, VFP_SIZE);
}

/* Slot n has its address in register 2n + 1 and its control in the next; those of watchpoints are negated. */
static bool set_register(int tid, bool breakpoint, size_t index, bool is_control, uint32_t value)
{
    long number = 2 * (long)index + 1 + is_control;
    return trace(REQUEST_SET_DEBUG, tid, breakpoint ? number : -number, (uintptr_t)&value) == 0;
}

/* The kernel takes the exact address, and the byte mask that an aligned one would have. */
static uint32_t control_of(enum watch_kind kind, uint64_t length)
{
    return debug_arm_control(arch_of(CPU_ARMV7), &(struct debug_slot){.length = length, .kind = kind});
}

/* It also checks each write against the slot's other register, even when disabled: the shortest length fits all. */
static bool clear_slot(int tid, bool breakpoint, size_t index)
{
    uint32_t control = breakpoint ? control_of(WATCH_EXECUTE, 2) : control_of(WATCH_WRITE, 1);
    return set_register(tid, breakpoint, index, true, control & ~CONTROL_ENABLED);
}

bool cpu_set_debug(int tid, const struct debug_slots *before, const struct debug_slots *slots)
{
    size_t cleared[2] = {0}, used[2] = {0};
    for (size_t i = 0; i < before->count; i++) {
        bool breakpoint = before->slots[i].kind == WATCH_EXECUTE;
        if (!clear_slot(tid, breakpoint, cleared[breakpoint]++))
            return false;
    }
    for (size_t i = 0; i < slots->count; i++) {
        const struct debug_slot *slot = &slots->slots[i];
        bool breakpoint = slot->kind == WATCH_EXECUTE;
        size_t index = used[breakpoint]++;
        if ((index >= cleared[breakpoint] && !clear_slot(tid, breakpoint, index)) ||
            !set_register(tid, breakpoint, index, false, (uint32_t)slot->address) ||
            !set_register(tid, breakpoint, index, true, control_of(slot->kind, slot->length)))
            return false;
    }
    return true;
}

void cpu_describe(int tid, struct process_info *info)
{
    /* From the top byte down: the debug architecture, the longest watch, and the two numbers of slots. */
    uint32_t resources = 0;
    if (trace(REQUEST_GET_DEBUG, tid, 0, (uintptr_t)&resources) == 0 && resources >> 24 != 0) {
        info->debug.breakpoints = (uint8_t)resources;
        info->debug.watchpoints = (uint8_t)(resources >> 8);
    }
    info->features = FEATURE_TPIDR;
    info->address_mask = UINT32_MAX;
}

uint8_t cpu_address_bits(void)
{
    return 0;
}

/* For a hardware slot, si_errno is the number of its address register. */
void cpu_explain_trap(struct tracee *tracee, struct target_event *event)
{
    const siginfo_t *info = &tracee->siginfo;
    if (info->si_code == TRAP_BRKPT) {
        event->kind = EVENT_TRAP;
    } else if (info->si_code == TRAP_HWBKPT) {
        event->kind = info->si_errno < 0 ? EVENT_WATCH : EVENT_HW_BREAK;
        event->address = (uintptr_t)info->si_addr;
    }
}

struct system_call cpu_system_call(const union general_regs *regs)
{
    const uint32_t *r = regs->armv7.r;
    return (struct system_call){(long)r[7], {r[0], r[1], r[2], r[3], r[4], r[5]}, .result = (long)r[0]};
}

/* The word after cpsr holds the first argument, or -1 if the thread entered the kernel for an interrupt. */
bool cpu_recover_call(const struct tracee *tracee, struct system_call *call)
{
    const struct armv7_general *regs = &tracee->regs.armv7;
    uint32_t before_pc, first;
    if (trace(PTRACE_PEEKTEXT, tracee->tid, regs->r[15] - 4, (uintptr_t)&before_pc) != 0 ||
        trace(PTRACE_PEEKUSER, tracee->tid, sizeof *regs, (uintptr_t)&first) != 0)
        return false;
    call->args[0] = first;
    bool follows_call = regs->cpsr & ARMV7_CPSR_THUMB ? before_pc >> 16 == 0xdf00 : before_pc == 0xef000000;
    return follows_call && first != UINT32_MAX;
}

void cpu_prepare_call(union general_regs *regs, uint64_t pc, const struct system_call *call)
{
    for (size_t i = 0; i < COUNT(call->args); i++)
        regs->armv7.r[i] = (uint32_t)call->args[i];
    regs->armv7.r[7] = call->number;
    regs->armv7.r[15] = (uint32_t)pc;
    regs->armv7.cpsr &= ~(ARMV7_CPSR_THUMB | CPSR_IT_STATE);
}

void cpu_repeat_call(union general_regs *regs, const struct system_call *call)
{
    uint32_t thumb = regs->armv7.cpsr & ARMV7_CPSR_THUMB;
    cpu_prepare_call(regs, regs->armv7.r[15] - (thumb ? 2 : 4), call);
    regs->armv7.cpsr |= thumb;
}

void cpu_restart_call(union general_regs *regs, const struct system_call *call)
{
    regs->armv7.r[0] = (uint32_t)call->args[0];
    regs->armv7.r[15] -= regs->armv7.cpsr & ARMV7_CPSR_THUMB ? 2 : 4;
}

void cpu_set_call_result(union general_regs *regs, long result)
{
    regs->armv7.r[0] = result;
}

#endif
