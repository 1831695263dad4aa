/* ARM64 PE unwind codes, for those who need more than the rows of table.h. */
#pragma once

#include "unwind/tables/table.h"

enum pdata_effect {
    PDATA_NOP,           /* also the codes that change nothing the unwinder tracks */
    PDATA_ALLOC,         /* sp += pop */
    PDATA_SAVE,          /* load `columns` from sp + offset, `stride` apart, then sp += pop */
    PDATA_SET_FP,        /* sp = fp - offset */
    PDATA_SIGN,          /* pacibsp */
    PDATA_MACHINE_FRAME, /* 0xE9 */
    PDATA_TRAP_FRAME,    /* 0xE8 */
    PDATA_CONTEXT,       /* 0xEA */
    PDATA_EXACT_PC,      /* 0xEC */
    PDATA_END_CHAINED,   /* end_c */
    PDATA_END,
};

struct pdata_code {
    enum pdata_effect effect;
    const char *name; /* as Microsoft spells it: "alloc_s" */
    uint16_t index;   /* of its first byte in the list */
    uint8_t size;
    uint8_t bytes[4];   /* size is 0 in a code expanded from a packed entry */
    uint8_t columns[2]; /* UNWIND_NONE for a register that is absent or not tracked */
    uint8_t stride;
    uint32_t offset, pop;
};

enum {
    PDATA_CODES_MAX = 256
};

struct pdata_codes {
    size_t count;
    struct pdata_code codes[PDATA_CODES_MAX];
};

/* The codes that undo an entry's whole prologue, in undo order, up to and including `end`. */
bool pdata_prologue_codes(struct image *image, const struct unwind_entry *entry, struct pdata_codes *codes,
                          struct error *err);

/* The codes of epilogue 0, 1, ... in the order they run, and the address of its first instruction.
 * TABLE_NONE after the last. */
enum table_result pdata_epilogue_codes(struct image *image, const struct unwind_entry *entry, size_t number,
                                       uint64_t *start, struct pdata_codes *codes, struct error *err);

/* False for the ends, and for the codes that describe how the function was entered. */
bool pdata_code_is_instruction(const struct pdata_code *code);

/* Decodes the list that starts at byte `index`. */
bool pdata_decode_codes(const uint8_t *bytes, size_t size, size_t index, struct pdata_codes *codes, struct error *err);

/* The codes that a packed entry stands for. */
bool pdata_expand_packed(uint32_t word, bool for_epilogue, struct pdata_codes *codes, struct error *err);

/* The row that results from running the codes after those of the first `skip` instructions. */
bool pdata_run_codes(const struct pdata_codes *codes, size_t skip, struct unwind_row *row, struct error *err);
