/* Mistakes with memory, code and dyld's list. */
#include "bench.h"

enum {
    PAGE = 0x4000,
    RW = VM_PROT_READ | VM_PROT_WRITE,
    RX = VM_PROT_READ | VM_PROT_EXECUTE
};

static kern_return_t try_read(uint64_t address, size_t size)
{
    char bytes[16];
    mach_vm_size_t count;
    return mach_vm_read_overwrite(task, address, size, (uintptr_t)bytes, &count);
}

CASE(m19_code_needs_a_copy_and_never_write_with_execute)
{
    attach();
    EXPECT(mach_vm_write(task, puppet.tick, (uintptr_t)&(uint32_t){BRK}, 4), KERN_INVALID_ADDRESS);
    EXPECT(mach_vm_protect(task, puppet.tick, 4, FALSE, RW), KERN_PROTECTION_FAILURE);
    EXPECT(mach_vm_protect(task, puppet.tick, 4, FALSE, VM_PROT_ALL | VM_PROT_COPY), KERN_PROTECTION_FAILURE);
    OK(mach_vm_protect(task, puppet.tick, 4, FALSE, RW | VM_PROT_COPY));
    EXPECT(mach_vm_protect(task, puppet.tick, 4, FALSE, VM_PROT_ALL), KERN_PROTECTION_FAILURE);

    command(TICK); /* with the protection not restored */
    struct exception fault = next_exception(EXC_BAD_ACCESS);
    EXPECT(fault.code, KERN_PROTECTION_FAILURE);
    OK(mach_vm_protect(task, puppet.tick, 4, FALSE, RX));
    reply(&fault, KERN_SUCCESS);
    EXPECT(answer(), 0);
    finish();
}

CASE(m19_without_a_flush_the_old_instruction_runs)
{
    attach();
    patch(puppet.tick, BRK, 4, false);
    EXPECT(peek(puppet.tick, 4), BRK);
    command(TICK);
    EXPECT(answer(), 0);
    patch(puppet.tick, BRK, 4, true);
    command(TICK);
    struct exception hit = next_exception(EXC_BREAKPOINT);
    reply(&hit, KERN_SUCCESS);
    finish();
}

CASE(m20_patching_before_the_attach_kills)
{
    spawn(false);
    set_breakpoint();
    command(TICK);
    EXPECT(await_exit(), KILL);
}

static vm_region_submap_short_info_data_64_t region_from(mach_vm_address_t *address, natural_t depth)
{
    vm_region_submap_short_info_data_64_t info;
    mach_vm_size_t size;
    OK(mach_vm_region_recurse(task, address, &size, &depth, (vm_region_recurse_info_t)&info,
                              &(mach_msg_type_number_t){VM_REGION_SUBMAP_SHORT_INFO_COUNT_64}));
    return info;
}

CASE(m21_holes_pages_and_regions)
{
    mach_vm_address_t start = 0;
    attach();
    OK(mach_vm_allocate(task, &start, 3 * PAGE, VM_FLAGS_ANYWHERE));
    OK(mach_vm_deallocate(task, start + PAGE, 0x1000));
    OK(try_read(start + PAGE - 8, 8));
    EXPECT(try_read(start + PAGE - 8, 16), KERN_INVALID_ADDRESS);
    EXPECT(try_read(start + PAGE + 0x1000, 1), KERN_INVALID_ADDRESS);

    mach_vm_address_t found = start + PAGE;
    region_from(&found, 1024);
    EXPECT(found, start + 2 * PAGE);

    found = pc_of(first_thread()); /* in the shared cache */
    EXPECT(region_from(&found, 1024).protection, RX);
    vm_region_submap_short_info_data_64_t outer = region_from(&found, 0);
    REQUIRE(outer.is_submap);
    EXPECT(outer.protection, VM_PROT_READ);
    finish();
}

enum {
    COUNT_AT = 4,
    ARRAY_AT = 8,
    NOTIFIER_AT = 16,
    SELF_AT = 104,
    DYLD_MOVED = 3
};

static uint64_t image_infos(void)
{
    task_dyld_info_data_t info;
    OK(task_info(task, TASK_DYLD_INFO, (task_info_t)&info, &(mach_msg_type_number_t){TASK_DYLD_INFO_COUNT}));
    return info.all_image_info_addr;
}

CASE(m22_dyld_is_not_rebased_at_launch_and_then_moves)
{
    arm_thread_state64_t state;
    struct exception stop = attach_stopped(true);
    uint64_t old_infos = image_infos(), unrebased = peek(old_infos + NOTIFIER_AT, 8);
    EXPECT(peek(old_infos + COUNT_AT, 4), 0);
    EXPECT(try_read(unrebased, 4), KERN_INVALID_ADDRESS);

    uint64_t notifier = unrebased + old_infos - peek(old_infos + SELF_AT, 8);
    uint32_t original = (uint32_t)peek(notifier, 4);
    patch(notifier, BRK, 4, true);
    deliver(&stop, 0);
    stop = next_exception(EXC_BREAKPOINT);
    GET_STATE(stop.thread.name, ARM_THREAD_STATE64, &state);
    EXPECT(state.__x[0], DYLD_MOVED);
    REQUIRE(image_infos() != old_infos);
    patch(notifier, original, 4, true);
    reply(&stop, KERN_SUCCESS);
    REQUIRE(read_table());
    EXPECT(peek(image_infos() + COUNT_AT, 4), 2);
    REQUIRE(peek(image_infos() + NOTIFIER_AT, 8) != notifier);
    REQUIRE(try_read(notifier, 4) != KERN_SUCCESS || peek(notifier, 4) != original);
    finish();
}

CASE(m22_the_list_is_null_while_dyld_edits_it)
{
    attach();
    uint64_t array_at = image_infos() + ARRAY_AT;
    thread_t thread = first_thread();
    OK(SET_STATE(thread, ARM_DEBUG_STATE64, (&(arm_debug_state64_t){.__wvr = {array_at}, .__wcr = {0x1ff5}})));
    command(LOAD_LIBRARY);
    struct exception hit = next_exception(EXC_BREAKPOINT);
    REQUIRE(peek(array_at, 8));
    OK(SET_STATE(thread, ARM_DEBUG_STATE64, &(arm_debug_state64_t){.__mdscr_el1 = 1}));
    reply(&hit, KERN_SUCCESS);
    hit = next_exception(EXC_BREAKPOINT);
    EXPECT(peek(array_at, 8), 0);
    OK(SET_STATE(thread, ARM_DEBUG_STATE64, &(arm_debug_state64_t){0}));
    reply(&hit, KERN_SUCCESS);
    EXPECT(answer(), 0);
    REQUIRE(peek(array_at, 8));
    finish();
}

CASE(the_first_instruction_can_be_patched_and_restored)
{
    struct exception stop = attach_stopped(true);
    uint64_t entry = pc_of(stop.thread.name);
    uint32_t original = (uint32_t)peek(entry, 4);
    patch(entry, BRK, 4, true);
    deliver(&stop, 0);
    stop = next_exception(EXC_BREAKPOINT);
    patch(entry, original, 4, true);
    reply(&stop, KERN_SUCCESS);
    REQUIRE(read_table());
    finish();
}
