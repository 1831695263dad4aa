#include "unwind/analysis/value.h"

#include <string.h>

_Static_assert((int)EFFECT_PC == (int)UNWIND_PC && (int)EFFECT_D8 == (int)UNWIND_D8,
               "instructions and rows number registers alike");

enum {
    POINTER_SLOTS_MAX = 8 /* leaves room for every register that must be saved */
};

static const struct value other = {BASE_OTHER}, unknown = {BASE_UNKNOWN}, varying = {BASE_VARYING};

struct value value_plus(struct value value, int64_t amount)
{
    unsigned base = value_base(value);
    if (amount == 0 || base == BASE_VARYING || base == BASE_UNKNOWN || base == BASE_OTHER)
        return value;
    if (base == BASE_SIGNED || base == BASE_CASE)
        return other;
    return (struct value){value.packed + ((uint64_t)amount << 8)};
}

void state_at_entry(const struct unwind_abi *abi, struct state *state)
{
    memset(state, 0, sizeof *state);
    for (unsigned reg = 0; reg < EFFECT_REGISTERS; reg++)
        state->registers[reg] = reg != UNWIND_PC && abi->columns & COLUMN_BIT(reg) ? value_of(reg, 0) : other;
    if (abi->lr == UNWIND_NONE)
        state->slots[state->slot_count++] = (struct slot){value_of(abi->sp, 0), value_of(UNWIND_PC, 0)};
}

static struct value join_values(const struct unwind_abi *abi, struct value a, struct value b)
{
    if (value_equal(a, b))
        return a;
    if (value_is_stack(abi, a) && value_is_stack(abi, b))
        return varying;
    if (value_equal(a, other) || value_equal(b, other))
        return other;
    return value_equal(a, unknown) || value_equal(b, unknown) ? unknown : other;
}

static void remove_slot(struct state *state, unsigned index)
{
    state->slots[index] = state->slots[--state->slot_count];
}

struct value state_load(const struct unwind_abi *abi, const struct state *state, struct value address)
{
    if (!value_is_fixed(abi, address))
        return value_equal(address, unknown) ? unknown : other;
    for (unsigned i = 0; i < state->slot_count; i++)
        if (value_equal(state->slots[i].address, address))
            return state->slots[i].value;
    return state->slots_are_lost ? unknown : other;
}

bool state_join(const struct unwind_abi *abi, struct state *into, const struct state *from)
{
    bool changed = from->slots_are_lost && !into->slots_are_lost;
    changed |= (from->reloaded & ~into->reloaded) != 0;
    into->reloaded |= from->reloaded;
    if (into->case_count != from->case_count)
        into->case_count = 0;
    into->slots_are_lost |= from->slots_are_lost;
    for (unsigned reg = 0; reg < EFFECT_REGISTERS; reg++) {
        if (!value_equal(into->registers[reg], from->registers[reg])) {
            struct value joined = join_values(abi, into->registers[reg], from->registers[reg]);
            changed |= !value_equal(joined, into->registers[reg]);
            into->registers[reg] = joined;
        }
    }
    for (unsigned i = into->slot_count; i-- > 0;) {
        struct slot *slot = &into->slots[i];
        struct value joined = join_values(abi, slot->value, state_load(abi, from, slot->address));
        changed |= !value_equal(joined, slot->value);
        slot->value = joined;
        if (value_equal(joined, other))
            remove_slot(into, i);
    }
    return changed;
}

static bool belongs_to_caller(const struct unwind_abi *abi, struct value value)
{
    uint64_t columns = abi->preserved | COLUMN_BIT(return_column(abi));
    return value_base(value) == BASE_SIGNED || (value.packed < UNWIND_COLUMNS && columns & COLUMN_BIT(value.packed));
}

static unsigned width_of(const struct unwind_abi *abi, struct value value)
{
    return value_base(value) >= UNWIND_D8 && value_base(value) < UNWIND_COLUMNS ? 8 : abi->word;
}

