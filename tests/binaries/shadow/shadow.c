#include "shadow.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    ARM64_RET = (int)0xd65f03c0,
    COOKIE_SIZE = 16,
    MISSES_SHOWN = 12,
};

struct miss {
    uint64_t pc, count;
    char why[200];
};

void shadow_restart(struct shadow *shadow)
{
    shadow->callers.count = shadow->pc = shadow->next_pc = shadow->is_leaving = 0;
}

static bool was_call(struct shadow *shadow, uint64_t pc, uint64_t sp, uint64_t lr)
{
    uint64_t pushed;
    if (!shadow->next_pc)
        return false;
    if (shadow->guest->cpu != CPU_X86_64)
        return (lr & ~UINT64_C(1)) == shadow->next_pc && (pc != shadow->next_pc || lr != shadow->lr);
    return sp == shadow->sp - 8 && memory_read_le(&shadow->guest->unwinder.memory, sp, 8, &pushed) &&
           pushed == shadow->next_pc;
}

/* MSVC's stack cookie helpers return with sp moved, so on arm64 a `ret` need not restore it. */
static bool has_returned_to(struct shadow *shadow, const struct frame *caller, uint64_t pc, uint64_t sp)
{
    uint64_t last;
    return pc == caller->values[UNWIND_PC] &&
           (sp == caller->values[shadow->guest->emulator.abi->sp] ||
            (shadow->guest->cpu == CPU_ARM64 && memory_read_le(&shadow->guest->unwinder.memory, shadow->pc, 4, &last) &&
             (int)last == ARM64_RET));
}

/* longjmp and exceptions leave several frames at once, and may take a few instructions over it. */
static void drop_abandoned(struct shadow *shadow, uint64_t pc, uint64_t sp)
{
    unsigned column = shadow->guest->emulator.abi->sp;
    size_t *count = &shadow->callers.count;
    shadow->is_leaving |= *count && sp > shadow->callers.items[*count - 1].values[column] + COOKIE_SIZE;
    while (shadow->is_leaving && *count && sp >= shadow->callers.items[*count - 1].values[column])
        --*count;
    shadow->is_leaving &= pc == shadow->next_pc;
}

void shadow_follow(struct shadow *shadow, uint64_t pc, unsigned size)
{
    struct guest *guest = shadow->guest;
    const struct unwind_abi *abi = guest->emulator.abi;
    uint64_t sp = emulator_get(&guest->emulator, abi->sp),
             lr = abi->lr == UNWIND_NONE ? 0 : emulator_get(&guest->emulator, abi->lr);
    size_t count = shadow->callers.count;
    if ((shadow->just_called = was_call(shadow, pc, sp, lr))) {
        struct frame caller;
        guest_frame(guest, shadow->next_pc, &caller);
        caller.values[abi->sp] = shadow->sp;
        VEC_PUSH(&shadow->callers, caller);
    } else if (count && has_returned_to(shadow, &shadow->callers.items[count - 1], pc, sp)) {
        shadow->callers.count--;
    } else {
        drop_abandoned(shadow, pc, sp);
    }
    shadow->pc = pc;
    shadow->next_pc = pc + size;
    shadow->sp = sp;
    shadow->lr = lr;
}

static void PRINTF_LIKE(2, 3) note_miss(struct shadow *shadow, const char *format, ...)
{
    struct miss *miss = map_get(&shadow->misses, shadow->pc);
    if (!miss) {
        va_list values;
        map_put(&shadow->misses, shadow->pc, miss = xcalloc(1, sizeof *miss));
        miss->pc = shadow->pc;
        va_start(values, format);
        vsnprintf(miss->why, sizeof miss->why, format, values);
        va_end(values);
    }
    miss->count++;
}

static unsigned first_wrong_register(const struct walk *walk, const struct frame *truth)
{
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++)
        if ((walk->preserved & COLUMN_BIT(column)) &&
            (!(walk->frame.known & COLUMN_BIT(column)) || walk->frame.values[column] != truth->values[column]))
            return column;
    return UNWIND_NONE;
}

/* A C++ runtime enters a handler by overwriting its own return address, some way before it returns, and a forced
 * call may overrun a buffer. The true stack is then nowhere in the machine, so such instructions are counted apart. */
static bool was_rewritten(const struct shadow *shadow, const struct frame *truth)
{
    const struct unwinder *unwinder = &shadow->guest->unwinder;
    uint64_t slot = truth->saved_at[UNWIND_PC], value;
    return slot >= shadow->sp && memory_read_le(&unwinder->memory, slot, shadow->guest->emulator.abi->word, &value) &&
           ((value & unwinder->address_mask) | 1) != (truth->values[UNWIND_PC] | 1);
}

/* The tables of MSVC's cookie helpers give the caller as it will be after the return, and mark its pc as exact. */
static bool is_same_sp(const struct frame *found, const struct frame *truth, unsigned sp)
{
    uint64_t difference = found->values[sp] - truth->values[sp];
    return !difference || (found->method == UNWIND_BY_PDATA && !found->pc_is_return &&
                           (difference == COOKIE_SIZE || -difference == COOKIE_SIZE));
}

