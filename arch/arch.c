#include "arch/arch.h"

#include <string.h>

static const struct arch arches[CPU_COUNT] = {
    [CPU_ARM64] = {.cpu = CPU_ARM64,
                   .name = "arm64",
                   .pointer_size = 8,
                   .red_zone = 128,
                   .watch_fires_before = true,
                   .dwarf_sp = 31,
                   .dwarf_fp = 29,
                   .dwarf_return = 30,
                   .dwarf_pc = 32,
                   .watches_reads_alone = true,
                   .has_link_register = true,
                   .debug_trap = 0xd43e0000,
                   .call_stops_hide_register = true,
                   .darwin_context = {48, 264, 272},
                   .arguments = {{"x0", 0}, {"x1", 1}, {"x2", 2}, {"x3", 3}, {"x4", 4}, {"x5", 5}}},
    [CPU_ARMV7] = {.cpu = CPU_ARMV7,
                   .name = "armv7",
                   .pointer_size = 4,
                   .watch_fires_before = true,
                   .dwarf_sp = 13,
                   .dwarf_fp = 7,
                   .dwarf_return = 14,
                   .dwarf_pc = 15,
                   .watches_reads_alone = true,
                   .has_link_register = true,
                   .mode_bits = 1,
                   .call_stops_hide_register = true,
                   .darwin_context = {28, 64, 72},
                   .arguments = {{"r0", 0}, {"r1", 1}, {"r2", 2}, {"r3", 3}}},
    [CPU_X86_64] = {.cpu = CPU_X86_64,
                    .name = "x86_64",
                    .pointer_size = 8,
                    .trap_pc_advance = 1,
                    .red_zone = 128,
                    .dwarf_sp = 7,
                    .dwarf_fp = 6,
                    .dwarf_return = 16,
                    .dwarf_pc = 16,
                    .darwin_context = {48, 72, 144},
                    .arguments = {{"rdi", 5}, {"rsi", 4}, {"rdx", 1}, {"rcx", 2}, {"r8", 8}, {"r9", 9}}},
    [CPU_I386] = {.cpu = CPU_I386,
                  .name = "i386",
                  .pointer_size = 4,
                  .trap_pc_advance = 1,
                  .dwarf_sp = 4,
                  .dwarf_fp = 5,
                  .dwarf_return = 8,
                  .dwarf_pc = 8},
};

const struct arch *arch_of(enum cpu cpu)
{
    return &arches[cpu];
}

const struct arch *arch_named(const char *name)
{
    static const struct {
        const char *name;
        enum cpu cpu;
    } spellings[] = {
        {"arm64", CPU_ARM64},   {"arm64e", CPU_ARM64},   {"aarch64", CPU_ARM64}, {"armv7", CPU_ARMV7},
        {"armv7s", CPU_ARMV7},  {"armv7k", CPU_ARMV7},   {"arm", CPU_ARMV7},     {"x86_64", CPU_X86_64},
        {"x86-64", CPU_X86_64}, {"x86_64h", CPU_X86_64}, {"amd64", CPU_X86_64},  {"i386", CPU_I386},
        {"i686", CPU_I386},
    };
    for (size_t i = 0; i < COUNT(spellings); i++) {
        if (strcmp(name, spellings[i].name) == 0)
            return arch_of(spellings[i].cpu);
    }
    return NULL;
}

static uint64_t x86_64_dwarf_value(const struct x86_64_general *regs, unsigned number)
{
    const uint64_t in_order[] = {regs->rax, regs->rdx, regs->rcx, regs->rbx, regs->rsi, regs->rdi,
                                 regs->rbp, regs->rsp, regs->r8,  regs->r9,  regs->r10, regs->r11,
                                 regs->r12, regs->r13, regs->r14, regs->r15, regs->rip};
    return in_order[number];
}

static uint32_t i386_dwarf_value(const struct x86_64_general *regs, unsigned number)
{
    const uint64_t in_order[] = {regs->rax, regs->rcx, regs->rdx, regs->rbx, regs->rsp,
                                 regs->rbp, regs->rsi, regs->rdi, regs->rip};
    return (uint32_t)in_order[number];
}

/* `number` is at most the pc's. */
static uint64_t dwarf_value(const struct arch *arch, const union general_regs *regs, unsigned number)
{
    if (arch->cpu == CPU_X86_64)
        return x86_64_dwarf_value(&regs->x86_64, number);
    if (arch->cpu == CPU_I386)
        return i386_dwarf_value(&regs->x86_64, number);
    if (arch->cpu == CPU_ARMV7)
        return regs->armv7.r[number];
    if (number < COUNT(regs->arm64.x))
        return regs->arm64.x[number];
    return number == arch->dwarf_sp ? regs->arm64.sp : regs->arm64.pc;
}

bool arch_dwarf_value(const struct arch *arch, const union general_regs *regs, unsigned number, uint64_t *value)
{
    if (number > arch->dwarf_pc)
        return false;
    *value = dwarf_value(arch, regs, number);
    return true;
}

uint64_t arch_pc(const struct arch *arch, const union general_regs *regs)
{
    return dwarf_value(arch, regs, arch->dwarf_pc);
}

uint64_t arch_sp(const struct arch *arch, const union general_regs *regs)
{
    return dwarf_value(arch, regs, arch->dwarf_sp);
}

void arch_set_pc(const struct arch *arch, union general_regs *regs, uint64_t pc)
{
    if (cpu_is_x86(arch->cpu))
        regs->x86_64.rip = pc;
    else if (arch->cpu == CPU_ARMV7)
        regs->armv7.r[15] = (uint32_t)pc;
    else
        regs->arm64.pc = pc;
}

void arch_set_sp(const struct arch *arch, union general_regs *regs, uint64_t sp)
{
    if (cpu_is_x86(arch->cpu))
        regs->x86_64.rsp = sp;
    else if (arch->cpu == CPU_ARMV7)
        regs->armv7.r[13] = (uint32_t)sp;
    else
        regs->arm64.sp = sp;
}

bool arch_in_thumb(const struct arch *arch, const union general_regs *regs)
{
    return arch->cpu == CPU_ARMV7 && (regs->armv7.cpsr & ARMV7_CPSR_THUMB);
}

bool arch_in_it_block(const struct arch *arch, const union general_regs *regs)
{
    return arch->cpu == CPU_ARMV7 && (regs->armv7.cpsr & 0x0600fc00);
}

static uint64_t stack_word(const struct arch *arch, const union general_regs *regs, const struct memory *memory,
                           uint64_t index)
{
    uint64_t value = 0;
    memory_read_le(memory, arch_sp(arch, regs) + index * arch->pointer_size, arch->pointer_size, &value);
    return value;
}

uint64_t arch_argument(const struct arch *arch, const union general_regs *regs, const struct memory *memory,
                       unsigned index)
{
    if (arch->arguments[index].name)
        return dwarf_value(arch, regs, arch->arguments[index].dwarf);
    return stack_word(arch, regs, memory, index + 1);
}

uint64_t arch_return_address(const struct arch *arch, const union general_regs *regs, const struct memory *memory)
{
    return arch->has_link_register ? dwarf_value(arch, regs, arch->dwarf_return) : stack_word(arch, regs, memory, 0);
}

uint64_t arch_state_digest(const struct arch *arch, const union general_regs *regs)
{
    uint64_t digest = 0;
    for (unsigned number = 0; number <= arch->dwarf_pc; number++) {
        digest = (digest ^ dwarf_value(arch, regs, number)) * 0x9e3779b97f4a7c15U;
        digest ^= digest >> 29;
    }
    return digest;
}
