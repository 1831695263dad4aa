/* Chooses the best source of a row for a frame. */
#include "unwind/walk_plan.h"

#include <inttypes.h>

#include "unwind/code.h"
#include "unwind/special.h"

static bool is_same_rule(struct unwind_rule a, struct unwind_rule b)
{
    return a.kind == b.kind && (a.kind <= RULE_UNDEFINED || (a.base == b.base && a.offset == b.offset));
}

static bool rows_agree(const struct unwind_row *a, const struct unwind_row *b)
{
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++)
        if (!is_same_rule(a->rules[column], b->rules[column]))
            return false;
    return is_same_rule(a->cfa, b->cfa);
}

/* A row for the body holds at calls. The exceptions are calls from a prologue to a stack probe, and calls to
 * outlined code; neither calls further, so only an interrupted frame and its caller need the code read. */
static bool needs_code(const struct walk *walk, const struct unwind_row *row)
{
    bool ends_walk = row->rules[UNWIND_PC].kind == RULE_UNDEFINED ||
                     (walk->abi->lr != UNWIND_NONE && row->rules[walk->abi->lr].kind == RULE_UNDEFINED);
    return row->body_only && !row->interrupted && !ends_walk && (!walk->frame.pc_is_return || walk->untouched);
}

enum source {
    SOURCE_NONE,
    SOURCE_DOUBTFUL, /* a row for the body, at an instruction that may lie outside it */
    SOURCE_SURE,
};

static enum source module_row(struct walk *walk, struct module *module, struct unwind_row *row, struct error *err)
{
    const struct frame *frame = &walk->frame;
    uint64_t address = frame_lookup_pc(frame) - module->slide;
    const struct image_section *section = image_section_at(module->image, address);
    if (section && section->is_stubs && !frame->pc_is_return) {
        stub_row(module->image, section, address, row);
        return SOURCE_SURE;
    }
    enum table_result found = table_row_at(module->table, address, row, err);
    if (found == TABLE_FOUND && !needs_code(walk, row))
        return SOURCE_SURE;
    if (found == TABLE_NONE && module->image->format == IMAGE_PE && !frame->pc_is_return) {
        row_at_entry(walk->abi->cpu, UNWIND_BY_LEAF, row);
        return SOURCE_SURE;
    }
    struct unwind_row derived;
    struct error why;
    if (code_row_at(module->code, address, frame->is_thumb, &derived, &why)) {
        if (found != TABLE_FOUND || !rows_agree(row, &derived))
            *row = derived;
        return SOURCE_SURE;
    }
    if (found == TABLE_NONE)
        error_set(err, ERROR_NOT_FOUND, "no unwind table covers 0x%" PRIx64 ", and %s", frame->values[UNWIND_PC],
                  why.text);
    return found != TABLE_FOUND ? SOURCE_NONE : frame->pc_is_return ? SOURCE_SURE : SOURCE_DOUBTFUL;
}

static bool is_executable(const struct unwinder *unwinder, const struct module *module, uint64_t address)
{
    if (module && (image_segment_at(module->image, address - module->slide)->protection & IMAGE_EXECUTE))
        return true;
    return unwinder->is_executable && unwinder->is_executable(unwinder->memory.context, address);
}

static bool is_sigtramp(const struct walk *walk, struct module *module)
{
    if (walk->unwinder->os != OS_DARWIN || !module)
        return false;
    const struct image_symbol *symbol = module_symbol_at(module, frame_lookup_pc(&walk->frame));
    return symbol && !strcmp(symbol->name, "_sigtramp");
}

bool symbol_is_outermost(const char *name)
{
    static const char *const names[] = {"_start", "start", "_dyld_start", "thread_start", "start_wqthread", "clone"};
    for (size_t i = 0; i < COUNT(names); i++)
        if (!strcmp(name, names[i]))
            return true;
    return false;
}

/* A process or thread starts in code that has no caller, and on some systems no table to say so. */
static bool is_outermost(const struct walk *walk, struct module *module)
{
    const struct image_symbol *symbol = module ? module_symbol_at(module, frame_lookup_pc(&walk->frame)) : NULL;
    if (symbol && symbol_is_outermost(symbol->name))
        return true;
    const struct frame *frame = &walk->frame;
    return (frame->known & COLUMN_BIT(walk->abi->fp)) && !frame->values[walk->abi->fp] &&
           (walk->unwinder->os == OS_DARWIN || walk->abi->cpu == CPU_ARM64);
}

enum walk_result plan_find(struct walk *walk, struct plan *plan, struct error *err)
{
    struct unwinder *unwinder = walk->unwinder;
    const struct frame *frame = &walk->frame;
    uint64_t pc = frame->values[UNWIND_PC];
    struct module *module = modules_find(unwinder->modules, frame_lookup_pc(frame));
    struct unwind_row row;
    enum source source = SOURCE_SURE;

    if (is_sigtramp(walk, module)) {
        *plan = (struct plan){.is_sigtramp = true};
        return WALK_CALLER;
    }
    if (unwinder->os == OS_LINUX && linux_trampoline_row(unwinder, pc, frame->is_thumb, frame->pc_is_return, &row)) {
        plan_from_row(&row, 0, plan);
        return WALK_CALLER;
    }
    if (!is_executable(unwinder, module, frame_lookup_pc(frame))) {
        /* A call through a bad pointer faults before anything is pushed. So does a return to a smashed address,
         * but then what lr or the top of the stack holds is no caller. */

        row_at_entry(unwinder->cpu, UNWIND_BY_LEAF, &row);
        plan_from_row(&row, 0, plan);
        plan->is_guess = true;
        if (!frame->pc_is_return && plan_is_believable(walk, plan))
            return WALK_CALLER;
        error_set(err, ERROR_MALFORMED, "0x%" PRIx64 " is not in executable memory: the stack is corrupt", pc);
        return WALK_FAILED;
    }
    if (module) {
        source = module_row(walk, module, &row, err);
    } else {
        source = SOURCE_NONE;
        error_set(err, ERROR_NOT_FOUND, "0x%" PRIx64 " is in no image, and its caller cannot be found", pc);
    }
    if (source != SOURCE_SURE && plan_guess(walk, module, plan) &&
        (source == SOURCE_NONE || plan->method == UNWIND_BY_CODE))
        return WALK_CALLER;
    if (source != SOURCE_NONE) {
        plan_from_row(&row, module->slide, plan);

        return WALK_CALLER;
    }
    if (!is_outermost(walk, module))
        return WALK_FAILED;
    error_set(err, ERROR_NONE, "outermost frame");
    return WALK_END;
}
