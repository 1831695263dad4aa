/* arm64, after osfmk/arm64/sleh.c and status.c, and bsd/dev/arm/. */
#include "proc.h"

#include <unicorn/unicorn.h>

enum {
    FP = 29,
    LR = 30,
    SP = 31,
    CARRY = 1 << 29,
    PREFETCH_ABORT = 3,
    DATA_ABORT = 4,
    BKPT = 7
};
#define NZCV 0xf0000000u
#define GDB_TRAP 0xe7ffdefeu

/* Exception classes of ESR_EL1. */
enum {
    EC_IABORT = 0x20,
    EC_PC_ALIGN = 0x22,
    EC_DABORT = 0x24,
    EC_BREAK = 0x30,
    EC_STEP = 0x32,
    EC_WATCH = 0x34,
    EC_BRK = 0x3c
};

static void set_system_register(uc_engine *uc, unsigned op1, unsigned crn, unsigned crm, unsigned op2, uint64_t value)
{
    uc_arm64_cp_reg reg = {.op0 = 3, .op1 = op1, .crn = crn, .crm = crm, .op2 = op2, .val = value};
    uc_reg_write(uc, UC_ARM64_REG_CP_REG, &reg);
}

/* As on Apple's CPUs, key IB is live in every process: system libraries sign their return addresses. */
static uc_engine *open_engine(void)
{
    static const uint32_t boot_code[] = {
        0xd518401f, /* msr spsr_el1, xzr */
        0x10000060, /* adr x0, user */
        0xd5184020, /* msr elr_el1, x0 */
        0xd69f03e0, /* eret */
        0xd503201f, /* user: nop */
        0xd503201f,
    };
    uc_engine *uc;
    if (uc_open(UC_ARCH_ARM64, UC_MODE_ARM, &uc) || uc_ctl_set_cpu_model(uc, UC_CPU_ARM64_MAX))
        return NULL;
    set_system_register(uc, 6, 1, 1, 0, 1 | 1 << 10 | 3 << 16);                 /* SCR_EL3: NS, RW, APK, API */
    set_system_register(uc, 4, 1, 1, 0, UINT64_C(1) << 31 | UINT64_C(3) << 40); /* HCR_EL2: RW, APK, API */
    set_system_register(uc, 0, 1, 0, 0,
                        1 << 30 | 1 << 26 | 5 << 16 | 3 << 14); /* SCTLR_EL1: EnIB, UCI, nTWE, nTWI, UCT, DZE */
    set_system_register(uc, 0, 1, 0, 2, 3 << 20);               /* CPACR_EL1: FPEN */
    set_system_register(uc, 0, 2, 0, 2, 17 | 17 << 16);         /* TCR_EL1: 47-bit addresses */
    set_system_register(uc, 0, 2, 1, 2, 0x243f6a8885a308d3u);   /* APIBKeyLo_EL1 */
    set_system_register(uc, 0, 14, 1, 0, 3);                    /* CNTKCTL_EL1: the counters */
    engine_boot(uc, boot_code, sizeof boot_code, 4, NULL, 0);
    return uc;
}

static int general_id(int index)
{
    return index < FP    ? UC_ARM64_REG_X0 + index
           : index == FP ? UC_ARM64_REG_X29
           : index == LR ? UC_ARM64_REG_X30
                         : UC_ARM64_REG_SP;
}

static void load(uc_engine *uc, const struct registers *registers)
{
    for (int i = 0; i < 32; i++) {
        uc_reg_write(uc, general_id(i), &registers->r[i]);
        uc_reg_write(uc, UC_ARM64_REG_Q0 + i, registers->vector[i]);
    }
    uc_reg_write(uc, UC_ARM64_REG_NZCV, &registers->flags);
    uc_reg_write(uc, UC_ARM64_REG_TPIDRRO_EL0, &registers->tls);
    uc_reg_write(uc, UC_ARM64_REG_FPCR, &registers->fp_control);
    uc_reg_write(uc, UC_ARM64_REG_FPSR, &registers->fp_status);
}

static void store(uc_engine *uc, struct registers *registers)
{
    for (int i = 0; i < 32; i++) {
        uc_reg_read(uc, general_id(i), &registers->r[i]);
        uc_reg_read(uc, UC_ARM64_REG_Q0 + i, registers->vector[i]);
    }
    uc_reg_read(uc, UC_ARM64_REG_PC, &registers->pc);
    uc_reg_read(uc, UC_ARM64_REG_NZCV, &registers->flags);
    uc_reg_read(uc, UC_ARM64_REG_FPCR, &registers->fp_control);
    uc_reg_read(uc, UC_ARM64_REG_FPSR, &registers->fp_status);
    registers->flags &= NZCV;
}

static void set_triggers(const struct thread *thread, struct triggers *triggers)
{
    arm_triggers(&thread->debug, triggers);
}

