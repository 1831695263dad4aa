#include "arch/debug.h"

#define ARM64_MASK_LENGTH_MAX (UINT64_C(1) << 31)

/* The fields of DBGBCR and DBGWCR. */
enum {
    ARM_ENABLED = 1 << 0,
    ARM_USER_MODE = 2 << 1,
    ARM_ON_LOAD = 1 << 3,
    ARM_ON_STORE = 1 << 4,
    ARM_BYTES_SHIFT = 5,
    ARM_MASK_SHIFT = 24,
};

static uint64_t largest_aligned_block(uint64_t address, uint64_t length, uint64_t limit)
{
    uint64_t block = limit;
    while (block > length || address % block != 0)
        block /= 2;
    return block;
}

/* How much of the start of a range one slot can watch. */
static uint64_t first_piece(const struct arch *arch, const struct debug_capacity *capacity, uint64_t address,
                            uint64_t length)
{
    if (arch->cpu != CPU_ARM64)
        return largest_aligned_block(address, length, cpu_is_x86(arch->cpu) ? 8 : 4);
    uint64_t within_word = min_u64(length, 8 - address % 8);
    if (!capacity->has_masks)
        return within_word;
    return max_u64(within_word, largest_aligned_block(address, length, ARM64_MASK_LENGTH_MAX));
}

static bool add_slot(const struct debug_capacity *capacity, struct debug_slot slot, struct debug_slots *slots)
{
    bool is_breakpoint = slot.kind == WATCH_EXECUTE;
    size_t in_bank = 0;
    for (size_t i = 0; i < slots->count; i++) {
        const struct debug_slot *other = &slots->slots[i];
        if (other->address == slot.address && other->length == slot.length && other->kind == slot.kind)
            return true;
        if (capacity->shared || (other->kind == WATCH_EXECUTE) == is_breakpoint)
            in_bank++;
    }
    if (in_bank >= (is_breakpoint ? capacity->breakpoints : capacity->watchpoints) || slots->count == DEBUG_SLOTS_MAX)
        return false;
    slots->slots[slots->count++] = slot;
    return true;
}

bool debug_slots_add(const struct arch *arch, const struct debug_capacity *capacity, struct debug_slot request,
                     struct debug_slots *slots)
{
    if (request.kind == WATCH_EXECUTE)
        return add_slot(capacity, request, slots);

    uint64_t last = arch->pointer_size == 4 ? UINT32_MAX : UINT64_MAX;
    if (request.length == 0 || request.address > last || request.length - 1 > last - request.address)
        return false;
    if (request.kind == WATCH_READ && cpu_is_x86(arch->cpu))
        return false;

    size_t count_before = slots->count;
    while (request.length > 0) {
        struct debug_slot piece = request;
        piece.length = first_piece(arch, capacity, request.address, request.length);
        if (!add_slot(capacity, piece, slots)) {
            slots->count = count_before;
            return false;
        }
        request.address += piece.length;
        request.length -= piece.length;
    }
    return true;
}

uint64_t debug_arm_value(const struct arch *arch, const struct debug_slot *slot)
{
    return align_down(slot->address, slot->kind == WATCH_EXECUTE ? 4 : arch->pointer_size);
}

uint32_t debug_arm_control(const struct arch *arch, const struct debug_slot *slot)
{
    uint32_t control = ARM_ENABLED | ARM_USER_MODE;
    if (slot->kind == WATCH_EXECUTE) {
        bool thumb = arch->cpu == CPU_ARMV7 && slot->length != 4;
        uint32_t bytes = thumb ? 0x3U << (slot->address & 2) : 0xfU;
        return control | bytes << ARM_BYTES_SHIFT;
    }

    if (slot->kind != WATCH_WRITE)
        control |= ARM_ON_LOAD;
    if (slot->kind != WATCH_READ)
        control |= ARM_ON_STORE;
    if (slot->length > 8)
        return control | 0xffU << ARM_BYTES_SHIFT | (uint32_t)__builtin_ctzll(slot->length) << ARM_MASK_SHIFT;
    uint32_t bytes = ((1U << slot->length) - 1) << (slot->address - debug_arm_value(arch, slot));
    return control | bytes << ARM_BYTES_SHIFT;
}

uint64_t debug_x86_control(const struct debug_slots *slots)
{
    static const uint8_t access_code[] = {[WATCH_EXECUTE] = 0, [WATCH_WRITE] = 1, [WATCH_ACCESS] = 3};
    static const uint8_t length_code[] = {[1] = 0, [2] = 1, [4] = 3, [8] = 2};
    uint64_t control = 0;
    for (size_t i = 0; i < slots->count; i++) {
        const struct debug_slot *slot = &slots->slots[i];
        uint64_t field = slot->kind == WATCH_EXECUTE ? 0 : access_code[slot->kind] | length_code[slot->length] << 2;
        control |= UINT64_C(1) << (2 * i) | field << (16 + 4 * i);
    }
    return control;
}

const struct debug_slot *debug_x86_hit(const struct debug_slots *slots, uint64_t dr6)
{
    const struct debug_slot *hit = NULL;
    for (size_t i = 0; i < slots->count; i++) {
        const struct debug_slot *slot = &slots->slots[i];
        if ((dr6 >> i & 1) &&
            (!hit || hit->kind == WATCH_EXECUTE || (slot->kind == WATCH_WRITE && hit->kind != WATCH_WRITE)))
            hit = slot;
    }
    return hit;
}
