/* What rspd knows of each CPU. Every build holds all of them, and nothing here depends on the host. */
#pragma once

#include "base/memory.h"

enum cpu {
    CPU_ARM64,
    CPU_ARMV7,
    CPU_X86_64,
    CPU_I386, /* its registers are the low halves of x86-64's, and are kept in the same structures */
    CPU_COUNT,
};

static inline bool cpu_is_x86(enum cpu cpu)
{
    return cpu == CPU_X86_64 || cpu == CPU_I386;
}

/* The registers that only some systems have. */
enum cpu_feature {
    FEATURE_LINUX_X86 = 1 << 0, /* orig_rax, fs_base, gs_base */
    FEATURE_AVX = 1 << 1,
    FEATURE_AVX512 = 1 << 2,
    FEATURE_PKEYS = 1 << 3,
    FEATURE_TPIDR = 1 << 4,           /* Linux on ARM and i386: the thread pointer */
    FEATURE_PAUTH = 1 << 5,           /* the masks that tell gdb how to strip a signed pointer */
    FEATURE_EXCEPTION_STATE = 1 << 6, /* Darwin */
};

/* What the kernel noted of a thread's last exception; read-only. Each CPU has its own names for these. */
struct exception_state {
    uint64_t address;
    uint32_t syndrome, number;
};

struct arm64_general {
    uint64_t x[31]; /* x29 is fp, x30 is lr */
    uint64_t sp, pc;
    uint32_t cpsr;
};

struct arm64_vector {
    uint8_t v[32][16];
    uint32_t fpsr, fpcr;
    uint64_t pauth_dmask, pauth_cmask; /* the bits that hold a signature; read-only */
    uint64_t tpidr;
    struct exception_state exception;
};

#define ARMV7_CPSR_THUMB 0x20U

struct armv7_general {
    uint32_t r[16]; /* r13 is sp, r14 is lr, r15 is pc */
    uint32_t cpsr;
};

struct armv7_vector {
    uint64_t d[32];
    uint32_t fpscr;
    uint32_t tpidruro;
};

struct x86_64_general {
    uint64_t rax, rbx, rcx, rdx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip;
    uint32_t eflags, cs, ss, ds, es, fs, gs;
    uint64_t orig_rax, fs_base, gs_base;
};

struct x86_64_vector {
    uint8_t st[8][10];
    uint32_t fctrl, fstat, ftag, fiseg, fioff, foseg, fooff, fop; /* ftag in full, two bits a register */
    uint8_t xmm[32][16];
    uint32_t mxcsr, pkru;
    uint8_t ymmh[32][16];
    uint8_t zmmh[32][32];
    uint64_t k[8];
    struct exception_state exception;
};

union general_regs {
    struct arm64_general arm64;
    struct armv7_general armv7;
    struct x86_64_general x86_64;
};

union vector_regs {
    struct arm64_vector arm64;
    struct armv7_vector armv7;
    struct x86_64_vector x86_64;
};

/* The program's breakpoint instruction for one instruction set. */
struct trap {
    uint8_t bytes[4];
    uint8_t size;
    uint8_t alignment; /* of the instructions that it can replace */
};

struct arch {
    enum cpu cpu;
    const char *name; /* "arm64", "armv7", "x86_64", "i386" */
    uint8_t pointer_size;
    uint8_t trap_pc_advance; /* how far past a trap instruction the kernel reports pc */
    uint8_t red_zone;        /* the most that any ABI lets a function use below sp */
    bool watch_fires_before; /* a watchpoint stops the thread with the access still to do */
    bool watches_reads_alone;
    bool has_link_register;
    bool call_stops_hide_register; /* Linux uses one to tell a stop at a system call's entry from one at its return */
    struct {
        uint16_t machine, sp, pc; /* offsets in Darwin's ucontext of the pointer to its mcontext, and in that */
    } darwin_context;
    uint8_t mode_bits;                                  /* those of a code pointer that choose an instruction set */
    uint32_t debug_trap;                                /* __builtin_debugtrap, if pc stays on it; otherwise 0 */
    uint8_t dwarf_sp, dwarf_fp, dwarf_return, dwarf_pc; /* on armv7, dwarf_fp is Apple's r7 */
    struct {
        const char *name; /* null past the last; i386 has them all on the stack */
        uint8_t dwarf;
    } arguments[6];
};

const struct arch *arch_of(enum cpu cpu);

/* Also takes the other common spellings, such as "aarch64" and "x86-64". Null if unknown. */
const struct arch *arch_named(const char *name);

uint64_t arch_pc(const struct arch *arch, const union general_regs *regs);
uint64_t arch_sp(const struct arch *arch, const union general_regs *regs);
void arch_set_pc(const struct arch *arch, union general_regs *regs, uint64_t pc);
void arch_set_sp(const struct arch *arch, union general_regs *regs, uint64_t sp);
bool arch_in_thumb(const struct arch *arch, const union general_regs *regs);

/* Whether what the instruction at pc does depends on a Thumb IT instruction before it. */
bool arch_in_it_block(const struct arch *arch, const union general_regs *regs);

static inline uint64_t arch_code_address(const struct arch *arch, uint64_t pointer)
{
    return pointer & ~(uint64_t)arch->mode_bits;
}

/* An integer register by its DWARF number (pc is `dwarf_pc`, the last). False for any other. */
bool arch_dwarf_value(const struct arch *arch, const union general_regs *regs, unsigned number, uint64_t *value);

/* Integer argument `index` (0 to 3) of a call, with pc at the callee's first instruction; 0 if it cannot be read. */
uint64_t arch_argument(const struct arch *arch, const union general_regs *regs, const struct memory *memory,
                       unsigned index);

/* Likewise where the call will return to. */
uint64_t arch_return_address(const struct arch *arch, const union general_regs *regs, const struct memory *memory);

/* Equal for two states in which the program is at the same point with the same values. */
uint64_t arch_state_digest(const struct arch *arch, const union general_regs *regs);
