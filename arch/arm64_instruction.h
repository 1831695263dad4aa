/* What the files that move arm64 instructions know of them. The few that depend on pc are known by their encodings in
 * the Arm ARM, so any other, however new, can be moved. */
#pragma once

#include "arch/step_cpu.h"

#define ZERO_REGISTER 31
#define LINK_REGISTER 30

static inline bool fetch(const struct memory *memory, uint64_t address, uint32_t *word)
{
    uint64_t value;
    if (address % 4 != 0 || !memory_read_le(memory, address, 4, &value))
        return false;
    *word = (uint32_t)value;
    return true;
}

static inline bool is_branch_immediate(uint32_t word)
{
    return (word & 0x7c000000) == 0x14000000; /* b, bl */
}

static inline bool is_branch_on_flags(uint32_t word)
{
    return (word & 0xff000000) == 0x54000000; /* b.cond, bc.cond */
}

static inline bool is_branch_on_zero(uint32_t word)
{
    return (word & 0x7e000000) == 0x34000000; /* cbz, cbnz */
}

static inline bool is_branch_on_bit(uint32_t word)
{
    return (word & 0x7e000000) == 0x36000000; /* tbz, tbnz */
}

static inline bool is_branch_to_register(uint32_t word)
{
    return (word & 0xff9ffc1f) == 0xd61f0000 && field_of(word, 22, 21) != 3; /* br, blr, ret */
}

static inline bool is_call(uint32_t word)
{
    return is_branch_immediate(word) ? bit_of(word, 31) : is_branch_to_register(word) && bit_of(word, 21);
}

/* The whole group of branches and exceptions, without the hints, barriers and system registers that share it. */
static inline bool changes_flow(uint32_t word)
{
    return (word & 0x1c000000) == 0x14000000 && (word & 0xff000000) != 0xd5000000;
}

static inline bool is_address(uint32_t word)
{
    return (word & 0x1f000000) == 0x10000000; /* adr, adrp */
}

static inline bool is_literal_load(uint32_t word)
{
    return (word & 0x3b000000) == 0x18000000;
}

static inline bool is_exclusive(uint32_t word)
{
    bool is_compare_and_swap_pair = !bit_of(word, 31) && bit_of(word, 21);
    return (word & 0x3f800000) == 0x08000000 && !is_compare_and_swap_pair;
}

static inline int64_t offset_19(uint32_t word)
{
    return sign_extend(field_of(word, 23, 5), 19) * 4;
}

static inline bool direct_target(uint32_t word, uint64_t pc, uint64_t *target)
{
    if (is_branch_immediate(word))
        *target = pc + sign_extend(word, 26) * 4;
    else if (is_branch_on_flags(word) || is_branch_on_zero(word))
        *target = pc + offset_19(word);
    else if (is_branch_on_bit(word))
        *target = pc + sign_extend(field_of(word, 18, 5), 14) * 4;
    else
        return false;
    return true;
}

static inline uint64_t computed_address(uint32_t word, uint64_t pc)
{
    int64_t offset = offset_19(word) + field_of(word, 30, 29);
    return bit_of(word, 31) ? align_down(pc, 4096) + offset * 4096 : pc + offset;
}

static inline bool must_stay(uint32_t word)
{
    bool is_return = (word & 0xfffffc1f) == 0xd65f0000 || (word & 0xfffffbff) == 0xd65f0bff; /* ret, retaa, retab */
    bool is_undefined = (word >> 16) == 0;

    /* FEAT_PAuth_LR mixes pc into a signature: pacm, pac*sppc and aut*sppc. */
    bool signs_with_pc = word == 0xd50324ff || (word & 0xffff801f) == 0xdac1801e || (word & 0xffc0001f) == 0xf380001f;
    return (changes_flow(word) && !is_return) || is_address(word) || is_exclusive(word) || is_undefined ||
           signs_with_pc;
}

/* A literal load, made to go through a register. 0 if it is undefined. */
static inline uint32_t load_through_register(uint32_t word, unsigned base)
{
    /* By the V and opc fields: w, x, sw, prefetch; s, d, q. */
    static const uint32_t forms[] = {0xb9400000, 0xf9400000, 0xb9800000, 0xf9800000,
                                     0xbd400000, 0xfd400000, 0x3dc00000};
    unsigned form = bit_of(word, 26) * 4 + field_of(word, 31, 30);
    return form < COUNT(forms) ? forms[form] | base << 5 | field_of(word, 4, 0) : 0;
}
