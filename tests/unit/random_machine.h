/* Unicorn with seeded random registers, memory and instructions. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "check.h"
#include "tests/harness/emulator.h"

enum {
    ARENA = 0x50000000,
    ARENA_SIZE = 0x4000,
    CODE = ARENA + 0x2000,
    NEAR_SCRATCH = ARENA + 0x10000,
    SCRATCH_SIZE = 0x1000,
};

/* Instructions that have the bits of `value` wherever `random` is clear; on x86, as bytes in memory order. */
struct family {
    uint64_t value, random;
};

struct machine {
    const struct arch *arch;
    bool thumb;
    struct emulator emulator;
    uint64_t far_scratch;
    uint8_t arena[ARENA_SIZE], initial[ARENA_SIZE];
    struct memory memory;
    uint64_t seed;
    char label[64];
};

/* Unicorn 2.0.1 leaks when a program writes to a page that it has run. */
const char *__lsan_default_suppressions(void); // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
const char *__lsan_default_suppressions(void)  // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
{
    return "leak:libunicorn";
}

static inline size_t read_arena(void *context, uint64_t address, void *out, size_t len)
{
    const struct machine *m = context;
    if (address < ARENA || address >= ARENA + ARENA_SIZE)
        return 0;
    len = min_u64(len, ARENA + ARENA_SIZE - address);
    memcpy(out, m->initial + (address - ARENA), len);
    return len;
}

static inline uint64_t random_value(struct machine *m)
{
    uint64_t choice = check_random(&m->seed), pointer = ARENA + 0x1000 + (choice >> 8) % 0x2000;
    if (choice % 8 == 0)
        return (choice >> 8) % 3 * 4;
    return m->arch->cpu == CPU_ARMV7 && choice % 8 == 1 ? pointer | 1 : pointer & ~UINT64_C(7);
}

static inline struct machine *machine_open(enum cpu cpu, bool thumb)
{
    struct machine *m = xcalloc(1, sizeof *m);
    m->arch = arch_of(cpu);
    m->thumb = thumb;
    m->seed = 1;
    m->memory = (struct memory){read_arena, m};
    m->far_scratch = cpu == CPU_ARMV7 ? 0x70000000 : UINT64_C(0x700000000);
    m->emulator = emulator_open(cpu);
    uc_mem_map_ptr(m->emulator.engine, ARENA, ARENA_SIZE, UC_PROT_ALL, m->arena);
    uc_mem_map(m->emulator.engine, NEAR_SCRATCH, SCRATCH_SIZE, UC_PROT_ALL);
    uc_mem_map(m->emulator.engine, m->far_scratch, SCRATCH_SIZE, UC_PROT_ALL);
    for (size_t at = 0; at < ARENA_SIZE; at += m->arch->pointer_size)
        store_le(m->initial + at, m->arch->pointer_size, random_value(m));
    return m;
}

static inline void machine_close(struct machine *m)
{
    emulator_close(&m->emulator);
    free(m);
}

static inline void move_register(struct machine *m, bool to_engine, int id, void *value, size_t size)
{
    uint64_t wide = load_le(value, size);
    if (to_engine)
        uc_reg_write(m->emulator.engine, id, &wide);
    else if (uc_reg_read(m->emulator.engine, id, &wide) == UC_ERR_OK)
        store_le(value, size, wide);
}

static inline void move_registers(struct machine *m, bool to_engine, union general_regs *regs)
{
    /* The columns of rax, rbx, rcx, rdx and the rest, in the order of general_regs. */
    static const unsigned x86[] = {0, 3, 2, 1, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, UNWIND_PC};
    enum cpu cpu = m->arch->cpu;
    if (cpu == CPU_X86_64) {
        for (size_t i = 0; i < COUNT(x86); i++)
            move_register(m, to_engine, emulator_register(cpu, x86[i]), (uint8_t *)regs + 8 * i, 8);
        move_register(m, to_engine, UC_X86_REG_EFLAGS, &regs->x86_64.eflags, 4);
    } else if (cpu == CPU_ARM64) {
        for (unsigned i = 0; i < 31; i++)
            move_register(m, to_engine, emulator_register(cpu, i), &regs->arm64.x[i], 8);
        move_register(m, to_engine, UC_ARM64_REG_SP, &regs->arm64.sp, 8);
        move_register(m, to_engine, UC_ARM64_REG_PC, &regs->arm64.pc, 8);
        move_register(m, to_engine, UC_ARM64_REG_NZCV, &regs->arm64.cpsr, 4);
    } else {
        move_register(m, to_engine, UC_ARM_REG_CPSR, &regs->armv7.cpsr, 4);
        for (unsigned i = 0; i < (to_engine ? 15 : 16); i++)
            move_register(m, to_engine, emulator_register(cpu, i), &regs->armv7.r[i], 4);
    }
}

