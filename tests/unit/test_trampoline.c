/* Trampolines on Unicorn. The interpreter judges their conditions, and the instructions in their own place judge the
 * copies. A thread is taken out at every instruction on the way. */
#include "arch/trampoline/assembler.h"
#include "expression/machine_code.h"
#include "random_machine.h"

enum {
    COUNTERS = NEAR_SCRATCH,
    COUNTED_BEFORE = 5,
    COUNTED_ELSEWHERE = 30,
    STEPS_MAX = 2000,
    /* Conditions read here, and the trampoline's frame lies apart. */
    DATA = ARENA + 0x400,
    DATA_SIZE = 0x400,
    STACK = ARENA + 0x3800,
};

static const enum cpu cpus[] = {CPU_X86_64, CPU_ARM64};
static union general_regs at_site;

static int rounds(int quick)
{
    return getenv("RSPD_FULL") ? 100 * quick : quick;
}

static const void *registers_at_site(void *context UNUSED, uint64_t tid UNUSED, enum register_set set UNUSED,
                                     struct error *err UNUSED)
{
    return &at_site;
}

static struct program program_of(struct machine *m)
{
    static const struct program_source source = {.registers = registers_at_site};
    return (struct program){
        .source = &source, .arch = m->arch, .registers = register_table_of(m->arch, 0), .memory = m->memory};
}

static size_t read_engine(void *context, uint64_t address, void *out, size_t len)
{
    return uc_mem_read(context, address, out, len) == UC_ERR_OK ? len : 0;
}

static void set_sp(struct machine *m, union general_regs *regs)
{
    *(m->arch->cpu == CPU_X86_64 ? &regs->x86_64.rsp : &regs->arm64.sp) = STACK;
}

/* Compiles it somewhere clear of the arena and the scratch area, and maps it. */
static bool install(struct machine *m, const struct site_conditions *conditions, struct trampoline *trampoline)
{
    struct program program = program_of(m);
    for (unsigned form = 0; form < TRAMPOLINE_FORMS; form++) {
        if (!trampoline_plan(m->arch, OS_LINUX, &m->memory, CODE, form, trampoline, NULL) ||
            !(trampoline_place(trampoline, ARENA + 0x20000, ARENA + 0x4000000 + check_random(&m->seed) % 0x100000) ||
              trampoline_place(trampoline, 0, ARENA - 0x10000)))
            continue;
        if (!machine_code_compile(&program, conditions, trampoline, NULL))
            break;
        uc_mem_map(m->emulator.engine, align_down(trampoline->entry, 4096), 3 * 4096UL, UC_PROT_ALL);
        uc_mem_write(m->emulator.engine, trampoline->entry, trampoline->code.data, trampoline->code.len);
        static uint64_t counters[COUNTERS_SIZE / 8] = {COUNTED_BEFORE, COUNTED_ELSEWHERE};
        uc_mem_write(m->emulator.engine, COUNTERS, counters, sizeof counters);
        return true;
    }
    trampoline_free(trampoline);
    return false;
}

static void uninstall(struct machine *m, struct trampoline *trampoline)
{
    uc_mem_unmap(m->emulator.engine, align_down(trampoline->entry, 4096), 3 * 4096UL);
    trampoline_free(trampoline);
}

static uint64_t hits_counted(struct machine *m)
{
    uint64_t words[COUNTERS_SIZE / 8], sum = 0;
    uc_mem_read(m->emulator.engine, COUNTERS, words, sizeof words);
    for (size_t i = 0; i < COUNT(words); i += COUNTERS_LINE / 8)
        sum += words[i];
    return sum - COUNTED_BEFORE;
}

static struct trampoline_exit take_out(struct machine *m, const struct trampoline *trampoline, union general_regs *regs)
{
    struct trampoline_exit exit = {0};
    CHECK(trampoline_leave(trampoline, &(struct memory){read_engine, m->emulator.engine}, regs, &exit));
    return exit;
}

/* ---- Conditions ---- */