static void set_syndrome(struct thread *thread, unsigned class, uint32_t detail)
{
    thread->fault_syndrome = class << 26 | 1 << 25 | detail;
}

static struct exception abort_at(struct thread *thread, uint64_t address, vm_prot_t access)
{
    struct exception exception = bad_access(thread, address);
    uint32_t status = exception.code == KERN_INVALID_ADDRESS ? 0x07 : 0x0f;
    set_syndrome(thread, access == VM_PROT_EXECUTE ? EC_IABORT : EC_DABORT, status | (access == VM_PROT_WRITE) << 6);
    thread->fault_address = address;
    return exception;
}

/* TCR_EL1.TBI0, which Unicorn's memory map does not heed. The base register lacks its tag for one instruction, and gets
 * it back unless it was loaded. FAR keeps it. */
void arm64_ignore_tag(struct thread *thread, const struct triggers *triggers, struct stop *stop)
{
    struct task *task = thread->task;
    uint32_t opcode = 0;
    copyin(&task->map, thread->registers.pc, &opcode, sizeof opcode);
    uint64_t *base = &thread->registers.r[opcode >> 5 & 31], tag = *base >> 56 << 56, untagged = *base ^ tag;
    if (!tag || stop->address >> 56 << 56 != tag)
        return;
    *base = untagged;
    *stop = engine_run(&task->engine, task->machine, &task->map, &thread->registers, triggers, 1);
    stop->address |= tag;
    if (*base - untagged + 1024 < 2048)
        *base |= tag;
}

/* sleh_synchronous */
static void trap(struct thread *thread, const struct stop *stop, struct exception *exception)
{
    uint64_t pc = thread->registers.pc;
    uint32_t opcode = 0;
    copyin(&thread->task->map, pc, &opcode, sizeof opcode);

    if (stop->kind == STOP_STEP) { /* handle_sw_step_debug */
        thread->debug.mdscr = 0;
        set_syndrome(thread, EC_STEP, 0x22);
        *exception = (struct exception){EXC_BREAKPOINT, EXC_ARM_BREAKPOINT, 0};
    } else if (stop->kind == STOP_BREAK ||
               (stop->kind == STOP_INTERRUPT && stop->interrupt == BKPT)) { /* handle_breakpoint */
        set_syndrome(thread, stop->kind == STOP_BREAK ? EC_BREAK : EC_BRK,
                     stop->kind == STOP_BREAK ? 0x22 : opcode >> 5 & 0xffff);
        *exception = (struct exception){EXC_BREAKPOINT, EXC_ARM_BREAKPOINT, (int64_t)pc};
    } else if (stop->kind == STOP_WATCH) { /* handle_watchpoint */
        set_syndrome(thread, EC_WATCH, 0x22 | (stop->access == VM_PROT_WRITE) << 6);
        thread->fault_address = stop->address;
        *exception = (struct exception){EXC_BREAKPOINT, EXC_ARM_DA_DEBUG, (int64_t)stop->address};
    } else if (pc % 4) { /* handle_pc_align */
        set_syndrome(thread, EC_PC_ALIGN, 0);
        thread->fault_address = pc;
        *exception = (struct exception){EXC_BAD_ACCESS, EXC_ARM_DA_ALIGN, (int64_t)pc};
    } else if (stop->kind == STOP_FAULT) { /* handle_user_abort */
        *exception = abort_at(thread, stop->address, stop->access);
    } else if (stop->kind == STOP_INTERRUPT && stop->interrupt == PREFETCH_ABORT) {
        *exception = abort_at(thread, pc, VM_PROT_EXECUTE);
    } else if (stop->kind == STOP_INTERRUPT &&
               stop->interrupt == DATA_ABORT) { /* an exclusive access, by its base register */
        thread->fault_address = thread->registers.r[opcode >> 5 & 31];
        set_syndrome(thread, EC_DABORT, 0x21);
        *exception = (struct exception){EXC_BAD_ACCESS, EXC_ARM_DA_ALIGN, (int64_t)thread->fault_address};
    } else { /* handle_uncategorized */
        set_syndrome(thread, 0, 0);
        *exception = (struct exception){opcode == GDB_TRAP ? EXC_BREAKPOINT : EXC_BAD_INSTRUCTION, 1, opcode};
    }
}

static unsigned state_count(thread_state_flavor_t flavor)
{
    switch (flavor) {
    case ARM_THREAD_STATE64:
        return ARM_THREAD_STATE64_COUNT;
    case ARM_EXCEPTION_STATE64:
        return ARM_EXCEPTION_STATE64_COUNT;
    case ARM_NEON_STATE64:
        return ARM_NEON_STATE64_COUNT;
    case ARM_DEBUG_STATE64:
        return ARM_DEBUG_STATE64_COUNT;
    default:
        return 0;
    }
}

