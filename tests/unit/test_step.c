/* Emulation, displacement and software stepping, judged by Unicorn on seeded random instructions. */
#include "arch/step.h"
#include "random_machine.h"

/* Returns whether the instruction could be displaced. */
static bool check_displaced(struct machine *m, uint64_t to, const union general_regs *before,
                            const union general_regs *expected, const uint8_t *expected_arena)
{
    struct displaced copy;
    if (!arch_displace(m->arch, OS_LINUX, before, &m->memory, to, &copy))
        return false;
    union general_regs regs = *before;
    uint64_t borrowed = arch_displaced_enter(m->arch, &copy, &regs);
    union general_regs undone = regs;
    CHECK(!arch_displaced_leave(m->arch, &copy, borrowed, &undone));
    same_state(m, "entered and left", &undone, before);

    memcpy(m->arena, m->initial, ARENA_SIZE);
    uc_mem_write(m->emulator.engine, to, copy.code, sizeof copy.code);
    CHECK_EQUAL(m->label, execute(m, &regs), true);
    if (arch_pc(m->arch, &regs) == to + copy.done_offset) {
        union general_regs jumped = regs;
        if (!copy.ends_in_trap && CHECK_EQUAL(m->label, execute(m, &jumped), true))
            same_state(m, "after the jump back", &jumped, expected);
        CHECK(arch_displaced_leave(m->arch, &copy, borrowed, &regs));
    }
    same_state(m, "displaced", &regs, expected);
    CHECK_EQUAL(m->label, memcmp(m->arena, expected_arena, ARENA_SIZE) != 0, false);
    return true;
}

static void check_targets(struct machine *m, const union general_regs *before, const union general_regs *expected)
{
    struct step_target targets[STEP_TARGETS_MAX];
    size_t count = arch_step_targets(m->arch, OS_DARWIN, before, &m->memory, false, targets);
    bool thumb = arch_in_thumb(m->arch, expected);
    uint64_t pc = arch_pc(m->arch, expected) & (thumb ? ~1U : ~3U);
    bool found = false;
    for (size_t i = 0; i < count; i++)
        found |= targets[i].address == pc && (targets[i].kind != 4) == thumb;
    CHECK_EQUAL(m->label, found, true);
}

/* Most instructions of each family that run at all must be emulated or displaced, unless `stays`. */
static void check_families(enum cpu cpu, bool thumb, const struct family *families, size_t count, bool stays)
{
    static uint8_t expected_arena[ARENA_SIZE];
    const char *scale = getenv("RSPD_FULL");
    struct machine *m = machine_open(cpu, thumb);
    for (size_t i = 0; i < count; i++) {
        size_t ran = 0, moved = 0;
        for (int round = 0; round < (scale ? 3000 : 100); round++) {
            union general_regs before = random_case(m, families[i]), expected = before, emulated = before;
            /* Unicorn gives up on an instruction that writes to its own page, and leaves pc at it. */
            if (!execute(m, &expected) || arch_pc(m->arch, &expected) == arch_pc(m->arch, &before))
                continue;
            memcpy(expected_arena, m->arena, ARENA_SIZE);
            bool was_emulated = arch_emulate(m->arch, &emulated, &m->memory);
            same_state(m, "emulated", &emulated, was_emulated ? &expected : &before);
            bool was_displaced = check_displaced(m, NEAR_SCRATCH, &before, &expected, expected_arena);
            check_displaced(m, m->far_scratch, &before, &expected, expected_arena);
            if (cpu != CPU_X86_64)
                check_targets(m, &before, &expected);
            ran++;
            moved += was_emulated || was_displaced;
        }
        CHECK_EQUAL(m->label, ran >= 5 && (stays || moved > ran / 2), true);
    }
    machine_close(m);
}

TEST(x86_agrees_with_the_emulator)
{
    check_families(CPU_X86_64, false, x86_families, COUNT(x86_families), false);
    check_families(CPU_X86_64, false, x86_indirect_calls, COUNT(x86_indirect_calls), true);
}

