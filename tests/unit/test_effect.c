/* Instruction effects, judged by Unicorn: random instructions run on random registers, and whatever an effect does
 * not declare destroyed must come out as it predicts. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "arch/effect.h"
#include "tests/harness/emulator.h"
#include "tests/unit/check.h"

enum {
    CODE = 0x10000000,
    CODE_SIZE = 1 << 23,
    DATA = 0x20000000,
    DATA_SIZE = 1 << 20,
};

struct trial {
    struct emulator emulator;
    struct decoder decoder;
    enum isa isa;
    uint64_t random, address;
    uint8_t bytes[INSTRUCTION_MAX];
    uint64_t values[EFFECT_REGISTERS], unknown;
    struct {
        uint64_t address, value;
        unsigned size;
    } stores[EFFECT_OPERATIONS_MAX];
    unsigned store_count, instructions_seen;
};

static uint64_t operand(const struct trial *trial, unsigned reg)
{
    return reg == EFFECT_NONE ? 0 : trial->values[reg];
}

static bool is_unknown(const struct trial *trial, unsigned reg)
{
    return reg != EFFECT_NONE && trial->unknown >> reg & 1;
}

static void predict_operation(struct trial *trial, const struct operation *operation)
{
    uint64_t a = operand(trial, operation->a), b = operand(trial, operation->b) << operation->shift;
    uint64_t word_mask = trial->emulator.abi->word == 4 ? UINT32_MAX : UINT64_MAX;
    uint64_t constant = (uint64_t)operation->constant, result = (a + b + constant) & word_mask;
    bool unknown = is_unknown(trial, operation->a) || is_unknown(trial, operation->b) ||
                   (operation->narrow_b && operand(trial, operation->b) > 127);
    switch (operation->kind) {
    case OP_STORE:
        if (!unknown && operation->reg != EFFECT_NONE && !is_unknown(trial, operation->reg)) {
            trial->stores[trial->store_count].address = result;
            trial->stores[trial->store_count].value = trial->values[operation->reg];
            trial->stores[trial->store_count++].size = min_u64(operation->size, 8);
        }
        return;
    case OP_LOAD: {
        uint8_t bytes[8] = {0};
        unknown |=
            operation->size > 8 || uc_mem_read(trial->emulator.engine, result, bytes, operation->size) != UC_ERR_OK;
        result = load_le(bytes, 8);
        break;
    }
    case OP_SUB:
        result = a - b;
        break;
    case OP_AND:
        result = a & constant;
        break;
    case OP_INSERT:
        result = (a & ~(UINT64_C(0xffff) << operation->shift)) | constant << operation->shift;
        break;
    case OP_ADD:
        break;
    default:
        unknown = true;
    }
    if (operation->reg == EFFECT_NONE)
        return;
    if (operation->size && operation->size < 8)
        result = operation->is_signed ? (uint64_t)sign_extend(result, 8 * operation->size)
                                      : result & ~(UINT64_MAX << 8 * operation->size);
    bool is_vector = operation->reg >= EFFECT_D8 && operation->reg < EFFECT_TEMP;
    trial->values[operation->reg] = is_vector ? result : result & word_mask;
    trial->unknown = (trial->unknown & ~COLUMN_BIT(operation->reg)) | (unknown ? COLUMN_BIT(operation->reg) : 0);
}

static void randomize_registers(struct trial *trial)
{
    const struct unwind_abi *abi = trial->emulator.abi;
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++) {
        uint64_t choice = check_random(&trial->random),
                 pointer = DATA + DATA_SIZE / 4 + (choice >> 8) % (DATA_SIZE / 32) * 16;
        if (column != UNWIND_PC && abi->columns & COLUMN_BIT(column))
            emulator_set(&trial->emulator, column,
                         column >= UNWIND_D8               ? choice
                         : choice % 4 || column == abi->sp ? pointer
                                                           : choice >> 57);
    }
    emulator_get_all(&trial->emulator, trial->values);
    trial->unknown = trial->store_count = 0;
}

static void stop_after_one(uc_engine *engine, uint64_t address UNUSED, uint32_t size UNUSED, void *context)
{
    struct trial *trial = context;
    if (trial->instructions_seen++)
        uc_emu_stop(engine);
}

static bool report(struct trial *trial, const char *what, uint64_t actual, uint64_t expected)
{
    char text[INSTRUCTION_TEXT_MAX], name[INSTRUCTION_TEXT_MAX + 64];
    if (actual == expected)
        return true;
    snprintf(name, sizeof name, "%s after %s (%016" PRIx64 ")", what,
             decoder_text(&trial->decoder, trial->isa, trial->bytes, sizeof trial->bytes, trial->address, text),
             load_le(trial->bytes, 8));
    return CHECK_EQUAL(name, actual, expected);
}

static void compare(struct trial *trial, const struct effect *effect)
{
    const struct unwind_abi *abi = trial->emulator.abi;
    bool is_call = effect->control == CONTROL_CALL || effect->control == CONTROL_INDIRECT_CALL;
    uint64_t unknown = trial->unknown | effect->clobbered | effect->doubtful, actual[UNWIND_COLUMNS];
    if (is_call)
        unknown |= COLUMN_BIT(abi->lr == UNWIND_NONE ? abi->sp : abi->lr);
    if (effect->control == CONTROL_NEXT)
        trial->values[EFFECT_PC] = trial->address + effect->size;
    else if (effect->control == CONTROL_JUMP || effect->control == CONTROL_CALL)
        trial->values[EFFECT_PC] = effect->target;
    emulator_get_all(&trial->emulator, actual);
    if (effect->condition != WHEN_ALWAYS && actual[UNWIND_PC] == trial->address + effect->size)
        unknown |= COLUMN_BIT(UNWIND_PC);
    if (abi->cpu == CPU_ARMV7) {
        trial->values[EFFECT_PC] &= ~UINT64_C(3);
        actual[UNWIND_PC] &= ~UINT64_C(3);
    }
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++)
        if (abi->columns & ~unknown & COLUMN_BIT(column) &&
            !report(trial, unwind_column_name(abi->cpu, column), trial->values[column], actual[column]))
            return;
    for (unsigned i = 0; i < trial->store_count; i++) {
        uint64_t stored = 0;
        uc_mem_read(trial->emulator.engine, trial->stores[i].address, &stored, trial->stores[i].size);
        report(trial, "memory", load_le(&trial->stores[i].value, trial->stores[i].size), stored);
    }
}

/* x86's opcode space is sparse, so prefixes and escapes are given a better chance than random bytes would. */
static void make_instruction(struct trial *trial)
{
    static const uint8_t prefixes[] = {0x66, 0xf2, 0xf3};
    uint64_t choice = check_random(&trial->random);
    for (size_t i = 0; i < sizeof trial->bytes; i++)
        trial->bytes[i] = (uint8_t)check_random(&trial->random);
    if (trial->isa == ISA_ARM && trial->bytes[3] >> 4 != 15)
        trial->bytes[3] = 0xe0 | (trial->bytes[3] & 15);
    if (trial->isa == ISA_THUMB && choice % 2)
        trial->bytes[1] |= 0xe8;
    if (trial->isa != ISA_X86_64)
        return;
    size_t at = 0;
    if (choice % 4 == 0)
        trial->bytes[at++] = prefixes[(choice >> 8) % COUNT(prefixes)];
    if (choice >> 16 & 1)
        trial->bytes[at++] = 0x40 | (choice >> 20 & 15);
    if ((choice >> 24) % 3 == 0)
        trial->bytes[at] = 0x0f;
}

