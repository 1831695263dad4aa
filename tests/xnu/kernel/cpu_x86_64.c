/* x86-64, after osfmk/i386/trap.c, pcb.c and fpu.c, and bsd/dev/i386/. */
#include "proc.h"

#include <unicorn/unicorn.h>

enum {
    RAX,
    RBX,
    RCX,
    RDX,
    RDI,
    RSI,
    RBP,
    RSP,
    R8,
    R9,
    R10,
    R11
};
enum {
    CARRY = 1,
    TRACE_FLAG = 0x100,
    USER_SET = 0x202,
    IOPL = 0x3000,
    NESTED_TASK = 0x4000,
    RESUME_FLAG = 0x10000
};
enum {
    T_DIVIDE = 0,
    T_DEBUG = 1,
    T_INT3 = 3,
    T_INVALID_OPCODE = 6,
    T_PROTECTION = 13,
    T_PAGE_FAULT = 14
};
enum {
    USER64_CS = 0x2b,
    SYSCALL_CS = 7,
    DR6_STEP = 0x4000,
    CLASS_MACH = 1,
    CLASS_UNIX = 2
};

/* Offsets in x86_float_state64_t and x86_avx_state64_t. */
enum {
    AT_FCW = 8,
    AT_FSW = 10,
    AT_FTW = 12,
    AT_MXCSR = 32,
    AT_MXCSR_MASK = 36,
    AT_ST = 40,
    AT_XMM = 168,
    AT_YMMH = 588
};

static const int general_ids[] = {UC_X86_REG_RAX, UC_X86_REG_RBX, UC_X86_REG_RCX, UC_X86_REG_RDX,
                                  UC_X86_REG_RDI, UC_X86_REG_RSI, UC_X86_REG_RBP, UC_X86_REG_RSP,
                                  UC_X86_REG_R8,  UC_X86_REG_R9,  UC_X86_REG_R10, UC_X86_REG_R11,
                                  UC_X86_REG_R12, UC_X86_REG_R13, UC_X86_REG_R14, UC_X86_REG_R15};

static uc_engine *open_engine(void)
{
    static const struct {
        uint64_t descriptors[3]; /* null, then user data and 64-bit user code */
        uint64_t return_frame[5];
    } tables = {{0, 0x00cff3000000ffff, 0x00affb000000ffff}, {BOOT_CODE + 2, 2 << 3 | 3, USER_SET, 0, 1 << 3 | 3}};
    static const uint8_t code[] = {0x48, 0xcf, 0x90, 0x90}; /* iretq; nop; nop */
    uc_x86_mmr gdt = {.base = BOOT_DATA, .limit = sizeof tables.descriptors - 1};
    uint64_t stack = BOOT_DATA + sizeof tables.descriptors;
    uc_engine *uc;
    if (uc_open(UC_ARCH_X86, UC_MODE_64, &uc) || uc_ctl_set_cpu_model(uc, UC_CPU_X86_HASWELL))
        return NULL;
    uc_reg_write(uc, UC_X86_REG_GDTR, &gdt);
    uc_reg_write(uc, UC_X86_REG_RSP, &stack);
    engine_boot(uc, code, sizeof code, 1, &tables, sizeof tables);
    return uc;
}

/* The engine steps and resumes by its own means, so Unicorn never sees those two flags. */
static void load(uc_engine *uc, const struct registers *registers)
{
    uint64_t flags = registers->flags & ~(uint64_t)(TRACE_FLAG | RESUME_FLAG);
    for (int i = 0; i < 16; i++) {
        uc_reg_write(uc, general_ids[i], &registers->r[i]);
        uc_reg_write(uc, UC_X86_REG_XMM0 + i, registers->vector[i]);
    }
    uc_reg_write(uc, UC_X86_REG_RFLAGS, &flags);
    uc_reg_write(uc, UC_X86_REG_GS_BASE, &registers->tls);
    uc_reg_write(uc, UC_X86_REG_MXCSR, &registers->fp_control);
    uc_reg_write(uc, UC_X86_REG_FPCW, &registers->x87_control);
    uc_reg_write(uc, UC_X86_REG_FPSW, &registers->x87_status);
    uc_reg_write(uc, UC_X86_REG_FPTAG, &registers->x87_tags);
    for (int i = 0; i < 8; i++)
        uc_reg_write(uc, UC_X86_REG_ST0 + i, registers->x87[i]);
}

