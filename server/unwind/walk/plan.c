/* Chooses the best source of a row for a frame. */
#include "unwind/walk/plan.h"

#include <inttypes.h>

#include "unwind/analysis/code.h"
#include "unwind/walk/special.h"

enum {
    ENTRY_CODE_MAX = 128, /* bytes */
};

/* A table is most likely right at calls. The exceptions are calls from a prologue to a stack probe, and calls to
 * outlined code; neither calls further, so only an interrupted frame and its caller need the code read. That goes
 * for DWARF and PE too, which should hold at every instruction, but which compilers get wrong in some epilogues. */
static bool needs_code(const struct walk *walk, const struct unwind_row *row)
{
    const struct unwind_abi *abi = walk->abi;
    bool ends_walk = row->rules[UNWIND_PC].kind == RULE_UNDEFINED ||
                     (abi->lr != UNWIND_NONE && row->rules[abi->lr].kind == RULE_UNDEFINED);
    bool changes_stacks = row->interrupted || row->rules[abi->sp].kind != RULE_SAME;
    if (ends_walk || changes_stacks || (walk->frame.pc_is_return && !walk->untouched))
        return false;
    return row->body_only || !walk->trusts_tables;
}

static bool give_same_caller(struct walk *walk, const struct plan *a, const struct plan *b)
{
    struct recovered callers[2];
    struct error ignored;
    if (plan_apply(walk, a, &callers[0], &ignored) != WALK_CALLER ||
        plan_apply(walk, b, &callers[1], &ignored) != WALK_CALLER)
        return false;
    uint64_t compared = walk->preserved | COLUMN_BIT(UNWIND_PC) | COLUMN_BIT(walk->abi->sp);
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++) {
        uint64_t bit = COLUMN_BIT(column), values[2];
        bool is_known = compared & bit;
        for (size_t i = 0; i < 2; i++) {
            is_known &= ((callers[i].named & bit ? callers[i].known : walk->frame.known) & bit) != 0;
            values[i] = callers[i].known & bit ? callers[i].values[column] : walk->frame.values[column];
        }
        if (is_known && values[0] != values[1])
            return false;
    }
    return true;
}

/* The code's row replaces the table's, unless it plainly leads nowhere and the table's does not. The table fills in
 * the registers that the code lost, and keeps the credit where both agree. */
static void correct_row(struct walk *walk, const struct module *module, struct unwind_row *derived,
                        struct unwind_row *row)
{
    struct plan by_table, by_code;
    plan_from_row(row, module->slide, &by_table);
    plan_from_row(derived, module->slide, &by_code);
    if (give_same_caller(walk, &by_table, &by_code)) {
        derived->method = row->method;
        derived->expressions = row->expressions;
        for (unsigned column = 0; column < UNWIND_COLUMNS; column++)
            if (derived->rules[column].kind == RULE_UNDEFINED)
                derived->rules[column] = row->rules[column];
    } else if (!plan_is_believable(walk, &by_code) && plan_is_believable(walk, &by_table)) {
        return;
    }
    *row = *derived;
}

struct epilogue {
    struct walk *walk;
    struct unwind_row *row;
};

static bool accept_epilogue(void *context, const struct unwind_row *row)
{
    struct epilogue *epilogue = context;
    struct plan plan;
    *epilogue->row = *row;
    plan_from_row(row, 0, &plan);
    return plan_is_believable(epilogue->walk, &plan);
}

/* Where the code runs straight to a return, that is the surest guide: outlined code may return for the function that
 * jumped to it. Not in Thumb, where pc may be inside an IT block, nor in PE, whose cookie helpers return with sp moved.
 */
static bool derive_row(struct walk *walk, struct module *module, struct unwind_row *row, struct error *err)
{
    const struct frame *frame = &walk->frame;
    uint64_t address = frame_lookup_pc(frame) - module->slide;
    struct epilogue epilogue = {walk, row};
    if (!frame->pc_is_return && !frame->is_thumb && module->image->format != IMAGE_PE &&
        forward_rows(walk, FORWARD_STRAIGHT, accept_epilogue, &epilogue))
        return true;
    if (!code_row_at(module->code, address, frame->is_thumb, row, err))
        return false;
    /* Before a call lr still serves. Which copy of it outlasts the call shows in the row that follows. */
    bool relies_on_lr = walk->abi->lr != UNWIND_NONE && row->rules[UNWIND_PC].kind == RULE_SAME &&
                        row->rules[walk->abi->lr].kind == RULE_SAME;
    return !frame->pc_is_return || !relies_on_lr || code_row_at(module->code, address + 1, frame->is_thumb, row, err);
}