static bool has_stem(const char *mnemonic, const char *stems)
{
    for (size_t length; (length = strcspn(stems, " ")); stems += length + (stems[length] != 0))
        if (!strncmp(mnemonic, stems, length))
            return true;
    return false;
}

/* Write-back into a register that is also transferred, or into pc, has no defined result. */
static bool is_unpredictable(const struct effect *effect, const char *operands)
{
    uint64_t transferred = 0, adjusted = 0;
    for (const struct operation *operation = effect->operations; operation < effect->operations + effect->count;
         operation++) {
        uint64_t written = operation->reg == EFFECT_NONE ? 0 : COLUMN_BIT(operation->reg);
        if (operation->kind == OP_LOAD && transferred & written)
            return true;
        *(operation->kind == OP_LOAD || operation->kind == OP_STORE ? &transferred : &adjusted) |= written;
    }
    bool writes_back = strchr(operands, '!') || strstr(operands, "],");
    return writes_back && (transferred & adjusted || strstr(operands, "pc"));
}

/* Unicorn keeps a REX prefix that is not the last one, takes a 66 prefix on jumps as AMD does, aborts on a stray lock,
 * extends the sign of ret's operand and of a narrow movsxd, and misplaces lahf's result after REX. */
static bool is_x86_quirk(const struct trial *trial, const struct effect *effect)
{
    struct x86_layout layout;
    x86_layout(ISA_X86_64, trial->bytes, sizeof trial->bytes, &layout);
    unsigned prefixes = layout.opcode_offset - min_u64(layout.map, 2);
    for (unsigned i = 0; i + 1 < prefixes; i++)
        if (trial->bytes[i] >> 4 == 4)
            return true;
    unsigned opcode = layout.map << 8 | layout.opcode;
    if (memchr(trial->bytes, 0x66, prefixes) && (effect->control != CONTROL_NEXT || opcode == 0xc9))
        return true;
    return layout.encoding != X86_LEGACY || memchr(trial->bytes, 0xf0, prefixes) || opcode == 0xc2 || opcode == 0x9f ||
           (opcode == 0x63 && !layout.wide) || effect->is_padding;
}

