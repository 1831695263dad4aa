/* Emulating and displacing arm64 instructions. The few that depend on pc are known by their encodings in the Arm ARM,
 * so any other, however new, can be moved. */
#include "arch/step_cpu.h"

#define ZERO_REGISTER 31
#define LINK_REGISTER 30
#define CPSR_SOFTWARE_STEP 0x200000U

static bool fetch(const struct memory *memory, uint64_t address, uint32_t *word)
{
    uint64_t value;
    if (address % 4 != 0 || !memory_read_le(memory, address, 4, &value))
        return false;
    *word = (uint32_t)value;
    return true;
}

static bool is_branch_immediate(uint32_t word)
{
    return (word & 0x7c000000) == 0x14000000; /* b, bl */
}

static bool is_branch_on_flags(uint32_t word)
{
    return (word & 0xff000000) == 0x54000000; /* b.cond, bc.cond */
}

static bool is_branch_on_zero(uint32_t word)
{
    return (word & 0x7e000000) == 0x34000000; /* cbz, cbnz */
}

static bool is_branch_on_bit(uint32_t word)
{
    return (word & 0x7e000000) == 0x36000000; /* tbz, tbnz */
}

static bool is_branch_to_register(uint32_t word)
{
    return (word & 0xff9ffc1f) == 0xd61f0000 && field_of(word, 22, 21) != 3; /* br, blr, ret */
}

static bool is_call(uint32_t word)
{
    return is_branch_immediate(word) ? bit_of(word, 31) : is_branch_to_register(word) && bit_of(word, 21);
}

/* The whole group of branches and exceptions, without the hints, barriers and system registers that share it. */
static bool changes_flow(uint32_t word)
{
    return (word & 0x1c000000) == 0x14000000 && (word & 0xff000000) != 0xd5000000;
}

static bool is_address(uint32_t word)
{
    return (word & 0x1f000000) == 0x10000000; /* adr, adrp */
}

static bool is_literal_load(uint32_t word)
{
    return (word & 0x3b000000) == 0x18000000;
}

static bool is_exclusive(uint32_t word)
{
    bool is_compare_and_swap_pair = !bit_of(word, 31) && bit_of(word, 21);
    return (word & 0x3f800000) == 0x08000000 && !is_compare_and_swap_pair;
}

static int64_t offset_19(uint32_t word)
{
    return sign_extend(field_of(word, 23, 5), 19) * 4;
}

static bool direct_target(uint32_t word, uint64_t pc, uint64_t *target)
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

/* Any stop between the load and the store makes the store fail, so a thread that is stepped would loop for ever. */
void arm64_exclusive_targets(const struct arm64_general *regs, const struct memory *memory,
                             struct step_targets *targets)
{
    uint32_t word;
    if (!fetch(memory, regs->pc, &word) || !is_exclusive(word) || !bit_of(word, 22))
        return;
    uint64_t exits[EXCLUSIVE_LENGTH_MAX];
    size_t exit_count = 0;
    for (uint64_t i = 1; i <= EXCLUSIVE_LENGTH_MAX && fetch(memory, regs->pc + 4 * i, &word); i++) {
        uint64_t address = regs->pc + 4 * i;
        if (is_exclusive(word) && !bit_of(word, 22)) {
            step_targets_add(targets, address + 4, 4);
            for (size_t j = 0; j < exit_count; j++) {
                if (exits[j] < regs->pc || exits[j] > address)
                    step_targets_add(targets, exits[j], 4);
            }
            return;
        }
        if (changes_flow(word) && !direct_target(word, address, &exits[exit_count++]))
            return;
    }
}

bool arm64_at_system_call(const struct arm64_general *regs, const struct memory *memory)
{
    uint32_t word;
    return fetch(memory, regs->pc, &word) && (word & 0xffe0001f) == 0xd4000001;
}

static uint64_t value_of(const struct arm64_general *regs, unsigned number)
{
    return number == ZERO_REGISTER ? 0 : regs->x[number];
}

static bool branch_is_taken(uint32_t word, const struct arm64_general *regs)
{
    uint64_t value = value_of(regs, field_of(word, 4, 0));
    if (is_branch_on_flags(word))
        return arm_condition_holds(field_of(word, 3, 0), regs->cpsr);
    if (is_branch_on_zero(word))
        return ((bit_of(word, 31) ? value : (uint32_t)value) != 0) == bit_of(word, 24);
    if (is_branch_on_bit(word))
        return ((value >> (bit_of(word, 31) * 32 + field_of(word, 23, 19))) & 1) == bit_of(word, 24);
    return true;
}

static uint64_t computed_address(uint32_t word, uint64_t pc)
{
    int64_t offset = offset_19(word) + field_of(word, 30, 29);
    return bit_of(word, 31) ? align_down(pc, 4096) + offset * 4096 : pc + offset;
}

