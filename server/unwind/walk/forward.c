/* Derives a row with no idea of where the function starts: runs the code symbolically from pc to a return, and sees
 * where that return finds its address and the callee-saved registers. */
#include "arch/effect.h"
#include "unwind/walk/plan.h"

enum {
    INSTRUCTIONS_MAX = 4096,
    PATHS_MAX = 64,
    SLOTS_MAX = 32,
    ROWS_MAX = 8,
    STRAIGHT_MAX = 16,
};

enum term_kind {
    TERM_UNKNOWN,
    TERM_CONSTANT,
    TERM_REGISTER, /* what `base` holds at pc, plus `offset` */
    TERM_MEMORY,   /* what memory holds there at pc */
};

struct term {
    uint8_t kind, base;
    int64_t offset;
};

struct path {
    uint64_t address;
    bool is_thumb;
    bool has_returned, has_exited;
    uint8_t it;
    uint8_t assumed; /* the ARM condition that is taken to hold until the flags change */
    unsigned cost;   /* calls crossed; the path with the fewest is followed first */
    struct term registers[EFFECT_REGISTERS];
    size_t slot_count;
    struct slot {
        struct term place, value;
    } slots[SLOTS_MAX]; /* what it has stored on the stack */
};

struct search {
    struct walk *walk;
    enum forward_reach reach;
    struct map seen;
    unsigned budget;
    VEC(struct path) paths;
};

static struct term term_of(const struct path *path, unsigned reg)
{
    return reg == EFFECT_NONE ? (struct term){.kind = TERM_CONSTANT} : path->registers[reg];
}

/* a + (b << shift) * sign + constant */
static struct term sum(const struct search *search, const struct path *path, const struct operation *op, int sign)
{
    struct term a = term_of(path, op->a), b = term_of(path, op->b);
    uint64_t change = ((uint64_t)b.offset << op->shift) * (uint64_t)sign + (uint64_t)op->constant;
    if (b.kind != TERM_CONSTANT || (a.kind == TERM_MEMORY && change))
        return (struct term){0};
    a.offset = sign_extend((uint64_t)a.offset + change, search->walk->abi->word * 8U);
    return a;
}

static struct slot *find_slot(struct path *path, struct term place)
{
    for (struct slot *slot = path->slots; slot < path->slots + path->slot_count; slot++)
        if (slot->place.base == place.base && slot->place.offset == place.offset)
            return slot;
    return NULL;
}

static struct term load(struct search *search, struct path *path, struct term place, unsigned size)
{
    uint8_t bytes[8];
    if (place.kind == TERM_CONSTANT && size == 4 && search->walk->abi->cpu == CPU_ARMV7 && /* a literal pool */
        unwinder_read_code(search->walk->unwinder, (uint32_t)place.offset, bytes, size) == size)
        return (struct term){.kind = TERM_CONSTANT, .offset = (int32_t)load_u32(bytes)};
    if (place.kind != TERM_REGISTER || size < search->walk->abi->word)
        return (struct term){0};
    const struct slot *slot = find_slot(path, place);
    return slot ? slot->value : (struct term){TERM_MEMORY, place.base, place.offset};
}

/* Only a store of something that a return could need is worth a slot. */
static void store(struct path *path, struct term place, struct term value)
{
    struct slot *slot = place.kind == TERM_REGISTER ? find_slot(path, place) : NULL;
    if (!slot && place.kind == TERM_REGISTER && value.kind >= TERM_REGISTER && path->slot_count < SLOTS_MAX)
        slot = &path->slots[path->slot_count++];
    if (slot)
        *slot = (struct slot){place, value};
}

static void forget(struct path *path, uint64_t registers)
{
    for (unsigned reg = 0; reg < EFFECT_REGISTERS; reg++)
        if (registers & COLUMN_BIT(reg))
            path->registers[reg] = (struct term){0};
}