/* Instructions that change the emulator's own mode or privileges, or whose result the architecture leaves open. */
static bool is_out_of_scope(struct trial *trial, const struct effect *effect)
{
    char name[INSTRUCTION_TEXT_MAX];
    decoder_text(&trial->decoder, trial->isa, trial->bytes, sizeof trial->bytes, trial->address, name);
    uint32_t word = load_le(trial->bytes, 4);
    if (starts_with(name, ".byte")) /* of what capstone may lack, Unicorn has the atomics */
        return trial->isa != ISA_ARM64 || ((word & 0x3f200c00) != 0x38200000 && (word & 0x3fa07c00) != 0x08a07c00);
    const char *operands = name + strcspn(name, " ");
    if (trial->isa == ISA_X86_64)
        return has_stem(name,
                        "ins out wrmsr lmsw lgdt lidt lldt ltr iret mwait popf std vm clts lcall enter sys xabort") ||
               starts_with(name, "in ") || strstr(operands, "cr") || strstr(operands, "dr") ||
               is_x86_quirk(trial, effect);
    if (trial->isa == ISA_ARM64)
        return has_stem(name, "msr sys wf dc ic at tlbi") || strchr(operands, 'h') || strchr(operands, 'z') ||
               is_unpredictable(effect, operands);
    bool names_pc_oddly = strstr(operands, "pc") &&
                          (!has_stem(name, "add sub mov ldr str ldm pop tb") ||
                           has_stem(name, "add.w sub.w movt movw ldrd ldrb ldrh ldrs strd") || effect->sets_flags);
    return has_stem(name, "msr vmsr cps setend srs rfe mcr smc hvc wf eret bxj ldc") || strchr(operands, '^') ||
           names_pc_oddly || is_unpredictable(effect, operands);
}

