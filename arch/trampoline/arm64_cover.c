/* The jump to a trampoline on arm64, and the one instruction that it covers. */
#include <inttypes.h>

#include "arch/arm64_instruction.h"
#include "arch/trampoline/cpu.h"

#define BRANCH 0x14000000
#define CALL_BIT (1U << 21) /* of a branch to a register */

static bool is_register_branch(uint32_t word)
{
    return (word & 0xfe000000) == 0xd6000000 && field_of(word, 23, 21) <= 2; /* br, blr, ret, signed or not */
}

static bool is_register_call(uint32_t word)
{
    return is_register_branch(word) && (word & CALL_BIT);
}

static bool is_integer_literal_load(uint32_t word)
{
    return is_literal_load(word) && !bit_of(word, 26) && field_of(word, 31, 30) != 3 &&
           field_of(word, 4, 0) != ZERO_REGISTER;
}

static bool can_move(uint32_t word)
{
    uint64_t target;
    if (is_register_call(word)) /* lr is set first, so it may be neither the target nor the modifier */
        return field_of(word, 9, 5) != LINK_REGISTER && field_of(word, 4, 0) != LINK_REGISTER;
    if (is_literal_load(word))
        return is_integer_literal_load(word);
    return direct_target(word, 0, &target) || is_register_branch(word) || is_address(word) || !must_stay(word);
}

/* Where branch target identification is on, an indirect branch may land only on bti, paciasp or pacibsp. */
static bool is_landing_pad(uint32_t word)
{
    return (word & 0xffffff3f) == 0xd503241f || (word & 0xffffffbf) == 0xd503233f;
}

/* Any store of ours could make that of the sequence fail for ever. */
static bool follows_exclusive_load(const struct memory *memory, uint64_t address)
{
    uint32_t word;
    for (uint64_t i = 1; i <= EXCLUSIVE_LENGTH_MAX && fetch(memory, address - 4 * i, &word); i++) {
        if (is_exclusive(word))
            return bit_of(word, 22);
    }
    return false;
}

bool arm64_plan(struct trampoline *trampoline, const struct memory *memory, unsigned form, struct error *err)
{
    uint32_t word;
    uint64_t site = trampoline->site;
    trampoline->covered = trampoline->jump_size = 4;
    if (form > 0)
        return fail(err, ERROR_UNSUPPORTED, "arm64 has one form of jump");
    if (fetch(memory, site, &word) && (is_exclusive(word) || follows_exclusive_load(memory, site)))
        return fail(err, ERROR_UNSUPPORTED, "0x%" PRIx64 " is in a load/store-exclusive sequence", site);
    if (!fetch(memory, site, &word) || !can_move(word) || (trampoline->os == OS_LINUX && is_landing_pad(word)))
        return fail(err, ERROR_UNSUPPORTED, "the instruction at 0x%" PRIx64 " cannot be moved", site);
    return true;
}

static uint32_t branch_word(uint64_t from, uint64_t to)
{
    return BRANCH | field_of((uint32_t)(to - from), 27, 2);
}

bool arm64_place(struct trampoline *trampoline, uint64_t low, uint64_t high)
{
    trampoline->entry = align_down(high, 4);
    store_le(trampoline->jump, 4, branch_word(trampoline->site, trampoline->entry));
    return trampoline->entry >= low;
}

static bool put_branch(struct assembler *assembler, uint64_t target)
{
    uint64_t here = assembler_here(assembler);
    assembler_put(assembler, 4, branch_word(here, target));
    return (int64_t)(target - here) == sign_extend(target - here, 28);
}

/* The condition skips one instruction, to a branch that reaches further. */
static bool move_conditional(struct assembler *assembler, uint32_t word, uint64_t target)
{
    uint32_t offset_mask = is_branch_on_bit(word) ? 0x0007ffe0 : 0x00ffffe0;
    assembler_put(assembler, 4, (word & ~offset_mask) | 2 << 5);
    put_branch(assembler, assembler->trampoline->site + 4);
    return put_branch(assembler, target);
}

/* Each of these may be begun again from the site at any point: it changes only what it is about to overwrite. */
static bool move(struct assembler *assembler, uint32_t word)
{
    uint64_t site = assembler->trampoline->site, target;
    unsigned destination = field_of(word, 4, 0);
    if (is_register_call(word) || (is_branch_immediate(word) && is_call(word)))
        arm64_put_constant(assembler, LINK_REGISTER, site + 4);

    if (direct_target(word, site, &target))
        return is_branch_immediate(word) ? put_branch(assembler, target) : move_conditional(assembler, word, target);
    if (is_address(word)) {
        arm64_put_constant(assembler, destination, computed_address(word, site));
    } else if (is_literal_load(word)) {
        arm64_put_constant(assembler, destination, site + offset_19(word));
        assembler_put(assembler, 4, load_through_register(word, destination));
    } else {
        assembler_put(assembler, 4, is_register_call(word) ? word & ~CALL_BIT : word);
    }
    return true;
}

bool arm64_move_covered(struct assembler *assembler, const struct memory *memory, struct error *err)
{
    uint64_t site = assembler->trampoline->site;
    uint32_t word;
    assembler_mark_copy(assembler, 0);
    if (!fetch(memory, site, &word) || !move(assembler, word))
        return fail(err, ERROR_LIMIT, "what the instruction at 0x%" PRIx64 " refers to is out of reach", site);
    assembler_mark_copy(assembler, 4);
    return put_branch(assembler, site + 4);
}
