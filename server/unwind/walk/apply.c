/* Reading a frame's stack and code, and applying a plan to it. */
#include <inttypes.h>

#include "unwind/tables/dwarf_expression.h"
#include "unwind/walk/plan.h"

enum {
    LOOK_BEHIND = 128,
    WINDOW_MIN = 512,
};

size_t unwinder_read_code(struct unwinder *unwinder, uint64_t address, uint8_t *bytes, size_t size)
{
    struct module *module = modules_find(unwinder->modules, address);
    if (!module)
        return unwinder->memory.read(unwinder->memory.context, address, bytes, min_u64(size, ~address));
    struct cursor code = image_cursor(module->image, address - module->slide, size);
    if (cursor_size(&code))
        memcpy(bytes, code.start, cursor_size(&code));
    return cursor_size(&code);
}

/* Starts a little early, since a frame's slots are not read in order; a saved stack may have nothing there. The
 * window doubles while the walk goes on upwards from it, so a short stack costs little copying and a deep one few
 * reads. */
static bool move_window(struct walk *walk, uint64_t address, unsigned size)
{
    const struct memory *memory = &walk->unwinder->memory;
    bool goes_on = address - walk->window_start < 2 * walk->window_size;
    size_t wanted = goes_on ? min_u64(max_u64(2 * walk->window_size, WINDOW_MIN), WALK_WINDOW) : WINDOW_MIN;
    for (uint64_t start = address - min_u64(address, LOOK_BEHIND);; start = address) {
        walk->window_start = start;
        walk->window_size = memory->read(memory->context, start, walk->window, min_u64(wanted, ~start));
        if (fits_within(address - start, size, walk->window_size))
            return true;
        if (start == address)
            return false;
    }
}

static inline bool read_slot(struct walk *walk, uint64_t address, unsigned size, uint64_t *value)
{
    if (!fits_within(address - walk->window_start, size, walk->window_size) && !move_window(walk, address, size))
        return false;
    *value = load_word(walk->window + (address - walk->window_start), size);
    return true;
}

bool walk_read_word(struct walk *walk, uint64_t address, uint64_t *value)
{
    return read_slot(walk, address, walk->abi->word, value);
}

void plan_from_row(const struct unwind_row *row, uint64_t slide, struct plan *plan)
{
    *plan = (struct plan){.method = row->method,
                          .interrupted = row->interrupted,
                          .cfa = row->cfa,
                          .expressions = row->expressions,
                          .slide = slide};
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++)
        if (row->rules[column].kind != RULE_SAME)
            plan->rules[plan->count++] = (struct plan_rule){row->rules[column], (uint8_t)column};
}

static bool evaluate(struct walk *walk, const struct plan *plan, struct unwind_rule rule, const uint64_t *cfa,
                     uint64_t *result, struct error *err)
{
    struct dwarf_inputs inputs = {.cpu = walk->abi->cpu,
                                  .values = walk->frame.values,
                                  .known = walk->frame.known | walk->untouched,
                                  .memory = &walk->unwinder->memory,
                                  .slide = plan->slide};
    return dwarf_evaluate(&inputs, plan->expressions, rule, cfa, result, err);
}

/* `place` gets the address that was read, if the rule reads one. */
static inline bool follow_rule(struct walk *walk, const struct plan *plan, struct unwind_rule rule, unsigned size,
                               const uint64_t *cfa, uint64_t *value, uint64_t *place, struct error *err)
{
    const struct frame *frame = &walk->frame;
    if (rule.kind >= RULE_EXPRESSION) {
        if (!evaluate(walk, plan, rule, cfa, value, err))
            return false;
    } else if (rule.base == UNWIND_CFA && cfa) {
        *value = *cfa + (uint64_t)rule.offset;
    } else if (rule.base < UNWIND_COLUMNS && ((frame->known | walk->untouched) & COLUMN_BIT(rule.base))) {
        *value = frame->values[rule.base] + (uint64_t)rule.offset;
    } else {
        return fail(err, ERROR_NOT_FOUND, "the frame depends on %s, whose value is lost",
                    unwind_column_name(walk->abi->cpu, rule.base));
    }
    if (rule.kind == RULE_VALUE || rule.kind == RULE_EXPRESSION) {
        *value = size == 4 ? (uint32_t)*value : *value;
        return true;
    }
    *place = walk->abi->word == 4 ? (uint32_t)*value : *value;
    return read_slot(walk, *place, size, value) ||
           fail(err, ERROR_MEMORY, "the stack cannot be read at 0x%" PRIx64, *place);
}

/* When sp is only a guess, a function that saves the frame pointer is taken to have pointed it at that slot. */
static struct unwind_rule cfa_rule(const struct walk *walk, const struct plan *plan)
{
    if (!walk->frame.sp_is_guess || plan->cfa.kind != RULE_VALUE || plan->cfa.base != walk->abi->sp)
        return plan->cfa;
    for (const struct plan_rule *saved = plan->rules; saved < plan->rules + plan->count; saved++)
        if (saved->column == walk->abi->fp && saved->rule.kind == RULE_AT && saved->rule.base == UNWIND_CFA &&
            saved->rule.offset != INT32_MIN)
            return rule_value(walk->abi->fp, -saved->rule.offset);
    return plan->cfa;
}

