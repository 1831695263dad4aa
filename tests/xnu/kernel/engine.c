/* Runs user code in Unicorn, one engine for each task.
 *
 * Unicorn 2.0.1 keeps pc and flags exact only under a hook on every instruction, so there is one, and it also counts
 * the budget. Unicorn may go on a little after it is asked to stop: the registers are therefore taken at the moment
 * of the request, and later stores are undone. Memory is shown to it in windows, on demand, because its cost grows
 * with the square of their number. */
#include "cpu.h"

#include <unicorn/unicorn.h>

enum {
    WINDOW_SIZE = 1 << 20,
    WINDOWS_KEPT = 96,
    WINDOWS_MAX = 128,
    ARM_SVC = 2
};

const struct machine *const machines[3] = {&machine_arm64, &machine_x86_64, &machine_armv7};

struct window {
    uint64_t start, end;
    uint8_t *bytes;
    vm_prot_t protection;
};

struct undo {
    uint64_t address;
    uint8_t bytes[16];
    unsigned size;
};

struct engine {
    uc_engine *uc;
    uc_context *pristine;
    const struct machine *machine;
    struct vm_map *map;
    bool sees_accesses;
    struct window windows[WINDOWS_MAX];
    unsigned window_count;

    /* The run in progress. */
    struct registers *registers;
    const struct triggers *triggers;
    uint64_t budget, executed;
    bool watchful, halted;
    struct stop stop;
    struct it_block it;
    struct undo undo[80];
    unsigned undo_count;
};

static void check(uc_err result, const char *what)
{
    if (result != UC_ERR_OK)
        panic("Unicorn cannot %s: %s", what, uc_strerror(result));
}

static void halt(struct engine *engine, struct stop stop)
{
    if (!engine->halted) {
        engine->halted = true;
        stop.slots |= engine->stop.slots;
        engine->stop = stop;
        engine->machine->store(engine->uc, engine->registers);
        if (engine->machine == &machine_armv7) {
            it_block_reach(&engine->it, engine->map, engine->registers->pc);
            engine->registers->flags = it_block_into_cpsr(&engine->it, engine->registers->flags);
        }
    }
    uc_emu_stop(engine->uc);
}

static void halt_for_budget(struct engine *engine)
{
    enum stop_kind kind = engine->triggers->step ? STOP_STEP : engine->stop.slots ? STOP_WATCH : STOP_BUDGET;
    halt(engine, (struct stop){.kind = kind});
}

static bool within(struct range range, uint64_t address)
{
    return address >= range.start && address < range.end;
}

static void check_breakpoints(struct engine *engine, uint64_t pc)
{
    const struct triggers *triggers = engine->triggers;
    /* x86's resume flag lets one instruction past its breakpoint. */
    bool resuming = engine->machine == &machine_x86_64 && !engine->executed && engine->registers->flags & 0x10000;
    unsigned slots = 0;
    for (unsigned i = 0; i < triggers->break_count && !resuming; i++)
        if (triggers->breaks[i].address == pc)
            slots |= 1u << triggers->breaks[i].slot;
    if (slots || (triggers->only_in.end && !within(triggers->only_in, pc)))
        halt(engine, (struct stop){.kind = STOP_BREAK, .address = pc, .slots = slots});
    else if (within(triggers->invalid_page, pc))
        halt(engine, (struct stop){.kind = STOP_INVALID_PAGE, .address = pc});
}

static void on_instruction(uc_engine *uc, uint64_t pc, uint32_t size, void *context)
{
    struct engine *engine = context;
    (void)uc, (void)size;
    if (engine->executed >= engine->budget) {
        halt_for_budget(engine);
        return;
    }
    if (engine->watchful)
        check_breakpoints(engine, pc);
    engine->executed++;
}

static void on_arm_instruction(uc_engine *uc, uint64_t pc, uint32_t size, void *context)
{
    struct engine *engine = context;
    if (engine->it.state)
        it_block_reach(&engine->it, engine->map, pc);
    on_instruction(uc, pc, size, context);

    uint16_t opcode;
    if (size == 2 && copyin(engine->map, pc, &opcode, 2) && opcode >> 8 == 0xbf && opcode & 0xf)
        engine->it = (struct it_block){pc + 2, (uint8_t)opcode};
}