static void check_random_instructions(enum cpu cpu, bool thumb)
{
    const char *scale = getenv("RSPD_FULL");
    unsigned wanted = scale && *scale ? 60000 : 4000, compared = 0;
    struct trial trial = {.emulator = emulator_open(cpu), .isa = isa_of(cpu, thumb), .random = 1, .address = CODE};
    uc_engine *engine = trial.emulator.engine;
    uc_hook hook;
    uc_mem_map(engine, CODE, CODE_SIZE, UC_PROT_READ | UC_PROT_EXEC);
    uc_mem_map(engine, DATA, DATA_SIZE, UC_PROT_READ | UC_PROT_WRITE);
    uc_hook_add(engine, &hook, UC_HOOK_CODE, (void *)stop_after_one, &trial, 1, 0);
    uint64_t *pattern = xcalloc(DATA_SIZE, 1);
    for (size_t i = 0; i < DATA_SIZE / 8; i++)
        pattern[i] = check_random(&trial.random);
    uc_mem_write(engine, DATA, pattern, DATA_SIZE);
    free(pattern);

    while (compared < wanted && trial.address + 64 < CODE + CODE_SIZE) {
        struct effect effect;
        make_instruction(&trial);
        if (!effect_decode(&trial.decoder, trial.isa, trial.bytes, sizeof trial.bytes, trial.address, 0, &effect) ||
            effect.next_it || effect.control == CONTROL_TRAP || effect.control == CONTROL_SYSTEM_CALL ||
            is_out_of_scope(&trial, &effect))
            continue;
        randomize_registers(&trial);
        for (unsigned i = 0; i < effect.count; i++)
            predict_operation(&trial, &effect.operations[i]);
        uc_mem_write(engine, trial.address, trial.bytes, effect.size);
        uc_ctl_remove_cache(engine, trial.address, trial.address + effect.size);
        trial.instructions_seen = 0;
        uc_err status = uc_emu_start(engine, trial.address | thumb, trial.address + effect.size, 0, 0);
        if (status == UC_ERR_OK || status == UC_ERR_FETCH_UNMAPPED || status == UC_ERR_FETCH_PROT) {
            if (emulator_get(&trial.emulator, UNWIND_PC) != trial.address) {
                compare(&trial, &effect);
                compared++;
            }
        }
        trial.address += cpu == CPU_X86_64 ? 17 : thumb ? 6 : 8;
    }
    CHECK_EQUAL("instructions compared", compared, wanted);
    decoder_close(&trial.decoder);
    emulator_close(&trial.emulator);
}

TEST(arm64_effects_match_the_emulator)
{
    check_random_instructions(CPU_ARM64, false);
}

TEST(arm_effects_match_the_emulator)
{
    check_random_instructions(CPU_ARMV7, false);
}

TEST(thumb_effects_match_the_emulator)
{
    check_random_instructions(CPU_ARMV7, true);
}

TEST(x86_effects_match_the_emulator)
{
    check_random_instructions(CPU_X86_64, false);
}

/* The bytes and lengths are llvm-mc's. */
TEST(x86_layouts)
{
    static const struct {
        const char *name, *bytes;
        unsigned length, rip_displacement;
    } cases[] = {
        {"kmovq k1, rdi", "\xc4\xe1\xfb\x92\xcf", 5, 0},
        {"vpternlogd zmm0, zmm1, [rip+64], 0x96", "\x62\xf3\x75\x48\x25\x05\x40\x00\x00\x00\x96", 11, 6},
        {"vptestmb k2, zmm16, [rdi+rax+128]", "\x62\xf2\x7d\x40\x26\x54\x07\x02", 8, 0},
        {"rdsspq rax", "\xf3\x48\x0f\x1e\xc8", 5, 0},
        {"push2 r14, r15", "\x62\xd4\x0c\x18\xff\xf7", 6, 0},
        {"pushp rbx", "\xd5\x08\x53", 3, 0},
        {"vzeroupper", "\xc5\xf8\x77", 3, 0},
        {"vpalignr ymm0, ymm1, [rip+8], 3", "\xc4\xe3\x75\x0f\x05\x08\x00\x00\x00\x03", 10, 5},
        {"vprotd xmm0, xmm1, 7", "\x8f\xe8\x78\xc2\xc1\x07", 6, 0},
        {"movabs rax, [0x1122334455667788]", "\x48\xa1\x88\x77\x66\x55\x44\x33\x22\x11", 10, 0},
        {"test word ptr [rip+2], 0x1234", "\x66\xf7\x05\x02\x00\x00\x00\x34\x12", 9, 3},
        {"not dword ptr [rsp+4*rax]", "\xf7\x14\x84", 3, 0},
        {"enter 32, 1", "\xc8\x20\x00\x01", 4, 0},
        {"add r16d, dword ptr [rip+1], 0x12345", "\x62\xf4\x7c\x10\x81\x05\x01\x00\x00\x00\x45\x23\x01\x00", 14, 6},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct x86_layout layout;
        const uint8_t *bytes = (const uint8_t *)cases[i].bytes;
        CHECK_EQUAL(cases[i].name, x86_layout(ISA_X86_64, bytes, cases[i].length, &layout) ? layout.length : 0,
                    cases[i].length);
        CHECK_EQUAL(cases[i].name, layout.is_rip_relative ? layout.displacement_offset : 0, cases[i].rip_displacement);
        CHECK_EQUAL(cases[i].name, x86_layout(ISA_X86_64, bytes, cases[i].length - 1, &layout), false);
    }
}