static bool score_unwinder(struct shadow *shadow, const struct frame *innermost)
{
    static struct walk walk;
    struct error err;
    unsigned sp = shadow->guest->emulator.abi->sp, wrong = UNWIND_NONE;
    size_t wrong_depth = 0;
    walk_begin(&walk, &shadow->guest->unwinder, innermost);
    for (size_t depth = 1; depth <= shadow->callers.count; depth++) {
        struct frame *truth = &shadow->callers.items[shadow->callers.count - depth], *found = &walk.frame;
        uint64_t from = found->values[UNWIND_PC];
        enum walk_result result = walk_step(&walk, &err);
        bool is_right = result == WALK_CALLER && found->values[UNWIND_PC] == truth->values[UNWIND_PC] &&
                        is_same_sp(found, truth, sp);
        if (!is_right && was_rewritten(shadow, truth)) {
            shadow->instructions--;
            shadow->rewritten++;
            return false;
        }
        if (result != WALK_CALLER) {
            note_miss(shadow, "no frame %zu after 0x%" PRIx64 ": %s", depth, from, err.text);
            return false;
        }
        if (!is_right) {
            note_miss(shadow,
                      "frame %zu after 0x%" PRIx64 " by %s: pc 0x%" PRIx64 " for 0x%" PRIx64 ", sp off by %" PRId64,
                      depth, from, unwind_method_name(found->method), found->values[UNWIND_PC],
                      truth->values[UNWIND_PC], (int64_t)(found->values[sp] - truth->values[sp]));
            return false;
        }
        truth->saved_at[UNWIND_PC] = found->saved & COLUMN_BIT(UNWIND_PC) ? found->saved_at[UNWIND_PC] : 0;
        if (wrong == UNWIND_NONE && (wrong = first_wrong_register(&walk, truth)) != UNWIND_NONE)
            wrong_depth = depth;
    }
    /* The gate is no real code, so what lies beyond it is not judged. */
    if (walk.frame.values[UNWIND_PC] - GUEST_GATE >= GUEST_PAGE && walk_step(&walk, &err) == WALK_CALLER) {
        note_miss(shadow, "a frame beyond the outermost, by %s", unwind_method_name(walk.frame.method));
        return false;
    }
    shadow->with_registers += wrong == UNWIND_NONE;
    if (wrong != UNWIND_NONE && getenv("SHADOW_REGISTERS"))
        note_miss(shadow, "%s in frame %zu", unwind_column_name(shadow->guest->cpu, wrong), wrong_depth);
    return true;
}

static bool frame_pointers_suffice(const struct shadow *shadow, const struct frame *innermost)
{
    const struct guest *guest = shadow->guest;
    const struct unwinder *unwinder = &guest->unwinder;
    unsigned word = guest->emulator.abi->word;
    bool uses_r11 = guest->cpu == CPU_ARMV7 && unwinder->os == OS_LINUX && !innermost->is_thumb;
    uint64_t fp = innermost->values[uses_r11 ? 11 : guest->emulator.abi->fp], pc;
    for (size_t i = shadow->callers.count; i-- > 0;)
        if (!memory_read_le(&unwinder->memory, fp + word, word, &pc) ||
            !memory_read_le(&unwinder->memory, fp, word, &fp) ||
            (pc & unwinder->address_mask & (guest->cpu == CPU_ARMV7 ? ~UINT64_C(1) : UINT64_MAX)) !=
                shadow->callers.items[i].values[UNWIND_PC])
            return false;
    return true;
}

static void on_instruction(uc_engine *engine, uint64_t pc, uint32_t size, void *context)
{
    struct shadow *shadow = context;
    struct frame frame;
    if (shadow->instructions + shadow->rewritten >= shadow->limit) {
        uc_emu_stop(engine);
        return;
    }
    shadow_follow(shadow, pc, size);
    if (pc - GUEST_GATE < GUEST_PAGE)
        return;
    guest_frame(shadow->guest, pc, &frame);
    shadow->instructions++;
    uint64_t counted = shadow->instructions;
    bool is_exact = score_unwinder(shadow, &frame);
    shadow->by_frame_pointer += shadow->instructions == counted && frame_pointers_suffice(shadow, &frame);
    if (!is_exact)
        return;
    shadow->exact++;
    if (shadow->observe)
        shadow->observe(shadow, &frame);
}

void shadow_attach(struct shadow *shadow, struct guest *guest)
{
    uc_hook hook;
    shadow->guest = guest;
    uc_hook_add(guest->emulator.engine, &hook, UC_HOOK_CODE, on_instruction, shadow, 1, 0);
}

static int compare_counts(const void *left, const void *right)
{
    const struct miss *a = *(struct miss *const *)left, *b = *(struct miss *const *)right;
    return a->count != b->count ? (a->count < b->count ? 1 : -1) : (a->pc > b->pc) - (a->pc < b->pc);
}

void shadow_print_misses(struct shadow *shadow)
{
    struct miss **misses = xcalloc(shadow->misses.count + 1, sizeof *misses);
    size_t count = 0;
    for (size_t position = 0; (misses[count] = map_next(&shadow->misses, &position));)
        count++;
    qsort(misses, count, sizeof *misses, compare_counts);
    for (size_t i = 0; i < count && i < MISSES_SHOWN; i++) {
        struct module *module = modules_find(&shadow->guest->modules, misses[i]->pc);
        const struct image_symbol *symbol = module ? module_symbol_at(module, misses[i]->pc) : NULL;
        fprintf(stderr, "%6" PRIu64 " at %s 0x%" PRIx64 " (0x%" PRIx64 ") %.40s: %s\n", misses[i]->count,
                module ? path_basename(module->path) : "?", misses[i]->pc - (module ? module->slide : 0), misses[i]->pc,
                symbol ? symbol->name : "", misses[i]->why);
    }
    free(misses);
}