static uint64_t pick(struct machine *m, uint64_t count)
{
    return (check_random(&m->seed) >> 8) % count;
}

static void put_op(struct buf *code, uint8_t opcode, size_t size, uint64_t operand)
{
    buf_put_byte(code, opcode);
    for (size_t i = size; i-- > 0;)
        buf_put_byte(code, (uint8_t)(operand >> 8 * i));
}

static void put_leaf(struct machine *m, struct buf *code)
{
    static const uint64_t edges[] = {0, 1, 2, 63, 64, 65, UINT64_MAX, INT64_MAX, 1ULL << 63, UINT32_MAX, 1ULL << 32};
    uint64_t kind = pick(m, 8);
    if (kind < 3)
        put_op(code, OP_CONST64, 8, edges[pick(m, COUNT(edges))]);
    else if (kind == 3)
        put_op(code, OP_CONST64, 8, check_random(&m->seed));
    else if (kind == 4)
        put_op(code, OP_GETV, 2, VARIABLE_HITS);
    else
        put_op(code, OP_REG, 2, pick(m, m->arch->cpu == CPU_X86_64 ? 17 : 33));
}

static void put_expression(struct machine *m, struct buf *code, unsigned depth);

static void put_load(struct machine *m, struct buf *code)
{
    static const uint64_t bad[] = {0, 8, 0x5000, 0x7000000000};
    put_op(code, OP_CONST64, 8, pick(m, 10) ? DATA + pick(m, DATA_SIZE) : bad[pick(m, COUNT(bad))]);
    buf_put_byte(code, OP_REF8 + pick(m, 4));
}

static void put_choice(struct machine *m, struct buf *code, unsigned depth)
{
    size_t jumps[2];
    for (size_t i = 0; i < 3; i++) {
        put_expression(m, code, depth);
        if (i < 2) {
            put_op(code, i ? OP_GOTO : OP_IF_GOTO, 2, 0);
            jumps[i] = code->len - 2;
        }
        if (i > 0) {
            code->data[jumps[i - 1]] = (uint8_t)(code->len >> 8);
            code->data[jumps[i - 1] + 1] = (uint8_t)code->len;
        }
    }
}

static void put_expression(struct machine *m, struct buf *code, unsigned depth)
{
    static const uint8_t binary[] = {OP_ADD,          OP_SUB,          OP_MUL,          OP_DIV_SIGNED,
                                     OP_DIV_UNSIGNED, OP_REM_SIGNED,   OP_REM_UNSIGNED, OP_LSH,
                                     OP_RSH_SIGNED,   OP_RSH_UNSIGNED, OP_BIT_AND,      OP_BIT_OR,
                                     OP_BIT_XOR,      OP_EQUAL,        OP_LESS_SIGNED,  OP_LESS_UNSIGNED};
    uint64_t kind = depth-- ? pick(m, 10) : 0;
    if (kind == 0) {
        put_leaf(m, code);
    } else if (kind == 1) {
        put_load(m, code);
    } else if (kind == 2) {
        put_choice(m, code, depth);
    } else if (kind == 3) {
        put_expression(m, code, depth);
        put_op(code, pick(m, 2) ? OP_EXT : OP_ZERO_EXT, 1, pick(m, 70));
    } else if (kind == 4) {
        put_expression(m, code, depth);
        buf_put_byte(code, pick(m, 2) ? OP_LOG_NOT : OP_BIT_NOT);
    } else {
        /* Two to four values, shuffled and then folded into one. */
        uint64_t count = 2 + (kind == 5);
        for (uint64_t i = 0; i < count; i++)
            put_expression(m, code, depth);
        if (kind == 5) {
            buf_put_byte(code, pick(m, 2) ? OP_ROT : OP_SWAP);
            put_op(code, OP_PICK, 1, pick(m, 3));
            buf_put(code, (uint8_t[]){OP_DUP, OP_POP}, 2);
            count++;
        }
        while (--count)
            buf_put_byte(code, binary[pick(m, COUNT(binary))]);
    }
}