enum walk_result walk_stop(enum walk_result result, const char *why, struct error *err)
{
    err->kind = result == WALK_END ? ERROR_NONE : ERROR_MALFORMED;
    copy_text(err->text, sizeof err->text, why);
    return result;
}

/* Takes the mode and the signature off the caller's pc. */
static void clean_pc(struct walk *walk, const struct plan *plan, struct recovered *caller)
{
    uint64_t *pc = &caller->values[UNWIND_PC], cpsr;
    caller->is_thumb = false;
    if (walk->abi->cpu == CPU_ARM64)
        *pc &= walk->unwinder->address_mask;
    if (walk->abi->cpu != CPU_ARMV7)
        return;
    caller->is_thumb = *pc & 1;
    *pc &= ~UINT64_C(1);
    /* Every signal context has the status register right after pc. */
    if (plan->interrupted && (caller->saved & COLUMN_BIT(UNWIND_PC)) &&
        walk_read_word(walk, caller->saved_at[UNWIND_PC] + 4, &cpsr))
        caller->is_thumb = cpsr & ARMV7_CPSR_THUMB;
}

enum walk_result plan_apply(struct walk *walk, const struct plan *plan, struct recovered *caller, struct error *err)
{
    const struct unwind_abi *abi = walk->abi;
    uint64_t cfa, cfa_place, named = 0, known = 0, saved = 0, undefined = 0;
    uint64_t word_mask = abi->word == 4 ? UINT32_MAX : UINT64_MAX;
    if (!follow_rule(walk, plan, cfa_rule(walk, plan), abi->word, NULL, &cfa, &cfa_place, err))
        return WALK_FAILED;
    for (const struct plan_rule *next = plan->rules; next < plan->rules + plan->count; next++) {
        unsigned column = next->column, kind = next->rule.kind;
        named |= COLUMN_BIT(column);
        uint64_t offset = cfa + (uint64_t)next->rule.offset - walk->window_start;
        if (kind == RULE_AT && next->rule.base == UNWIND_CFA && fits_within(offset, 8, walk->window_size)) {
            /* Nearly every rule is one of these. */
            caller->values[column] = load_u64(walk->window + offset) & (column >= UNWIND_D8 ? UINT64_MAX : word_mask);
            caller->saved_at[column] = walk->window_start + offset;
            known |= COLUMN_BIT(column);
            saved |= COLUMN_BIT(column);
        } else if (kind == RULE_UNDEFINED) {
            undefined |= COLUMN_BIT(column);
        } else if (follow_rule(walk, plan, next->rule, column >= UNWIND_D8 ? 8 : abi->word, &cfa,
                               &caller->values[column], &caller->saved_at[column], err)) {
            known |= COLUMN_BIT(column);
            saved |= kind == RULE_AT || kind == RULE_AT_EXPRESSION ? COLUMN_BIT(column) : 0;
        }
    }

    unsigned source = (named & COLUMN_BIT(UNWIND_PC)) || abi->lr == UNWIND_NONE ? UNWIND_PC : abi->lr;
    if (undefined & COLUMN_BIT(source))
        return walk_stop(WALK_END, "outermost frame", err);
    if (named & ~known & ~undefined & (COLUMN_BIT(source) | COLUMN_BIT(abi->sp)))
        return WALK_FAILED;
    if (named & COLUMN_BIT(source)) {
        caller->values[UNWIND_PC] = caller->values[source];
        if (saved & COLUMN_BIT(source))
            caller->saved_at[UNWIND_PC] = caller->saved_at[source];
        saved |= (saved >> source & 1) << UNWIND_PC;
    } else if (source != UNWIND_PC && (walk->frame.known & COLUMN_BIT(source))) {
        caller->values[UNWIND_PC] = walk->frame.values[source];
    } else {
        return walk_stop(WALK_FAILED, "the function did not save its return address", err);
    }
    if (!(known & COLUMN_BIT(abi->sp)))
        caller->values[abi->sp] = cfa;
    caller->named = named | COLUMN_BIT(UNWIND_PC) | COLUMN_BIT(abi->sp);
    caller->known = known | COLUMN_BIT(UNWIND_PC) | COLUMN_BIT(abi->sp);
    caller->saved = saved;
    caller->sp_is_guess = plan->method == UNWIND_BY_FRAME_POINTER && !cpu_is_x86(abi->cpu);
    clean_pc(walk, plan, caller);
    /* Darwin signs every pointer in a signal context. */
    if (plan->interrupted && abi->cpu == CPU_ARM64 && walk->unwinder->os == OS_DARWIN) {
        caller->values[abi->sp] &= walk->unwinder->address_mask;
        if (known & COLUMN_BIT(abi->fp))
            caller->values[abi->fp] &= walk->unwinder->address_mask;
    }
    return caller->values[UNWIND_PC] || plan->interrupted ? WALK_CALLER : walk_stop(WALK_END, "outermost frame", err);
}
