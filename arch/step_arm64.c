/* Emulating and displacing arm64 instructions. */
#include "arch/arm64_instruction.h"

#define CPSR_SOFTWARE_STEP 0x200000U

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

static bool relocate_literal_load(uint32_t *word, struct displaced *displaced)
{
    unsigned base = field_of(*word, 4, 0) == 0 ? 1 : 0;
    if (!load_through_register(*word, base))
        return false;
    uint64_t address = displaced->from + offset_19(*word);
    int64_t distance = (int64_t)(address - displaced->to);
    if (distance == sign_extend(distance, 21)) {
        *word = (*word & 0xff00001f) | field_of((uint32_t)distance, 20, 2) << 5;
        return true;
    }
    *word = load_through_register(*word, base);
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
