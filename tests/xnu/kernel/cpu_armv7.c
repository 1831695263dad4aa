/* armv7 under a 32-bit kernel, after osfmk/arm/trap.c and status.c of xnu-7195. */
#include "proc.h"

#include <unicorn/unicorn.h>

enum {
    R12 = 12,
    SP,
    LR,
    USER_MODE = 0x10,
    PRIVILEGED_BITS = 0x1df,
    CARRY = 1 << 29,
    DATA_ABORT = 4,
    BKPT = 7
};
enum {
    FSR_ALIGNMENT = 1,
    FSR_DEBUG = 2,
    FSR_TRANSLATION = 7,
    FSR_PERMISSION = 15,
    FSR_WRITE = 1 << 11
};

static uc_engine *open_engine(void)
{
    uc_arm_cp_reg access = {.cp = 15, .crn = 1, .opc2 = 2, .val = 0xf << 20}; /* CPACR: the VFP */
    uint32_t enable = 1 << 30, mode = USER_MODE;
    uc_engine *uc;
    if (uc_open(UC_ARCH_ARM, UC_MODE_ARM, &uc) || uc_ctl_set_cpu_model(uc, UC_CPU_ARM_CORTEX_A15))
        return NULL;
    uc_reg_write(uc, UC_ARM_REG_CP_REG, &access);
    uc_reg_write(uc, UC_ARM_REG_FPEXC, &enable);
    uc_reg_write(uc, UC_ARM_REG_CPSR, &mode);
    return uc;
}

static int general_id(int index)
{
    return index < SP ? UC_ARM_REG_R0 + index : index == SP ? UC_ARM_REG_SP : UC_ARM_REG_LR;
}

static void load(uc_engine *uc, const struct registers *registers)
{
    uc_reg_write(uc, UC_ARM_REG_CPSR, &registers->flags);
    for (int i = 0; i <= LR; i++)
        uc_reg_write(uc, general_id(i), &registers->r[i]);
    for (int i = 0; i < 32; i++)
        uc_reg_write(uc, UC_ARM_REG_D0 + i, &registers->vector[i / 2][i % 2 * 8]);
    uc_reg_write(uc, UC_ARM_REG_C13_C0_3, &registers->tls);
    uc_reg_write(uc, UC_ARM_REG_FPSCR, &registers->fp_status);
}

static uint32_t read_word(uc_engine *uc, int id)
{
    uint32_t value = 0;
    uc_reg_read(uc, id, &value);
    return value;
}

static void store(uc_engine *uc, struct registers *registers)
{
    for (int i = 0; i <= LR; i++)
        registers->r[i] = read_word(uc, general_id(i));
    for (int i = 0; i < 32; i++)
        uc_reg_read(uc, UC_ARM_REG_D0 + i, &registers->vector[i / 2][i % 2 * 8]);
    registers->pc = read_word(uc, UC_ARM_REG_PC);
    registers->flags = read_word(uc, UC_ARM_REG_CPSR);
    registers->fp_status = read_word(uc, UC_ARM_REG_FPSCR);
}

static void set_triggers(const struct thread *thread, struct triggers *triggers)
{
    arm_triggers(&thread->debug, triggers);
}

/* sleh_undef and sleh_abort. bkpt and the debug registers all raise a debug abort. */
static void trap(struct thread *thread, const struct stop *stop, struct exception *exception)
{
    uint64_t pc = thread->registers.pc;
    bool thumb = thread->registers.flags & CPSR_THUMB;
    if (stop->kind == STOP_UNDEFINED) {
        uint32_t opcode = 0;
        copyin(&thread->task->map, pc, &opcode, thumb ? 2 : 4);
        if (thumb && opcode == 0xdefe)
            *exception = (struct exception){EXC_BREAKPOINT, EXC_ARM_BREAKPOINT, opcode};
        else if (!thumb && (opcode == 0xe7ffdefe || opcode == 0xe7ffdeff))
            *exception = (struct exception){EXC_BREAKPOINT, EXC_ARM_BREAKPOINT, opcode};
        else
            *exception = (struct exception){EXC_BAD_INSTRUCTION, EXC_ARM_UNDEFINED, opcode};
        return;
    }

    thread->fault_address = stop->kind == STOP_INTERRUPT ? pc : stop->address;
    if (stop->kind == STOP_FAULT) {
        *exception = bad_access(thread, stop->address);
        thread->fault_syndrome = exception->code == KERN_INVALID_ADDRESS ? FSR_TRANSLATION : FSR_PERMISSION;
    } else if (stop->kind == STOP_INTERRUPT && stop->interrupt != BKPT) {
        *exception = (struct exception){EXC_BAD_ACCESS, EXC_ARM_DA_ALIGN, (int64_t)pc};
        thread->fault_syndrome = FSR_ALIGNMENT;
    } else {
        *exception = (struct exception){EXC_BREAKPOINT, EXC_ARM_DA_DEBUG, (int64_t)thread->fault_address};
        thread->fault_syndrome = FSR_DEBUG;
    }
    if (stop->access == VM_PROT_WRITE)
        thread->fault_syndrome |= FSR_WRITE;
}

