/* Cases that run on the model alone. Most need Apple's security policy, shared cache, dyld or CPUs. From one a real
 * kernel would never return. The last two are races that its source allows, and that the model's seeds make far more
 * likely. */
#include "bench.h"

#include <ptrauth.h>

enum {
    NO_PTRAUTH = 1
};
#define ADDRESS_BITS ((UINT64_C(1) << 47) - 1)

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

CASE(an_arm64_debugger_cannot_set_an_arm64e_thread)
{
    arm_thread_state64_t state;
    struct exception hit = stop_at_tick();
    GET_STATE(hit.thread.name, ARM_THREAD_STATE64, &state);
    EXPECT(state.__pad, NO_PTRAUTH);
    EXPECT(SET_STATE(hit.thread.name, ARM_THREAD_STATE64, &state), KERN_PROTECTION_FAILURE);
    resume_to_the_end(&hit);
}

static void convert(thread_t thread, int direction, arm_thread_state64_t *state)
{
    mach_msg_type_number_t count = ARM_THREAD_STATE64_COUNT;
    OK(thread_convert_thread_state(thread, direction, ARM_THREAD_STATE64, (thread_state_t)state, count,
                                   (thread_state_t)state, &count));
}

CASE(an_unsigned_pc_is_corrupted_and_a_converted_one_works)
{
    arm_thread_state64_t state, unsigned_state;
    struct exception hit = stop_at_tick();
    GET_STATE(hit.thread.name, ARM_THREAD_STATE64, &state);
    REQUIRE(state.__pc != puppet.tick);
    EXPECT(state.__pc & ADDRESS_BITS, puppet.tick);
    unsigned_state = state;
    unsigned_state.__pc = puppet.tick;
    OK(SET_STATE(hit.thread.name, ARM_THREAD_STATE64, &unsigned_state));
    reply(&hit, KERN_SUCCESS);
    hit = next_exception(EXC_BAD_ACCESS);

    convert(hit.thread.name, THREAD_CONVERT_THREAD_STATE_TO_SELF, &state);
    state.__pc = ptrauth_sign_unauthenticated(puppet.tick, ptrauth_key_asia, ptrauth_string_discriminator("pc"));
    convert(hit.thread.name, THREAD_CONVERT_THREAD_STATE_FROM_SELF, &state);
    OK(SET_STATE(hit.thread.name, ARM_THREAD_STATE64, &state));
    resume_to_the_end(&hit);
}

CASE(dropping_the_flags_corrupts_a_plain_thread)
{
    arm_thread_state64_t state;
    struct exception hit = stop_at_tick();
    GET_STATE(hit.thread.name, ARM_THREAD_STATE64, &state);
    state.__pad = 0;
    OK(SET_STATE(hit.thread.name, ARM_THREAD_STATE64, &state));
    reply(&hit, KERN_SUCCESS);
    hit = next_exception(EXC_BAD_ACCESS);
    reply(&hit, KERN_SUCCESS);
    finish();
}

CASE(a_return_address_on_the_stack_is_signed)
{
    arm_thread_state64_t state;
    uint32_t opcode;
    mach_vm_size_t count;
    attach();
    set_breakpoint();
    command(TICK_IN_THREADS);
    settle();
    struct exception hit = next_exception(EXC_BREAKPOINT);
    reply(&hit, KERN_SUCCESS);
    GET_STATE(first_thread(), ARM_THREAD_STATE64, &state); /* in pthread_join */
    uint64_t saved = peek(state.__fp + 8, 8);
    EXPECT(mach_vm_read_overwrite(task, saved, 4, (uintptr_t)&opcode, &count), KERN_INVALID_ADDRESS);
    EXPECT(peek((saved & ADDRESS_BITS) - 4, 4) >> 26, 0x25); /* bl */
    finish();
}

CASE(without_developer_mode_steps_do_nothing)
{
    spawn(false);
    install_port((exception_behavior_t)(EXCEPTION_DEFAULT | MACH_EXCEPTION_CODES));
    set_debug(first_thread(), (arm_debug_state64_t){.__mdscr_el1 = 1});
    command(TICK);
    EXPECT(answer(), 0);
    command(FAULT);
    struct exception fault = next_exception(EXC_BAD_ACCESS);
    EXPECT(thread_suspend(fault.thread.name), KERN_INVALID_ARGUMENT);
    reply(&fault, KERN_FAILURE);
    EXPECT(await_exit(), SEGV);
}

/* A 32-bit kernel has no step bit, but a breakpoint can stop at any address but its own. */
CASE(armv7_steps_by_mismatch_through_it_blocks)
{
    enum {
        MISMATCH = 1 << 22,
        LOW_HALF = 0x60,
        HIGH_HALF = 0x180,
        IT_BITS = 0x0600fc00
    };
    uint32_t debug[64] = {0};
    arm_thread_state_t state;
    attach();
    uint64_t code = puppet.tick - 1;
    patch(code, 0x42892001, 4, true);     /* movs r0, #1; cmp r1, r1 */
    patch(code + 4, 0x3002bf0a, 4, true); /* itet eq; addeq r0, #2 */
    patch(code + 8, 0x30083004, 4, true); /* addne r0, #4; addeq r0, #8 */
    patch(code + 12, 0xdefe, 2, true);
    debug[0] = (uint32_t)((code + 6) / 4 * 4);
    debug[16] = 1 | ((code + 6) % 4 ? HIGH_HALF : LOW_HALF);
    thread_t thread = first_thread();
    OK(thread_set_state(thread, ARM_DEBUG_STATE, debug, 64));
    command(TICK);
    struct exception hit = next_exception(EXC_BREAKPOINT);
    GET_STATE(thread, ARM_THREAD_STATE, &state);
    EXPECT(state.__pc, code + 6);
    EXPECT(state.__r[0], 1);
    EXPECT(state.__cpsr & IT_BITS, 0x04000800);

    debug[16] |= MISMATCH;
    OK(thread_set_state(thread, ARM_DEBUG_STATE, debug, 64));
    hit = resume_to_trap(&hit, EXC_ARM_DA_DEBUG, code + 10);
    GET_STATE(thread, ARM_THREAD_STATE, &state);
    EXPECT(state.__r[0], 3);
    debug[16] = 0;
    OK(thread_set_state(thread, ARM_DEBUG_STATE, debug, 64));
    hit = resume_to_trap(&hit, EXC_ARM_BREAKPOINT, 0xdefe);
    GET_STATE(thread, ARM_THREAD_STATE, &state);
    EXPECT(state.__r[0], 11);
    EXPECT(state.__pc, code + 12);
    reply(&hit, KERN_SUCCESS);
    finish();
}