void state_store(const struct unwind_abi *abi, struct state *state, struct value address, unsigned size,
                 struct value value)
{
    unsigned pointers = 0;
    for (unsigned i = state->slot_count; i-- > 0;) {
        const struct slot *slot = &state->slots[i];
        int64_t distance = value_offset(slot->address) - value_offset(address);
        if (value_base(slot->address) == value_base(address) && distance < (int64_t)size &&
            -distance < (int64_t)width_of(abi, slot->value))
            remove_slot(state, i);
        else
            pointers += !belongs_to_caller(abi, slot->value);
    }
    bool is_wanted = belongs_to_caller(abi, value);
    bool is_of_use = (value_is_stack(abi, value) || value_equal(value, unknown)) && pointers < POINTER_SLOTS_MAX;
    if (size < width_of(abi, value) || !(is_wanted || is_of_use))
        return;
    if (state->slot_count < SLOTS_MAX)
        state->slots[state->slot_count++] = (struct slot){address, value};
    else if (is_wanted)
        state->slots_are_lost = true;
}

const struct slot *state_slot_of(const struct unwind_abi *abi, const struct state *state, unsigned column)
{
    const struct slot *best = NULL;
    for (const struct slot *slot = state->slots; slot < state->slots + state->slot_count; slot++) {
        if (!value_restores(abi, slot->value, column))
            continue;
        bool same_base = best && value_base(best->address) == value_base(slot->address);
        if (!best || (same_base ? value_offset(slot->address) > value_offset(best->address)
                                : value_base(slot->address) == abi->sp))
            best = slot;
    }
    return best;
}

unsigned state_register_of(const struct unwind_abi *abi, const struct state *state, unsigned column)
{
    if (column != UNWIND_PC && value_restores(abi, state->registers[column], column))
        return column;
    for (unsigned reg = 0; reg < UNWIND_COLUMNS; reg++)
        if (reg != UNWIND_PC && value_restores(abi, state->registers[reg], column))
            return reg;
    return UNWIND_NONE;
}

const struct jump_table *machine_table(const struct machine *machine, struct value value)
{
    const struct jump_table *table = &machine->tables[(uint64_t)value_offset(value) % COUNT(machine->tables)];
    return value_base(value) == BASE_CASE && table->serial == value_offset(value) ? table : NULL;
}

static struct value remember_table(struct machine *machine, struct jump_table table)
{
    table.serial = ++machine->serial;
    machine->tables[table.serial % COUNT(machine->tables)] = table;
    return value_of(BASE_CASE, table.serial);
}

static struct value read_register(const struct state *state, unsigned reg)
{
    return reg == EFFECT_NONE ? value_of(BASE_CONSTANT, 0) : state->registers[reg];
}

static bool is_constant(struct value value)
{
    return value_base(value) == BASE_CONSTANT;
}

static struct value add_constant(struct machine *machine, struct value value, int64_t amount)
{
    const struct jump_table *table = amount ? machine_table(machine, value) : NULL;
    if (!table)
        return value_plus(value, amount);
    struct jump_table moved = *table;
    moved.origin += amount;
    return remember_table(machine, moved);
}

static struct value add_values(struct machine *machine, struct value a, struct value b, unsigned shift)
{
    const struct unwind_abi *abi = machine->abi;
    if (is_constant(b))
        return add_constant(machine, a, (int64_t)((uint64_t)value_offset(b) << shift));
    const struct jump_table *table = machine_table(machine, b);
    if (is_constant(a) && table && !table->origin) {
        struct jump_table scaled = *table;
        scaled.origin = value_offset(a);
        scaled.shift = (scaled.shift + shift) % 64;
        return remember_table(machine, scaled);
    }
    if (value_is_stack(abi, a) || (value_is_stack(abi, b) && !shift))
        return is_constant(a) ? value_plus(b, value_offset(a)) : varying;
    if (value_equal(a, unknown))
        return unknown;
    return is_constant(a) ? value_of(BASE_INDEXED, value_offset(a)) : other;
}

