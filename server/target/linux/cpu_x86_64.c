#include "target/linux/cpu.h"

#ifdef __x86_64__

#include <cpuid.h>
#include <elf.h>
#include <sys/user.h>

#include "arch/x87.h"

#define DEBUG_REGISTER(number) offsetof(struct user, u_debugreg[number])
#define ERESTARTNOHAND 514

#define USER32_CS 0x23
#define I386_CALL_CODE 3

/* syscall; int3, and for i386 int $0x80; int3 */
const uint8_t cpu_call_code[8] = {0x0f, 0x05, 0xcc, 0xcd, 0x80, 0xcc};

static bool runs_i386(const union general_regs *regs)
{
    return regs->x86_64.cs == USER32_CS;
}

static long i386_result(uint64_t eax)
{
    return (uint32_t)eax >= (uint32_t)-ERRNO_MAX ? (int32_t)eax : (long)(uint32_t)eax;
}

#define EACH_GENERAL(X)                                                                                                \
    X(rax), X(rbx), X(rcx), X(rdx), X(rsi), X(rdi), X(rbp), X(rsp), X(r8), X(r9), X(r10), X(r11), X(r12), X(r13),      \
        X(r14), X(r15), X(rip), X(eflags), X(cs), X(ss), X(ds), X(es), X(fs), X(gs), X(orig_rax), X(fs_base),          \
        X(gs_base)

bool cpu_get_general(int tid, union general_regs *regs)
{
    struct user_regs_struct native;
    if (trace(PTRACE_GETREGS, tid, 0, (uintptr_t)&native) != 0)
        return false;
#define FROM_NATIVE(name) .name = native.name
    *regs = (union general_regs){.x86_64 = {EACH_GENERAL(FROM_NATIVE)}};
    return true;
}

bool cpu_set_general(int tid, const union general_regs *regs)
{
#define TO_NATIVE(name) .name = regs->x86_64.name
    struct user_regs_struct native = {EACH_GENERAL(TO_NATIVE)};
    /* A client writes only the low halves, and the kernel looks at the whole to see whether to restart a call. */
    if (runs_i386(regs)) {
        native.orig_rax = (int32_t)native.orig_rax;
        native.rax = (int32_t)native.orig_rax >= 0 ? (uint64_t)i386_result(native.rax) : native.rax;
    }
    return trace(PTRACE_SETREGS, tid, 0, (uintptr_t)&native) == 0;
}

/* The components of an XSAVE area, by their bits in XCR0. */
enum component {
    XSAVE_X87 = 0,
    XSAVE_SSE = 1,
    XSAVE_AVX = 2,
    XSAVE_OPMASK = 5,
    XSAVE_ZMM_HIGH = 6,
    XSAVE_ZMM_16_TO_31 = 7,
    XSAVE_PKRU = 9,
    XSAVE_COMPONENTS,
};

#define XSAVE_IN_USE_OFFSET 512

struct xsave_layout {
    unsigned regset;
    size_t size;
    uint64_t enabled;
    uint32_t offsets[XSAVE_COMPONENTS]; /* they differ between makers */
};

static const struct xsave_layout *xsave_layout(void)
{
    static struct xsave_layout layout;
    if (layout.size)
        return &layout;
    layout = (struct xsave_layout){.regset = NT_PRFPREG, .size = FXSAVE_SIZE};
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_OSXSAVE))
        return &layout;

    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    layout.enabled = a;
    layout.regset = NT_X86_XSTATE;
    __cpuid_count(0xd, 0, a, b, c, d);
    layout.size = align_up(b, 8);
    for (unsigned component = XSAVE_AVX; component < XSAVE_COMPONENTS; component++) {
        __cpuid_count(0xd, component, a, b, c, d);
        layout.offsets[component] = b;
    }
    return &layout;
}

static bool has(enum component component)
{
    return (xsave_layout()->enabled >> component) & 1;
}

/* `count` registers, or parts of them, that lie `stride` bytes apart in a component. */
static const struct piece {
    enum component component;
    uint16_t offset, stride;
    uint16_t field, size, count;
} pieces[] = {
#define FIELD(name) offsetof(struct x86_64_vector, name)
    {XSAVE_AVX, 0, 16, FIELD(ymmh), 16, 16},
    {XSAVE_OPMASK, 0, 8, FIELD(k), 8, 8},
    {XSAVE_ZMM_HIGH, 0, 32, FIELD(zmmh), 32, 16},
    {XSAVE_ZMM_16_TO_31, 0, 64, FIELD(xmm[16]), 16, 16},
    {XSAVE_ZMM_16_TO_31, 16, 64, FIELD(ymmh[16]), 16, 16},
    {XSAVE_ZMM_16_TO_31, 32, 64, FIELD(zmmh[16]), 32, 16},
    {XSAVE_PKRU, 0, 4, FIELD(pkru), 4, 1},
};

