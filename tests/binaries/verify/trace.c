#include "tests/binaries/verify/trace.h"

#include "unwind/tables/dwarf_expression.h"

enum {
    PAGE = 4096,
    HEAP = 0x50000000,
    HEAP_SIZE = 1 << 20,
    STACK = 0x60000000,
    STACK_SIZE = 1 << 20,
    ENTRY_SP = STACK + STACK_SIZE - 4 * PAGE,
    RETURN_ADDRESS = 0x70001230,
    FRAME_MAX = 64 << 10,
    BELOW_SP = 512,
    ABOVE_ENTRY = 512,
    RUNS = 12,
    STEPS_PER_RUN = 600,
};

uint64_t next_random(uint64_t *state)
{
    uint64_t mixed = *state += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return mixed ^ mixed >> 31;
}

static uint64_t random_pointer(struct tracer *tracer)
{
    return HEAP + next_random(&tracer->random) % (HEAP_SIZE / 32) * 16;
}

static void fill_with_pointers(struct tracer *tracer, uint64_t address, size_t size)
{
    unsigned word = tracer->emulator.abi->word;
    uint8_t *bytes = xcalloc(size, 1);
    for (size_t i = 0; i < size; i += word)
        store_le(bytes + i, word, random_pointer(tracer));
    uc_mem_write(tracer->emulator.engine, address, bytes, size);
    free(bytes);
}

static uintptr_t visits_of(const struct tracer *tracer, uint64_t address)
{
    return (uintptr_t)map_get(&tracer->visits, address);
}

static void take_snapshot(struct tracer *tracer, uint64_t address, bool is_call)
{
    struct snapshot snapshot = {.is_call = is_call};
    emulator_get_all(&tracer->emulator, snapshot.registers);
    snapshot.registers[UNWIND_PC] = address;
    uint64_t sp = snapshot.registers[tracer->emulator.abi->sp];
    if (sp > ENTRY_SP + 8 || sp < ENTRY_SP - FRAME_MAX)
        return;
    tracer->lowest_sp = min_u64(tracer->lowest_sp, sp);
    snapshot.stack_start = tracer->lowest_sp - BELOW_SP;
    snapshot.stack_size = ENTRY_SP + ABOVE_ENTRY - snapshot.stack_start;
    snapshot.stack = xcalloc(snapshot.stack_size, 1);
    uc_mem_read(tracer->emulator.engine, snapshot.stack_start, snapshot.stack, snapshot.stack_size);
    VEC_PUSH(&tracer->snapshots, snapshot);
}

static void act_as_callee(struct tracer *tracer)
{
    const struct unwind_abi *abi = tracer->emulator.abi;
    for (unsigned column = 0; column < UNWIND_PC; column++)
        if (abi->columns & ~abi->preserved & COLUMN_BIT(column) && column != abi->sp)
            emulator_set(&tracer->emulator, column, random_pointer(tracer));
    fill_with_pointers(tracer, emulator_get(&tracer->emulator, abi->sp) - BELOW_SP, BELOW_SP);
    tracer->has_calls = true;
}

static bool is_call(enum cpu cpu, const cs_insn *instruction)
{
    if (cpu == CPU_X86_64)
        return instruction->id == X86_INS_CALL;
    if (cpu == CPU_ARM64)
        return instruction->id == ARM64_INS_BL || instruction->id == ARM64_INS_BLR;
    return instruction->id == ARM_INS_BL || instruction->id == ARM_INS_BLX;
}

/* The target of a conditional jump, or 0. */
static uint64_t conditional_target(enum cpu cpu, const cs_insn *instruction)
{
    const cs_detail *detail = instruction->detail;
    unsigned id = instruction->id;
    if (cpu == CPU_X86_64)
        return instruction->mnemonic[0] == 'j' && id != X86_INS_JMP ? detail->x86.operands[0].imm : 0;
    if (cpu == CPU_ARM64) {
        bool is_conditional = starts_with(instruction->mnemonic, "b.") || id == ARM64_INS_CBZ || id == ARM64_INS_CBNZ ||
                              id == ARM64_INS_TBZ || id == ARM64_INS_TBNZ;
        return is_conditional ? detail->arm64.operands[detail->arm64.op_count - 1].imm : 0;
    }
    bool is_conditional = id == ARM_INS_CBZ || id == ARM_INS_CBNZ || (id == ARM_INS_B && detail->arm.cc != ARM_CC_AL);
    return is_conditional ? (uint32_t)detail->arm.operands[detail->arm.op_count - 1].imm : 0;
}

static bool is_inside(const struct tracer *tracer, uint64_t address)
{
    return address >= tracer->function.start && address < tracer->function.end;
}