/* glibc's lazy binder on arm64 leaves what the PLT pushed out of its CFA. The caller's sp must lie above that. */
static void account_for_stub(const struct unwind_abi *abi, struct unwind_row *row)
{
    if (abi->cpu != CPU_ARM64 || row->method != UNWIND_BY_DWARF || row->rules[abi->sp].kind != RULE_SAME)
        return;
    struct unwind_rule lr = row->rules[abi->lr];
    if (lr.kind == RULE_AT && lr.base == UNWIND_CFA && lr.offset == 8)
        row->rules[abi->sp] = rule_value(UNWIND_CFA, 16);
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
    if (found == TABLE_NONE && module->image->format == IMAGE_ELF &&
        table_use_debug_file(module->table, module_debug_file(module)))
        found = table_row_at(module->table, address, row, err);
    if (found == TABLE_FOUND)
        account_for_stub(walk->abi, row);
    if (found == TABLE_FOUND && !needs_code(walk, row))
        return SOURCE_SURE;
    if (found == TABLE_NONE && module->image->format == IMAGE_PE && !frame->pc_is_return) {
        row_at_entry(walk->abi->cpu, UNWIND_BY_LEAF, row);
        return SOURCE_SURE;
    }
    struct unwind_row derived;
    struct error why;
    if (derive_row(walk, module, &derived, &why)) {
        if (found == TABLE_FOUND)
            correct_row(walk, module, &derived, row);
        else
            *row = derived;
        return SOURCE_SURE;
    }
    if (found == TABLE_NONE)
        error_set(err, ERROR_NOT_FOUND, "no unwind table covers 0x%" PRIx64 ", and %s", frame->values[UNWIND_PC],
                  why.text);
    return found != TABLE_FOUND ? SOURCE_NONE : frame->pc_is_return || !row->body_only ? SOURCE_SURE : SOURCE_DOUBTFUL;
}

static bool is_executable(const struct unwinder *unwinder, const struct module *module, uint64_t address)
{
    if (module && (image_segment_at(module->image, address - module->slide)->protection & IMAGE_EXECUTE))
        return true;
    return unwinder->is_executable && unwinder->is_executable(unwinder->context, address);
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
    static const char *const names[] = {"_start",       "start",          "_dl_start_user", "_dyld_start",
                                        "thread_start", "start_wqthread", "clone"};
    for (size_t i = 0; i < COUNT(names); i++)
        if (!strcmp(name, names[i]))
            return true;
    return false;
}

/* A library's entry point may be any function, so this alone proves nothing. */
static bool is_near_entry(const struct walk *walk, const struct module *module)
{
    return module && module->image->entry &&
           (module->image->format == IMAGE_ELF || module->image->kind == IMAGE_LOADER) &&
           frame_lookup_pc(&walk->frame) - module->slide - (module->image->entry & ~UINT64_C(1)) < ENTRY_CODE_MAX;
}

/* A process or thread starts in code that has no caller, and on some systems no table to say so. */
static bool is_start_code(const struct walk *walk, struct module *module)
{
    const struct image_symbol *symbol = module ? module_symbol_at(module, frame_lookup_pc(&walk->frame)) : NULL;
    return symbol ? symbol_is_outermost(symbol->name) : is_near_entry(walk, module);
}

static bool accept_exit(UNUSED void *context, const struct unwind_row *row)
{
    return row->rules[UNWIND_PC].kind == RULE_UNDEFINED;
}

static bool ends_frame_chain(const struct walk *walk)
{
    const struct frame *frame = &walk->frame;
    return (frame->known & COLUMN_BIT(walk->abi->fp)) && !frame->values[walk->abi->fp] &&
           (walk->unwinder->os == OS_DARWIN || walk->abi->cpu == CPU_ARM64);
}

/* Constants often share a segment with code, so a bad pointer may lead to executable memory that holds none. */
static bool is_in_constants(const struct walk *walk, const struct module *module)
{
    if (!module || module->image->in_memory)
        return false;
    const struct image_section *section =
        image_section_at(module->image, walk->frame.values[UNWIND_PC] - module->slide);
    return section && !(section->protection & IMAGE_EXECUTE);
}

/* A call through a bad pointer faults before anything is pushed. So does a return to a smashed address, but then what
 * lr or the top of the stack holds is no caller. */
