/* Compiles a site's conditions, and finds the code a place in the program. */
#include "arch/trampoline/assembler.h"
#include "control/patching.h"
#include "trace/trace.h"

/* The lowest address that Linux lets a program map. */
#define ADDRESS_MIN 0x10000

/* A gap can be closed to us without showing as a mapping, as Darwin's first 4 GiB are. */
#define PLACES_TRIED_MAX 6

/* Each takes most of a megabyte, until the detach. */
#define TAPES_MAX 64

static bool check_code(struct thread *thread, uint64_t address, struct error *err)
{
    struct process *process = thread->process;
    const struct module *module = modules_find(program_modules(&process->program), address);
    struct region region;
    if (!module || !program_region(&process->program, address, &region) || region.shared ||
        (region.protection & PROTECT_WRITE))
        return fail(err, ERROR_UNSUPPORTED, "the program may rewrite this code");
    if (image_section_named(module->image, ".go.buildinfo") || image_section_named(module->image, "__go_buildinfo"))
        return fail(err, ERROR_UNSUPPORTED, "Go leaves no room below its stack pointer");
    /* The kernel would drop a sequence that was announced from a trampoline and had yet to begin. */
    if (image_section_named(module->image, "__rseq_cs"))
        return fail(err, ERROR_UNSUPPORTED, "its module has restartable sequences");
    return true;
}

static bool allocate(struct thread *thread, uint64_t size, unsigned protection, uint64_t *address, struct error *err)
{
    struct process *process = thread->process;
    if (!target_allocate(process->pid, thread->tid, size, protection, address, err))
        return false;
    VEC_PUSH(&process->state->space->patching->allocations, (struct allocation){*address, size});
    return true;
}

struct gap {
    uint64_t start, end;
};

struct gaps {
    VEC(struct gap) list;
    size_t count_below;
};

static struct gaps find_gaps(const struct program *program, uint64_t site, uint64_t reach)
{
    struct gaps gaps = {0};
    struct region region;
    for (uint64_t at = max_u64(ADDRESS_MIN, site - min_u64(site, reach)); at < site + reach; at = region.end) {
        if (!program_region(program, at, &region))
            region.start = region.end = site + reach;
        /* The room below a stack is the stack's. */
        if (region.start > at && !region.is_stack)
            VEC_PUSH(&gaps.list, (struct gap){at, region.start});
        if (region.start <= site)
            gaps.count_below = gaps.list.count;
    }
    return gaps;
}

/* The nearest gap below comes first, and the top of it: what lies above a program is its heap's to grow into. */
static bool find_room(struct thread *thread, const struct gaps *gaps, struct trampoline *trampoline, struct error *err)
{
    uint64_t page = thread->process->info.page_size;
    error_set(err, ERROR_LIMIT, "no free memory is within a jump's reach");
    for (size_t i = 0, tries = 0; i < gaps->list.count && tries < PLACES_TRIED_MAX; i++) {
        struct gap gap = gaps->list.items[i < gaps->count_below ? gaps->count_below - 1 - i : i];
        if (!trampoline_place(trampoline, align_up(gap.start, page), align_down(gap.end, page) - TRAMPOLINE_SIZE_MAX))
            continue;
        uint64_t start = align_down(trampoline->entry, page);
        uint64_t size = align_up(trampoline->entry + TRAMPOLINE_SIZE_MAX, page) - start;
        if (allocate(thread, size, PROTECT_READ | PROTECT_EXECUTE, &start, err))
            return true;
        tries++;
    }
    return false;
}

/* A trial spares the program a mapping for code that cannot be compiled. */
static bool can_compile(const struct program *program, struct site_conditions conditions, struct trampoline plan,
                        struct error *err)
{
    plan.entry = plan.site;
    conditions.counters = conditions.filter || conditions.recorded || conditions.captured.serial;
    bool is_compiled = machine_code_compile(program, &conditions, &plan, err);
    trampoline_free(&plan);
    return is_compiled;
}

/* A fast tracepoint whose actions do not compile can still have its condition judged. */
static bool settle_for_what_compiles(const struct program *program, struct site_conditions *conditions,
                                     const struct trampoline *plan, struct error *err)
{
    if (can_compile(program, *conditions, *plan, err))
        return true;
    if (!conditions->captured.serial || !conditions->traced_count)
        return false;
    conditions->captured.serial = 0;
    return can_compile(program, *conditions, *plan, err);
}

static bool place(struct thread *thread, uint64_t site, struct site_conditions *conditions,
                  struct trampoline *trampoline, struct error *err)
{
    const struct program *program = &thread->process->program;
    if (!trampoline_plan(program->arch, program->os, &program->memory, site, 0, trampoline, err) ||
        !check_code(thread, site, err) || !settle_for_what_compiles(program, conditions, trampoline, err))
        return false;
    struct gaps gaps = find_gaps(program, site, trampoline_reach(trampoline));
    bool is_placed = find_room(thread, &gaps, trampoline, err);
    for (unsigned form = 1; !is_placed && form < TRAMPOLINE_FORMS; form++)
        is_placed = trampoline_plan(program->arch, program->os, &program->memory, site, form, trampoline, NULL) &&
                    find_room(thread, &gaps, trampoline, err);
    VEC_FREE(&gaps.list);
    return is_placed;
}