/* The words are llvm-mc's. */
TEST(arm64_signed_branches_and_stack_writers)
{
    static const struct {
        const char *name;
        uint32_t word;
        enum control control;
        bool moves_sp;
    } cases[] = {
        {"retaa", 0xd65f0bff, CONTROL_RETURN, false},
        {"retab", 0xd65f0fff, CONTROL_RETURN, false},
        {"braa x16, x17", 0xd71f0a11, CONTROL_INDIRECT_JUMP, false},
        {"brabz x2", 0xd61f0c5f, CONTROL_INDIRECT_JUMP, false},
        {"blraa x8, x17", 0xd73f0911, CONTROL_INDIRECT_CALL, false},
        {"udf #1", 0x00000001, CONTROL_TRAP, false},
        {"addvl sp, sp, #-1", 0x043f57ff, CONTROL_NEXT, true},
        {"stg sp, [sp], #16", 0xd92017ff, CONTROL_NEXT, true},
        {"stg sp, [sp, #16]", 0xd9201bff, CONTROL_NEXT, false},
        {"ldraa x0, [sp, #8]!", 0xf8201fe0, CONTROL_NEXT, true},
    };
    struct decoder decoder = {0};
    for (size_t i = 0; i < COUNT(cases); i++) {
        uint8_t bytes[4];
        struct effect effect;
        store_le(bytes, 4, cases[i].word);
        REQUIRE(effect_decode(&decoder, ISA_ARM64, bytes, 4, CODE, 0, &effect));
        bool moves_sp = effect.doubtful >> 31 & 1 || (effect.count && effect.operations[0].reg == 31);
        CHECK_EQUAL(cases[i].name, effect.control, cases[i].control);
        CHECK_EQUAL(cases[i].name, moves_sp, cases[i].moves_sp);
    }
    decoder_close(&decoder);
}

TEST(an_it_block_conditions_only_its_own_instructions)
{
    /* itet ne; addne sp, #8; moveq r0, #1; popne {r4, pc}; bx lr */
    static const uint8_t code[] = {0x16, 0xbf, 0x02, 0xb0, 0x01, 0x20, 0x10, 0xbd, 0x70, 0x47};
    static const unsigned conditions[] = {WHEN_ALWAYS, WHEN_NOT_EQUAL, WHEN_EQUAL, WHEN_NOT_EQUAL, WHEN_ALWAYS};
    struct decoder decoder = {0};
    struct effect effect = {0};
    for (size_t i = 0; i < COUNT(conditions); i++) {
        REQUIRE(effect_decode(&decoder, ISA_THUMB, code + 2 * i, 2, CODE + 2 * i, effect.next_it, &effect));
        CHECK_EQUAL("condition", effect.condition, conditions[i]);
        CHECK_EQUAL("sets flags", effect.sets_flags, false);
    }
    char text[INSTRUCTION_TEXT_MAX];
    CHECK_TEXT("the block", decoder_text(&decoder, ISA_THUMB, code, 2, CODE, text), "itet ne");
    CHECK_TEXT("what is decoded next", decoder_text(&decoder, ISA_THUMB, code + 8, 2, CODE, text), "bx lr");
    decoder_close(&decoder);
}