bool arm64_emulate(struct arm64_general *regs, const struct memory *memory)
{
    uint32_t word;
    if (!fetch(memory, regs->pc, &word))
        return false;
    const bool does_nothing = word == 0xd503201f || (word & 0xffffff3f) == 0xd503241f; /* nop, bti */
    uint64_t next = regs->pc + 4, target;
    if (direct_target(word, regs->pc, &target)) {
        next = branch_is_taken(word, regs) ? target : next;
    } else if (is_branch_to_register(word)) {
        next = value_of(regs, field_of(word, 9, 5));
        if (next >> 48)
            return false; /* what becomes of a tag or a signature is for the CPU to say */
    } else if (is_address(word)) {
        if (field_of(word, 4, 0) != ZERO_REGISTER)
            regs->x[field_of(word, 4, 0)] = computed_address(word, regs->pc);
    } else if (!does_nothing) {
        return false;
    }
    if (is_call(word))
        regs->x[LINK_REGISTER] = regs->pc + 4;
    regs->pc = next;
    regs->cpsr &= ~(ARM64_BRANCH_TYPE | CPSR_SOFTWARE_STEP);
    return true;
}

void arm64_step_targets(const struct arm64_general *regs, const struct memory *memory, struct step_targets *targets)
{
    uint32_t word;
    if (!fetch(memory, regs->pc, &word))
        return;
    uint64_t next = regs->pc + 4, target;
    if (direct_target(word, regs->pc, &target)) {
        next = branch_is_taken(word, regs) ? target : next;
    } else if ((word & 0xfe000000) == 0xd6000000) { /* to a register, perhaps signed */
        bool returns_signed = (word & 0xfffffbff) == 0xd65f0bff;
        next = value_of(regs, returns_signed ? LINK_REGISTER : field_of(word, 9, 5));
        /* The signature fills the bits above the address, whose number varies from 36 to 48. */
        uint32_t there;
        for (unsigned bits = 48; bits >= 36 && !fetch(memory, next, &there); bits--)
            next &= (UINT64_C(1) << bits) - 1;
    }
    step_targets_add(targets, next, 4);
}

static bool must_stay(uint32_t word)
{
    bool is_return = (word & 0xfffffc1f) == 0xd65f0000 || (word & 0xfffffbff) == 0xd65f0bff; /* ret, retaa, retab */
    bool is_undefined = (word >> 16) == 0;

    /* FEAT_PAuth_LR mixes pc into a signature: pacm, pac*sppc and aut*sppc. */
    bool signs_with_pc = word == 0xd50324ff || (word & 0xffff801f) == 0xdac1801e || (word & 0xffc0001f) == 0xf380001f;
    return (changes_flow(word) && !is_return) || is_address(word) || is_exclusive(word) || is_undefined ||
           signs_with_pc;
}

static bool relocate_literal_load(uint32_t *word, struct displaced *displaced)
{
    /* The same loads from [register], by the V and opc fields: w, x, sw, prefetch; s, d, q. */
    static const uint32_t through_register[] = {0xb9400000, 0xf9400000, 0xb9800000, 0xf9800000,
                                                0xbd400000, 0xfd400000, 0x3dc00000};
    unsigned form = bit_of(*word, 26) * 4 + field_of(*word, 31, 30), destination = field_of(*word, 4, 0);
    if (form >= COUNT(through_register))
        return false;
    uint64_t address = displaced->from + offset_19(*word);
    int64_t distance = (int64_t)(address - displaced->to);
    if (distance == sign_extend(distance, 21)) {
        *word = (*word & 0xff00001f) | field_of((uint32_t)distance, 20, 2) << 5;
        return true;
    }
    unsigned base = destination == 0 ? 1 : 0;
    *word = through_register[form] | base << 5 | destination;
    displaced->borrowed = base + 1;
    displaced->stand_in = address;
    return true;
}

bool arm64_displace(enum os os, const struct memory *memory, struct displaced *displaced)
{
    uint32_t word;
    if (!fetch(memory, displaced->from, &word) || must_stay(word))
        return false;
    if (is_literal_load(word) && !relocate_literal_load(&word, displaced))
        return false;
    displaced_put(displaced, 4, word);
    displaced->length = displaced->done_offset = 4;
    displaced->next = displaced->from + 4;

    int64_t distance = (int64_t)(displaced->from - displaced->to);
    if (!displaced->borrowed && distance == sign_extend(distance, 28))
        displaced_put(displaced, 4, 0x14000000 | field_of((uint32_t)distance, 27, 2));
    else
        displaced_put_trap(displaced, CPU_ARM64, os, 4);
    return true;
}