static uint64_t steer(struct tracer *tracer, uint64_t target, uint64_t next)
{
    if (!is_inside(tracer, target))
        return next;
    if (!visits_of(tracer, target) != !visits_of(tracer, next))
        return visits_of(tracer, target) ? next : target;
    return next_random(&tracer->random) % 2 ? target : next;
}

static void before_instruction(uc_engine *engine, uint64_t address, uint32_t size, void *context)
{
    struct tracer *tracer = context;
    enum cpu cpu = tracer->image->cpu;
    uint8_t bytes[INSTRUCTION_MAX];
    if (tracer->resume_address || !tracer->steps_left || !is_inside(tracer, address) ||
        uc_mem_read(engine, address, bytes, sizeof bytes) != UC_ERR_OK) {
        tracer->next_address = 0;
        uc_emu_stop(engine);
        return;
    }
    tracer->steps_left--;
    const cs_insn *instruction =
        decoder_decode(&tracer->decoder, isa_of(cpu, tracer->function.is_thumb), bytes, sizeof bytes, address);
    tracer->next_address = instruction ? address + instruction->size : cpu == CPU_X86_64 ? 0 : address + size;
    bool calls = instruction && is_call(cpu, instruction);
    uint64_t target = instruction ? conditional_target(cpu, instruction) : 0;
    if (calls)
        act_as_callee(tracer);
    uintptr_t visits = visits_of(tracer, address);
    if (visits < 2 || tracer->keeps_only_returns)
        take_snapshot(tracer, address, calls);
    map_put(&tracer->visits, address, (void *)(visits + 1)); // NOLINT(performance-no-int-to-ptr)
    if (calls || target) {
        tracer->resume_address = calls ? tracer->next_address : steer(tracer, target, tracer->next_address);
        uc_emu_stop(engine);
    }
}

void tracer_open(struct tracer *tracer, struct image *image, uint64_t seed)
{
    *tracer = (struct tracer){.image = image, .emulator = emulator_open(image->cpu), .random = seed};
    uc_engine *engine = tracer->emulator.engine;
    uint64_t mapped = 0;
    for (const struct image_segment *segment = image->segments; segment < image->segments + image->segment_count;
         segment++) {
        uint64_t start = max_u64(align_down(segment->address, PAGE), mapped),
                 end = align_up(segment->address + segment->size, PAGE);
        const uint8_t *bytes = image_bytes(image, segment->address, segment->file_size);
        if (start < end)
            uc_mem_map(engine, start, end - start, UC_PROT_READ | UC_PROT_EXEC);
        if (bytes)
            uc_mem_write(engine, segment->address, bytes, segment->file_size);
        mapped = max_u64(mapped, end);
    }
    uc_mem_map(engine, HEAP, HEAP_SIZE, UC_PROT_READ | UC_PROT_WRITE);
    uc_mem_map(engine, STACK, STACK_SIZE, UC_PROT_READ | UC_PROT_WRITE);
    fill_with_pointers(tracer, HEAP, HEAP_SIZE);
    uc_hook hook;
    uc_hook_add(engine, &hook, UC_HOOK_CODE, (void *)before_instruction, tracer, 1, 0);
}

static void forget_function(struct tracer *tracer)
{
    VEC_EACH (snapshot, &tracer->snapshots)
        free(snapshot->stack);
    VEC_FREE(&tracer->snapshots);
    map_free(&tracer->visits);
    tracer->visits = (struct map){0};
    tracer->has_calls = false;
}

void tracer_close(struct tracer *tracer)
{
    forget_function(tracer);
    decoder_close(&tracer->decoder);
    emulator_close(&tracer->emulator);
}

/* Arguments are sometimes small, so that switches and loops have something to work with. */
static void enter_function(struct tracer *tracer, bool small_arguments)
{
    const struct unwind_abi *abi = tracer->emulator.abi;
    fill_with_pointers(tracer, ENTRY_SP - 4 * PAGE, 5 * PAGE);
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++) {
        tracer->caller[column] = HEAP + HEAP_SIZE / 2 + column * PAGE + 8;
        if (column != UNWIND_PC && abi->columns & COLUMN_BIT(column)) {
            bool is_small =
                small_arguments && !(abi->preserved & COLUMN_BIT(column)) && next_random(&tracer->random) % 2;
            emulator_set(&tracer->emulator, column,
                         is_small ? next_random(&tracer->random) % 8 : tracer->caller[column]);
        }
    }
    uint64_t return_address = RETURN_ADDRESS, sp = abi->lr == UNWIND_NONE ? ENTRY_SP - 8 : ENTRY_SP;
    tracer->caller[UNWIND_PC] = return_address;
    tracer->caller[abi->sp] = ENTRY_SP;
    emulator_set(&tracer->emulator, abi->sp, sp);
    if (abi->lr == UNWIND_NONE)
        uc_mem_write(tracer->emulator.engine, sp, &return_address, 8);
    else
        emulator_set(&tracer->emulator, abi->lr, return_address);
}