static void store(uc_engine *uc, struct registers *registers)
{
    uint64_t flags = 0;
    for (int i = 0; i < 16; i++) {
        uc_reg_read(uc, general_ids[i], &registers->r[i]);
        uc_reg_read(uc, UC_X86_REG_XMM0 + i, registers->vector[i]);
    }
    uc_reg_read(uc, UC_X86_REG_RIP, &registers->pc);
    uc_reg_read(uc, UC_X86_REG_RFLAGS, &flags);
    registers->flags = flags | (registers->flags & TRACE_FLAG);
    uc_reg_read(uc, UC_X86_REG_MXCSR, &registers->fp_control);
    uc_reg_read(uc, UC_X86_REG_FPCW, &registers->x87_control);
    uc_reg_read(uc, UC_X86_REG_FPSW, &registers->x87_status);
    uc_reg_read(uc, UC_X86_REG_FPTAG, &registers->x87_tags);
    for (int i = 0; i < 8; i++)
        uc_reg_read(uc, UC_X86_REG_ST0 + i, registers->x87[i]);
}

static void set_triggers(const struct thread *thread, struct triggers *triggers)
{
    static const unsigned lengths[] = {1, 2, 8, 4};
    const uint64_t *dr = thread->debug.dr;
    triggers->step = thread->registers.flags & TRACE_FLAG;
    for (unsigned i = 0; i < 4; i++) {
        unsigned type = dr[7] >> (16 + 4 * i) & 3, length = lengths[dr[7] >> (18 + 4 * i) & 3];
        uint64_t start = ROUND_DOWN(dr[i], length);
        if (!(dr[7] >> 2 * i & 1))
            continue;
        if (type) {
            triggers->watches[triggers->watch_count++] =
                (struct watch){start, start + length, type == 1 ? VM_PROT_WRITE : PROT_RW, i};
        } else {
            triggers->breaks[triggers->break_count].address = dr[i];
            triggers->breaks[triggers->break_count++].slot = i;
        }
    }
}

static bool is_canonical(uint64_t address)
{
    return address >> 47 == 0 || address >> 47 == 0x1ffff;
}

/* pushf stores the trace flag too, which Unicorn was not given. */
static void complete_pushf(struct thread *thread, const struct stop *stop)
{
    struct vm_map *map = &thread->task->map;
    const struct registers *registers = &thread->registers;
    uint64_t sp = registers->r[thread->task->machine->sp];
    uint8_t opcode;
    uint16_t flags;
    if (registers->flags & TRACE_FLAG && stop->executed && registers->pc == stop->first_pc + 1 &&
        copyin(map, stop->first_pc, &opcode, 1) && opcode == 0x9c && copyin(map, sp, &flags, sizeof flags))
        copyout(map, sp, &(uint16_t){flags | TRACE_FLAG}, sizeof flags);
}

/* user_trap. It clears the hardware's dr6 and keeps a copy in the thread's debug state, if it has one. The CPU sets
 * no resume flag for a breakpoint, so a thread that is resumed onto an armed one stops again. */
static void trap(struct thread *thread, const struct stop *stop, struct exception *exception)
{
    complete_pushf(thread, stop);
    thread->fault_syndrome = 0;
    if (stop->kind == STOP_STEP || stop->kind == STOP_BREAK || stop->kind == STOP_WATCH) {
        if (thread->debug.block)
            thread->debug.dr[6] = 0xffff0ff0u | stop->slots | (stop->kind == STOP_STEP ? DR6_STEP : 0);
        thread->trap_number = T_DEBUG;
        *exception = (struct exception){EXC_BREAKPOINT, EXC_I386_SGL, 0};
    } else if (stop->kind == STOP_FAULT && is_canonical(stop->address)) {
        *exception = bad_access(thread, stop->address);
        thread->trap_number = T_PAGE_FAULT;
        thread->fault_address = stop->address;
        thread->fault_syndrome = 4 | (exception->code != KERN_INVALID_ADDRESS) | (stop->access == VM_PROT_WRITE) << 1 |
                                 (stop->access == VM_PROT_EXECUTE) << 4;
    } else if (stop->kind == STOP_UNDEFINED) {
        thread->trap_number = T_INVALID_OPCODE;
        *exception = (struct exception){EXC_BAD_INSTRUCTION, EXC_I386_INVOP, 0};
    } else if (stop->kind == STOP_INTERRUPT && stop->interrupt == T_INT3) {
        thread->trap_number = T_INT3;
        *exception = (struct exception){EXC_BREAKPOINT, EXC_I386_BPT, 0};
    } else if (stop->kind == STOP_INTERRUPT && stop->interrupt == T_DIVIDE) {
        thread->trap_number = T_DIVIDE;
        *exception = (struct exception){EXC_ARITHMETIC, EXC_I386_DIV, 0};
    } else {
        thread->trap_number = T_PROTECTION;
        *exception = (struct exception){EXC_BAD_ACCESS, EXC_I386_GPFLT, 0};
    }
}