static bool give_tape(struct thread *thread, struct recording *recording, struct error *err)
{
    struct process *process = thread->process;
    struct patching *patching = process->state->space->patching;
    uint64_t address = 0;
    if (recording->tape)
        return true;
    if (patching->tape_count == TAPES_MAX)
        return fail(err, ERROR_LIMIT, "%d recordings have been compiled into this process already", TAPES_MAX);
    if (!allocate(thread, align_up(TAPE_SIZE, process->info.page_size), PROTECT_READ | PROTECT_WRITE, &address, err))
        return false;
    patching->tape_count++;
    recording->tape = tape_new(address, journal_raw_memory(process->pid), thread->tid);
    return true;
}

static bool give_captures(struct thread *thread, struct ring *captures, struct error *err)
{
    uint64_t address = 0;
    if (captures->address)
        return true;
    if (!allocate(thread, align_up(CAPTURE_SIZE, thread->process->info.page_size), PROTECT_READ | PROTECT_WRITE,
                  &address, err))
        return false;
    ring_open(captures, address, journal_raw_memory(thread->process->pid),
              (struct ring_shape){CAPTURE_ENTRIES, CAPTURE_ENTRY_SIZE});
    return true;
}

/* Sets conditions->counters, if the code needs any. */
static bool give_memory(struct thread *thread, const struct site *site, struct site_conditions *conditions,
                        struct error *err)
{
    struct filter *filter = site_filter(site);
    if (filter) {
        bool has_counters =
            filter->counters || allocate(thread, COUNTERS_SIZE, PROTECT_READ | PROTECT_WRITE, &filter->counters, err);
        conditions->counters = filter->counters;
        return has_counters;
    }
    if (!conditions->recorded && !conditions->captured.serial)
        return true;
    if (conditions->recorded ? !give_tape(thread, site_recording(site), err)
                             : !give_captures(thread, &thread->process->state->space->captures, err))
        return false;
    conditions->counters = patch_ring_of(thread->process, site)->address;
    return true;
}

struct jump *patch_build(struct thread *thread, const struct site *site, uint64_t *counters, struct error *err)
{
    struct process *process = thread->process;
    struct site_conditions conditions = patch_conditions_of(process, site);
    struct trampoline trampoline;
    if ((conditions.recorded && !tape_find_tid(&process->program, thread->tid, &conditions.tid_offset, err)) ||
        !place(thread, site->address, &conditions, &trampoline, err) || !give_memory(thread, site, &conditions, err))
        return NULL;
    *counters = conditions.counters;
    if (machine_code_compile(&process->program, &conditions, &trampoline, err) &&
        target_write(process->pid, trampoline.entry, trampoline.code.data, trampoline.code.len, err))
        return journal_add_jump(process->pid, &trampoline);
    trampoline_free(&trampoline);
    return NULL;
}

struct ring *patch_ring_of(const struct process *process, const struct site *site)
{
    struct recording *recording = site_recording(site);
    if (recording)
        return recording->tape ? &recording->tape->ring : NULL;
    return site_action(site, ACTION_TRACE) ? &process->state->space->captures : NULL;
}

/* False if some hit of a tracepoint needs rspd whatever happens. */
static bool add_tracepoints(const struct trace *trace, const struct site *site, struct site_conditions *conditions)
{
    size_t count = 0;
    VEC_EACH (action, &site->actions) {
        const struct tracepoint *tracepoint = action->tracepoint;
        if (!tracepoint)
            continue;
        conditions->captured =
            count++ || conditions->recorded ? (struct capture){0} : trace_capture_of(trace, tracepoint);
        if (tracepoint->condition.len && conditions->traced_count < COUNT(conditions->traced))
            conditions->traced[conditions->traced_count++] = &tracepoint->condition;
    }
    return conditions->captured.serial || conditions->traced_count == count;
}

struct site_conditions patch_conditions_of(const struct process *process, const struct site *site)
{
    const struct filter *filter = site_filter(site);
    const struct action *report = site_action(site, ACTION_REPORT);
    const struct recording *recording = site_recording(site);
    struct site_conditions conditions = {
        .filter = filter ? &filter->code : NULL,
        .conditions = report ? report->conditions.list.items : NULL,
        .count = report ? report->conditions.list.count : 0,
        .recorded = recording ? &recording->code : NULL,
    };
    /* Where every hit needs rspd, there is nothing to compile. */
    bool always_traps =
        (report && !conditions.count && !filter) || !add_tracepoints(process->control->trace, site, &conditions);
    return always_traps ? (struct site_conditions){0} : conditions;
}
