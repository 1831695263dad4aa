/* General and vector registers, between Mach's thread states and arch's layouts. */
#include "target/mach/state.h"

#include <inttypes.h>

#include "arch/x87.h"

bool state_check(kern_return_t result, const char *action, const struct mach_thread *thread, struct error *err)
{
    if (result == KERN_SUCCESS)
        return true;
    thread_basic_info_data_t info;
    mach_msg_type_number_t count = THREAD_BASIC_INFO_COUNT;
    if (thread_info(thread->port.name, THREAD_BASIC_INFO, (thread_info_t)&info, &count) != KERN_SUCCESS)
        return fail(err, ERROR_NOT_FOUND, "cannot %s of thread 0x%" PRIx64 ": it has exited", action, thread->id);
    return fail(err, ERROR_SYSTEM, "cannot %s of thread 0x%" PRIx64 ": %s", action, thread->id,
                mach_error_string(result));
}

static kern_return_t get_arm64(const struct mach_process *process, thread_t port, struct arm64_general *regs)
{
    struct arm64_general_state state = {0};
    kern_return_t result = state_get(port, FLAVOR_ARM64_GENERAL, &state, sizeof state);
    state_strip(process, &state);
    memcpy(regs->x, state.x, sizeof state.x);
    regs->x[29] = state.fp;
    regs->x[30] = state.lr;
    regs->sp = state.sp;
    regs->pc = state.pc;
    regs->cpsr = state.cpsr;
    return result;
}

static kern_return_t set_arm64(const struct mach_process *process, thread_t port, const struct arm64_general *regs)
{
    struct arm64_general_state state = {
        .fp = regs->x[29],
        .lr = regs->x[30],
        .sp = regs->sp,
        .pc = regs->pc,
        .cpsr = regs->cpsr,
        .flags = STATE_IS_UNSIGNED,
    };
    memcpy(state.x, regs->x, sizeof state.x);
    if (process->signs_state)
        return state_set_signed(process, port, &state);
    return state_set(port, FLAVOR_ARM64_GENERAL, &state, sizeof state);
}

/* The two layouts name these alike, but order them differently. */
#define COPY_X86_REGISTERS(to, from)                                                                                   \
    ((to)->rax = (from)->rax, (to)->rbx = (from)->rbx, (to)->rcx = (from)->rcx, (to)->rdx = (from)->rdx,               \
     (to)->rsi = (from)->rsi, (to)->rdi = (from)->rdi, (to)->rbp = (from)->rbp, (to)->rsp = (from)->rsp,               \
     (to)->r8 = (from)->r8, (to)->r9 = (from)->r9, (to)->r10 = (from)->r10, (to)->r11 = (from)->r11,                   \
     (to)->r12 = (from)->r12, (to)->r13 = (from)->r13, (to)->r14 = (from)->r14, (to)->r15 = (from)->r15,               \
     (to)->rip = (from)->rip)

static kern_return_t get_x86(thread_t port, struct x86_64_general *regs)
{
    struct x86_general_state state = {0};
    kern_return_t result = state_get(port, FLAVOR_X86_GENERAL, &state, sizeof state);
    COPY_X86_REGISTERS(regs, &state);
    regs->eflags = (uint32_t)state.rflags;
    regs->cs = (uint32_t)state.cs;
    regs->fs = (uint32_t)state.fs;
    regs->gs = (uint32_t)state.gs;
    return result;
}

static kern_return_t set_x86(thread_t port, const struct x86_64_general *regs)
{
    struct x86_general_state state = {.rflags = regs->eflags, .cs = regs->cs, .fs = regs->fs, .gs = regs->gs};
    COPY_X86_REGISTERS(&state, regs);
    return state_set(port, FLAVOR_X86_GENERAL, &state, sizeof state);
}

kern_return_t state_get_general(const struct mach_process *process, thread_t port, union general_regs *regs)
{
    memset(regs, 0, sizeof *regs);
    switch (process->info.cpu) {
    case CPU_ARM64:
        return get_arm64(process, port, &regs->arm64);
    case CPU_X86_64:
        return get_x86(port, &regs->x86_64);
    default:
        return state_get(port, FLAVOR_ARM32_GENERAL, &regs->armv7, sizeof regs->armv7);
    }
}

kern_return_t state_set_general(const struct mach_process *process, thread_t port, const union general_regs *regs)
{
    if (process->info.cpu == CPU_ARM64)
        return set_arm64(process, port, &regs->arm64);
    if (process->info.cpu == CPU_X86_64)
        return set_x86(port, &regs->x86_64);
    struct armv7_general state = regs->armv7;
    return state_set(port, FLAVOR_ARM32_GENERAL, &state, sizeof state);
}

uint64_t state_pc(const struct mach_process *process, thread_t port)
{
    union general_regs regs;
    return state_get_general(process, port, &regs) == KERN_SUCCESS ? arch_pc(arch_of(process->info.cpu), &regs) : 0;
}

bool state_may_set_general(const struct mach_process *process, const struct mach_thread *thread, struct error *err)
{
    if (process->refuses_general)
        return fail(err, ERROR_DENIED,
                    "an arm64 rspd cannot set the registers of an arm64e process: use the arm64e build");
    if (process->guards_state && thread->hold.kind == HOLD_NONE)
        return fail(err, ERROR_DENIED,
                    "the registers of this hardened process can be set only in the thread that stopped, unless rspd "
                    "has the entitlement com.apple.private.thread-set-state");
    return true;
}

