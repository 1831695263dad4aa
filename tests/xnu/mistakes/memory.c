/* Mistakes with memory and code. */
#include "bench.h"

enum {
    RW = VM_PROT_READ | VM_PROT_WRITE,
    RX = VM_PROT_READ | VM_PROT_EXECUTE
};

CASE(code_needs_a_copy_and_its_protection_back)
{
    attach();
    EXPECT(mach_vm_write(task, puppet.tick, (uintptr_t)&(uint32_t){BRK}, 4), KERN_INVALID_ADDRESS);
    EXPECT(mach_vm_protect(task, puppet.tick, 4, FALSE, RW), KERN_PROTECTION_FAILURE);
    OK(mach_vm_protect(task, puppet.tick, 4, FALSE, RW | VM_PROT_COPY));

    command(TICK); /* with the protection not restored */
    struct exception fault = next_exception(EXC_BAD_ACCESS);
    EXPECT(fault.code, KERN_PROTECTION_FAILURE);
    OK(mach_vm_protect(task, puppet.tick, 4, FALSE, RX));
    reply(&fault, KERN_SUCCESS);
    EXPECT(answer(), 0);
    finish();
}

CASE(reads_are_all_or_nothing_and_a_hole_gives_the_next_region)
{
    task_vm_info_data_t info;
    mach_vm_address_t start = 0;
    attach();
    OK(task_info(task, TASK_VM_INFO, (task_info_t)&info, &(mach_msg_type_number_t){TASK_VM_INFO_REV0_COUNT}));
    uint64_t page = (uint64_t)info.page_size;
    OK(mach_vm_allocate(task, &start, 3 * page, VM_FLAGS_ANYWHERE));
    OK(mach_vm_deallocate(task, start + page, 1));
    OK(try_read(start + page - 8, 8));
    EXPECT(try_read(start + page - 8, 16), KERN_INVALID_ADDRESS);
    EXPECT(try_read(start + 2 * page - 1, 1), KERN_INVALID_ADDRESS);

    mach_vm_address_t found = start + page;
    region_from(&found, 1024);
    EXPECT(found, start + 2 * page);
    finish();
}

CASE(the_first_instruction_can_be_patched_and_restored)
{
    struct exception stop = attach_stopped(true);
    uint64_t entry = pc_of(stop.thread.name);
    uint32_t original = (uint32_t)peek(entry, 4);
    patch(entry, trap_instruction(), 4, true);
    deliver(&stop, 0);
    stop = next_exception(EXC_BREAKPOINT);
    patch(entry, original, 4, true);
    set_pc(stop.thread.name, entry);
    reply(&stop, KERN_SUCCESS);
    REQUIRE(read_table());
    finish();
}
