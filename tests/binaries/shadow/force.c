/* Some libraries need a whole runtime to do anything. Their functions are instead called with arbitrary arguments:
 * an access that faults is skipped, and a call that leaves the library returns at once. What such a run computes is
 * nonsense, but its calls and its frames are real. */
#include "shadow.h"

enum {
    SCRATCH = 0x72000000,
    SCRATCH_SIZE = 0x10000,
    RUN_MAX = 600, /* instructions in one call */
    FAULTS_MAX = 60,
    CPSR_IT = 0x0600fc00,
};

static uint64_t next_random(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return state >> 33;
}

/* A pointer into the scratch area, or a small number. */
static uint64_t plausible_value(void)
{
    uint64_t choice = next_random() % 8;
    return choice < 5 ? SCRATCH + next_random() % (SCRATCH_SIZE / 2) / 16 * 16 : choice < 7 ? next_random() % 8 : 0;
}

static bool never_returns(const char *name)
{
    static const char *const words[] = {"abort",         "fail", "throw",  "Throw",    "Resume", "terminate",
                                        "exit",          "Exit", "assert", "longjmp",  "Raise",  "Terminate",
                                        "unexpected",    "bad_", "fatal",  "_Xlength", "_Xout",  "noreturn",
                                        "invoke_watson", "pure", "_Xbad"};
    for (size_t i = 0; i < COUNT(words); i++)
        if (strstr(name, words[i]))
            return true;
    return false;
}

/* Where to go on after a fault, or 0. */
static uint64_t recover(struct guest *guest, struct shadow *shadow, uc_err error)
{
    uint64_t pc = emulator_get(&guest->emulator, UNWIND_PC);
    uint32_t cpsr = 0;
    if (guest->cpu == CPU_ARMV7)
        uc_reg_read(guest->emulator.engine, UC_ARM_REG_CPSR, &cpsr);
    if (error == UC_ERR_READ_UNMAPPED || error == UC_ERR_WRITE_UNMAPPED || error == UC_ERR_WRITE_PROT) {
        uint64_t next = shadow->next_pc;
        shadow->next_pc = 0;
        return cpsr & CPSR_IT ? 0 : next | guest_in_thumb(guest);
    }
    if (error != UC_ERR_FETCH_PROT && error != UC_ERR_FETCH_UNMAPPED)
        return 0;
    const char *import = guest_import_at(pc);
    shadow_follow(shadow, pc, 0);
    if (import ? never_returns(import) : !shadow->just_called)
        return 0;
    const struct frame *caller = &shadow->callers.items[shadow->callers.count - 1];
    if (guest->cpu == CPU_X86_64)
        emulator_set(&guest->emulator, guest->emulator.abi->sp, shadow->sp + 8);
    if (!import || !strstr(import, "chkstk"))
        emulator_set(&guest->emulator, 0, plausible_value());
    shadow->next_pc = 0;
    return guest->cpu == CPU_ARMV7 ? emulator_get(&guest->emulator, guest->emulator.abi->lr)
                                   : caller->values[UNWIND_PC];
}

static void call_function(struct guest *guest, struct shadow *shadow, uint64_t function)
{
    const uint64_t arguments[4] = {plausible_value(), plausible_value(), plausible_value(), plausible_value()};

    for (unsigned column = 0; column < UNWIND_COLUMNS; column++)
        if (guest->emulator.abi->columns & COLUMN_BIT(column) && column != UNWIND_PC)
            emulator_set(&guest->emulator, column, SCRATCH + SCRATCH_SIZE / 2 + 64 * column);
    shadow_restart(shadow);
    shadow->limit = shadow->instructions + shadow->rewritten + RUN_MAX;
    uint64_t pc = guest_prepare_call(guest, function, arguments);
    for (unsigned faults = 0; pc && faults < FAULTS_MAX; faults++)
        pc = recover(guest, shadow, uc_emu_start(guest->emulator.engine, pc, guest_gate_end(guest), 0, 0));
}

struct callees {
    struct module *library;
    VEC(uint64_t) list;
};

/* Only what starts with no frame can be called: not a cold part, a PE fragment or an exception funclet's tail. */
static bool starts_bare(struct module *library, uint64_t address)
{
    struct unwind_row row;
    struct unwind_entry entry;
    if (table_entry_at(library->table, address, &entry, NULL) != TABLE_FOUND)
        return true;
    if (entry.is_fragment || table_row_at(library->table, address, &row, NULL) != TABLE_FOUND)
        return false;
    return row.body_only || (row.cfa.base == unwind_abi(library->image->cpu)->sp &&
                             row.cfa.offset == (library->image->cpu == CPU_X86_64 ? 8 : 0));
}

/* Outlined code is no function: it works on its caller's frame. Being stripped, it is told by its size. */
static void add_callee(struct callees *callees, struct image_function function)
{
    if (function.end - function.start > 64 && starts_bare(callees->library, function.start))
        VEC_PUSH(&callees->list, function.start + function.is_thumb);
}

/* A stripped ELF file has only its index. Its ARM-mode functions are told by a first `push`. */
static void add_entry(void *context, const struct unwind_entry *entry)
{
    struct callees *callees = context;
    const uint8_t *code = image_bytes(callees->library->image, entry->start, 4);
    if (code && entry->end_is_guess && load_u32(code) >> 16 == 0xe92d)
        add_callee(callees, (struct image_function){entry->start, entry->end, false});
}

void force_run(struct guest *guest, struct shadow *shadow, struct module *library, uint64_t instructions)
{
    static uint8_t scratch[SCRATCH_SIZE];
    struct callees callees = {.library = library};
    size_t count;
    const struct image_function *functions = image_functions(library->image, &count);
    for (size_t i = 0; i < count; i++)
        add_callee(&callees, functions[i]);
    if (library->image->format == IMAGE_ELF)
        table_each_entry(library->table, add_entry, &callees, NULL);
    if (!callees.list.count)
        die("%s has no functions", library->path);
    uc_mem_map_ptr(guest->emulator.engine, SCRATCH, SCRATCH_SIZE, UC_PROT_READ | UC_PROT_WRITE, scratch);
    guest_bind(guest, library, NULL);
    uc_context *fresh;
    uc_context_alloc(guest->emulator.engine, &fresh);
    uc_context_save(guest->emulator.engine, fresh);
    for (uint64_t run = 0; shadow->instructions < instructions; run++) {
        if (run > shadow->instructions + 100)
            die("the functions of %s do not run", library->path);
        uc_context_restore(guest->emulator.engine, fresh);
        for (size_t offset = 0; run % 16 == 0 && offset < SCRATCH_SIZE; offset += guest->emulator.abi->word)
            store_le(scratch + offset, guest->emulator.abi->word, plausible_value());
        call_function(guest, shadow, callees.list.items[next_random() % callees.list.count] + library->slide);
    }
    uc_context_free(fresh);
    VEC_FREE(&callees.list);
    guest->has_exited = true;
}
