#include "trace/tape.h"

#include "expression/instruction.h"

enum {
    /* Of a C library's record of a thread. */
    THREAD_RECORD_SIZE_MAX = 2048,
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

struct tape *tape_new(uint64_t address, struct writable_memory memory, uint64_t tid)
{
    struct tape *tape = xcalloc(1, sizeof *tape);
    ring_open(&tape->ring, address, memory, (struct ring_shape){TAPE_ENTRIES, TAPE_ENTRY_SIZE});
    tape->tid_high_bits = tid >> 32 << 32;
    return tape;
}

void tape_free(struct tape *tape)
{
    if (tape)
        ring_close(&tape->ring);
    free(tape);
}

struct drain {
    const struct tape *tape;
    struct hit_log *log;
    uint64_t hits;
};

static bool take_entry(void *context, uint64_t ticket, uint64_t expected, struct cursor entry)
{
    struct drain *drain = context;
    struct past_stack stack;
    uint64_t value = cursor_u64(&entry), tid = cursor_u64(&entry), check = ring_mix(ring_mix(ticket, value), tid);
    enum unwind_method method = UNWIND_BY_REGISTERS;
    for (stack.depth = 0; stack.depth < TAPE_DEPTH_MAX; stack.depth++) {
        unsigned number = cursor_u16(&entry);
        if (!number || number > TAPE_RULES)
            break;
        const struct taught_rule *rule = &drain->tape->rules[number - 1];
        stack.frames[stack.depth] = (struct past_frame){rule->pc, stack.depth > 0, method};
        method = rule->callers_method;
        check = ring_mix(check, number);
    }
    if (!stack.depth || check != expected)
        return false;
    hit_log_add(drain->log, (struct logged_hit){++drain->hits, tid | drain->tape->tid_high_bits, .value = value},
                &stack);
    return true;
}

void tape_drain(struct tape *tape, struct hit_log *log, uint64_t *hits)
{
    struct drain drain = {tape, log, *hits};
    ring_drain(&tape->ring, take_entry, &drain);
    *hits = drain.hits;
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

/* A guess that suits one stack could make the program read outside another. */
static bool make_rule(const struct frame *callee, const struct walk *walk, struct tape_rule *rule)
{
    const struct unwind_abi *abi = walk->abi;
    const struct frame *caller = &walk->frame;
    if ((walk->cfa_base != abi->sp && walk->cfa_base != abi->fp) || !caller->pc_is_return ||
        caller->method == UNWIND_BY_FRAME_POINTER)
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
    if (ring_write(&tape->ring, offset + sizeof rule.key, (const uint8_t *)&rule + sizeof rule.key,
                   sizeof rule - sizeof rule.key))
        ring_write(&tape->ring, offset, &rule.key, sizeof rule.key);
}