static bool plan_bad_call(struct walk *walk, struct plan *plan)
{
    struct unwind_row row;
    row_at_entry(walk->abi->cpu, UNWIND_BY_LEAF, &row);
    plan_from_row(&row, 0, plan);
    plan->is_guess = true;
    return !walk->frame.pc_is_return && plan_is_believable(walk, plan);
}

static enum walk_result plan_in_code(struct walk *walk, struct module *module, struct plan *plan, struct error *err)
{
    struct unwind_row row;
    error_set(err, ERROR_NOT_FOUND, "0x%" PRIx64 " is in no image, and no path from it returns",
              walk->frame.values[UNWIND_PC]);
    enum source source = module ? module_row(walk, module, &row, err) : SOURCE_NONE;
    if (source == SOURCE_DOUBTFUL && plan_guess(walk, module, plan) && plan->method == UNWIND_BY_CODE)
        return WALK_CALLER;
    if (source != SOURCE_NONE) {
        plan_from_row(&row, module->slide, plan);
        /* Read as code, an entry point looks like any function, and would return to argc. */
        plan->is_start = row.method == UNWIND_BY_CODE && is_start_code(walk, module);
        return WALK_CALLER;
    }
    /* armv7's clone runs a thread from code that has neither a table nor a symbol. */
    if (walk->frame.pc_is_return &&
        (is_start_code(walk, module) || forward_rows(walk, FORWARD_STRAIGHT, accept_exit, NULL))) {
        row_at_entry(walk->abi->cpu, UNWIND_BY_CODE, &row);
        row.rules[UNWIND_PC].kind = RULE_UNDEFINED;
        plan_from_row(&row, 0, plan);
        return WALK_CALLER;
    }
    if (plan_guess(walk, module, plan))
        return WALK_CALLER;
    if (!is_start_code(walk, module) && !ends_frame_chain(walk)) {
        error_set(err, err->kind, "%s; nor does the frame pointer lead to a caller", err->text);
        return WALK_FAILED;
    }
    error_set(err, ERROR_NONE, "outermost frame");
    return WALK_END;
}

/* makecontext and its like start a fibre with a return address that no call left: that of the function that is to end
 * it. Go does the same for a goroutine, one instruction in. What lies above on that stack is no caller. */
static bool starts_fibre(struct walk *walk, struct module *module)
{
    struct frame *frame = &walk->frame;
    struct unwind_entry entry;
    struct error ignored;
    uint64_t pc = frame->values[UNWIND_PC];
    /* glibc for i386 has that code at the end of makecontext itself. */
    const struct image_symbol *symbol =
        module && frame->pc_is_return && walk->abi->cpu == CPU_I386 ? module_symbol_at(module, pc) : NULL;
    if (symbol && !strcmp(symbol->name, "makecontext"))
        return !unwinder_is_return_address(walk->unwinder, pc, false);
    if (!module || !frame->pc_is_return ||
        table_entry_at(module->table, pc - module->slide, &entry, &ignored) != TABLE_FOUND ||
        pc - module->slide - entry.start > (cpu_is_x86(walk->abi->cpu) ? 1 : 4) || entry.is_signal_frame ||
        unwinder_is_return_address(walk->unwinder, pc, frame->is_thumb))
        return false;
    frame->pc_is_return = pc - module->slide != entry.start;
    return true;
}

enum walk_result plan_find(struct walk *walk, struct plan *plan, struct error *err)
{
    struct unwinder *unwinder = walk->unwinder;
    const struct frame *frame = &walk->frame;
    uint64_t pc = frame->values[UNWIND_PC];
    struct module *module = modules_find(unwinder->modules, frame_lookup_pc(frame));
    struct unwind_row row;
    if (is_sigtramp(walk, module)) {
        *plan = (struct plan){.is_sigtramp = true};
        return WALK_CALLER;
    }
    if (unwinder->os == OS_LINUX && linux_trampoline_row(unwinder, pc, frame->is_thumb, frame->pc_is_return, &row)) {
        plan_from_row(&row, 0, plan);
        return WALK_CALLER;
    }
    if (starts_fibre(walk, module))
        return walk_stop(WALK_END, "outermost frame", err);
    bool can_run = is_executable(unwinder, module, frame_lookup_pc(frame));
    if ((!can_run || is_in_constants(walk, module)) && plan_bad_call(walk, plan))
        return WALK_CALLER;
    if (can_run)
        return plan_in_code(walk, module, plan, err);
    error_set(err, ERROR_MALFORMED, "0x%" PRIx64 " is not in executable memory: the stack is corrupt", pc);
    return WALK_FAILED;
}
