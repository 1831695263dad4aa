#include "arch/prologue.h"

#include "arch/effect.h"

#define PROLOGUE_INSTRUCTIONS_MAX 48

/* By DWARF number. */
static const uint64_t argument_registers[CPU_COUNT] = {
    [CPU_ARM64] = 0xff,
    [CPU_ARMV7] = 0xf,
    [CPU_X86_64] = 1 << 5 | 1 << 4 | 1 << 1 | 1 << 2 | 1 << 8 | 1 << 9,
};

/* i386 code finds its own address by calling `mov (%esp), REGISTER; ret`. */
static bool reads_pc(const struct memory *memory, const struct effect *effect)
{
    uint64_t code;
    return effect->control == CONTROL_CALL && memory_read_le(memory, effect->target, 4, &code) &&
           (code & 0xffffc7ff) == 0xc324048b;
}

static bool belongs_to_prologue(const struct arch *arch, const struct memory *memory, const struct effect *effect)
{
    bool is_i386 = arch->cpu == CPU_I386;
    if (is_i386 && reads_pc(memory, effect))
        return true;
    uint64_t written = effect->clobbered;
    for (size_t i = 0; i < effect->count; i++) {
        const struct operation *operation = &effect->operations[i];
        bool is_on_stack =
            operation->a == arch->dwarf_sp || operation->a == arch->dwarf_fp || operation->a == EFFECT_TEMP;
        /* i386 has no arguments to put away, so the body begins where it fetches one. */
        if ((operation->kind == OP_STORE && !is_on_stack) ||
            (is_i386 && operation->kind == OP_LOAD && operation->reg != EFFECT_TEMP))
            return false;
        if (operation->kind != OP_STORE && operation->kind != OP_COMPARE && operation->reg < EFFECT_REGISTERS)
            written |= UINT64_C(1) << operation->reg;
    }
    return effect->control == CONTROL_NEXT && !(written & argument_registers[arch->cpu]);
}

uint64_t arch_prologue_end(const struct arch *arch, const struct memory *memory, uint64_t entry)
{
    struct decoder decoder = {0};
    enum isa isa = isa_of(arch->cpu, entry & 1);
    uint64_t at = arch_code_address(arch, entry);
    for (int i = 0; i < PROLOGUE_INSTRUCTIONS_MAX; i++) {
        uint8_t bytes[INSTRUCTION_MAX];
        struct effect effect;
        size_t available = memory->read(memory->context, at, bytes, sizeof bytes);
        if (!effect_decode(&decoder, isa, bytes, available, at, 0, &effect) ||
            !belongs_to_prologue(arch, memory, &effect))
            break;
        at += effect.size;
    }
    decoder_close(&decoder);
    return at;
}