/* Runs one instruction. False if it faults; where it jumps to need not exist. */
static inline bool execute(struct machine *m, union general_regs *regs)
{
    uint64_t pc = arch_pc(m->arch, regs);
    uc_ctl_remove_cache(m->emulator.engine, align_down(pc, 64), pc + 64);
    move_registers(m, true, regs);
    uc_err outcome = uc_emu_start(m->emulator.engine, pc | arch_in_thumb(m->arch, regs), UINT32_MAX - 15, 0, 1);
    move_registers(m, false, regs);
    return outcome == UC_ERR_OK || outcome == UC_ERR_FETCH_UNMAPPED;
}

static inline union general_regs random_case(struct machine *m, struct family family)
{
    union general_regs regs;
    memset(&regs, 0, sizeof regs);
    uint32_t flags = (uint32_t)check_random(&m->seed);
    uint64_t bits = (family.value & ~family.random) | (check_random(&m->seed) & family.random);
    uint64_t pc = CODE + (m->thumb ? flags & 2 : 0);
    if (m->arch->cpu == CPU_X86_64) {
        for (size_t i = 0; i < 16; i++)
            store_le((uint8_t *)&regs + 8 * i, 8, random_value(m));
        regs.x86_64.eflags = (flags & 0x8d5) | 2;
    } else if (m->arch->cpu == CPU_ARM64) {
        for (size_t i = 0; i < 31; i++)
            regs.arm64.x[i] = random_value(m);
        regs.arm64.sp = ARENA + 0x3000;
        regs.arm64.cpsr = flags & 0xf0000000;
    } else {
        for (size_t i = 0; i < 15; i++)
            regs.armv7.r[i] = i == 13 ? ARENA + 0x3000 : (uint32_t)random_value(m);
        regs.armv7.cpsr = (flags & 0xf0000000) | 0x10 | (m->thumb ? ARMV7_CPSR_THUMB : 0);
    }
    arch_set_pc(m->arch, &regs, pc);
    snprintf(m->label, sizeof m->label, "%s%s %llx", m->arch->name, m->thumb ? " Thumb" : "", (unsigned long long)bits);

    /* What follows is harmless, since Unicorn translates beyond the instruction that it runs. */
    memset(m->initial + (CODE - ARENA), m->arch->cpu == CPU_X86_64 ? 0xc3 : 0, 32);
    store_le(m->initial + (pc - ARENA), 8, m->thumb && bits >> 16 ? (bits & 0xffff) << 16 | bits >> 16 : bits);
    memcpy(m->arena, m->initial, ARENA_SIZE);
    return regs;
}

static inline bool same_state(struct machine *m, const char *how, const union general_regs *a,
                              const union general_regs *b)
{
    char what[128];
    snprintf(what, sizeof what, "%s, %s", m->label, how);
    return CHECK_EQUAL(what, arch_pc(m->arch, a), arch_pc(m->arch, b)) &&
           CHECK_EQUAL(what, memcmp(a, b, sizeof *a) != 0, false);
}

static const struct family x86_families[] = {
    {0x0070, 0xff0f},                         /* jcc short */
    {0x00000000800f, 0x000fffff0f00},         /* jcc */
    {0x00e0, 0xff03},                         /* loop, jrcxz */
    {0x00eb, 0xff00},                         /* jmp short */
    {0x00000000e8, 0x00ffffff01},             /* call, jmp */
    {0xe0ff40, 0x070001},                     /* jmp register */
    {0x0000000025ff, 0x00000ff80000},         /* jmp *rip-relative */
    {0x0000000035ff, 0x00000ff80000},         /* push rip-relative */
    {0x00000000058d40, 0xffffffff38000f},     /* lea rip-relative */
    {0x00000000050040, 0x00000fff383b0f},     /* arithmetic, rip-relative */
    {0x00000100058840, 0x00000eff38030f},     /* mov, rip-relative */
    {0x0000000100058348, 0xff00000eff380001}, /* arithmetic with an immediate after the displacement */
    {0x0000000005b60f40, 0x00000fff3809000d}, /* movzx, movsx */
    {0x5040, 0x0f01},                         /* push, pop */
    {0xc3, 0},                                /* ret */
    {0xc00148, 0x3f3a05},                     /* arithmetic on registers */
    {0x0000441f0f, 0xffff000000},             /* nop */
};

static const struct family x86_indirect_calls[] = {{0xd0ff40, 0x070001}, {0x0000000015ff, 0x00000ff80000}}; /* call * */

static const struct family arm64_families[] = {
    {0x14000000, 0x83ffffff}, /* b, bl */
    {0x54000000, 0x00ffffef}, /* b.cond */
    {0x34000000, 0x83ffffff}, /* cbz, cbnz, tbz, tbnz */
    {0xd61f0000, 0x006003e0}, /* br, blr, ret */
    {0x10000000, 0xe0ffffff}, /* adr, adrp */
    {0x18000000, 0xc0007fff}, /* ldr literal */
    {0x18ff8000, 0xc0007fff}, /* the same, backwards */
    {0x11000000, 0xe07fffff}, /* add, sub */
    {0xa8800000, 0x014783ff}, /* ldp, stp with writeback */
    {0x39000000, 0xc0c0ffff}, /* ldr, str */
    {0xd503201f, 0},          /* nop */
};
