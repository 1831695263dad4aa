#include "target/linux/cpu.h"

#ifdef __aarch64__

#include <elf.h>
#include <sys/auxv.h>
#include <sys/user.h>

#include "target/linux/proc.h"

#define SUPERVISOR_CALL 0xd4000001U
#define BANK_SLOTS_MAX 16

const uint8_t cpu_call_code[8] = {0x01, 0x00, 0x00, 0xd4, 0x00, 0x00, 0x20, 0xd4};

/* The kernel's user_hwdebug_state. */
struct debug_bank {
    uint32_t info, padding;
    struct {
        uint64_t value;
        uint32_t control, padding;
    } slots[BANK_SLOTS_MAX];
};

struct signature_masks {
    uint64_t data, code;
};

bool cpu_get_general(int tid, union general_regs *regs)
{
    struct user_regs_struct native;
    if (!trace_regset(PTRACE_GETREGSET, tid, NT_PRSTATUS, &native, sizeof native))
        return false;
    *regs = (union general_regs){.arm64 = {.sp = native.sp, .pc = native.pc, .cpsr = (uint32_t)native.pstate}};
    memcpy(regs->arm64.x, native.regs, sizeof native.regs);
    return true;
}

bool cpu_set_general(int tid, const union general_regs *regs)
{
    struct user_regs_struct native = {.sp = regs->arm64.sp, .pc = regs->arm64.pc, .pstate = regs->arm64.cpsr};
    memcpy(native.regs, regs->arm64.x, sizeof native.regs);
    return trace_regset(PTRACE_SETREGSET, tid, NT_PRSTATUS, &native, sizeof native);
}

static bool get_masks(int tid, struct signature_masks *masks)
{
    *masks = (struct signature_masks){0};
    return trace_regset(PTRACE_GETREGSET, tid, NT_ARM_PAC_MASK, masks, sizeof *masks);
}

bool cpu_get_vector(int tid, union vector_regs *regs)
{
    struct arm64_vector *vector = &regs->arm64;
    struct user_fpsimd_struct native;
    if (!trace_regset(PTRACE_GETREGSET, tid, NT_PRFPREG, &native, sizeof native))
        return false;
    memcpy(vector->v, native.vregs, sizeof vector->v);
    vector->fpsr = native.fpsr;
    vector->fpcr = native.fpcr;

    struct signature_masks masks;
    get_masks(tid, &masks);
    vector->pauth_dmask = masks.data;
    vector->pauth_cmask = masks.code;
    return trace_regset(PTRACE_GETREGSET, tid, NT_ARM_TLS, &vector->tpidr, sizeof vector->tpidr);
}

/* Writing the v registers clears the rest of the SVE ones, so it is done only if they change. */
bool cpu_set_vector(int tid, const union vector_regs *regs)
{
    struct arm64_vector vector = regs->arm64;
    struct user_fpsimd_struct native;
    if (!trace_regset(PTRACE_GETREGSET, tid, NT_PRFPREG, &native, sizeof native))
        return false;
    if (memcmp(native.vregs, vector.v, sizeof vector.v) != 0 || native.fpsr != vector.fpsr ||
        native.fpcr != vector.fpcr) {
        memcpy(native.vregs, vector.v, sizeof vector.v);
        native.fpsr = vector.fpsr;
        native.fpcr = vector.fpcr;
        if (!trace_regset(PTRACE_SETREGSET, tid, NT_PRFPREG, &native, sizeof native))
            return false;
    }
    return trace_regset(PTRACE_SETREGSET, tid, NT_ARM_TLS, &vector.tpidr, sizeof vector.tpidr);
}

static size_t fill_bank(const struct debug_slots *slots, bool breakpoints, struct debug_bank *bank)
{
    const struct arch *arch = arch_of(CPU_ARM64);
    size_t count = 0;
    *bank = (struct debug_bank){0};
    for (size_t i = 0; i < slots->count && count < BANK_SLOTS_MAX; i++) {
        if ((slots->slots[i].kind == WATCH_EXECUTE) == breakpoints) {
            bank->slots[count].value = debug_arm_value(arch, &slots->slots[i]);
            bank->slots[count++].control = debug_arm_control(arch, &slots->slots[i]);
        }
    }
    return count;
}

/* The kernel reserves each slot that is written, even a disabled one, so no more are written than have been used. */
static bool set_bank(int tid, bool breakpoints, const struct debug_slots *before, const struct debug_slots *slots)
{
    struct debug_bank bank;
    size_t count_before = fill_bank(before, breakpoints, &bank);
    size_t count = max_u64(count_before, fill_bank(slots, breakpoints, &bank));
    size_t size = offsetof(struct debug_bank, slots) + count * sizeof bank.slots[0];
    return count == 0 ||
           trace_regset(PTRACE_SETREGSET, tid, breakpoints ? NT_ARM_HW_BREAK : NT_ARM_HW_WATCH, &bank, size);
}

