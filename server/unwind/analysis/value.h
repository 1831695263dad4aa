/* What is known of registers and stack slots at one instruction, in terms of their values on entry to the function. */
#pragma once

#include "arch/effect.h"
#include "unwind/tables/row.h"

/* A value is a base plus a constant. Bases below UNWIND_COLUMNS stand for what that column held on entry; on x86-64
 * UNWIND_PC is the return address. */
enum {
    BASE_CONSTANT = 64,
    BASE_ALIGNED, /* an address in the stack that was rounded down, a fixed but unknown distance from the entry sp */
    BASE_VARYING, /* an address in the stack that depends on the path or on data */
    BASE_SIGNED,  /* the return address with a pointer authentication code */
    BASE_INDEXED, /* the constant plus some index */
    BASE_CASE,    /* something read from a table; the constant is its serial number in struct machine */
    BASE_UNKNOWN, /* we lost track: it may or may not be one of the above */
    BASE_OTHER,   /* on some path it is computed, or loaded from where nothing was saved */
};

struct value {
    uint64_t packed;
};

static inline struct value value_of(unsigned base, int64_t offset)
{
    return (struct value){(uint64_t)offset << 8 | base};
}

static inline unsigned value_base(struct value value)
{
    return value.packed & 0xff;
}

static inline int64_t value_offset(struct value value)
{
    return (int64_t)value.packed >> 8;
}

static inline bool value_equal(struct value a, struct value b)
{
    return a.packed == b.packed;
}

static inline bool value_is_entry(struct value value, unsigned column)
{
    return value.packed == column;
}

struct value value_plus(struct value value, int64_t amount);

/* An address in the stack at which slots can be told apart. */
static inline bool value_is_fixed(const struct unwind_abi *abi, struct value value)
{
    return value_base(value) == abi->sp || value_base(value) == BASE_ALIGNED;
}

static inline bool value_is_stack(const struct unwind_abi *abi, struct value value)
{
    return value_is_fixed(abi, value) || value_base(value) == BASE_VARYING;
}

static inline unsigned return_column(const struct unwind_abi *abi)
{
    return abi->lr == UNWIND_NONE ? UNWIND_PC : abi->lr;
}

/* The preserved registers other than lr. */
static inline uint64_t saved_columns(const struct unwind_abi *abi)
{
    return abi->preserved & ~COLUMN_BIT(return_column(abi));
}

/* The caller's sp. x86's call has pushed a word by the time the function is entered. */
static inline struct value caller_sp(const struct unwind_abi *abi)
{
    return value_of(abi->sp, abi->lr == UNWIND_NONE ? abi->word : 0);
}

/* Whether `value` is what the caller had in `column`, signed or not. */
static inline bool value_restores(const struct unwind_abi *abi, struct value value, unsigned column)
{
    return value_is_entry(value, column) || (column == abi->lr && value_base(value) == BASE_SIGNED);
}

struct slot {
    struct value address, value;
};

enum {
    SLOTS_MAX = 32
};

/* Slots hold only what an unwinder could want: the caller's registers, and addresses in the stack. */
struct state {
    struct value registers[EFFECT_REGISTERS];
    uint64_t reloaded;   /* columns that some path has loaded back, so that others may never have filled their slots */
    uint16_t case_count; /* what the last conditional jump says of the length of a jump table, or 0 */
    uint8_t slot_count;
    bool slots_are_lost; /* a slot that is not listed may yet hold a saved register */
    struct slot slots[SLOTS_MAX];
};

void state_at_entry(const struct unwind_abi *abi, struct state *state);

/* Widens *into so that it also covers `from`. Returns whether it changed. */
bool state_join(const struct unwind_abi *abi, struct state *into, const struct state *from);

struct value state_load(const struct unwind_abi *abi, const struct state *state, struct value address);
void state_store(const struct unwind_abi *abi, struct state *state, struct value address, unsigned size,
                 struct value value);

/* The highest slot that holds the caller's value of `column`, or NULL. */
const struct slot *state_slot_of(const struct unwind_abi *abi, const struct state *state, unsigned column);

/* A register that holds it, `column` itself for preference; or UNWIND_NONE. */
unsigned state_register_of(const struct unwind_abi *abi, const struct state *state, unsigned column);

/* Entry i gives origin + (the `size` bytes at address + i * size, shifted left). */
struct jump_table {
    uint64_t address, origin;
    uint32_t serial;
    uint8_t size, shift;
    bool is_signed;
};

/* Operations beyond those of instructions. The first two take a mask of registers as their constant. */
enum {
    OP_CLOBBER = 32,
    OP_DOUBT,
    OP_CALL, /* what the calling convention lets a callee destroy; `reg` survives if it holds a constant */
};

/* What running operations needs besides a state. */
struct machine {
    const struct unwind_abi *abi;
    struct jump_table tables[8]; /* the latest few */
    uint32_t serial;
    unsigned compared_with_sp; /* the register of the last OP_COMPARE, or EFFECT_NONE */
    uint16_t compared_limit;   /* one more than its constant, or 0 */
    struct value last_read;    /* the address of the last load */
};

void machine_run(struct machine *machine, const struct operation *operation, struct state *state);

/* The table that a value was read from, or NULL. */
const struct jump_table *machine_table(const struct machine *machine, struct value value);