static size_t area_offset(const struct piece *piece, size_t index)
{
    return xsave_layout()->offsets[piece->component] + piece->offset + index * piece->stride;
}

/* An i386 thread has its FXSAVE image under another name, which an x86-64 thread lacks. */
static size_t move_area(int request, int tid, uint8_t *area, size_t size)
{
    unsigned regset = xsave_layout()->regset;
    size_t moved = regset == NT_PRFPREG ? trace_regset(request, tid, NT_PRXFPREG, area, size) : 0;
    return moved ? moved : trace_regset(request, tid, regset, area, size);
}

bool cpu_get_vector(int tid, union vector_regs *regs)
{
    const struct xsave_layout *layout = xsave_layout();
    uint8_t *area = xcalloc(1, layout->size);
    bool ok = move_area(PTRACE_GETREGSET, tid, area, layout->size) > 0;
    x87_load_fxsave(&regs->x86_64, area);
    for (const struct piece *piece = pieces; piece < pieces + COUNT(pieces); piece++) {
        for (size_t i = 0; has(piece->component) && i < piece->count; i++)
            memcpy((uint8_t *)regs + piece->field + i * piece->size, area + area_offset(piece, i), piece->size);
    }
    free(area);
    return ok;
}

/* A component is marked as in use only if it changes: a dirty upper half slows the program's SSE code. */
static void store_vector(const union vector_regs *regs, uint8_t *area)
{
    x87_store_fxsave(&regs->x86_64, area);
    uint64_t changed = 1U << XSAVE_X87 | 1U << XSAVE_SSE;
    for (const struct piece *piece = pieces; piece < pieces + COUNT(pieces); piece++) {
        for (size_t i = 0; has(piece->component) && i < piece->count; i++) {
            const uint8_t *value = (const uint8_t *)regs + piece->field + i * piece->size;
            if (memcmp(area + area_offset(piece, i), value, piece->size) != 0)
                changed |= 1U << piece->component;
            memcpy(area + area_offset(piece, i), value, piece->size);
        }
    }
    if (xsave_layout()->regset == NT_X86_XSTATE)
        store_le(area + XSAVE_IN_USE_OFFSET, 8, load_le(area + XSAVE_IN_USE_OFFSET, 8) | changed);
}

bool cpu_set_vector(int tid, const union vector_regs *regs)
{
    const struct xsave_layout *layout = xsave_layout();
    uint8_t *area = xcalloc(1, layout->size);
    size_t size = move_area(PTRACE_GETREGSET, tid, area, layout->size);
    store_vector(regs, area);
    bool ok = size > 0 && move_area(PTRACE_SETREGSET, tid, area, size) > 0;
    free(area);
    return ok;
}

/* The kernel checks each address against the length in dr7, so that is cleared first. */
bool cpu_set_debug(int tid, const struct debug_slots *before, const struct debug_slots *slots)
{
    if (before->count > 0 && trace(PTRACE_POKEUSER, tid, DEBUG_REGISTER(7), 0) != 0)
        return false;
    for (size_t i = 0; i < slots->count; i++) {
        if (trace(PTRACE_POKEUSER, tid, DEBUG_REGISTER(0) + i * sizeof(long), slots->slots[i].address) != 0)
            return false;
    }
    return slots->count == 0 || trace(PTRACE_POKEUSER, tid, DEBUG_REGISTER(7), debug_x86_control(slots)) == 0;
}

void cpu_describe(int tid UNUSED, struct process_info *info)
{
    info->features = FEATURE_LINUX_X86 | (info->cpu == CPU_I386 ? FEATURE_TPIDR : 0);
    if (has(XSAVE_AVX))
        info->features |= FEATURE_AVX;
    if (has(XSAVE_OPMASK) && has(XSAVE_ZMM_HIGH) && has(XSAVE_ZMM_16_TO_31))
        info->features |= FEATURE_AVX512;
    if (has(XSAVE_PKRU))
        info->features |= FEATURE_PKEYS;
    info->address_mask = info->cpu == CPU_I386 ? UINT32_MAX : UINT64_MAX;
    info->has_hardware_step = true;
    info->debug = (struct debug_capacity){.breakpoints = 4, .watchpoints = 4, .shared = true};
}