static unsigned state_count(thread_state_flavor_t flavor)
{
    switch (flavor) {
    case x86_THREAD_STATE64:
        return x86_THREAD_STATE64_COUNT;
    case x86_FLOAT_STATE64:
        return x86_FLOAT_STATE64_COUNT;
    case x86_AVX_STATE64:
        return x86_AVX_STATE64_COUNT;
    case x86_EXCEPTION_STATE64:
        return x86_EXCEPTION_STATE64_COUNT;
    case x86_DEBUG_STATE64:
        return x86_DEBUG_STATE64_COUNT;
    default:
        return 0;
    }
}

/* The state has fxsave's short tag word: a bit for each register in use. */
static void get_float_state(const struct registers *registers, uint8_t *state, bool avx)
{
    uint32_t mxcsr_mask = 0xffff;
    memcpy(state + AT_FCW, &registers->x87_control, 2);
    memcpy(state + AT_FSW, &registers->x87_status, 2);
    for (unsigned i = 0; i < 8; i++)
        state[AT_FTW] |= ((registers->x87_tags >> 2 * i & 3) != 3) << i;
    memcpy(state + AT_MXCSR, &registers->fp_control, 4);
    memcpy(state + AT_MXCSR_MASK, &mxcsr_mask, 4);
    memcpy(state + AT_ST, registers->x87, sizeof registers->x87);
    memcpy(state + AT_XMM, registers->vector, 256);
    if (avx)
        memcpy(state + AT_YMMH, registers->vector + 16, 256);
}

static void set_float_state(struct registers *registers, const uint8_t *state, bool avx)
{
    memcpy(&registers->x87_control, state + AT_FCW, 2);
    memcpy(&registers->x87_status, state + AT_FSW, 2);
    registers->x87_tags = 0;
    for (unsigned i = 0; i < 8; i++)
        registers->x87_tags |= (state[AT_FTW] >> i & 1 ? 0 : 3) << 2 * i;
    memcpy(&registers->fp_control, state + AT_MXCSR, 4);
    registers->fp_control &= 0xffff;
    memcpy(registers->x87, state + AT_ST, sizeof registers->x87);
    memcpy(registers->vector, state + AT_XMM, 256);
    if (avx)
        memcpy(registers->vector + 16, state + AT_YMMH, 256);
}

static void get_state(const struct thread *thread, thread_state_flavor_t flavor, void *state)
{
    const struct registers *registers = &thread->registers;
    if (flavor == x86_THREAD_STATE64) {
        x86_thread_state64_t *general = memcpy(state, registers->r, 16 * sizeof *registers->r);
        general->__rip = registers->pc;
        general->__rflags = registers->flags;
        general->__cs = thread->phase == THREAD_ASLEEP ? SYSCALL_CS : USER64_CS;
    } else if (flavor == x86_EXCEPTION_STATE64) {
        *(x86_exception_state64_t *)state =
            (x86_exception_state64_t){(uint16_t)thread->trap_number, 0, thread->fault_syndrome, thread->fault_address};
    } else if (flavor == x86_DEBUG_STATE64) {
        memcpy(state, thread->debug.dr, sizeof thread->debug.dr);
    } else {
        get_float_state(registers, state, flavor == x86_AVX_STATE64);
    }
}

/* dr7d_is_valid and debug_state_is_valid64 */
static kern_return_t set_debug_state(struct debug_state *debug, const uint64_t *dr)
{
    for (unsigned i = 0; i < 4; i++) {
        unsigned type = dr[7] >> (16 + 4 * i) & 3, length = dr[7] >> (18 + 4 * i) & 3;
        bool local = dr[7] >> 2 * i & 1, global = dr[7] >> 2 * i & 2;
        if (global || type == 2 || (type == 0 && length) || (local && dr[i] >= machine_x86_64.limit))
            return KERN_INVALID_ARGUMENT;
    }
    memcpy(debug->dr, dr, sizeof debug->dr);
    debug->dr[7] = (dr[7] & 0xffff03ffu) | 0x400;
    debug->block = debug_block_allocate();
    return KERN_SUCCESS;
}