static void on_access(uc_engine *uc, uc_mem_type type, uint64_t address, int size, int64_t value, void *context)
{
    struct engine *engine = context;
    vm_prot_t access = type == UC_MEM_WRITE ? VM_PROT_WRITE : VM_PROT_READ;
    (void)uc, (void)value;
    for (unsigned i = 0; i < engine->triggers->watch_count && !engine->halted; i++) {
        const struct watch *watch = &engine->triggers->watches[i];
        if (!(watch->access & access) || address >= watch->end || address + (unsigned)size <= watch->start)
            continue;
        if (vm_check(engine->map, address, (unsigned)size, access) != KERN_SUCCESS)
            return;
        if (engine->machine == &machine_x86_64) { /* which reports after the instruction */
            engine->stop.slots |= 1u << watch->slot;
            engine->budget = 0;
        } else {
            halt(engine, (struct stop){.kind = STOP_WATCH, .address = address, .access = access});
        }
    }
    if (engine->halted && access == VM_PROT_WRITE && engine->undo_count < COUNT(engine->undo)) {
        struct undo *undo = &engine->undo[engine->undo_count];
        *undo = (struct undo){.address = address, .size = MIN((unsigned)size, sizeof undo->bytes)};
        engine->undo_count += copyin(engine->map, address, undo->bytes, undo->size);
    }
}

static void open_window(struct engine *engine, struct region *region, uint64_t address)
{
    uint64_t start = MAX(region->start, ROUND_DOWN(address, WINDOW_SIZE));
    uint64_t end = MIN(region->end, ROUND_DOWN(address, WINDOW_SIZE) + WINDOW_SIZE);
    for (unsigned i = 0; i < engine->window_count; i++) {
        const struct window *other = &engine->windows[i];
        if (other->end <= address)
            start = MAX(start, other->end);
        else
            end = MIN(end, other->start);
    }
    struct window window = {start, end, vm_cpu_view(region) + (start - region->start), region->protection};
    check(uc_mem_map_ptr(engine->uc, start, end - start, (uint32_t)window.protection, window.bytes), "map memory");
    engine->windows[engine->window_count++] = window;
    if (window.protection & VM_PROT_EXECUTE)
        region->object->executed = true;
}

static bool on_fault(uc_engine *uc, uc_mem_type type, uint64_t address, int size, int64_t value, void *context)
{
    struct engine *engine = context;
    bool fetch = type == UC_MEM_FETCH_UNMAPPED || type == UC_MEM_FETCH_PROT;
    bool store = type == UC_MEM_WRITE_UNMAPPED || type == UC_MEM_WRITE_PROT;
    bool unmapped = type == UC_MEM_FETCH_UNMAPPED || type == UC_MEM_READ_UNMAPPED || type == UC_MEM_WRITE_UNMAPPED;
    vm_prot_t access = fetch ? VM_PROT_EXECUTE : store ? VM_PROT_WRITE : VM_PROT_READ;
    struct region *region = vm_find(engine->map, address);
    (void)uc, (void)size, (void)value;

    if (fetch && engine->executed >= engine->budget)
        halt_for_budget(engine);
    else if (fetch && engine->watchful)
        check_breakpoints(engine, address);
    if (engine->halted)
        return false;
    if (!unmapped || !region || !(region->protection & access) || !(region->protection & VM_PROT_READ)) {
        halt(engine, (struct stop){.kind = STOP_FAULT, .address = address, .access = access});
    } else if (engine->window_count == WINDOWS_MAX) {
        halt(engine, (struct stop){.kind = STOP_BUDGET}); /* The next run makes room and repeats the instruction. */
    } else {
        open_window(engine, region, address);
        if (!fetch)
            return true;
        /* Unicorn would keep this translation where no later change of the code could reach it. */
        halt(engine, (struct stop){.kind = STOP_BUDGET});
    }
    return false;
}

static void on_interrupt(uc_engine *uc, uint32_t number, void *context)
{
    struct engine *engine = context;
    bool call = engine->machine != &machine_x86_64 && number == ARM_SVC;
    (void)uc;
    halt(engine, (struct stop){.kind = call ? STOP_SYSCALL : STOP_INTERRUPT, .interrupt = number});
}

static void on_x86_syscall(uc_engine *uc, void *context)
{
    struct engine *engine = context;
    (void)uc;
    halt(engine, (struct stop){.kind = STOP_SYSCALL});
    engine->registers->pc += 2;
}

static bool on_undefined(uc_engine *uc, void *context)
{
    (void)uc;
    halt(context, (struct stop){.kind = STOP_UNDEFINED});
    return true;
}

void engine_boot(uc_engine *uc, const void *code, size_t size, size_t tail, const void *data, size_t data_size)
{
    check(uc_mem_map(uc, BOOT_CODE, 0x1000, UC_PROT_ALL), "map its boot code");
    check(uc_mem_write(uc, BOOT_CODE, code, size), "write its boot code");
    check(uc_mem_write(uc, BOOT_DATA, data, data_size), "write its boot data");
    check(uc_emu_start(uc, BOOT_CODE, BOOT_CODE + size - tail, 0, 0), "enter user mode");
    uc_ctl_remove_cache(uc, (uint64_t)BOOT_CODE, (uint64_t)BOOT_CODE + 0x1000);
    check(uc_mem_unmap(uc, BOOT_CODE, 0x1000), "unmap its boot code");
}