CASE(a_hardened_target_guards_its_exception_ports)
{
    attach();
}

CASE(a_hardened_target_guards_its_registers)
{
    arm_thread_state64_t state;
    struct exception stop = attach_stopped(false);
    GET_STATE(stop.thread.name, ARM_THREAD_STATE64, &state);
    OK(SET_STATE(stop.thread.name, ARM_THREAD_STATE64, &state));
    deliver(&stop, 0);
    settle();
    puts("allowed during an exception");
    fflush(stdout);
    SET_STATE(first_thread(), ARM_THREAD_STATE64, &state);
}

CASE(waiting_for_the_exit_with_sigkill_unanswered_deadlocks)
{
    int status;
    attach();
    OK(kill(pid, KILL));
    while (waitpid(pid, &status, 0) == pid)
        REQUIRE(WIFSTOPPED(status));
}

CASE(patching_before_the_attach_kills)
{
    spawn(false);
    set_breakpoint();
    command(TICK);
    EXPECT(await_exit(), KILL);
}

CASE(dyld_is_not_rebased_at_launch_and_then_moves)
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

CASE(without_a_flush_the_old_instruction_runs)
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

CASE(the_list_is_null_while_dyld_edits_it)
{
    attach();
    uint64_t array_at = image_infos() + ARRAY_AT;
    thread_t thread = first_thread();
    OK(SET_STATE(thread, ARM_DEBUG_STATE64, (&(arm_debug_state64_t){.__wvr = {array_at}, .__wcr = {0x1ff5}})));
    command(LOAD_LIBRARY);
    struct exception hit = next_exception(EXC_BREAKPOINT);
    REQUIRE(peek(array_at, 8));
    set_debug(thread, (arm_debug_state64_t){.__mdscr_el1 = 1});
    reply(&hit, KERN_SUCCESS);
    hit = next_exception(EXC_BREAKPOINT);
    EXPECT(peek(array_at, 8), 0);
    OK(SET_STATE(thread, ARM_DEBUG_STATE64, &(arm_debug_state64_t){0}));
    reply(&hit, KERN_SUCCESS);
    EXPECT(answer(), 0);
    REQUIRE(peek(array_at, 8));
    finish();
}

CASE(a_shallow_look_shows_the_shared_cache_as_one_region)
{
    attach();
    mach_vm_address_t found = pc_of(first_thread());
    EXPECT(region_from(&found, 1024).protection, VM_PROT_READ | VM_PROT_EXECUTE);
    vm_region_submap_short_info_data_64_t outer = region_from(&found, 0);
    REQUIRE(outer.is_submap);
    EXPECT(outer.protection, VM_PROT_READ);
    finish();
}

CASE(code_is_never_writable_and_executable_at_once)
{
    attach();
    EXPECT(mach_vm_protect(task, puppet.tick, 4, FALSE, VM_PROT_ALL | VM_PROT_COPY), KERN_PROTECTION_FAILURE);
    OK(mach_vm_protect(task, puppet.tick, 4, FALSE, VM_PROT_READ | VM_PROT_WRITE | VM_PROT_COPY));
    EXPECT(mach_vm_protect(task, puppet.tick, 4, FALSE, VM_PROT_ALL), KERN_PROTECTION_FAILURE);
    finish();
}

CASE(an_exception_can_come_after_the_drain)
{
    bool late = false;
    attach();
    for (int round = 0; round < 300 && !late; round++) {
        struct exception hits[3];
        int count = 1;
        set_breakpoint();
        command(TICK_IN_THREADS);
        hits[0] = next_exception(EXC_BREAKPOINT);
        OK(task_suspend(task));
        while (count < 3 && receive(&hits[count], 0))
            count++;
        for (; count < 3 && poll_exception(&hits[count]); count++)
            late = true;
        clear_breakpoint();
        while (count)
            reply(&hits[--count], KERN_SUCCESS);
        OK(task_resume(task));
        EXPECT(answer(), 0);
    }
    REQUIRE(late);
    finish();
}

CASE(a_thread_appears_in_a_suspended_task)
{
    bool appeared = false;
    attach();
    for (int round = 0; round < 50 && !appeared; round++) {
        command(TICK_IN_WORKER);
        struct exception trap = next_exception(EXC_BREAKPOINT);
        OK(task_suspend(task));
        unsigned listed = thread_count();
        settle();
        appeared = thread_count() > listed;
        set_pc(trap.thread.name, pc_of(trap.thread.name) + (is_x86() ? 0 : 4));
        reply(&trap, KERN_SUCCESS);
        OK(task_resume(task));
        EXPECT(answer(), 0);
    }
    REQUIRE(appeared);
    finish();
}
