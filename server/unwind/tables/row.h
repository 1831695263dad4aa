/* The one description of a frame that every table format, and the code itself, is decoded to. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "arch/arch.h"

/* Columns below UNWIND_PC are the general registers under their DWARF numbers:
 *   arm64   x0-x30, sp = 31
 *   armv7   r0-r12, sp = 13, lr = 14
 *   x86-64  rax rdx rcx rbx rsi rdi rbp rsp r8-r15
 *   i386    eax ecx edx ebx esp ebp esi edi */
enum {
    UNWIND_PC = 32,
    UNWIND_D8 = 33, /* d8-d15, on both ARMs */
    UNWIND_COLUMNS = 41,
    UNWIND_CFA = 0xfe,  /* as a rule's base */
    UNWIND_NONE = 0xff, /* no such column */
};

#define COLUMN_BIT(column) (UINT64_C(1) << (column))

/* What unwinding needs to know of a CPU's calling convention. */
struct unwind_abi {
    enum cpu cpu;
    uint8_t word;       /* bytes in a general register */
    uint8_t sp, fp, lr; /* columns; lr is UNWIND_NONE on x86, and armv7's fp is r7 */
    uint64_t columns;   /* those that exist */
    uint64_t preserved; /* those that a callee gives back unchanged, other than sp */
};

const struct unwind_abi *unwind_abi(enum cpu cpu);
const char *unwind_column_name(enum cpu cpu, unsigned column);
unsigned unwind_column_of_dwarf(enum cpu cpu, uint64_t number); /* or UNWIND_NONE */
unsigned unwind_column_to_dwarf(enum cpu cpu, unsigned column);

enum rule_kind {
    RULE_SAME,          /* see struct unwind_row */
    RULE_UNDEFINED,     /* lost; for the return address, this is the outermost frame */
    RULE_VALUE,         /* base + offset */
    RULE_AT,            /* in memory at base + offset */
    RULE_EXPRESSION,    /* the result of a DWARF expression */
    RULE_AT_EXPRESSION, /* in memory at that result */
};

struct unwind_rule {
    uint8_t kind;
    uint8_t base;    /* UNWIND_CFA, or a column, which means its value in the frame being unwound */
    uint16_t length; /* of an expression, which starts at row->expressions + offset */
    int32_t offset;
};

enum unwind_method {
    UNWIND_BY_REGISTERS, /* the innermost frame */
    UNWIND_BY_COMPACT,
    UNWIND_BY_DWARF,
    UNWIND_BY_EHABI,
    UNWIND_BY_PDATA,
    UNWIND_BY_CODE,
    UNWIND_BY_SIGNAL,
    UNWIND_BY_LEAF, /* nothing has been pushed: a stub, a PE function with no entry, a call through a bad pointer */
    UNWIND_BY_FRAME_POINTER,
    UNWIND_METHOD_COUNT,
};

const char *unwind_method_name(enum unwind_method method);

/* How to get the caller's registers, before any instruction in [start, end) has run.
 * RULE_SAME means unchanged, with two exceptions: sp becomes the CFA, and on ARM pc becomes the recovered lr. */
struct unwind_row {
    uint64_t start, end; /* link-time addresses */
    enum unwind_method method;
    bool body_only;        /* it may be wrong in a prologue or epilogue: compact unwind, EHABI, Mach-O's DWARF */
    bool return_is_signed; /* by pointer authentication */
    bool interrupted;      /* a signal or machine frame: the caller's pc is exact, not a return address */
    const uint8_t *expressions;
    struct unwind_rule cfa; /* RULE_VALUE or RULE_AT on a column, or RULE_EXPRESSION */
    struct unwind_rule rules[UNWIND_COLUMNS];
};

static inline struct unwind_rule rule_value(unsigned base, int32_t offset)
{
    return (struct unwind_rule){.kind = RULE_VALUE, .base = (uint8_t)base, .offset = offset};
}

static inline struct unwind_rule rule_at(unsigned base, int32_t offset)
{
    return (struct unwind_rule){.kind = RULE_AT, .base = (uint8_t)base, .offset = offset};
}

/* The row at a function's first instruction, with an empty range. */
void row_at_entry(enum cpu cpu, enum unwind_method method, struct unwind_row *row);

enum {
    ROW_TEXT_MAX = 1024
};

/* Such as "cfa=fp+16 x19=[cfa-24] fp=[cfa-16] lr=[cfa-8]". Returns `text`. */
const char *row_text(enum cpu cpu, const struct unwind_row *row, char text[ROW_TEXT_MAX]);