bool registers_read(const struct mach_process *process, const struct mach_thread *thread, union general_regs *regs,
                    struct error *err)
{
    if (!state_check(state_get_general(process, thread->port.name, regs), "read the registers", thread, err))
        return false;
    if (process->info.cpu == CPU_X86_64 && thread->step_is_set)
        regs->x86_64.eflags &= ~X86_TRAP_FLAG;
    return true;
}

bool registers_write(const struct mach_process *process, struct mach_thread *thread, const union general_regs *regs,
                     struct error *err)
{
    if (!state_may_set_general(process, thread, err) ||
        !state_check(state_set_general(process, thread->port.name, regs), "set the registers", thread, err))
        return false;
    if (process->info.cpu == CPU_X86_64)
        thread->step_is_set = false;
    return true;
}

union vector_state {
    struct arm64_vector_state arm64;
    struct arm32_vector_state arm32;
    struct x86_vector_state x86;
};

static int vector_flavor(const struct mach_process *process, size_t *size)
{
    if (process->info.cpu == CPU_ARM64) {
        *size = sizeof(struct arm64_vector_state);
        return FLAVOR_ARM64_VECTOR;
    }
    if (process->info.cpu == CPU_ARMV7) {
        *size = sizeof(struct arm32_vector_state);
        return FLAVOR_ARM32_VECTOR;
    }
    bool has_avx = process->info.features & FEATURE_AVX;
    *size = has_avx ? sizeof(struct x86_vector_state) : offsetof(struct x86_vector_state, xsave_header);
    return has_avx ? FLAVOR_X86_AVX : FLAVOR_X86_FLOAT;
}

static bool read_vector_state(const struct mach_process *process, const struct mach_thread *thread,
                              union vector_state *state, struct error *err)
{
    size_t size;
    int flavor = vector_flavor(process, &size);
    memset(state, 0, sizeof *state);
    return state_check(state_get(thread->port.name, flavor, state, size), "read the vector registers", thread, err);
}

bool target_get_vector(int pid, uint64_t tid, union vector_regs *regs, struct error *err)
{
    struct mach_process *process;
    struct mach_thread *thread;
    union vector_state state;
    if (!thread_lookup(pid, tid, &process, &thread, err) || !read_vector_state(process, thread, &state, err))
        return false;

    memset(regs, 0, sizeof *regs);
    if (process->info.cpu == CPU_ARM64) {
        memcpy(regs->arm64.v, state.arm64.v, sizeof state.arm64.v);
        regs->arm64.fpsr = state.arm64.fpsr;
        regs->arm64.fpcr = state.arm64.fpcr;
        regs->arm64.pauth_dmask = regs->arm64.pauth_cmask = ~process->info.address_mask;
        state_get(thread->port.name, FLAVOR_ARM64_EXCEPTION, &regs->arm64.exception, sizeof regs->arm64.exception);
    } else if (process->info.cpu == CPU_ARMV7) {
        memcpy(regs->armv7.d, state.arm32.words, sizeof state.arm32.words);
        regs->armv7.fpscr = state.arm32.fpscr;
    } else {
        x87_load_fxsave(&regs->x86_64, state.x86.fxsave);
        memcpy(regs->x86_64.ymmh, state.x86.ymmh, sizeof state.x86.ymmh);
        struct x86_last_exception last = {0};
        state_get(thread->port.name, FLAVOR_X86_EXCEPTION, &last, sizeof last);
        regs->x86_64.exception = (struct exception_state){last.address, last.error, last.trap_number};
    }
    return true;
}

bool target_set_vector(int pid, uint64_t tid, const union vector_regs *regs, struct error *err)
{
    struct mach_process *process;
    struct mach_thread *thread;
    union vector_state state;
    if (!thread_lookup(pid, tid, &process, &thread, err) || !read_vector_state(process, thread, &state, err))
        return false;

    if (process->info.cpu == CPU_ARM64) {
        memcpy(state.arm64.v, regs->arm64.v, sizeof state.arm64.v);
        state.arm64.fpsr = regs->arm64.fpsr;
        state.arm64.fpcr = regs->arm64.fpcr;
    } else if (process->info.cpu == CPU_ARMV7) {
        memcpy(state.arm32.words, regs->armv7.d, sizeof state.arm32.words);
        state.arm32.fpscr = regs->armv7.fpscr;
    } else {
        x87_store_fxsave(&regs->x86_64, state.x86.fxsave);
        memcpy(state.x86.ymmh, regs->x86_64.ymmh, sizeof state.x86.ymmh);
    }
    size_t size;
    int flavor = vector_flavor(process, &size);
    return state_check(state_set(thread->port.name, flavor, &state, size), "set the vector registers", thread, err);
}

bool target_get_siginfo(UNUSED int pid, UNUSED uint64_t tid, UNUSED struct buf *out, struct error *err)
{
    return fail(err, ERROR_UNSUPPORTED, "Darwin does not show a debugger the details of a signal");
}

bool target_set_siginfo(UNUSED int pid, UNUSED uint64_t tid, UNUSED const void *bytes, UNUSED size_t len,
                        struct error *err)
{
    return fail(err, ERROR_UNSUPPORTED, "Darwin does not let a debugger change the details of a signal");
}
