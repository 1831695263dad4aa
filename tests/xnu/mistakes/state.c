/* Mistakes with thread states, stepping and debug registers. */
#include "bench.h"

#include <ptrauth.h>

enum {
    BREAK = 0x1e5,
    WATCH_FOUR_BYTES = 0x1f5,
    NO_PTRAUTH = 1
};
#define ADDRESS_BITS ((UINT64_C(1) << 47) - 1)

/* Stops the puppet at the start of tick, with no breakpoint left there. */
static struct exception stop_at_tick(void)
{
    attach();
    set_breakpoint();
    command(TICK);
    struct exception hit = next_exception(EXC_BREAKPOINT);
    clear_breakpoint();
    return hit;
}

static void set_debug(thread_t thread, arm_debug_state64_t debug)
{
    OK(SET_STATE(thread, ARM_DEBUG_STATE64, &(arm_debug_state64_t){0}));
    OK(SET_STATE(thread, ARM_DEBUG_STATE64, &debug));
}

static struct exception resume_to_trap(const struct exception *from, int64_t code, uint64_t subcode)
{
    reply(from, KERN_SUCCESS);
    struct exception next = next_exception(EXC_BREAKPOINT);
    EXPECT(next.code, code);
    EXPECT(next.subcode, subcode);
    return next;
}

static void resume_to_the_end(const struct exception *from)
{
    struct exception false_step;
    reply(from, KERN_SUCCESS);
    while (poll_exception(&false_step)) {
        EXPECT(false_step.subcode, 0);
        reply(&false_step, KERN_SUCCESS);
    }
    EXPECT(answer(), 0);
    finish();
}

CASE(m14_counts_must_be_right)
{
    arm_neon_state64_t neon;
    arm_thread_state64_t general;
    mach_msg_type_number_t count = 130;
    attach();
    thread_t thread = first_thread();
    EXPECT(thread_get_state(thread, ARM_NEON_STATE64, (thread_state_t)&neon, &count), KERN_INVALID_ARGUMENT);
    EXPECT(thread_set_state(thread, ARM_NEON_STATE64, (thread_state_t)&neon, 130), KERN_INVALID_ARGUMENT);
    count = THREAD_STATE_MAX;
    OK(thread_get_state(thread, ARM_THREAD_STATE64, (thread_state_t)&general, &count));
    EXPECT(thread_get_state(thread, ARM_NEON_STATE64, (thread_state_t)&neon, &count), KERN_INVALID_ARGUMENT);
    finish();
}

CASE(m15_an_arm64_debugger_cannot_set_an_arm64e_thread)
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

CASE(m15_an_unsigned_pc_is_corrupted_and_a_converted_one_works)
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

CASE(m15_dropping_the_flags_corrupts_a_plain_thread)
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

CASE(m15_a_return_address_on_the_stack_is_signed)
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

CASE(m16_cpsr_does_not_step)
{
    arm_thread_state64_t state;
    struct exception hit = stop_at_tick();
    GET_STATE(hit.thread.name, ARM_THREAD_STATE64, &state);
    state.__cpsr |= 1 << 21;
    OK(SET_STATE(hit.thread.name, ARM_THREAD_STATE64, &state));
    resume_to_the_end(&hit);
}

CASE(m16_an_interrupted_step_keeps_its_bit)
{
    arm_debug_state64_t debug;
    struct exception hit = stop_at_tick();
    thread_t thread = first_thread();
    set_debug(thread, (arm_debug_state64_t){.__mdscr_el1 = 1});
    OK(kill(pid, USR1));
    reply(&hit, KERN_SUCCESS);
    hit = next_signal(USR1);
    OK(thread_update(&hit, 0));
    hit = resume_to_trap(&hit, EXC_ARM_BREAKPOINT, 0);
    EXPECT(pc_of(thread), puppet.tick + 4);
    GET_STATE(thread, ARM_DEBUG_STATE64, &debug);
    EXPECT(debug.__mdscr_el1, 0);
    resume_to_the_end(&hit);
}

CASE(m16_setting_only_the_step_bit_wipes_the_slots)
{
    struct exception hit = stop_at_tick();
    set_debug(hit.thread.name, (arm_debug_state64_t){.__wvr = {puppet.ticks / 8 * 8}, .__wcr = {0x1ff5}});
    set_debug(hit.thread.name, (arm_debug_state64_t){.__mdscr_el1 = 1});
    hit = resume_to_trap(&hit, EXC_ARM_BREAKPOINT, 0);
    resume_to_the_end(&hit);
}