/* Most compare the value with the interpreter's, so that every bit of it counts. */
static struct bytecode random_condition(struct machine *m, const struct bytecode_scope *scope)
{
    struct buf code = {0};
    put_expression(m, &code, 3);
    buf_put_byte(&code, OP_END);
    uint64_t value;
    if (pick(m, 4) && bytecode_run(&(struct bytecode){code.data, code.len}, scope, &value, NULL)) {
        code.len--;
        put_op(&code, OP_CONST64, 8, value);
        buf_put(&code, (uint8_t[]){pick(m, 4) ? OP_SUB : OP_EQUAL, OP_END}, 2);
    }
    return (struct bytecode){code.data, code.len};
}

static bool needs_rspd(const struct bytecode *code, const struct bytecode_scope *scope, bool *has_failed)
{
    uint64_t value;
    *has_failed = !bytecode_run(code, scope, &value, NULL);
    return *has_failed || value;
}

/* Whether it stopped, at its trap or at a fault, before it came back. */
static bool run_trampoline(struct machine *m, const struct trampoline *trampoline, bool has_number)
{
    union general_regs regs = at_site;
    arch_set_pc(m->arch, &regs, trampoline->entry);
    for (int step = 0; step < STEPS_MAX; step++) {
        union general_regs left = regs;
        struct trampoline_exit exit = take_out(m, trampoline, &left);
        CHECK_EQUAL("counted", exit.progress != HIT_AHEAD, hits_counted(m));
        if (exit.progress == HIT_COUNTED && has_number)
            CHECK_EQUAL("the hit's number", exit.count, COUNTED_BEFORE + 1);
        if (!same_state(m, "taken out", &left, &at_site) ||
            (exit.progress == HIT_JUDGED && arch_sp(m->arch, &regs) == STACK))
            return false;
        if (!execute(m, &regs))
            return true;
    }
    return !CHECK(false);
}

TEST(compiled_conditions_agree_with_the_interpreter)
{
    for (size_t i = 0; i < COUNT(cpus); i++) {
        struct machine *m = machine_open(cpus[i], false);
        struct program program = program_of(m);
        struct bytecode_scope scope = {.program = &program, .hits = COUNTED_BEFORE + COUNTED_ELSEWHERE + 1};
        int stopped = 0, failed = 0, compiled = 0, count = rounds(300);
        for (int round = 0; round < count; round++) {
            at_site = random_case(m, (struct family){cpus[i] == CPU_X86_64 ? 0x0000441f0f : 0xd503201f, 0});
            set_sp(m, &at_site);
            struct bytecode codes[] = {random_condition(m, &scope), random_condition(m, &scope)};
            struct site_conditions conditions = {&codes[0], &codes[1], !bytecode_uses_hits(&codes[1]),
                                                 .counters = COUNTERS};
            bool has_failed, expected = needs_rspd(&codes[0], &scope, &has_failed);
            if (expected && !has_failed && conditions.count)
                expected = needs_rspd(&codes[1], &scope, &has_failed);

            struct trampoline trampoline;
            if (install(m, &conditions, &trampoline)) {
                snprintf(m->label, sizeof m->label, "%s, round %d", m->arch->name, round);
                CHECK_EQUAL(m->label, run_trampoline(m, &trampoline, bytecode_uses_hits(&codes[0])), expected);
                uninstall(m, &trampoline);
                compiled++;
                stopped += expected;
                failed += has_failed;
            }
            free(codes[0].bytes);
            free(codes[1].bytes);
        }
        CHECK(compiled > count * 9 / 10 && failed > count / 30 && stopped > failed && stopped < compiled * 2 / 3);
        machine_close(m);
    }
}