static unsigned state_count(thread_state_flavor_t flavor)
{
    switch (flavor) {
    case ARM_THREAD_STATE:
        return ARM_THREAD_STATE_COUNT;
    case ARM_VFP_STATE:
        return ARM_VFP_STATE_COUNT;
    case ARM_EXCEPTION_STATE:
        return ARM_EXCEPTION_STATE_COUNT;
    case ARM_DEBUG_STATE:
        return 64;
    default:
        return 0;
    }
}

static void narrow(uint32_t *to, const uint64_t *from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] = (uint32_t)from[i];
}

static void widen(uint64_t *to, const uint32_t *from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] = from[i];
}

static void get_state(const struct thread *thread, thread_state_flavor_t flavor, void *state)
{
    const struct registers *registers = &thread->registers;
    uint32_t *words = state;
    if (flavor == ARM_THREAD_STATE) {
        narrow(words, registers->r, 15);
        words[15] = (uint32_t)registers->pc;
        words[16] = (uint32_t)registers->flags;
    } else if (flavor == ARM_VFP_STATE) {
        memcpy(state, registers->vector, 256);
        words[64] = registers->fp_status;
    } else if (flavor == ARM_EXCEPTION_STATE) {
        *(arm_exception_state_t *)state =
            (arm_exception_state_t){0, thread->fault_syndrome, (uint32_t)thread->fault_address};
    } else {
        narrow(words, thread->debug.bvr, 16);
        narrow(words + 16, thread->debug.bcr, 16);
        narrow(words + 32, thread->debug.wvr, 16);
        narrow(words + 48, thread->debug.wcr, 16);
    }
}

static kern_return_t set_state(struct thread *thread, thread_state_flavor_t flavor, const void *state)
{
    struct registers *registers = &thread->registers;
    const uint32_t *words = state;
    if (flavor == ARM_THREAD_STATE) {
        widen(registers->r, words, 15);
        registers->pc = words[15] & ~1u;
        registers->flags = (words[16] & ~(uint32_t)PRIVILEGED_BITS) | USER_MODE;
    } else if (flavor == ARM_VFP_STATE) {
        memcpy(registers->vector, state, 256);
        registers->fp_status = words[64];
    } else if (flavor == ARM_DEBUG_STATE) {
        struct debug_state wanted = {0};
        widen(wanted.bvr, words, 16);
        widen(wanted.bcr, words + 16, 16);
        widen(wanted.wvr, words + 32, 16);
        widen(wanted.wcr, words + 48, 16);
        return arm_set_debug_state(&thread->debug, &wanted, 4);
    }
    return KERN_SUCCESS;
}

static int syscall_arguments(const struct registers *registers, uint64_t arguments[6])
{
    bool indirect = registers->r[R12] == 0;
    memcpy(arguments, &registers->r[indirect], 6 * sizeof *arguments);
    return (int)registers->r[indirect ? 0 : R12];
}

static void syscall_return(struct registers *registers, bool failed, uint64_t first, uint64_t second)
{
    registers->r[0] = (uint32_t)first;
    registers->r[1] = (uint32_t)second;
    registers->flags = failed ? registers->flags | CARRY : registers->flags & ~(uint64_t)CARRY;
}

static void syscall_restart(struct registers *registers)
{
    registers->pc -= registers->flags & CPSR_THUMB ? 2 : 4;
}

static void enter(struct registers *registers, uint64_t function, uint64_t argument)
{
    registers->pc = function & ~UINT64_C(1);
    registers->flags = USER_MODE | (function & 1 ? CPSR_THUMB : 0);
    registers->r[0] = argument;
}

/* struct user_sigframe32: the trampoline's last two arguments, then siginfo, ucontext and mcontext. */
static void place_signal_frame(uint64_t top, struct signal_frame *frame)
{
    frame->stack = ROUND_DOWN(top - (8 + 64 + 32 + 340), 16);
    frame->info = frame->stack + 8;
    frame->context = frame->info + 64;
    frame->machine_context = frame->context + 32;
}

static bool enter_trampoline(struct thread *thread, const struct signal_frame *frame)
{
    struct registers *registers = &thread->registers;
    uint32_t stacked[] = {(uint32_t)frame->context, 0};
    enter(registers, frame->trampoline, frame->handler);
    registers->r[1] = frame->style;
    registers->r[2] = frame->signal;
    registers->r[3] = frame->info;
    registers->r[SP] = frame->stack;
    return copyout(&thread->task->map, frame->stack, stacked, sizeof stacked);
}

const struct machine machine_armv7 = {
    .name = "armv7",
    .type = CPU_TYPE_ARM,
    .subtype = CPU_SUBTYPE_ARM_V7,
    .word = 4,
    .page = 0x1000,
    .sp = SP,
    .initial = {.flags = USER_MODE},
    .stack_top = 0x27e00000,
    .stack_size = 0x100000,
    .shared_cache = 0x30000000,
    .limit = 0x80000000,
    .no_flavor = 5,
    .general_flavor = ARM_THREAD_STATE,
    .debug_flavor = ARM_DEBUG_STATE,
    .context_flavors = {ARM_EXCEPTION_STATE, ARM_THREAD_STATE, ARM_VFP_STATE},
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