static struct value subtract_values(const struct unwind_abi *abi, struct value a, struct value b, unsigned shift)
{
    if (is_constant(b))
        return value_plus(a, (int64_t)-((uint64_t)value_offset(b) << shift));
    if (value_equal(a, unknown))
        return unknown;
    return value_is_stack(abi, a) && !value_is_stack(abi, b) ? varying : other;
}

static bool has_aligned_address(const struct state *state)
{
    for (unsigned reg = 0; reg < UNWIND_PC; reg++)
        if (value_base(state->registers[reg]) == BASE_ALIGNED)
            return true;
    for (unsigned i = 0; i < state->slot_count; i++)
        if (value_base(state->slots[i].address) == BASE_ALIGNED || value_base(state->slots[i].value) == BASE_ALIGNED)
            return true;
    return false;
}

static struct value mask_value(const struct unwind_abi *abi, const struct state *state, struct value value,
                               int64_t mask)
{
    if (is_constant(value))
        return value_of(BASE_CONSTANT, value_offset(value) & mask);
    if (value_is_stack(abi, value) && mask < 0)
        return has_aligned_address(state) || value_base(value) != abi->sp ? varying : value_of(BASE_ALIGNED, 0);
    return value_equal(value, unknown) ? unknown : other;
}

static struct value load(struct machine *machine, const struct operation *operation, const struct state *state)
{
    const struct unwind_abi *abi = machine->abi;
    struct value a = read_register(state, operation->a), b = read_register(state, operation->b);
    struct value address = a;
    /* Even a constant index counts as any index: paths that we meet later may change it. */
    if (operation->b != EFFECT_NONE && (is_constant(a) || (is_constant(b) && !operation->shift)) &&
        !value_is_stack(abi, a) && !value_is_stack(abi, b))
        address = value_of(BASE_INDEXED, value_offset(is_constant(a) ? a : b));
    else if (operation->b != EFFECT_NONE)
        address = add_values(machine, a, b, operation->shift);
    machine->last_read = address = value_plus(address, operation->constant);

    if (value_base(address) == BASE_INDEXED)
        return remember_table(machine, (struct jump_table){.address = value_offset(address),
                                                           .size = operation->size,
                                                           .is_signed = operation->is_signed});
    if (operation->size < abi->word)
        return other;
    if (operation->a == abi->sp && operation->b == EFFECT_NONE && !value_is_fixed(abi, address))
        return unknown;
    struct value value = state_load(abi, state, address);
    return operation->size >= width_of(abi, value) ? value : other;
}

/* A store that is indexed, narrow, or through anything but sp or fp is taken to miss the saved registers. */
static void store(const struct unwind_abi *abi, const struct operation *operation, struct state *state)
{
    struct value address = value_plus(read_register(state, operation->a), operation->constant);
    struct value value = operation->reg == EFFECT_NONE ? other : state->registers[operation->reg];
    bool is_direct = operation->a == abi->sp || operation->a == abi->fp || operation->a == EFFECT_TEMP;
    if (operation->b != EFFECT_NONE || operation->size < abi->word)
        return;
    if (value_is_fixed(abi, address) && (is_direct || belongs_to_caller(abi, value)))
        state_store(abi, state, address, operation->size, value);
}

static void set_registers(struct state *state, uint64_t mask, struct value value)
{
    for (; mask; mask &= mask - 1)
        state->registers[__builtin_ctzll(mask)] = value;
}

static void call(const struct unwind_abi *abi, unsigned kept, struct state *state)
{
    uint64_t destroyed = abi->columns & ~(saved_columns(abi) | COLUMN_BIT(abi->sp));
    if (kept != EFFECT_NONE && is_constant(state->registers[kept]) && value_offset(state->registers[kept]) > 0)
        destroyed &= ~COLUMN_BIT(kept);
    /* Code that keeps its only copy of the return address in a scratch register knows its callee. */
    for (unsigned reg = 0; reg < UNWIND_PC && !state_slot_of(abi, state, return_column(abi)); reg++)
        if (reg != abi->lr && value_restores(abi, state->registers[reg], return_column(abi)))
            destroyed &= ~COLUMN_BIT(reg);
    set_registers(state, destroyed, other);
    state->case_count = 0;
    struct value sp = state->registers[abi->sp];
    for (unsigned i = state->slot_count; i-- > 0;) {
        struct value address = state->slots[i].address;
        if (value_base(address) == value_base(sp) && value_offset(address) < value_offset(sp))
            remove_slot(state, i);
    }
}