static kern_return_t set_state(struct thread *thread, thread_state_flavor_t flavor, const void *state)
{
    struct registers *registers = &thread->registers;
    if (flavor == x86_THREAD_STATE64) { /* set_thread_state64 */
        const x86_thread_state64_t *general = state;
        if (!is_canonical(general->__rip) || !is_canonical(general->__rsp))
            return KERN_INVALID_ARGUMENT;
        memcpy(registers->r, state, 16 * sizeof *registers->r);
        registers->pc = general->__rip;
        registers->flags =
            (general->__rflags & 0x3f7fd5 & ~(uint64_t)(IOPL | NESTED_TASK | RESUME_FLAG | 0x20000)) | USER_SET;
    } else if (flavor == x86_DEBUG_STATE64) {
        return set_debug_state(&thread->debug, state);
    } else if (flavor == x86_EXCEPTION_STATE64) {
        return KERN_INVALID_ARGUMENT;
    } else {
        set_float_state(registers, state, flavor == x86_AVX_STATE64);
    }
    return KERN_SUCCESS;
}

/* unix_syscall64 and mach_call_munger64: the class is in bits 24 and up. */
static int syscall_arguments(const struct registers *registers, uint64_t arguments[6])
{
    static const unsigned order[] = {RDI, RSI, RDX, R10, R8, R9, R9};
    unsigned class = registers->r[RAX] >> 24 & 0xff;
    int number = registers->r[RAX] & 0xffffff;
    bool indirect = class == CLASS_UNIX && number == 0;
    for (unsigned i = 0; i < 6; i++)
        arguments[i] = registers->r[order[i + indirect]];
    return indirect              ? (int)registers->r[RDI] & 0xffffff
           : class == CLASS_UNIX ? number
           : class == CLASS_MACH ? -number
                                 : 0;
}

static void syscall_return(struct registers *registers, bool failed, uint64_t first, uint64_t second)
{
    registers->r[RAX] = first;
    registers->r[RDX] = second;
    registers->r[RCX] = registers->pc;
    registers->r[R11] = registers->flags;
    registers->flags = (registers->flags & ~(uint64_t)CARRY) | failed;
}

static void syscall_restart(struct registers *registers)
{
    registers->pc -= 2;
}

static void enter(struct registers *registers, uint64_t function, uint64_t argument)
{
    registers->pc = function;
    registers->r[RDI] = argument;
}

static void place_signal_frame(uint64_t top, struct signal_frame *frame)
{
    frame->context = top - 128 - 56;
    frame->info = frame->context - 104;
    frame->machine_context = frame->info - 1032;
    frame->stack = ROUND_DOWN(frame->machine_context, 16) - 8;
}

/* sendsig resets the flags, the trace flag with them; sigreturn brings it back. */
static bool enter_trampoline(struct thread *thread, const struct signal_frame *frame)
{
    struct registers *registers = &thread->registers;
    registers->r[RDI] = frame->handler;
    registers->r[RSI] = frame->style;
    registers->r[RDX] = frame->signal;
    registers->r[RCX] = frame->info;
    registers->r[R8] = frame->context;
    registers->r[R9] = 0;
    registers->r[RSP] = frame->stack;
    registers->pc = frame->trampoline;
    registers->flags = USER_SET;
    return true;
}

const struct machine machine_x86_64 = {
    .name = "x86_64",
    .type = CPU_TYPE_X86_64,
    .subtype = CPU_SUBTYPE_X86_64_ALL,
    .word = 8,
    .page = 0x1000,
    .sp = RSP,
    .initial = {.flags = USER_SET, .fp_control = 0x1f80, .x87_control = 0x37f, .x87_tags = 0xffff},
    .stack_top = 0x7ff7bff00000,
    .stack_size = 0x800000,
    .shared_cache = 0x7ff800000000,
    .limit = 0x7fffffe00000,
    .no_flavor = 13,
    .general_flavor = x86_THREAD_STATE64,
    .debug_flavor = x86_DEBUG_STATE64,
    .context_flavors = {x86_EXCEPTION_STATE64, x86_THREAD_STATE64, x86_AVX_STATE64},
    .coherent_caches = true,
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
