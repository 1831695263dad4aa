#include "trace/tape.h"

#include "expression/instruction.h"

enum {
    /* Of a C library's record of a thread. */
    THREAD_RECORD_SIZE_MAX = 2048,
    SETTLED_MAX = 1 << 16,
};

/* Linux's C libraries have the record on the side of the pointer where the program's own variables are not. */
bool tape_find_tid(const struct program *program, uint64_t tid, int32_t *offset, struct error *err)
{
    struct thread_info info = {0};
    int number = register_named(program->registers, "tp");
    const uint8_t *bytes =
        number < 0 ? NULL : program_register(program, tid, &program->registers->registers[number], NULL);
    if (!bytes)
        program_describe_thread(program, tid, &info);
    uint64_t pointer = bytes ? load_u64(bytes) : info.thread_handle, word;
    int32_t step = program->os == OS_LINUX && program->arch->cpu == CPU_ARM64 ? -4 : 4;
    for (*offset = program->os == OS_DARWIN ? -8 : step; pointer && abs(*offset) < THREAD_RECORD_SIZE_MAX;
         *offset += step) {
        if (memory_read_le(&program->memory, pointer + (uint64_t)*offset, 4, &word) && word == (uint32_t)tid)
            return true;
    }
    return fail(err, ERROR_UNSUPPORTED, "its threads do not know their ids, as in another pid namespace");
}

static bool put(const struct tape *tape, uint64_t offset, const void *bytes, size_t len)
{
    return tape->memory.write(tape->memory.memory.context, tape->address + offset, bytes, len, NULL);
}

static void publish_limit(const struct tape *tape)
{
    uint64_t limit = tape->next_ticket + TAPE_ENTRIES - 1;
    put(tape, TAPE_LIMIT, &limit, sizeof limit);
}

struct tape *tape_new(uint64_t address, struct writable_memory memory, uint64_t tid)
{
    struct tape *tape = xcalloc(1, sizeof *tape);
    tape->address = address;
    tape->memory = memory;
    tape->tid_high_bits = tid >> 32 << 32;
    tape->next_ticket = 1;
    publish_limit(tape);
    return tape;
}

void tape_free(struct tape *tape)
{
    if (tape)
        map_free(&tape->settled);
    free(tape);
}

static void settle(struct tape *tape, uint64_t ticket)
{
    if (ticket > tape->next_ticket)
        map_put(&tape->settled, ticket, tape);
    if (ticket != tape->next_ticket)
        return;
    do
        tape->next_ticket++;
    while (tape->settled.count && map_remove(&tape->settled, tape->next_ticket));
}

bool tape_is_jammed(const struct tape *tape)
{
    return tape->settled.count >= SETTLED_MAX;
}

void tape_void_ticket(struct tape *tape, uint64_t ticket)
{
    if (!tape_is_jammed(tape))
        settle(tape, ticket);
}

/* False if it is not yet that ticket's, or not all of it. */
static bool read_entry(const struct tape *tape, const uint8_t *entry, uint64_t ticket, struct logged_hit *hit,
                       struct past_stack *stack)
{
    hit->value = load_u64(entry + TAPE_ENTRY_VALUE);
    hit->tid = load_u64(entry + TAPE_ENTRY_TID);
    uint64_t check = tape_mix(tape_mix(ticket, hit->value), hit->tid);
    hit->tid |= tape->tid_high_bits;
    enum unwind_method method = UNWIND_BY_REGISTERS;
    for (stack->depth = 0; stack->depth < TAPE_DEPTH_MAX; stack->depth++) {
        unsigned number = load_u16(entry + TAPE_ENTRY_RULES + 2 * stack->depth);
        if (!number || number > TAPE_RULES)
            break;
        const struct taught_rule *rule = &tape->rules[number - 1];
        stack->frames[stack->depth] = (struct past_frame){rule->pc, stack->depth > 0, method};
        method = rule->callers_method;
        check = tape_mix(check, number);
    }
    return stack->depth && check == load_u64(entry + TAPE_ENTRY_CHECK);
}

