/* Encodes rows as a .debug_frame section (DWARF 5, section 6.4). */
#pragma once

#include "base/buf.h"
#include "unwind/tables/row.h"

enum {
    DWARF_OP_DEREF = 0x06,
    DWARF_OP_CONSTU = 0x10,
    DWARF_OP_CONSTS = 0x11,
    DWARF_OP_AND = 0x1a,
    DWARF_OP_PLUS = 0x22,
    DWARF_OP_PLUS_UCONST = 0x23,
    DWARF_OP_BREGX = 0x92,
};

struct cfi {
    struct buf *out;
    const struct unwind_abi *abi;
    uint64_t address_mask;
    size_t common_entries[2];  /* offsets of the CIEs for ordinary and for signal frames */
    struct unwind_row initial; /* what the CIEs say */

    /* The FDE being written. */
    bool is_open;
    size_t offset;
    uint64_t start, location, end;
    struct unwind_row last;
};

/* `address_mask` clears the signature of a return address. */
void cfi_begin(struct cfi *cfi, enum cpu cpu, uint64_t address_mask, struct buf *out);

/* A row that starts where the one before it ended continues that one's FDE. */
void cfi_add_row(struct cfi *cfi, const struct unwind_row *given);

/* Completes the FDE, if one is open. Call it after each function. */
void cfi_end_entry(struct cfi *cfi);

/* Appends the expression for a rule's base register plus its offset. */
void cfi_put_register_sum(const struct cfi *cfi, struct unwind_rule rule, struct buf *code);
