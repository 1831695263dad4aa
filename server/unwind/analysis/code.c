/* Turns the states that flow.h finds into rows. */
#include "unwind/analysis/code.h"

#include <inttypes.h>

#include "base/search.h"
#include "base/vec.h"
#include "unwind/analysis/flow.h"

enum {
    CACHED_FUNCTIONS = 16,
    NO_ROW = -1,
};

/* Instructions that share a row. */
struct stretch {
    uint64_t start, end;
    int32_t row;
};

struct derived {
    struct image_function function;
    bool end_is_guess, is_valid;
    bool is_foreign; /* entered with a frame already built, so that nothing derived from its entry holds */
    VEC(struct stretch) stretches;
    VEC(struct unwind_row) rows;
};

struct code_cache {
    struct image *image;
    struct unwind_table *table;
    const struct unwind_abi *abi;
    struct flow *flow;
    struct derived functions[CACHED_FUNCTIONS];
    struct derived *current;
    unsigned next_victim;
};

struct code_cache *code_open(struct image *image, struct unwind_table *table)
{
    struct code_cache *cache = xcalloc(1, sizeof *cache);
    cache->image = image;
    cache->table = table;
    cache->abi = unwind_abi(image->cpu);
    return cache;
}

void code_close(struct code_cache *cache)
{
    if (!cache)
        return;
    for (size_t i = 0; i < CACHED_FUNCTIONS; i++) {
        VEC_FREE(&cache->functions[i].stretches);
        VEC_FREE(&cache->functions[i].rows);
    }
    if (cache->flow)
        flow_close(cache->flow);
    free(cache);
}

/* `address` as a register plus an offset. A true frame pointer is best, since it holds whatever happens to sp. */
static bool locate(const struct unwind_abi *abi, const struct state *state, struct value address, enum rule_kind kind,
                   struct unwind_rule *rule)
{
    bool has_record = value_is_entry(state_load(abi, state, state->registers[abi->fp]), abi->fp);
    unsigned first[] = {has_record ? abi->fp : abi->sp, abi->sp, abi->fp, abi->cpu == CPU_ARMV7 ? 11 : abi->fp};
    for (unsigned i = 0; i < COUNT(first) + 2 * UNWIND_PC; i++) {
        unsigned reg = i < COUNT(first) ? first[i] : (i - COUNT(first)) % UNWIND_PC;
        bool wants_preserved = i >= COUNT(first) && i < COUNT(first) + UNWIND_PC;
        int64_t offset = value_offset(address) - value_offset(state->registers[reg]);
        if (value_base(state->registers[reg]) == value_base(address) && offset == (int32_t)offset &&
            (!wants_preserved || abi->preserved & COLUMN_BIT(reg))) {
            *rule = (struct unwind_rule){.kind = kind, .base = reg, .offset = (int32_t)offset};
            return true;
        }
    }
    return false;
}

static bool derive_cfa(const struct unwind_abi *abi, const struct state *state, struct unwind_rule *rule)
{
    if (locate(abi, state, caller_sp(abi), RULE_VALUE, rule))
        return true;
    for (unsigned i = 0; i < state->slot_count; i++)
        if (value_equal(state->slots[i].value, caller_sp(abi)))
            return locate(abi, state, state->slots[i].address, RULE_AT, rule);
    return false;
}

/* Returns the value that the rule yields. */
static struct value derive_rule(const struct unwind_abi *abi, const struct state *state, unsigned column,
                                struct unwind_rule *rule)
{
    const struct slot *slot = state_slot_of(abi, state, column);
    unsigned reg = state_register_of(abi, state, column);
    struct value sp = state->registers[abi->sp];
    bool is_below_sp =
        slot && value_base(slot->address) == value_base(sp) && value_offset(slot->address) < value_offset(sp);
    bool is_popped = (reg == column && state->reloaded & COLUMN_BIT(column)) || (reg != UNWIND_NONE && is_below_sp);
    if (slot && !is_popped) {
        int64_t offset = value_offset(slot->address) - value_offset(caller_sp(abi));
        *rule = rule_at(UNWIND_CFA, (int32_t)offset);
        if (value_base(slot->address) == abi->sp ? offset == (int32_t)offset
                                                 : locate(abi, state, slot->address, RULE_AT, rule))
            return slot->value;
    }
    if (reg == UNWIND_NONE) {
        *rule = (struct unwind_rule){.kind = RULE_UNDEFINED};
        return value_of(BASE_OTHER, 0);
    }
    *rule = reg == column ? (struct unwind_rule){.kind = RULE_SAME} : rule_value(reg, 0);
    return state->registers[reg];
}

static bool derive_row(const struct unwind_abi *abi, const struct state *state, struct unwind_row *row)
{
    memset(row, 0, sizeof *row);
    row->method = UNWIND_BY_CODE;
    if (!derive_cfa(abi, state, &row->cfa))
        return false;
    for (uint64_t columns = saved_columns(abi); columns; columns &= columns - 1)
        derive_rule(abi, state, __builtin_ctzll(columns), &row->rules[__builtin_ctzll(columns)]);
    struct unwind_rule *rule = &row->rules[return_column(abi)];
    row->return_is_signed = value_base(derive_rule(abi, state, return_column(abi), rule)) == BASE_SIGNED;
    return rule->kind != RULE_UNDEFINED;
}

static bool same_rules(const struct unwind_row *a, const struct unwind_row *b)
{
    return a->return_is_signed == b->return_is_signed && !memcmp(&a->cfa, &b->cfa, sizeof a->cfa) &&
           !memcmp(a->rules, b->rules, sizeof a->rules);
}