static bool has_returned(const struct tracer *tracer)
{
    const struct unwind_abi *abi = tracer->emulator.abi;
    uint64_t values[UNWIND_COLUMNS], columns = abi->preserved | COLUMN_BIT(abi->sp) | COLUMN_BIT(UNWIND_PC);
    emulator_get_all(&tracer->emulator, values);
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++)
        if (columns & COLUMN_BIT(column) && values[column] != tracer->caller[column])
            return false;
    return true;
}

/* An instruction that faults, or that Unicorn lacks, is passed over. */
void tracer_run(struct tracer *tracer, const struct image_function *function)
{
    forget_function(tracer);
    tracer->function = *function;
    tracer->lowest_sp = ENTRY_SP;
    for (unsigned run = 0; run < RUNS; run++) {
        enter_function(tracer, run % 3 == 2);
        tracer->steps_left = STEPS_PER_RUN;
        size_t kept = tracer->snapshots.count;
        for (uint64_t pc = function->start; is_inside(tracer, pc) && tracer->steps_left;) {
            tracer->resume_address = tracer->next_address = 0;
            uc_err status = uc_emu_start(tracer->emulator.engine, pc | function->is_thumb, 0, 0, 0);
            bool is_skippable = status != UC_ERR_OK && status != UC_ERR_FETCH_UNMAPPED && status != UC_ERR_FETCH_PROT &&
                                status != UC_ERR_EXCEPTION;
            pc = tracer->resume_address ? tracer->resume_address : is_skippable ? tracer->next_address : 0;
        }
        if (!tracer->keeps_only_returns || has_returned(tracer))
            continue;
        while (tracer->snapshots.count > kept)
            free(tracer->snapshots.items[--tracer->snapshots.count].stack);
    }
}

static size_t read_stack(void *context, uint64_t address, void *out, size_t len)
{
    const struct snapshot *snapshot = context;
    uint64_t offset = address - snapshot->stack_start;
    if (offset > snapshot->stack_size || len > snapshot->stack_size - offset)
        return 0;
    memcpy(out, snapshot->stack + offset, len);
    return len;
}

static bool apply(const struct dwarf_inputs *inputs, const struct unwind_row *row, struct unwind_rule rule,
                  const uint64_t *cfa, size_t size, uint64_t *value)
{
    if (rule.kind == RULE_EXPRESSION || rule.kind == RULE_AT_EXPRESSION) {
        if (!dwarf_evaluate(inputs, row->expressions, rule, cfa, value, &(struct error){0}))
            return false;
    } else if (rule.kind != RULE_UNDEFINED && (rule.base < UNWIND_COLUMNS || (rule.base == UNWIND_CFA && cfa))) {
        *value = (rule.base == UNWIND_CFA ? *cfa : inputs->values[rule.base]) + (uint64_t)(int64_t)rule.offset;
    } else {
        return false;
    }
    return (rule.kind != RULE_AT && rule.kind != RULE_AT_EXPRESSION) ||
           memory_read_le(inputs->memory, *value, size, value);
}

bool row_is_correct(const struct tracer *tracer, const struct unwind_row *row, const struct snapshot *snapshot)
{
    const struct unwind_abi *abi = tracer->emulator.abi;
    struct memory memory = {read_stack, (void *)snapshot};
    struct dwarf_inputs inputs = {
        .cpu = abi->cpu, .values = snapshot->registers, .known = abi->columns, .memory = &memory};
    uint64_t cfa;
    if (!apply(&inputs, row, row->cfa, NULL, abi->word, &cfa))
        return false;
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++) {
        bool is_darwin_scratch = column == 9 && abi->cpu == CPU_ARMV7 && tracer->image->format == IMAGE_MACHO;
        if (is_darwin_scratch || (column != UNWIND_PC && column != abi->sp && !(abi->preserved & COLUMN_BIT(column))))
            continue;
        bool is_in_lr = column == UNWIND_PC && row->rules[column].kind == RULE_SAME && abi->lr != UNWIND_NONE;
        unsigned source = is_in_lr ? abi->lr : column;
        uint64_t value = column == abi->sp ? cfa : snapshot->registers[source];
        if (row->rules[source].kind != RULE_SAME &&
            !apply(&inputs, row, row->rules[source], &cfa, column >= UNWIND_D8 ? 8 : abi->word, &value))
            return false;
        if (value != tracer->caller[column])
            return false;
    }
    return true;
}

bool unwinds_correctly(const struct tracer *tracer, struct unwind_table *table, const struct snapshot *snapshot)
{
    struct unwind_row row;
    return table_row_at(table, snapshot->registers[UNWIND_PC], &row, &(struct error){0}) == TABLE_FOUND &&
           row_is_correct(tracer, &row, snapshot);
}