CASE(m16_a_continue_after_a_step_can_give_a_false_step)
{
    bool seen = false;
    attach();
    arm_debug_state64_t armed = {.__wvr = {puppet.watched}, .__wcr = {WATCH_FOUR_BYTES}, .__mdscr_el1 = 1};
    thread_t thread = first_thread();
    for (int round = 0; round < 200 && !seen; round++) {
        set_debug(thread, armed);
        command(TICK);
        struct exception step = next_exception(EXC_BREAKPOINT);
        set_debug(thread, armed); /* That step only ended the system call. */
        step = resume_to_trap(&step, EXC_ARM_BREAKPOINT, 0);
        uint64_t pc = pc_of(thread);
        reply(&step, KERN_SUCCESS);
        for (; poll_exception(&step); seen = true) {
            EXPECT(step.subcode, 0);
            EXPECT(pc_of(thread), pc);
            reply(&step, KERN_SUCCESS);
        }
        EXPECT(answer(), 0);
    }
    REQUIRE(seen);
    finish();
}

CASE(m17_arm64_stops_on_the_brk)
{
    struct exception hit = stop_at_tick();
    EXPECT(hit.subcode, puppet.tick);
    EXPECT(pc_of(hit.thread.name), puppet.tick);
    resume_to_the_end(&hit);
}

CASE(m17_x86_stops_after_the_int3_and_keeps_dr6)
{
    x86_thread_state64_t state;
    x86_debug_state64_t debug = {.__dr7 = 1 | 1 << 16 | 3 << 18};
    attach();
    thread_t thread = first_thread();
    debug.__dr0 = puppet.watched;
    OK(SET_STATE(thread, x86_DEBUG_STATE64, &debug));
    command(WRITE_WATCHED);
    struct exception hit = next_exception(EXC_BREAKPOINT);
    EXPECT(hit.code, EXC_I386_SGL);
    EXPECT(INT_AT(puppet.watched), 1);

    patch(puppet.tick, 0xcc, 1, false);
    command(TICK);
    hit = resume_to_trap(&hit, EXC_I386_BPT, 0);
    GET_STATE(thread, x86_THREAD_STATE64, &state);
    EXPECT(state.__rip, puppet.tick + 1);
    GET_STATE(thread, x86_DEBUG_STATE64, &debug);
    EXPECT(debug.__dr6 & 0xf, 1);
    OK(task_suspend(task));
    reply(&hit, KERN_SUCCESS);
    finish();
}

CASE(m18_an_armed_watchpoint_stops_the_same_store_again)
{
    attach();
    thread_t thread = first_thread();
    set_debug(thread, (arm_debug_state64_t){.__wvr = {puppet.watched}, .__wcr = {WATCH_FOUR_BYTES}});
    command(WRITE_WATCHED);
    struct exception hit = next_exception(EXC_BREAKPOINT);
    uint64_t pc = pc_of(thread);
    hit = resume_to_trap(&hit, EXC_ARM_DA_DEBUG, puppet.watched);
    EXPECT(pc_of(thread), pc);
    EXPECT(INT_AT(puppet.watched), 0);
    set_debug(thread, (arm_debug_state64_t){.__mdscr_el1 = 1});
    hit = resume_to_trap(&hit, EXC_ARM_BREAKPOINT, 0);
    EXPECT(INT_AT(puppet.watched), 1);
    resume_to_the_end(&hit);
}

CASE(m18_an_armed_breakpoint_stops_again)
{
    attach();
    set_debug(first_thread(), (arm_debug_state64_t){.__bvr[5] = puppet.tick, .__bcr[5] = BREAK});
    command(TICK);
    struct exception hit = next_exception(EXC_BREAKPOINT);
    hit = resume_to_trap(&hit, EXC_ARM_BREAKPOINT, puppet.tick);
    set_debug(hit.thread.name, (arm_debug_state64_t){0});
    resume_to_the_end(&hit);
}

CASE(m18_spare_slots_and_later_threads_are_not_armed)
{
    attach();
    arm_debug_state64_t watch = {.__wvr = {puppet.watched}, .__wcr = {WATCH_FOUR_BYTES}};
    set_debug(first_thread(), (arm_debug_state64_t){.__wvr[4] = puppet.watched, .__wcr[4] = WATCH_FOUR_BYTES});
    command(WRITE_WATCHED);
    EXPECT(answer(), 0);
    set_debug(first_thread(), watch);
    command(WRITE_WATCHED_IN_THREAD);
    EXPECT(answer(), 0);

    OK(task_set_state(task, ARM_DEBUG_STATE64, (thread_state_t)&watch, ARM_DEBUG_STATE64_COUNT));
    command(WRITE_WATCHED_IN_THREAD);
    struct exception hit = next_exception(EXC_BREAKPOINT);
    set_debug(hit.thread.name, (arm_debug_state64_t){0});
    resume_to_the_end(&hit);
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
