/* Debug slots and the FXSAVE image. Expected values follow Intel's SDM and the Arm ARM. */
#include <string.h>

#include "arch/debug.h"
#include "arch/x87.h"
#include "check.h"

static const struct debug_capacity four_shared = {4, 4, .shared = true}, roomy = {16, 16, .has_masks = true};

/* Whether the hardware would see an access to this byte, going by the values of the slot's registers. */
static bool arm_slot_covers(const struct arch *arch, const struct debug_slot *slot, uint64_t address)
{
    uint64_t value = debug_arm_value(arch, slot);
    uint32_t control = debug_arm_control(arch, slot), mask = (control >> 24) & 31;
    if (mask)
        return address >> mask == value >> mask;
    return address - value < 8 && (control >> (5 + address - value)) & 1;
}

static bool x86_slot_covers(const struct debug_slots *slots, size_t index, uint64_t address)
{
    static const uint64_t lengths[] = {1, 2, 8, 4};
    uint64_t control = debug_x86_control(slots), length = lengths[(control >> (18 + 4 * index)) & 3];
    return (control >> (2 * index)) & 1 && address / length == slots->slots[index].address / length;
}

TEST(slots_cover_exactly_the_range)
{
    uint64_t seed = 1;
    size_t accepted = 0;
    for (int round = 0; round < 3000; round++) {
        const struct arch *arch = arch_of(round % CPU_COUNT);
        bool is_x86 = cpu_is_x86(arch->cpu);
        struct debug_slot request = {0x1000 + check_random(&seed) % 64, 1 + check_random(&seed) % 40, WATCH_WRITE};
        struct debug_slots slots = {0};
        if (!debug_slots_add(arch, is_x86 ? &four_shared : &roomy, request, &slots)) {
            CHECK(slots.count == 0 && request.length > 8);
            continue;
        }
        accepted++;
        for (uint64_t address = 0xfc0; address < 0x10c0; address++) {
            size_t covering = 0;
            for (size_t i = 0; i < slots.count; i++)
                covering +=
                    is_x86 ? x86_slot_covers(&slots, i, address) : arm_slot_covers(arch, &slots.slots[i], address);
            REQUIRE(covering == (address - request.address < request.length));
        }
    }
    CHECK(accepted > 2000);
}

TEST(slots_are_shared_and_run_out)
{
    const struct arch *x86 = arch_of(CPU_X86_64);
    struct debug_slots slots = {0};
    CHECK(debug_slots_add(x86, &four_shared, (struct debug_slot){0x1000, 16, WATCH_WRITE}, &slots));
    CHECK(debug_slots_add(x86, &four_shared, (struct debug_slot){0x1008, 8, WATCH_WRITE}, &slots));
    CHECK(debug_slots_add(x86, &four_shared, (struct debug_slot){0x4001, 1, WATCH_EXECUTE}, &slots));
    CHECK(!debug_slots_add(x86, &four_shared, (struct debug_slot){0x2000, 16, WATCH_ACCESS}, &slots));
    CHECK(!debug_slots_add(x86, &four_shared, (struct debug_slot){0x2000, 4, WATCH_READ}, &slots));
    CHECK(!debug_slots_add(x86, &four_shared, (struct debug_slot){UINT64_MAX, 2, WATCH_WRITE}, &slots));
    CHECK_EQUAL("dr7", debug_x86_control(&slots), 0x00990015);
    CHECK(debug_x86_hit(&slots, 0xffff0ff6) == &slots.slots[1]);
    CHECK(debug_x86_hit(&slots, 0xffff4ff0) == NULL);
}

TEST(arm_controls)
{
    const struct arch *arm64 = arch_of(CPU_ARM64), *armv7 = arch_of(CPU_ARMV7);
    CHECK_EQUAL("breakpoint", debug_arm_control(arm64, &(struct debug_slot){0x1004, 4, WATCH_EXECUTE}), 0x1e5);
    CHECK_EQUAL("odd halfword", debug_arm_control(armv7, &(struct debug_slot){0x1002, 2, WATCH_EXECUTE}), 0x185);
    CHECK_EQUAL("store", debug_arm_control(arm64, &(struct debug_slot){0x1004, 4, WATCH_WRITE}), 0x1e15);
    CHECK_EQUAL("load", debug_arm_control(armv7, &(struct debug_slot){0x1005, 1, WATCH_READ}), 0x4d);
    CHECK_EQUAL("masked", debug_arm_control(arm64, &(struct debug_slot){0x1000, 64, WATCH_ACCESS}), 0x06001ffd);
}

TEST(x87_tags_follow_the_values)
{
    /* After fld1 and fldz: the top is register 6 and holds zero, register 7 holds one. */
    uint8_t image[FXSAVE_SIZE] = {0x7f, 0x03, 0x00, 0x30, 0xc0}, again[FXSAVE_SIZE] = {0};
    memcpy(image + 48, (uint8_t[]){0, 0, 0, 0, 0, 0, 0, 0x80, 0xff, 0x3f}, 10);
    struct x86_64_vector regs = {0};
    x87_load_fxsave(&regs, image);
    CHECK_EQUAL("tags", regs.ftag, 0x1fff);
    x87_store_fxsave(&regs, again);
    CHECK(memcmp(image, again, sizeof image) == 0);
}