TEST(arm64_agrees_with_the_emulator)
{
    check_families(CPU_ARM64, false, arm64_families, COUNT(arm64_families), false);
}

TEST(arm_agrees_with_the_emulator)
{
    static const struct family families[] = {
        {0x0a000000, 0xf1ffffff}, /* b, bl, blx */
        {0x012fff10, 0xe000002e}, /* bx, blx */
        {0xe08f0000, 0x0000700f}, /* add rd, pc, rm */
        {0xe51f0000, 0x00807ffc}, /* ldr literal */
        {0x02000000, 0xe0ffefff}, /* arithmetic with an immediate */
        {0x00000000, 0xe0ffefef}, /* and with a register */
        {0xe5000000, 0x00df70ff}, /* ldr, str */
        {0xe8bd8000, 0x00001fff}, /* pop with pc */
        {0xe92d0001, 0x00005ffe}, /* push */
    };
    static const struct family staying[] = {
        {0x0000f000, 0xe2ef0fef}, /* arithmetic into pc */
        {0xe180f000, 0x026f0fef}, /* orr, mov, bic, mvn */
        {0x0510f000, 0xe08f00fc}, /* ldr pc */
        {0xe49df004, 0},          /* pop pc */
        {0xe790f000, 0x000f018f}, /* ldr pc, indexed */
        {0x08108000, 0xe1871f00}, /* ldm in each direction */
        {0xe92d8000, 0x00005fff}, /* push pc */
    };
    check_families(CPU_ARMV7, false, families, COUNT(families), false);
    check_families(CPU_ARMV7, false, staying, COUNT(staying), true);
}

TEST(thumb_agrees_with_the_emulator)
{
    static const struct family families[] = {
        {0x0001, 0x3ffe},         /* arithmetic */
        {0x4400, 0x03ff},         /* high registers, bx, blx */
        {0x4800, 0x07ff},         /* ldr literal */
        {0x6000, 0x0fff},         /* ldr, str */
        {0xa000, 0x0fff},         /* adr, add from sp */
        {0xb100, 0x0aff},         /* cbz, cbnz */
        {0xb401, 0x09fe},         /* push, pop */
        {0xd000, 0x0dff},         /* b<cond> */
        {0xe000, 0x07ff},         /* b */
        {0xf0008000, 0x05ff2fff}, /* b<cond>.w */
        {0xf0009000, 0x07ff6fff}, /* b.w, bl */
        {0xf000c000, 0x07ff2ffe}, /* blx */
        {0xf0000000, 0x07ff77ff}, /* arithmetic with an immediate */
        {0xf8d0f000, 0x000f00fc}, /* ldr.w pc */
        {0xf850f800, 0x000707fc}, /* the same, with writeback or a negative offset */
        {0xf850f000, 0x00070037}, /* the same, indexed */
        {0xe8bd8001, 0x00001ffe}, /* pop.w with pc */
    };
    static const struct family staying[] = {
        {0x4487, 0x0278},         /* add pc, mov pc */
        {0xe8d0f000, 0x000f0017}, /* tbb, tbh */
        {0xf85f0000, 0x0080f0fc}, /* ldr.w literal */
        {0xe95f0100, 0x0080003f}, /* ldrd literal */
        {0xf20f0000, 0x000077ff}, /* adr.w */
        {0xe9108100, 0x00071e00}, /* ldmdb */
    };
    check_families(CPU_ARMV7, true, families, COUNT(families), false);
    check_families(CPU_ARMV7, true, staying, COUNT(staying), true);
}