static void run_operations(struct search *search, struct path *path, const struct effect *effect)
{
    for (const struct operation *op = effect->operations; op < effect->operations + effect->count; op++) {
        struct term result = {0};
        if (op->kind == OP_STORE)
            store(path, sum(search, path, op, 1), op->reg == EFFECT_NONE ? result : path->registers[op->reg]);
        if (op->kind == OP_STORE || op->kind == OP_COMPARE || op->reg == EFFECT_NONE)
            continue;
        if (op->kind == OP_ADD || op->kind == OP_SUB)
            result = sum(search, path, op, op->kind == OP_ADD ? 1 : -1);
        else if (op->kind == OP_SIGN || op->kind == OP_UNSIGN) /* the walker strips every return address */
            result = term_of(path, op->a);
        else if (op->kind == OP_LOAD)
            result = load(search, path, sum(search, path, op, 1), op->size);
        bool is_narrowed = op->kind != OP_LOAD && op->size && op->size < search->walk->abi->word;
        path->registers[op->reg] = is_narrowed && result.kind != TERM_CONSTANT ? (struct term){0} : result;
    }
    forget(path, effect->clobbered | effect->doubtful);
}

static void postpone(struct search *search, const struct path *path)
{
    if (search->paths.count < PATHS_MAX)
        VEC_PUSH(&search->paths, *path);
}

/* A jump through a register is a switch or a tail call. Only in a stub is it surely the latter. */
static bool take_as_tail_call(struct search *search, struct path *path)
{
    const struct unwind_abi *abi = search->walk->abi;
    struct module *module = modules_find(search->walk->unwinder->modules, path->address);
    const struct image_section *section =
        module ? image_section_at(module->image, path->address - module->slide) : NULL;
    if (search->reach != FORWARD_JUMPS && !(section && section->is_stubs))
        return false;
    if (abi->lr != UNWIND_NONE) {
        path->registers[EFFECT_PC] = path->registers[abi->lr];
    } else {
        path->registers[EFFECT_PC] = load(search, path, path->registers[abi->sp], abi->word);
        path->registers[abi->sp].offset += abi->word;
    }
    return true;
}

/* Decides whether a conditional instruction runs, leaving the other case for later. */
static bool runs(struct search *search, struct path *path, const struct effect *effect)
{
    bool is_tracked = search->walk->abi->cpu == CPU_ARMV7 && effect->condition < WHEN_ALWAYS;
    if (effect->condition == WHEN_ALWAYS)
        return true;
    if (is_tracked && (path->assumed | 1) == (effect->condition | 1))
        return path->assumed == effect->condition;
    struct path skipping = *path;
    skipping.address += effect->size;
    skipping.it = effect->next_it;
    skipping.assumed = is_tracked ? effect->condition ^ 1 : WHEN_ALWAYS;
    postpone(search, &skipping);
    path->assumed = is_tracked ? effect->condition : WHEN_ALWAYS;
    return true;
}

static bool exits_thread(const struct search *search, const struct path *path, const struct effect *effect)
{
    static const struct {
        uint8_t column, number;
    } exits[] = {[CPU_ARM64] = {8, 93}, [CPU_ARMV7] = {7, 1}, [CPU_X86_64] = {0, 60}, [CPU_I386] = {0, 1}};
    const struct unwinder *unwinder = search->walk->unwinder;
    struct term number = path->registers[exits[unwinder->cpu].column];
    return effect->control == CONTROL_SYSTEM_CALL && unwinder->os == OS_LINUX && number.kind == TERM_CONSTANT &&
           number.offset == exits[unwinder->cpu].number;
}

