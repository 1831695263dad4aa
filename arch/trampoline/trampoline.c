#include "arch/trampoline/cpu.h"

const struct assembler_cpu *assembler_cpu_of(const struct arch *arch)
{
    return arch->cpu == CPU_ARM64 ? &assembler_arm64 : arch->cpu == CPU_X86_64 ? &assembler_x86_64 : NULL;
}

bool trampoline_plan(const struct arch *arch, enum os os, const struct memory *memory, uint64_t site, unsigned form,
                     struct trampoline *trampoline, struct error *err)
{
    *trampoline = (struct trampoline){.arch = arch, .os = os, .site = site};
    trampoline->frame_size = 8 * FRAME_WORDS + arch->red_zone;
    const struct assembler_cpu *cpu = assembler_cpu_of(arch);
    if (!cpu)
        return fail(err, ERROR_UNSUPPORTED, "rspd compiles no code for %s", arch->name);
    return cpu->plan(trampoline, memory, form, err);
}

uint64_t trampoline_reach(const struct trampoline *trampoline)
{
    return assembler_cpu_of(trampoline->arch)->reach;
}

bool trampoline_place(struct trampoline *trampoline, uint64_t low, uint64_t high)
{
    uint64_t site = trampoline->site, reach = trampoline_reach(trampoline);
    low = max_u64(low, site - min_u64(site, reach));
    high = min_u64(high, site + reach);
    return low <= high && assembler_cpu_of(trampoline->arch)->place(trampoline, low, high);
}

void trampoline_free(struct trampoline *trampoline)
{
    buf_free(&trampoline->code);
    VEC_FREE(&trampoline->marks);
}

uint64_t trampoline_copy_of(const struct trampoline *trampoline, uint64_t address)
{
    VEC_EACH (mark, &trampoline->marks) {
        if (mark->progress == HIT_BEHIND && trampoline->site + mark->original_offset == address)
            return trampoline->entry + mark->offset;
    }
    return 0;
}

bool trampoline_leave(const struct trampoline *trampoline, const struct memory *memory, union general_regs *regs,
                      struct trampoline_exit *exit)
{
    const struct arch *arch = trampoline->arch;
    const struct assembler_cpu *cpu = assembler_cpu_of(arch);
    const struct trampoline_mark *last = &trampoline->marks.items[trampoline->marks.count - 1], *mark = last;
    while (mark->offset > arch_pc(arch, regs) - trampoline->entry)
        mark--;

    uint64_t frame[FRAME_SLOTS] = {0};
    if (mark->debt >= OWES_REGISTERS && !memory_read(memory, arch_sp(arch, regs), frame, sizeof frame))
        return false;
    *exit = (struct trampoline_exit){mark->progress, frame[FRAME_COUNT], mark == last};
    if (mark->progress == HIT_COUNTING)
        exit->progress = cpu->has_counted(regs, &exit->count) ? HIT_COUNTED : HIT_AHEAD;
    cpu->repay(trampoline, mark->debt, frame, regs);
    arch_set_pc(arch, regs, trampoline->site + mark->original_offset);
    return true;
}