/* The targets as "+offset:kind", from the start of the code. */
static const char *targets_text(enum cpu cpu, enum os os, union general_regs regs, const char *hex)
{
    static char text[128];
    static struct machine m;
    m.memory = (struct memory){read_arena, &m};
    memset(m.initial, 0, sizeof m.initial);
    uint8_t *code = m.initial + (CODE - ARENA);
    for (char *end; *hex; hex = end) {
        hex += *hex == ' ';
        uint64_t unit = strtoull(hex, &end, 16);
        store_le(code, (size_t)(end - hex) / 2, unit);
        code += (end - hex) / 2;
    }
    /* A signal frame at the arena's start, which returns to Thumb code. */
    store_le(m.initial + 128 + 92, 4, CODE + 0x40);
    store_le(m.initial + 128 + 96, 4, ARMV7_CPSR_THUMB);

    arch_set_pc(arch_of(cpu), &regs, CODE);
    struct step_target targets[STEP_TARGETS_MAX];
    size_t count = arch_step_targets(arch_of(cpu), os, &regs, &m.memory, cpu != CPU_ARMV7, targets), len = 0;
    text[0] = '\0';
    for (size_t i = 0; i < count; i++)
        len += snprintf(text + len, sizeof text - len, "%s%+d:%u", i ? " " : "", (int)(targets[i].address - CODE),
                        targets[i].kind);
    return text;
}

TEST(exclusive_sequences_are_one_step)
{
    const union general_regs arm = {0}, thumb = {.armv7.cpsr = ARMV7_CPSR_THUMB};
    CHECK_TEXT("ldaxr; add; stlxr", targets_text(CPU_ARM64, OS_LINUX, arm, "885ffc01 11000421 8802fc01"), "+12:4");
    CHECK_TEXT("ldaxr; cmp; b.ne +32; stlxr",
               targets_text(CPU_ARM64, OS_LINUX, arm, "885ffc01 6b03003f 540000c1 8802fc01"), "+16:4 +32:4");
    CHECK_TEXT("ldaxr; ret", targets_text(CPU_ARM64, OS_LINUX, arm, "885ffc01 d65f03c0 8802fc01"), "");
    CHECK_TEXT("caspa is no sequence", targets_text(CPU_ARM64, OS_LINUX, arm, "48607c82 8802fc01"), "");
    CHECK_TEXT("ldrex; cmp; bne +32; strex",
               targets_text(CPU_ARMV7, OS_LINUX, arm, "e1901f9f e1510003 1a000004 e1802f91"), "+16:4 +32:4");
    CHECK_TEXT("ldrex; adds; strex", targets_text(CPU_ARMV7, OS_LINUX, thumb, "e850 1f00 3101 e840 1200"), "+10:2");
    CHECK_TEXT("ldrex; itt eq; strexeq; cmpeq",
               targets_text(CPU_ARMV7, OS_LINUX, thumb, "e850 1f00 bf04 e840 1200 2a00"), "+10:2 +12:2");
}

TEST(it_blocks_get_a_trap_on_every_way_out)
{
    union general_regs regs = {.armv7 = {.cpsr = ARMV7_CPSR_THUMB, .r[14] = CODE + 0x21}};
    CHECK_TEXT("ite eq; mov; mov.w", targets_text(CPU_ARMV7, OS_LINUX, regs, "bf0c 2001 f04f 0002"), "+2:2 +4:3 +8:2");
    regs.armv7.cpsr |= 0x800; /* the last of a block on eq */
    CHECK_TEXT("bxeq lr, not taken", targets_text(CPU_ARMV7, OS_LINUX, regs, "4770"), "+2:2");
    regs.armv7.cpsr |= 0x40000000;
    CHECK_TEXT("bxeq lr, taken", targets_text(CPU_ARMV7, OS_LINUX, regs, "4770"), "+32:2");
}

TEST(steps_follow_linux_out_of_handlers_and_over_its_helpers)
{
    union general_regs regs = {.armv7.r = {[3] = 0xffff0fc0, [7] = 173, [13] = ARENA, [14] = CODE + 0x20}};
    CHECK_TEXT("rt_sigreturn", targets_text(CPU_ARMV7, OS_LINUX, regs, "ef000000"), "+64:2");
    CHECK_TEXT("the same number on Darwin", targets_text(CPU_ARMV7, OS_DARWIN, regs, "ef000000"), "+4:4");
    CHECK_TEXT("blx to a helper", targets_text(CPU_ARMV7, OS_LINUX, regs, "e12fff33"), "+4:4");
    CHECK_TEXT("bx to a helper", targets_text(CPU_ARMV7, OS_LINUX, regs, "e12fff13"), "+32:4");
}
