/* Frames in code that has neither a table nor a known start. Each guess is tried on the actual stack, and counts only
 * if it leads to an address that a callee could return to. */
#include "arch/effect.h"
#include "unwind/analysis/code.h"
#include "unwind/walk/plan.h"

enum {
    PROLOGUE_DISTANCE_MAX = 16384, /* bytes to look back */
    PROLOGUE_SIZE_MAX = 48,
    SPILL_DISTANCE_MAX = 12,
    PROLOGUES_MAX = 4,
    ARM_FP = 11,
};

static bool follows_call(struct unwinder *unwinder, uint64_t address, bool is_thumb)
{
    enum isa isa = isa_of(unwinder->cpu, is_thumb);
    unsigned step = isa_is_x86(isa) ? 1 : isa == ISA_THUMB ? 2 : 4, longest = isa_is_x86(isa) ? 7 : 4;
    struct module *module = modules_find(unwinder->modules, address - 1);
    if (module ? !(image_segment_at(module->image, address - 1 - module->slide)->protection & IMAGE_EXECUTE)
               : !unwinder->is_executable || !unwinder->is_executable(unwinder->context, address))
        return false;
    for (unsigned size = max_u64(step, 2); size <= longest && address % step == 0; size += step) {
        uint8_t bytes[8];
        struct effect effect;
        if (unwinder_read_code(unwinder, address - size, bytes, size) == size &&
            effect_decode(&unwinder->decoder, isa, bytes, size, address - size, 0, &effect) && effect.size == size &&
            (effect.control == CONTROL_CALL || effect.control == CONTROL_INDIRECT_CALL))
            return true;
    }
    struct unwind_row row;
    return unwinder->os == OS_LINUX && linux_trampoline_row(unwinder, address, is_thumb, true, &row);
}

bool unwinder_is_return_address(struct unwinder *unwinder, uint64_t address, bool is_thumb)
{
    if (map_get(&unwinder->returns, address | is_thumb))
        return true;
    if (!follows_call(unwinder, address, is_thumb))
        return false;
    map_put(&unwinder->returns, address | is_thumb, unwinder);
    return true;
}

struct guess {
    struct walk *walk;
    struct plan *plan;
};

bool plan_is_believable(struct walk *walk, const struct plan *plan)
{
    struct recovered caller;
    struct error ignored;
    bool has_frame = walk->frame.pc_is_return && !walk->untouched; /* it had to save its return address somewhere */
    return plan_apply(walk, plan, &caller, &ignored) == WALK_CALLER &&
           caller.values[walk->abi->sp] >= walk->frame.values[walk->abi->sp] + has_frame &&
           unwinder_is_return_address(walk->unwinder, caller.values[UNWIND_PC], caller.is_thumb);
}

static bool is_believable(void *context, const struct unwind_row *row)
{
    struct guess *guess = context;
    plan_from_row(row, 0, guess->plan);
    guess->plan->is_guess = true;
    guess->plan->loses_registers = row->method == UNWIND_BY_FRAME_POINTER;
    return plan_is_believable(guess->walk, guess->plan);
}

static bool pushes_lr(const uint8_t *code, bool is_thumb)
{
    uint32_t word = load_u32(code);
    if (is_thumb)
        return (word & 0xff00) == 0xb500 || (word & 0xe000ffff) == 0x4000e92d || word == 0xed04f84d;
    return (word & 0xffffc000) == 0xe92d4000 || word == 0xe52de004;
}

/* A function with variable or split arguments first pushes r0-r3, or makes room for them. */
static bool spills_arguments(const uint8_t *code, bool is_thumb)
{
    if (is_thumb)
        return (load_u16(code) & 0xfff0) == 0xb400 || (load_u16(code) > 0xb080 && load_u16(code) <= 0xb084);
    return (load_u32(code) & 0xfffffff0) == 0xe92d0000 || (load_u32(code) & 0xffffffe3) == 0xe24dd000;
}

/* The compiler may have scheduled an instruction or two between the spill and the push. */
static uint64_t find_start(struct image *image, uint64_t push, bool is_thumb)
{
    for (uint64_t step = is_thumb ? 2 : 4, back = step; back <= SPILL_DISTANCE_MAX; back += step) {
        const uint8_t *code = image_bytes(image, push - back, 4);
        if (code && spills_arguments(code, is_thumb))
            return push - back;
    }
    return push;
}

/* Stripped armv7 code often has no table. Any function of it that makes a call starts by pushing lr. This finds the
 * last such push at or before a link-time address, or gives 0. */
