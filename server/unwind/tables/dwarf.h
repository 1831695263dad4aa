/* DWARF call frame information: .eh_frame, __eh_frame and .debug_frame. */
#pragma once

#include "base/vec.h"
#include "unwind/tables/decoders.h"

enum {
    DW_EH_PE_ABSPTR = 0x00,
    DW_EH_PE_PCREL = 0x10,
    DW_EH_PE_INDIRECT = 0x80,
    DW_EH_PE_OMIT = 0xff,
};

/* A pointer in one of the DW_EH_PE encodings. An indirect one is not followed, and 0 stays 0.
 * An encoding that needs a base we do not have fails the cursor. */
uint64_t dwarf_read_pointer(struct cursor *cursor, unsigned encoding, unsigned word);

/* The size of such a pointer, or 0 if it varies. */
unsigned dwarf_pointer_size(unsigned encoding, unsigned word);

struct dwarf_key {
    uint64_t start, offset;
};

/* One section. Set the first two members and zero the rest. */
struct dwarf_section {
    struct image *image;
    bool is_debug_frame;
    bool is_located, is_indexed;
    struct cursor contents;
    struct cursor search_table; /* of .eh_frame_hdr, with the address its entries count from */
    VEC(struct dwarf_key) keys; /* made by reading every record, when there is no such table */
    bool is_damaged;
    struct error damage;
};

void dwarf_section_free(struct dwarf_section *section);

/* An FDE together with its CIE. */
struct dwarf_fde {
    struct unwind_entry entry;
    uint64_t code_alignment, return_register;
    int64_t data_alignment;
    uint8_t pointer_encoding;
    struct cursor initial_instructions, instructions;
};

bool dwarf_read_fde(struct dwarf_section *section, uint64_t offset, struct dwarf_fde *fde, struct error *err);
enum table_result dwarf_entry_at(struct dwarf_section *section, uint64_t address, struct unwind_entry *entry,
                                 struct error *err);
bool dwarf_each_entry(struct dwarf_section *section, struct entry_visitor visitor, struct error *err);

/* Visits the rows of the FDE at `offset` that overlap `wanted`. */
bool dwarf_each_row(struct dwarf_section *section, uint64_t offset, struct image_range wanted,
                    struct row_visitor visitor, struct error *err);