static struct engine *engine_create(const struct machine *machine, struct vm_map *map, bool sees_accesses)
{
    struct engine *engine = allocate(sizeof *engine);
    uc_engine *uc = machine->open();
    if (!uc)
        panic("Unicorn has no %s engine", machine->name);
    *engine = (struct engine){.uc = uc, .machine = machine, .map = map, .sees_accesses = sees_accesses};

    uc_hook hook;
    check(uc_ctl_exits_enable(uc), "run without an end address");
    uc_hook_add(uc, &hook, UC_HOOK_CODE, machine == &machine_armv7 ? on_arm_instruction : on_instruction, engine, 1, 0);
    uc_hook_add(uc, &hook, UC_HOOK_MEM_INVALID, on_fault, engine, 1, 0);
    uc_hook_add(uc, &hook, UC_HOOK_INTR, on_interrupt, engine, 1, 0);
    uc_hook_add(uc, &hook, UC_HOOK_INSN_INVALID, on_undefined, engine, 1, 0);
    if (machine == &machine_x86_64)
        uc_hook_add(uc, &hook, UC_HOOK_INSN, on_x86_syscall, engine, 1, 0, UC_X86_INS_SYSCALL);
    if (sees_accesses)
        uc_hook_add(uc, &hook, UC_HOOK_MEM_READ | UC_HOOK_MEM_WRITE, on_access, engine, 1, 0);
    check(uc_context_alloc(uc, &engine->pristine), "allocate a context");
    check(uc_context_save(uc, engine->pristine), "save a context");
    return engine;
}

void engine_destroy(struct engine *engine)
{
    if (!engine)
        return;
    uc_context_free(engine->pristine);
    uc_close(engine->uc);
    free(engine);
}

static void forget_code(struct engine *engine, const struct window *window, struct range range)
{
    uint64_t start = MAX(range.start, window->start), end = MIN(range.end, window->end);
    if (start < end && window->protection & VM_PROT_EXECUTE)
        uc_ctl_remove_cache(engine->uc, start, end);
}

static bool window_is_current(const struct vm_map *map, const struct window *window)
{
    for (uint64_t at = window->start; at < window->end;) {
        const struct region *region = vm_find(map, at);
        if (!region || region->protection != window->protection ||
            vm_cpu_view(region) + (at - region->start) != window->bytes + (at - window->start))
            return false;
        if (window->protection & VM_PROT_EXECUTE && !region->object->executed)
            return false;
        at = region->end;
    }
    return true;
}

static void refresh_windows(struct engine *engine)
{
    struct vm_map *map = engine->map;
    bool crowded = engine->window_count > WINDOWS_KEPT;
    if (!map->changed && !map->new_code_count && !crowded)
        return;
    for (unsigned i = engine->window_count; i--;) {
        struct window *window = &engine->windows[i];
        if (!crowded && window_is_current(map, window)) {
            for (size_t j = 0; j < map->new_code_count; j++)
                forget_code(engine, window, map->new_code[j]);
            continue;
        }
        forget_code(engine, window, (struct range){0, UINT64_MAX});
        check(uc_mem_unmap(engine->uc, window->start, window->end - window->start), "unmap memory");
        *window = engine->windows[--engine->window_count];
    }
    map->changed = false;
    map->new_code_count = 0;
}

struct stop engine_run(struct engine **slot, const struct machine *machine, struct vm_map *map,
                       struct registers *registers, const struct triggers *triggers, uint64_t budget)
{
    /* Code is translated with or without access hooks for good, and a new engine is cheaper than a flush. */
    bool needs_accesses = triggers->watch_count || machine == &machine_armv7;
    if (!*slot || (needs_accesses && !(*slot)->sees_accesses)) {
        engine_destroy(*slot);
        *slot = engine_create(machine, map, needs_accesses);
    }
    struct engine *engine = *slot;

    /* This also clears the exclusive monitor, as a return from the kernel does. */
    uc_context_restore(engine->uc, engine->pristine);
    machine->load(engine->uc, registers);
    refresh_windows(engine);

    engine->registers = registers;
    engine->triggers = triggers;
    engine->budget = triggers->step ? 1 : budget;
    engine->watchful = triggers->break_count || triggers->only_in.end || triggers->invalid_page.end;
    engine->executed = engine->undo_count = 0;
    engine->halted = false;
    engine->stop = (struct stop){0};

    uint64_t first_pc = registers->pc;
    bool thumb = machine == &machine_armv7 && registers->flags & CPSR_THUMB;
    engine->it = it_block_from_cpsr(registers->pc, thumb ? registers->flags : 0);
    uc_emu_start(engine->uc, registers->pc | thumb, 0, 0, 0);
    if (!engine->halted) /* after a wait for an interrupt */
        halt_for_budget(engine);

    while (engine->undo_count--) {
        const struct undo *undo = &engine->undo[engine->undo_count];
        vm_store(map, undo->address, undo->bytes, undo->size);
    }
    engine->stop.first_pc = first_pc;
    engine->stop.executed = engine->executed;
    statistics.instructions += engine->executed;
    return engine->stop;
}