TEST(what_cannot_be_compiled_is_refused_with_the_reason)
{
    static const struct {
        const char *bytes, *reason;
        size_t len;
    } cases[] = {
        {"\x22\x01\x20\x00\x00\x27", "a loop", 6}, {"\x02\x27", "uneven a stack", 2},
        {"\x22\x01", "uneven a stack", 2},         {"\x22\x01\x20\x00\x06\x22\x27\x27", "uneven a stack", 8},
        {"\x26\x00\x11\x27", "$eflags", 4},        {"\x2c\xff\xfe\x27", "only rspd has", 4},
        {"\x22\x01\x1e\x27", "opcode 0x1e", 4},
    };
    struct machine *m = machine_open(CPU_X86_64, false);
    struct program program = program_of(m);
    random_case(m, (struct family){0x0000441f0f, 0});
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct trampoline trampoline;
        struct error err = {0};
        struct bytecode code = {(uint8_t *)cases[i].bytes, cases[i].len};
        REQUIRE(trampoline_plan(m->arch, OS_LINUX, &m->memory, CODE, 0, &trampoline, NULL) &&
                trampoline_place(&trampoline, 0, UINT32_MAX));
        CHECK(!machine_code_compile(&program, &(struct site_conditions){.conditions = &code, .count = 1}, &trampoline,
                                    &err));
        CHECK_CONTAINS("the reason", err.text, cases[i].reason);
        trampoline_free(&trampoline);
    }
    machine_close(m);
}

/* ---- The covered instructions ---- */

/* Runs them in their own place until one leaves. False if one faults, or if they loop. */
static bool run_covered(struct machine *m, const struct trampoline *trampoline, union general_regs *regs)
{
    for (uint64_t pc; (pc = arch_pc(m->arch, regs)) - CODE < trampoline->covered;) {
        if (!execute(m, regs) || arch_pc(m->arch, regs) - CODE <= pc - CODE)
            return false;
    }
    return true;
}

/* Runs `steps` instructions from the jump, takes the thread out, and lets it finish in its own code. Returns false once
 * it no longer has to be taken out. */
static bool check_exit_after(struct machine *m, const struct trampoline *trampoline, int steps,
                             const union general_regs *expected, const uint8_t *expected_arena)
{
    memcpy(m->arena, m->initial, ARENA_SIZE);
    memcpy(m->arena + (CODE - ARENA), trampoline->jump, trampoline->jump_size);
    union general_regs regs = at_site;
    CHECK(execute(m, &regs) && arch_pc(m->arch, &regs) == trampoline->entry);
    memcpy(m->arena + (CODE - ARENA), m->initial + (CODE - ARENA), trampoline->jump_size);

    while (steps-- > 0 && trampoline_holds(trampoline, arch_pc(m->arch, &regs)))
        CHECK_EQUAL(m->label, execute(m, &regs), true);
    bool is_inside = trampoline_holds(trampoline, arch_pc(m->arch, &regs));
    if (is_inside)
        take_out(m, trampoline, &regs);
    run_covered(m, trampoline, &regs);
    same_state(m, "moved", &regs, expected);

    /* Only what lies below the red zone may differ. */
    size_t frame_end = STACK - m->arch->red_zone - ARENA, frame = frame_end - 0x200;
    CHECK_EQUAL(m->label, memcmp(m->arena, expected_arena, frame) != 0, false);
    CHECK_EQUAL(m->label, memcmp(m->arena + frame_end, expected_arena + frame_end, ARENA_SIZE - frame_end) != 0, false);
    return is_inside;
}

/* The instruction is followed by short ones, which the jump covers too. */
static void random_site(struct machine *m, struct family family)
{
    static const uint8_t fillers[][4] = {{1, 0x90}, {2, 0xff, 0xc3}, {3, 0x48, 0x01, 0xcb}, {1, 0xf5}};
    at_site = random_case(m, family);
    set_sp(m, &at_site);
    struct x86_layout layout;
    uint8_t *code = m->initial + (CODE - ARENA);
    if (m->arch->cpu != CPU_X86_64 || !x86_layout(ISA_X86_64, code, INSTRUCTION_MAX, &layout))
        return;
    for (size_t at = layout.length; at < 12;) {
        const uint8_t *filler = fillers[pick(m, 2) ? 0 : pick(m, COUNT(fillers))];
        memcpy(code + at, filler + 1, filler[0]);
        at += filler[0];
    }
    memcpy(m->arena, m->initial, ARENA_SIZE);
}