/* The tickets from `first` to `last` lie side by side. */
static void drain_stretch(struct tape *tape, uint64_t first, uint64_t last, struct hit_log *log, uint64_t *hits)
{
    size_t size = (last - first + 1) * TAPE_ENTRY_SIZE;
    uint8_t *entries = xrealloc(NULL, size, 1);
    bool is_read = memory_read(&tape->memory.memory, tape->address + TAPE_RING + first % TAPE_ENTRIES * TAPE_ENTRY_SIZE,
                               entries, size);
    for (uint64_t ticket = first; is_read && ticket <= last; ticket++) {
        struct logged_hit hit;
        struct past_stack stack;
        if (ticket < tape->next_ticket || (tape->settled.count && map_get(&tape->settled, ticket)) ||
            !read_entry(tape, entries + (ticket - first) * TAPE_ENTRY_SIZE, ticket, &hit, &stack))
            continue;
        hit.number = ++*hits;
        hit_log_add(log, hit, &stack);
        settle(tape, ticket);
    }
    free(entries);
}

void tape_drain(struct tape *tape, struct hit_log *log, uint64_t *hits)
{
    uint64_t last;
    if (!memory_read_le(&tape->memory.memory, tape->address + TAPE_LAST_TICKET, 8, &last))
        return;
    last = min_u64(last, tape->next_ticket + TAPE_ENTRIES - 1);
    for (uint64_t first = tape->next_ticket; first <= last; first = (first | (TAPE_ENTRIES - 1)) + 1)
        drain_stretch(tape, first, min_u64(last, first | (TAPE_ENTRIES - 1)), log, hits);
    publish_limit(tape);
}

/* How far below the caller's sp the step found a register, or 0 if it has the value that `unchanged` had before. */
static bool find_saved(const struct frame *callee, const struct walk *walk, unsigned column, unsigned unchanged,
                       uint32_t *below)
{
    const struct frame *caller = &walk->frame;
    uint64_t sp = callee->values[walk->abi->sp], cfa = caller->values[walk->abi->sp], place = caller->saved_at[column];
    bool is_in_frame = (walk->newly_saved & COLUMN_BIT(column)) && place < cfa;
    /* An epilogue has popped what the table still places just below sp. */
    *below = is_in_frame ? (uint32_t)(cfa - place) : 0;
    if (is_in_frame)
        return place + arch_of(walk->abi->cpu)->red_zone >= sp;
    uint64_t mask = column == UNWIND_PC ? walk->unwinder->address_mask : UINT64_MAX;
    return unchanged != UNWIND_NONE && !(walk->newly_saved & COLUMN_BIT(column)) &&
           (callee->known & COLUMN_BIT(unchanged)) && (caller->known & COLUMN_BIT(column)) &&
           (callee->values[unchanged] & mask) == caller->values[column];
}

static bool make_rule(const struct frame *callee, const struct walk *walk, struct tape_rule *rule)
{
    const struct unwind_abi *abi = walk->abi;
    const struct frame *caller = &walk->frame;
    if ((walk->cfa_base != abi->sp && walk->cfa_base != abi->fp) || !caller->pc_is_return || caller->sp_is_guess)
        return false;
    uint64_t above = caller->values[abi->sp] - callee->values[walk->cfa_base];
    rule->base = walk->cfa_base == abi->sp ? TAPE_FROM_SP : TAPE_FROM_FP;
    rule->above = (uint32_t)above;
    return above < FRAME_SIZE_MAX && find_saved(callee, walk, abi->fp, abi->fp, &rule->fp_below) &&
           find_saved(callee, walk, UNWIND_PC, callee->pc_is_return ? UNWIND_NONE : abi->lr, &rule->pc_below);
}

void tape_teach(struct tape *tape, const struct frame *callee, const struct walk *walk, enum walk_result result)
{
    bool is_site = callee->method == UNWIND_BY_REGISTERS;
    struct tape_rule rule = {.key = is_site ? TAPE_KEY_OF_SITE : callee->values[UNWIND_PC], .base = TAPE_OUTERMOST};
    size_t first = tape_rule_index(rule.key), index = first;
    while (index < first + TAPE_RULE_PLACES && tape->rules[index].key && tape->rules[index].key != rule.key)
        index++;
    if (index == first + TAPE_RULE_PLACES || tape->rules[index].key || result == WALK_FAILED ||
        (!is_site && !callee->pc_is_return) || callee->sp_is_guess ||
        (result == WALK_CALLER && !make_rule(callee, walk, &rule)))
        return;
    /* The key goes last, since other threads may be looking. */
    rule.number = (uint32_t)index + 1;
    uint64_t offset = TAPE_TABLE + index * sizeof rule;
    tape->rules[index] = (struct taught_rule){rule.key, callee->values[UNWIND_PC], walk->frame.method};
    if (put(tape, offset + sizeof rule.key, (const uint8_t *)&rule + sizeof rule.key, sizeof rule - sizeof rule.key))
        put(tape, offset, &rule.key, sizeof rule.key);
}