/* Runs a path until it returns or makes a call, and then puts it back; or until it is lost. */
static void follow(struct search *search, struct path *path)
{
    struct unwinder *unwinder = search->walk->unwinder;
    const struct unwind_abi *abi = search->walk->abi;
    for (; search->budget; search->budget--) {
        uint8_t bytes[INSTRUCTION_MAX];
        struct effect effect;
        uint64_t key = path->address << 5 | path->assumed;
        size_t size = unwinder_read_code(unwinder, path->address, bytes, sizeof bytes);
        if (map_get(&search->seen, key) || !effect_decode(&unwinder->decoder, isa_of(abi->cpu, path->is_thumb), bytes,
                                                          size, path->address, path->it, &effect))
            return;
        map_put(&search->seen, key, search);
        if (exits_thread(search, path, &effect)) {
            path->has_returned = path->has_exited = true;
            postpone(search, path);
            return;
        }
        if (search->reach == FORWARD_STRAIGHT &&
            (effect.condition != WHEN_ALWAYS || (effect.control > CONTROL_JUMP && effect.control != CONTROL_RETURN)))
            return;
        enum control control = CONTROL_NEXT;
        if (runs(search, path, &effect)) {
            run_operations(search, path, &effect);
            control = effect.control;
            path->assumed = effect.sets_flags ? WHEN_ALWAYS : path->assumed;
        }
        if (control == CONTROL_TRAP || (control == CONTROL_INDIRECT_JUMP && !take_as_tail_call(search, path)))
            return;
        path->has_returned = control == CONTROL_RETURN || control == CONTROL_INDIRECT_JUMP;
        path->address = control == CONTROL_JUMP ? effect.target : path->address + effect.size;
        path->is_thumb = control == CONTROL_JUMP ? effect.target_is_thumb : path->is_thumb;
        path->it = effect.next_it;
        bool calls = control == CONTROL_CALL || control == CONTROL_INDIRECT_CALL;
        if (calls && search->reach < FORWARD_CALLS)
            return;
        if (calls) {
            forget(path, ~(abi->preserved | COLUMN_BIT(abi->sp)));
            path->assumed = WHEN_ALWAYS;
            path->cost++;
        }
        if (calls || path->has_returned) {
            postpone(search, path);
            return;
        }
    }
}

static struct unwind_rule rule_of(struct term term)
{
    if (term.kind < TERM_REGISTER || term.offset != (int32_t)term.offset)
        return (struct unwind_rule){.kind = RULE_UNDEFINED};
    return (term.kind == TERM_MEMORY ? rule_at : rule_value)(term.base, (int32_t)term.offset);
}

static bool row_of(const struct unwind_abi *abi, const struct path *path, struct unwind_row *row)
{
    *row = (struct unwind_row){.method = UNWIND_BY_CODE, .cfa = rule_of(path->registers[abi->sp])};
    row->rules[UNWIND_PC] = rule_of(path->registers[EFFECT_PC]);
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++) {
        struct term term = path->registers[column];
        bool is_unchanged = term.kind == TERM_REGISTER && term.base == column && !term.offset;
        if ((abi->preserved & COLUMN_BIT(column)) && !is_unchanged)
            row->rules[column] = rule_of(term);
    }
    return row->cfa.kind != RULE_UNDEFINED && (row->rules[UNWIND_PC].kind != RULE_UNDEFINED || path->has_exited);
}

static struct path take_cheapest(struct search *search)
{
    struct path *paths = search->paths.items;
    size_t best = 0;
    for (size_t i = 1; i < search->paths.count; i++)
        if (paths[i].cost <= paths[best].cost)
            best = i;
    struct path path = paths[best];
    paths[best] = paths[--search->paths.count];
    return path;
}

bool forward_rows(struct walk *walk, enum forward_reach reach,
                  bool (*accept)(void *context, const struct unwind_row *row), void *context)
{
    const struct frame *frame = &walk->frame;
    struct search search = {
        .walk = walk, .reach = reach, .budget = reach == FORWARD_STRAIGHT ? STRAIGHT_MAX : INSTRUCTIONS_MAX};
    struct path path = {.address = frame->values[UNWIND_PC], .is_thumb = frame->is_thumb, .assumed = WHEN_ALWAYS};
    for (unsigned column = 0; column < UNWIND_COLUMNS; column++)
        path.registers[column] = (struct term){.kind = TERM_REGISTER, .base = (uint8_t)column};
    forget(&path, COLUMN_BIT(EFFECT_PC));
    if (frame->pc_is_return)
        forget(&path, ~(walk->abi->preserved | COLUMN_BIT(walk->abi->sp)));
    postpone(&search, &path);

    bool accepted = false;
    for (unsigned offered = 0; search.paths.count && !accepted && offered < ROWS_MAX;) {
        struct unwind_row row;
        path = take_cheapest(&search);
        if (!path.has_returned) {
            follow(&search, &path);
        } else if (row_of(walk->abi, &path, &row)) {
            offered++;
            accepted = accept(context, &row);
        }
    }
    map_free(&search.seen);
    VEC_FREE(&search.paths);

    return accepted;
}