bool cpu_set_debug(int tid, const struct debug_slots *before, const struct debug_slots *slots)
{
    return set_bank(tid, true, before, slots) && set_bank(tid, false, before, slots);
}

static uint8_t bank_size(int tid, unsigned type)
{
    struct debug_bank bank;
    return trace_regset(PTRACE_GETREGSET, tid, type, &bank, sizeof bank) ? (uint8_t)bank.info : 0;
}

void cpu_describe(int tid, struct process_info *info)
{
    struct signature_masks masks;
    info->features = get_masks(tid, &masks) ? FEATURE_TPIDR | FEATURE_PAUTH : FEATURE_TPIDR;
    info->address_mask = (UINT64_MAX >> 8) & ~masks.code;
    info->has_hardware_step = true;
    info->debug.breakpoints = bank_size(tid, NT_ARM_HW_BREAK);
    info->debug.watchpoints = bank_size(tid, NT_ARM_HW_WATCH);
}

/* Our own stack lies at the top of the address space that every process has. */
uint8_t cpu_address_bits(void)
{
    if (!(getauxval(AT_HWCAP) & HWCAP_PACA))
        return 0;
    return (uint8_t)(64 - __builtin_clzll(getauxval(AT_EXECFN) & (UINT64_MAX >> 8)));
}

/* A step over a system call ends when the call returns, which it also does when our halt breaks into it. The kernel
 * has then moved pc back to start it again. */
static bool call_was_broken(struct tracee *tracee)
{
    const union general_regs *regs = tracee_regs(tracee);
    uint32_t word = 0;
    if (regs && tracee->process)
        target_read(tracee->process->pid, regs->arm64.pc, &word, sizeof word);
    return word == SUPERVISOR_CALL || (regs && blocking_was_broken((long)regs->arm64.x[0]));
}

/* The address is pc for a breakpoint, and that of the access for a watchpoint. */
static void explain_slot(struct tracee *tracee, struct target_event *event)
{
    const union general_regs *regs = tracee_regs(tracee);
    event->address = (uintptr_t)tracee->siginfo.si_addr;
    event->kind = regs && regs->arm64.pc == event->address ? EVENT_HW_BREAK : EVENT_WATCH;
}

void cpu_explain_trap(struct tracee *tracee, struct target_event *event)
{
    const siginfo_t *info = &tracee->siginfo;
    if (info->si_code == TRAP_BRKPT)
        event->kind = EVENT_TRAP;
    else if (info->si_code == TRAP_HWBKPT)
        explain_slot(tracee, event);
    else if (tracee->how.step && (info->si_code == TRAP_TRACE || info->si_code == SIGTRAP))
        event->kind = EVENT_STEPPED;
    else if (tracee->how.step && info->si_code == SI_USER && info->si_pid == 0)
        event->kind = tracee->halt_wanted && call_was_broken(tracee) ? EVENT_HALTED : EVENT_STEPPED;
}

struct system_call cpu_system_call(const union general_regs *regs)
{
    const uint64_t *x = regs->arm64.x;
    return (struct system_call){(int)x[8], {x[0], x[1], x[2], x[3], x[4], x[5]}, .result = (long)x[0]};
}

static bool set_call_number(int tid, int number)
{
    return trace_regset(PTRACE_SETREGSET, tid, NT_ARM_SYSTEM_CALL, &number, sizeof number);
}

/* The kernel still has the first argument, but shows it only in /proc, and only while it thinks that a call is on. */
bool cpu_recover_call(const struct tracee *tracee, struct system_call *call)
{
    unsigned long code;
    if (trace(PTRACE_PEEKTEXT, tracee->tid, tracee->regs.arm64.pc - 4, (uintptr_t)&code) != 0 ||
        (uint32_t)code != SUPERVISOR_CALL || call->number < 0 || !set_call_number(tracee->tid, (int)call->number))
        return false;
    struct buf text = {0};
    proc_read(tracee->tid, "syscall", &text);
    set_call_number(tracee->tid, -1);
    const char *argument = strstr(buf_text(&text), " 0x");
    if (argument)
        call->args[0] = strtoull(argument, NULL, 16);
    buf_free(&text);
    return argument != NULL;
}

void cpu_prepare_call(union general_regs *regs, uint64_t pc, const struct system_call *call)
{
    const uint32_t branch_type = 0xc00;
    memcpy(regs->arm64.x, call->args, sizeof call->args);
    regs->arm64.x[8] = call->number;
    regs->arm64.pc = pc;
    regs->arm64.cpsr &= ~branch_type;
}

void cpu_repeat_call(union general_regs *regs, const struct system_call *call)
{
    cpu_prepare_call(regs, regs->arm64.pc - 4, call);
}

void cpu_restart_call(union general_regs *regs, const struct system_call *call)
{
    regs->arm64.x[0] = call->args[0];
    regs->arm64.pc -= 4;
}

void cpu_set_call_result(union general_regs *regs, long result)
{
    regs->arm64.x[0] = result;
}

#endif