static struct value with_signed_entries(struct machine *machine, struct value value)
{
    const struct jump_table *table = machine_table(machine, value);
    if (!table)
        return value;
    struct jump_table extended = *table;
    extended.is_signed = true;
    return remember_table(machine, extended);
}

static struct value narrow(struct machine *machine, const struct operation *operation, struct value value)
{
    bool wraps = machine->abi->word == 4;
    if (operation->size != 4 && !wraps)
        return value;
    int64_t offset = value_offset(value);
    if (is_constant(value) || value_base(value) == BASE_INDEXED)
        return value_of(value_base(value), operation->is_signed ? (int32_t)offset : (int64_t)(uint32_t)offset);
    if (machine_table(machine, value))
        return operation->is_signed ? with_signed_entries(machine, value) : value;
    return wraps ? value_of(value_base(value), (int32_t)offset) : other;
}

static struct value compute(struct machine *machine, const struct operation *operation, const struct state *state)
{
    const struct unwind_abi *abi = machine->abi;
    struct value a = read_register(state, operation->a), b = read_register(state, operation->b);
    if (operation->narrow_b && !machine_table(machine, b) && !(is_constant(b) && (uint64_t)value_offset(b) < 128))
        b = other;
    if (operation->narrow_b && operation->b_is_signed)
        b = with_signed_entries(machine, b);
    switch (operation->kind) {
    case OP_ADD: {
        bool origin_is_constant = operation->a == EFFECT_NONE;
        if (origin_is_constant)
            return add_values(machine, value_plus(a, operation->constant), b, operation->shift);
        return add_constant(machine, add_values(machine, a, b, operation->shift), operation->constant);
    }
    case OP_SUB:
        return subtract_values(abi, a, b, operation->shift);
    case OP_AND:
        return mask_value(abi, state, a, operation->constant);
    case OP_INSERT: {
        uint64_t kept = value_offset(a) & ~(UINT64_C(0xffff) << operation->shift);
        uint64_t inserted = (uint64_t)operation->constant << operation->shift;
        return is_constant(a) ? value_of(BASE_CONSTANT, (int64_t)(kept | inserted)) : other;
    }
    case OP_SIGN:
        return value_is_entry(a, abi->lr) ? value_of(BASE_SIGNED, 0) : value_equal(a, unknown) ? unknown : other;
    default:
        return value_base(a) == BASE_SIGNED ? value_of(abi->lr, 0) : a;
    }
}

void machine_run(struct machine *machine, const struct operation *operation, struct state *state)
{
    const struct unwind_abi *abi = machine->abi;
    switch (operation->kind) {
    case OP_STORE:
        store(abi, operation, state);
        break;
    case OP_COMPARE:
        machine->compared_with_sp = operation->a == abi->sp ? operation->b : operation->a;
        machine->compared_limit =
            operation->b == EFFECT_NONE && (uint64_t)operation->constant < UINT16_MAX ? operation->constant + 1 : 0;
        break;
    case OP_CLOBBER:
        set_registers(state, operation->constant, other);
        break;
    case OP_DOUBT:
        set_registers(state, operation->constant, unknown);
        break;
    case OP_CALL:
        call(abi, operation->reg, state);
        break;
    case OP_LOAD: {
        struct value value = load(machine, operation, state);
        if (operation->reg != EFFECT_NONE)
            state->registers[operation->reg] = value;
        if (operation->reg < UNWIND_COLUMNS && value_restores(abi, value, operation->reg))
            state->reloaded |= COLUMN_BIT(operation->reg);
        break;
    }
    default:
        if (operation->reg != EFFECT_NONE)
            state->registers[operation->reg] = narrow(machine, operation, compute(machine, operation, state));
    }
}