static int32_t intern_row(struct derived *derived, const struct unwind_row *row)
{
    for (size_t back = 1; back <= min_u64(derived->rows.count, 16); back++)
        if (same_rules(&derived->rows.items[derived->rows.count - back], row))
            return (int32_t)(derived->rows.count - back);
    VEC_PUSH(&derived->rows, *row);
    return (int32_t)derived->rows.count - 1;
}

static void add_point(void *context, const struct flow_point *point)
{
    struct code_cache *cache = context;
    struct derived *derived = cache->current;
    if (point->is_arrival || point->is_departure)
        return;
    struct state either;
    if (point->skipped) {
        either = *point->state;
        state_join(cache->abi, &either, point->skipped);
    }
    struct unwind_row row;
    int32_t index =
        derive_row(cache->abi, point->skipped ? &either : point->state, &row) ? intern_row(derived, &row) : NO_ROW;
    VEC_PUSH(&derived->stretches, (struct stretch){point->address, point->address + point->size, index});
}

static int compare_stretches(const void *first, const void *second)
{
    const struct stretch *a = first, *b = second;
    return (a->start > b->start) - (a->start < b->start);
}

static void merge_stretches(struct derived *derived)
{
    if (!derived->stretches.count)
        return;
    struct stretch *stretches = derived->stretches.items, *last = stretches;
    qsort(stretches, derived->stretches.count, sizeof *stretches, compare_stretches);
    for (size_t i = 1; i < derived->stretches.count; i++) {
        if (stretches[i].start <= last->end && stretches[i].row == last->row) {
            last->end = max_u64(last->end, stretches[i].end);
        } else {
            last->end = min_u64(last->end, stretches[i].start);
            *++last = stretches[i];
        }
    }
    derived->stretches.count = last + 1 - stretches;
}

static const struct derived *derive(struct code_cache *cache, const struct image_function *function, bool end_is_guess)
{
    for (const struct derived *old = cache->functions; old < cache->functions + CACHED_FUNCTIONS; old++)
        if (old->is_valid && old->function.start == function->start && old->function.end == function->end &&
            old->function.is_thumb == function->is_thumb && old->end_is_guess == end_is_guess)
            return old;

    struct derived *derived = cache->current = &cache->functions[cache->next_victim++ % CACHED_FUNCTIONS];
    derived->function = *function;
    derived->end_is_guess = end_is_guess;
    derived->is_valid = true;
    derived->stretches.count = derived->rows.count = 0;
    if (!cache->flow)
        cache->flow = flow_open(cache->image, cache->table);

    struct unwind_entry entry;
    struct error ignored;
    bool has_entry = table_entry_at(cache->table, function->start, &entry, &ignored) == TABLE_FOUND &&
                     entry.start == function->start;
    const struct flow_summary *summary =
        flow_follow(cache->flow, &(struct flow_request){*function, end_is_guess, .entry = has_entry ? &entry : NULL});
    derived->is_foreign = (summary->returns_elsewhere && !summary->returns && !summary->switches_stack) ||
                          (has_entry && entry.is_fragment);
    if (!derived->is_foreign)
        flow_visit(cache->flow, add_point, cache);
    merge_stretches(derived);
    return derived;
}

static void copy_row(const struct derived *derived, const struct stretch *stretch, struct unwind_row *row)
{
    *row = derived->rows.items[stretch->row];
    row->start = stretch->start;
    row->end = stretch->end;
}

bool code_row_within(struct code_cache *cache, const struct image_function *function, bool end_is_guess,
                     uint64_t address, struct unwind_row *row, struct error *err)
{
    const struct derived *derived = derive(cache, function, end_is_guess);
    if (derived->is_foreign)
        return fail(err, ERROR_UNSUPPORTED, "the code at 0x%" PRIx64 " is entered with a frame that it did not build",
                    function->start);
    size_t low = COUNT_LEADING(i, derived->stretches.count, derived->stretches.items[i].end <= address);
    if (low == derived->stretches.count || derived->stretches.items[low].start > address)
        return fail(err, ERROR_NOT_FOUND, "no path from 0x%" PRIx64 " reaches 0x%" PRIx64, function->start, address);
    if (derived->stretches.items[low].row == NO_ROW)
        return fail(err, ERROR_UNSUPPORTED,
                    "the code from 0x%" PRIx64 " does not show where its frame is at 0x%" PRIx64, function->start,
                    address);
    copy_row(derived, &derived->stretches.items[low], row);
    return true;
}

bool code_row_at(struct code_cache *cache, uint64_t address, bool thumb, struct unwind_row *row, struct error *err)
{
    const struct image_function *named = image_function_at(cache->image, address);
    struct unwind_entry entry;
    bool has_entry = table_entry_at(cache->table, address, &entry, err) == TABLE_FOUND;
    if (!named && !has_entry)
        return fail(err, ERROR_NOT_FOUND, "no function is known at 0x%" PRIx64, address);
    struct image_function function = {.is_thumb = thumb};
    bool by_entry =
        has_entry && (!named || entry.start > named->start || (entry.start == named->start && !entry.end_is_guess));
    function.start = by_entry ? entry.start : named->start;
    function.end = by_entry ? entry.end : named->end;
    return code_row_within(cache, &function, by_entry && entry.end_is_guess, address, row, err);
}

void code_each_row(struct code_cache *cache, const struct image_function *function,
                   void (*visit)(void *context, const struct unwind_row *row), void *context)
{
    const struct derived *derived = derive(cache, function, false);
    for (size_t i = 0; i < derived->stretches.count; i++) {
        const struct stretch *stretch = &derived->stretches.items[i];
        struct unwind_row row;
        if (stretch->row != NO_ROW && stretch->start < stretch->end) {
            copy_row(derived, stretch, &row);
            visit(context, &row);
        }
    }
}