static void check_moved(enum cpu cpu, const struct family *families, size_t count)
{
    static uint8_t expected_arena[ARENA_SIZE];
    const struct bytecode never = {(uint8_t[]){OP_END}, 1};
    struct machine *m = machine_open(cpu, false);
    for (size_t i = 0; i < count; i++) {
        int checked = 0;
        for (int round = 0; checked < rounds(4) && round < rounds(400); round++) {
            random_site(m, families[i]);
            struct trampoline trampoline;
            if (!install(m, &(struct site_conditions){.conditions = &never, .count = 1}, &trampoline))
                continue;
            for (unsigned offset = 0; offset < trampoline.jump_size; offset++)
                CHECK(!trampoline_guards(&trampoline, CODE + offset) || trampoline.jump[offset] == 0xcc);
            union general_regs expected = at_site;
            if (run_covered(m, &trampoline, &expected)) {
                memcpy(expected_arena, m->arena, ARENA_SIZE);
                for (int steps = 12; check_exit_after(m, &trampoline, steps, &expected, expected_arena);)
                    REQUIRE(++steps < STEPS_MAX);
                checked++;
            }
            uninstall(m, &trampoline);
        }
        CHECK_EQUAL(m->label, checked, rounds(4));
    }
    machine_close(m);
}

TEST(covered_instructions_do_what_they_did_in_their_own_place)
{
    static const struct family loops = {0x00e0, 0xff03};
    for (size_t i = 0; i < COUNT(x86_families); i++) {
        if (x86_families[i].value != loops.value)
            check_moved(CPU_X86_64, &x86_families[i], 1);
    }
    check_moved(CPU_X86_64, &x86_indirect_calls[1], 1);
    check_moved(CPU_ARM64, arm64_families, COUNT(arm64_families));
}

TEST(no_jump_covers_an_instruction_that_is_entered_past_its_lock)
{
    static const uint8_t code[] = {0x74, 0x01, 0xf0, 0x0f, 0xb1, 0x17,
                                   0x90, 0x90, 0x90, 0x90, 0x90}; /* je; lock cmpxchg */
    struct machine *m = machine_open(CPU_X86_64, false);
    memcpy(m->initial + (CODE - ARENA), code, sizeof code);
    struct trampoline trampoline;
    CHECK(!trampoline_plan(m->arch, OS_LINUX, &m->memory, CODE, 0, &trampoline, NULL));
    CHECK(!trampoline_plan(m->arch, OS_LINUX, &m->memory, CODE + 2, 0, &trampoline, NULL));
    CHECK(trampoline_plan(m->arch, OS_LINUX, &m->memory, CODE + 6, 0, &trampoline, NULL));
    machine_close(m);
}

TEST(a_jump_is_placed_as_high_as_its_traps_allow)
{
    struct machine *m = machine_open(CPU_X86_64, false);
    for (int round = 0; round < rounds(200); round++) {
        struct trampoline trampoline = {.arch = m->arch, .site = 1ULL << 40, .jump_size = 5};
        trampoline.guards = (uint8_t)(pick(m, 4) << 1);
        uint64_t high = trampoline.site - 0x20000 + pick(m, 0x40000), expected = high;
        for (uint64_t bytes;
             bytes = expected - trampoline.site - 5, ((trampoline.guards & 2) && (uint8_t)bytes != 0xcc) ||
                                                         ((trampoline.guards & 4) && (uint8_t)(bytes >> 8) != 0xcc);)
            expected--;
        CHECK(trampoline_place(&trampoline, 0, high));
        CHECK_EQUAL("entry", trampoline.entry, expected);
        CHECK(expected == high || !trampoline_place(&trampoline, expected + 1, high));
    }
    machine_close(m);
}