static uint64_t find_push(struct image *image, uint64_t address, bool is_thumb)
{
    uint64_t step = is_thumb ? 2 : 4;
    const uint8_t *code;
    for (uint64_t push = align_down(address, step);
         address - push < PROLOGUE_DISTANCE_MAX && (code = image_bytes(image, push, 4)); push -= step)
        if (pushes_lr(code, is_thumb))
            return push;
    return 0;
}

static bool row_from_start(struct module *module, uint64_t start, bool is_thumb, uint64_t address,
                           struct unwind_row *row)
{
    const struct image_segment *segment = image_segment_at(module->image, start);
    struct image_function function = {
        start, min_u64(start + 2 * PROLOGUE_DISTANCE_MAX, segment->address + segment->size), is_thumb};
    struct error ignored;
    return code_row_within(module->code, &function, true, address, row, &ignored);
}

static bool guess_from_prologue(struct guess *guess, struct module *module)
{
    bool is_thumb = guess->walk->frame.is_thumb;
    uint64_t address = frame_lookup_pc(&guess->walk->frame) - module->slide, push = address + 1;
    for (unsigned tried = 0; tried < PROLOGUES_MAX && (push = find_push(module->image, push - 1, is_thumb)); tried++) {
        uint64_t start = find_start(module->image, push, is_thumb);
        struct unwind_row row;
        if ((row_from_start(module, start, is_thumb, address, &row) && is_believable(guess, &row)) ||
            (start != push && row_from_start(module, push, is_thumb, address, &row) && is_believable(guess, &row)))
            return true;
    }
    return false;
}

/* No path leads to code behind a computed goto, but it has the frame that its function's prologue built. */
static bool guess_from_body(struct guess *guess, struct module *module)
{
    bool is_thumb = guess->walk->frame.is_thumb;
    uint64_t push = find_push(module->image, frame_lookup_pc(&guess->walk->frame) - module->slide, is_thumb);
    uint64_t start = push ? find_start(module->image, push, is_thumb) : 0;
    struct unwind_row row;
    return push && row_from_start(module, start, is_thumb, push + PROLOGUE_SIZE_MAX, &row) &&
           is_believable(guess, &row);
}

/* Then it is left over from one of the function's own calls, and names no caller. */
static bool lr_is_in_same_function(const struct walk *walk, const struct module *module)
{
    const struct frame *frame = &walk->frame;
    return (frame->known & COLUMN_BIT(walk->abi->lr)) &&
           find_push(module->image, frame->values[walk->abi->lr] - module->slide, frame->is_thumb) ==
               find_push(module->image, frame_lookup_pc(frame) - module->slide, frame->is_thumb);
}

/* From the surest way to the least sure. */
static bool guess_from_code(struct guess *guess, struct module *module)
{
    struct walk *walk = guess->walk;
    bool has_prologues = module && walk->abi->cpu == CPU_ARMV7;
    return forward_rows(walk, FORWARD_NO_CALLS, is_believable, guess) ||
           (has_prologues && guess_from_prologue(guess, module)) ||
           forward_rows(walk, FORWARD_CALLS, is_believable, guess) ||
           (has_prologues && lr_is_in_same_function(walk, module) && guess_from_body(guess, module)) ||
           forward_rows(walk, FORWARD_JUMPS, is_believable, guess) || (has_prologues && guess_from_body(guess, module));
}

/* `fp` points `below` words under a saved return address, which has the caller's `fp` just under it. */
static bool guess_from_record(struct guess *guess, unsigned fp, int32_t below)
{
    const struct unwind_abi *abi = guess->walk->abi;
    struct unwind_row row = {.method = UNWIND_BY_FRAME_POINTER, .cfa = rule_value(fp, (below + 1) * abi->word)};
    row.rules[UNWIND_PC] = rule_at(UNWIND_CFA, -abi->word);
    row.rules[fp] = rule_at(UNWIND_CFA, -2 * abi->word);
    return is_believable(guess, &row);
}

static bool guess_from_frame_pointer(struct guess *guess)
{
    const struct walk *walk = guess->walk;
    if (walk->abi->cpu != CPU_ARMV7 || walk->unwinder->os == OS_DARWIN || walk->frame.is_thumb)
        return guess_from_record(guess, walk->abi->fp, 1);
    return guess_from_record(guess, ARM_FP, 1) || guess_from_record(guess, ARM_FP, 0); /* clang's, then gcc's */
}

bool plan_guess(struct walk *walk, struct module *module, struct plan *plan)
{
    struct guess guess = {walk, plan};
    if (walk->guesses_left) {
        walk->guesses_left--;
        if (guess_from_code(&guess, module))
            return true;
    }
    if (guess_from_frame_pointer(&guess))
        return true;
    struct unwind_row row;
    row_at_entry(walk->abi->cpu, UNWIND_BY_LEAF, &row);
    return !walk->frame.pc_is_return && is_believable(&guess, &row);
}
