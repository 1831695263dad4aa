#include "arch/step_cpu.h"

static bool armv7_trap(enum os os, unsigned kind, struct trap *trap)
{
    /* Undefined instructions that each kernel turns into SIGTRAP. Linux has one as wide as a 32-bit Thumb instruction,
     * because in an IT block a narrow one may be skipped, and the other half would then run. */
    static const struct trap traps[][3] = {
        [OS_LINUX] = {{{0x01, 0xde}, 2, 2}, {{0xf0, 0xf7, 0x00, 0xa0}, 4, 2}, {{0xf0, 0x01, 0xf0, 0xe7}, 4, 4}},
        [OS_DARWIN] = {{{0xfe, 0xde}, 2, 2}, {{0xfe, 0xde}, 2, 2}, {{0xfe, 0xde, 0xff, 0xe7}, 4, 4}},
    };
    if (kind < 2 || kind > 4)
        return false;
    *trap = traps[os][kind - 2];
    return true;
}

bool arch_trap(const struct arch *arch, enum os os, unsigned kind, struct trap *trap)
{
    static const struct trap int3 = {{0xcc}, 1, 1}, brk = {{0x00, 0x00, 0x20, 0xd4}, 4, 4};
    if (arch->cpu == CPU_ARMV7)
        return armv7_trap(os, kind, trap);
    *trap = cpu_is_x86(arch->cpu) ? int3 : brk;
    return true;
}

unsigned arch_trap_kind(const struct arch *arch, const struct memory *memory, uint64_t address)
{
    if (arch->cpu == CPU_ARMV7)
        return armv7_trap_kind(memory, (uint32_t)address);
    return cpu_is_x86(arch->cpu) ? 1 : 4;
}

void step_targets_add(struct step_targets *targets, uint64_t address, unsigned kind)
{
    for (size_t i = 0; i < targets->count; i++) {
        if (targets->items[i].address == address)
            return;
    }
    if (targets->count == STEP_TARGETS_MAX)
        targets->overflowed = true;
    else
        targets->items[targets->count++] = (struct step_target){address, kind};
}

size_t arch_step_targets(const struct arch *arch, enum os os, const union general_regs *regs,
                         const struct memory *memory, bool has_hardware_step,
                         struct step_target targets[STEP_TARGETS_MAX])
{
    struct step_targets found = {.items = targets};
    if (arch->cpu == CPU_ARM64)
        arm64_exclusive_targets(&regs->arm64, memory, &found);
    else if (arch->cpu == CPU_ARMV7)
        armv7_exclusive_targets(&regs->armv7, memory, &found);
    if (found.overflowed)
        found = (struct step_targets){.items = targets};
    if (found.count == 0 && !has_hardware_step && arch->cpu == CPU_ARMV7)
        armv7_step_targets(os, &regs->armv7, memory, &found);
    if (found.count == 0 && !has_hardware_step && arch->cpu == CPU_ARM64)
        arm64_step_targets(&regs->arm64, memory, &found);
    return found.count;
}

bool arch_step_left_trap_flag(const struct arch *arch, uint64_t pc, uint64_t sp, const union general_regs *regs,
                              const struct memory *memory, uint64_t *address, uint8_t *repaired)
{
    return cpu_is_x86(arch->cpu) &&
           x86_step_left_trap_flag(arch->cpu, pc, sp, &regs->x86_64, memory, address, repaired);
}

bool arch_at_system_call(const struct arch *arch, const union general_regs *regs, const struct memory *memory)
{
    if (cpu_is_x86(arch->cpu))
        return x86_at_system_call(arch->cpu, &regs->x86_64, memory);
    if (arch->cpu == CPU_ARM64)
        return arm64_at_system_call(&regs->arm64, memory);
    return armv7_at_system_call(&regs->armv7, memory);
}

bool arch_emulate(const struct arch *arch, union general_regs *regs, const struct memory *memory)
{
    if (cpu_is_x86(arch->cpu))
        return x86_emulate(arch->cpu, &regs->x86_64, memory);
    if (arch->cpu == CPU_ARM64)
        return arm64_emulate(&regs->arm64, memory);
    return armv7_emulate(&regs->armv7, memory);
}

bool arm_condition_holds(unsigned condition, uint32_t cpsr)
{
    bool n = bit_of(cpsr, 31), z = bit_of(cpsr, 30), c = bit_of(cpsr, 29), v = bit_of(cpsr, 28);
    const bool even_conditions[] = {z, c, n, v, c && !z, n == v, n == v && !z};
    return condition >= 14 || even_conditions[condition / 2] != (condition & 1);
}

void displaced_put(struct displaced *displaced, size_t size, uint64_t value)
{
    store_le(displaced->code + displaced->size, size, value);
    displaced->size += size;
}

void displaced_put_trap(struct displaced *displaced, enum cpu cpu, enum os os, unsigned kind)
{
    struct trap trap = {0};
    arch_trap(arch_of(cpu), os, kind, &trap);
    displaced_put(displaced, trap.size, load_le(trap.bytes, trap.size));
    displaced->ends_in_trap = true;
}

bool arch_displace(const struct arch *arch, enum os os, const union general_regs *regs, const struct memory *memory,
                   uint64_t to, struct displaced *displaced)
{
    *displaced = (struct displaced){.from = arch_pc(arch, regs), .to = to};
    if (cpu_is_x86(arch->cpu))
        return x86_displace(arch->cpu, os, memory, displaced);
    if (arch->cpu == CPU_ARM64)
        return arm64_displace(os, memory, displaced);
    return armv7_displace(os, &regs->armv7, memory, displaced);
}

/* Returns the value that the borrowed register had. */
static uint64_t swap_borrowed(const struct arch *arch, const struct displaced *displaced, uint64_t value,
                              union general_regs *regs)
{
    if (!displaced->borrowed)
        return 0;
    unsigned number = displaced->borrowed - 1;
    uint64_t before;
    if (arch->cpu == CPU_ARMV7) {
        before = regs->armv7.r[number];
        regs->armv7.r[number] = (uint32_t)value;
    } else {
        uint64_t *reg = arch->cpu == CPU_ARM64 ? &regs->arm64.x[number] : x86_register(&regs->x86_64, number);
        before = *reg;
        *reg = value;
    }
    return before;
}

uint64_t arch_displaced_enter(const struct arch *arch, const struct displaced *displaced, union general_regs *regs)
{
    arch_set_pc(arch, regs, displaced->to);
    if (arch->cpu == CPU_ARM64)
        regs->arm64.cpsr &= ~ARM64_BRANCH_TYPE; /* the copy's page may demand a landing pad where the original's not */
    return swap_borrowed(arch, displaced, displaced->stand_in, regs);
}

bool arch_displaced_leave(const struct arch *arch, const struct displaced *displaced, uint64_t borrowed_value,
                          union general_regs *regs)
{
    bool has_run = arch_pc(arch, regs) != displaced->to;
    arch_set_pc(arch, regs, has_run ? displaced->next : displaced->from);
    swap_borrowed(arch, displaced, borrowed_value, regs);
    return has_run;
}

bool arch_pushes_relative_call(const struct arch *arch, const struct memory *memory, uint64_t address)
{
    return cpu_is_x86(arch->cpu) && x86_is_relative_call(arch->cpu, memory, address);
}