uint8_t cpu_address_bits(void)
{
    return 0;
}

static void explain_debug_exception(const struct tracee *tracee, struct target_event *event)
{
    bool stepped = tracee->how.step && tracee->siginfo.si_code == TRAP_TRACE;
    unsigned long dr6 = 0;
    if (tracee->slots && tracee->slots->count > 0)
        trace(PTRACE_PEEKUSER, tracee->tid, DEBUG_REGISTER(6), (uintptr_t)&dr6);
    const struct debug_slot *slot = dr6 ? debug_x86_hit(tracee->slots, dr6) : NULL;
    if (slot && slot->kind != WATCH_EXECUTE) {
        event->kind = EVENT_WATCH;
        event->address = slot->address;
        event->watch_kind = slot->kind;
        event->stepped = stepped;
    } else if (stepped) {
        event->kind = EVENT_STEPPED;
    } else if (slot) {
        event->kind = EVENT_HW_BREAK;
    }
}

/* A step over a system call ends when the call returns, which it also does when our halt breaks into it. */
static void explain_step_over_call(struct tracee *tracee, struct target_event *event)
{
    const union general_regs *regs = tracee_regs(tracee);
    bool is_broken = regs && cpu_system_call(regs).number >= 0 && blocking_was_broken(cpu_system_call(regs).result);
    event->kind = is_broken && tracee->halt_wanted ? EVENT_HALTED : EVENT_STEPPED;
}

void cpu_explain_trap(struct tracee *tracee, struct target_event *event)
{
    int code = tracee->siginfo.si_code;
    if (code == SI_KERNEL) {
        event->kind = EVENT_TRAP;
        tracee->is_past_trap = true;
    } else if (code == TRAP_TRACE || code == TRAP_HWBKPT) {
        explain_debug_exception(tracee, event);
    } else if (tracee->how.step && (code == TRAP_BRKPT || code == SIGTRAP)) {
        explain_step_over_call(tracee, event);
    }
}

struct system_call cpu_system_call(const union general_regs *regs)
{
    const struct x86_64_general *r = &regs->x86_64;
    if (runs_i386(regs))
        return (struct system_call){(int32_t)r->orig_rax,
                                    {(uint32_t)r->rbx, (uint32_t)r->rcx, (uint32_t)r->rdx, (uint32_t)r->rsi,
                                     (uint32_t)r->rdi, (uint32_t)r->rbp},
                                    i386_result(r->rax),
                                    .is_i386 = true};
    return (struct system_call){
        (long)r->orig_rax, {r->rdi, r->rsi, r->rdx, r->r10, r->r8, r->r9}, .result = (long)r->rax};
}

bool cpu_recover_call(const struct tracee *tracee UNUSED, struct system_call *call)
{
    return call->number >= 0;
}

static void load_call(union general_regs *regs, uint64_t pc, const struct system_call *call)
{
    struct x86_64_general *r = &regs->x86_64;
    uint64_t *const wide[] = {&r->rdi, &r->rsi, &r->rdx, &r->r10, &r->r8, &r->r9};
    uint64_t *const narrow[] = {&r->rbx, &r->rcx, &r->rdx, &r->rsi, &r->rdi, &r->rbp};
    r->rip = pc;
    r->orig_rax = UINT64_MAX;
    r->rax = runs_i386(regs) ? i386_call_number(call->number) : call->number;
    for (size_t i = 0; i < COUNT(wide); i++)
        *(runs_i386(regs) ? narrow : wide)[i] = call->args[i];
}

void cpu_prepare_call(union general_regs *regs, uint64_t pc, const struct system_call *call)
{
    load_call(regs, pc + (runs_i386(regs) ? I386_CALL_CODE : 0), call);
}

/* i386's quicker instructions return to just past an int $0x80, for the sake of restarts. */
void cpu_repeat_call(union general_regs *regs, const struct system_call *call)
{
    load_call(regs, regs->x86_64.rip - 2, call);
}

/* The kernel turns this into a restart, or back into EINTR if a handler runs first. */
void cpu_restart_call(union general_regs *regs, const struct system_call *call UNUSED)
{
    cpu_set_call_result(regs, -ERESTARTNOHAND);
}

void cpu_set_call_result(union general_regs *regs, long result)
{
    regs->x86_64.rax = result;
}

#endif