static void get_state(const struct thread *thread, thread_state_flavor_t flavor, void *state)
{
    const struct registers *registers = &thread->registers;
    if (flavor == ARM_THREAD_STATE64) {
        arm_thread_state64_t *general = memcpy(state, registers->r, sizeof registers->r);
        general->__pc = registers->pc;
        general->__cpsr = (uint32_t)registers->flags;
    } else if (flavor == ARM_EXCEPTION_STATE64) {
        *(arm_exception_state64_t *)state = (arm_exception_state64_t){thread->fault_address, thread->fault_syndrome, 0};
    } else if (flavor == ARM_NEON_STATE64) {
        arm_neon_state64_t *neon = memcpy(state, registers->vector, sizeof registers->vector);
        neon->__fpsr = registers->fp_status;
        neon->__fpcr = registers->fp_control;
    } else {
        memcpy(state, &thread->debug, sizeof(arm_debug_state64_t));
    }
}

static kern_return_t set_state(struct thread *thread, thread_state_flavor_t flavor, const void *state)
{
    struct registers *registers = &thread->registers;
    if (flavor == ARM_THREAD_STATE64) { /* thread_state64_to_saved_state */
        const arm_thread_state64_t *general = state;
        memcpy(registers->r, state, sizeof registers->r);
        registers->pc = general->__pc;
        registers->flags = general->__cpsr & NZCV;
    } else if (flavor == ARM_NEON_STATE64) {
        const arm_neon_state64_t *neon = state;
        memcpy(registers->vector, state, sizeof registers->vector);
        registers->fp_status = neon->__fpsr;
        registers->fp_control = neon->__fpcr;
    } else if (flavor == ARM_DEBUG_STATE64) {
        struct debug_state wanted = {0};
        memcpy(&wanted, state, sizeof(arm_debug_state64_t));
        return arm_set_debug_state(&thread->debug, &wanted, 8);
    }
    return KERN_SUCCESS;
}

/* handle_svc and unix_syscall: the number is in x16, or in x0 if that is 0. */
static int syscall_arguments(const struct registers *registers, uint64_t arguments[6])
{
    bool indirect = (int)registers->r[16] == 0;
    memcpy(arguments, &registers->r[indirect], 6 * sizeof *arguments);
    return (int)registers->r[indirect ? 0 : 16];
}

static void syscall_return(struct registers *registers, bool failed, uint64_t first, uint64_t second)
{
    registers->r[0] = first;
    registers->r[1] = second;
    registers->flags = failed ? registers->flags | CARRY : registers->flags & ~(uint64_t)CARRY;
}

static void syscall_restart(struct registers *registers)
{
    registers->pc -= 4;
}

static void enter(struct registers *registers, uint64_t function, uint64_t argument)
{
    registers->pc = function;
    registers->r[0] = argument;
}

/* struct user_sigframe64, below the red zone. */
static void place_signal_frame(uint64_t top, struct signal_frame *frame)
{
    frame->stack = frame->info = ROUND_DOWN(top - 128 - (104 + 56 + 816), 16);
    frame->context = frame->info + 104;
    frame->machine_context = frame->context + 56;
}

/* sendsig_set_thread_state64 leaves fp and lr as they were. */
static bool enter_trampoline(struct thread *thread, const struct signal_frame *frame)
{
    uint64_t arguments[] = {frame->handler, frame->style, frame->signal, frame->info, frame->context, 0};
    memcpy(thread->registers.r, arguments, sizeof arguments);
    thread->registers.r[SP] = frame->stack;
    thread->registers.pc = frame->trampoline;
    thread->registers.flags = 0;
    return true;
}

const struct machine machine_arm64 = {
    .name = "arm64",
    .type = CPU_TYPE_ARM64,
    .subtype = CPU_SUBTYPE_ARM64_ALL,
    .word = 8,
    .page = 0x4000,
    .sp = SP,
    .stack_top = 0x16fe00000,
    .stack_size = 0x7fc000,
    .shared_cache = 0x180000000,
    .limit = 0xfc0000000,
    .no_flavor = 5,
    .general_flavor = ARM_THREAD_STATE64,
    .debug_flavor = ARM_DEBUG_STATE64,
    .context_flavors = {ARM_EXCEPTION_STATE64, ARM_THREAD_STATE64, ARM_NEON_STATE64},
    .open = open_engine,
    .load = load,
    .store = store,
    .set_triggers = set_triggers,
    .trap = trap,
    .state_count = state_count,
    .get_state = get_state,
    .set_state = set_state,
    .syscall_arguments = syscall_arguments,
    .syscall_return = syscall_return,
    .syscall_restart = syscall_restart,
    .enter = enter,
    .place_signal_frame = place_signal_frame,
    .enter_trampoline = enter_trampoline,
};
