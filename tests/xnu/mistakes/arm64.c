/* Mistakes with arm64's thread states, steps, debug registers and caches. */
#include "bench.h"

enum {
    BREAK = 0x1e5,
    WATCH_FOUR_BYTES = 0x1f5
};

CASE(state_counts_must_be_right)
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

CASE(cpsr_does_not_step)
{
    arm_thread_state64_t state;
    struct exception hit = stop_at_tick();
    GET_STATE(hit.thread.name, ARM_THREAD_STATE64, &state);
    state.__cpsr |= 1 << 21;
    OK(SET_STATE(hit.thread.name, ARM_THREAD_STATE64, &state));
    resume_to_the_end(&hit);
}

CASE(an_interrupted_step_keeps_its_bit)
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

CASE(setting_only_the_step_bit_wipes_the_slots)
{
    struct exception hit = stop_at_tick();
    set_debug(hit.thread.name, (arm_debug_state64_t){.__wvr = {puppet.ticks / 8 * 8}, .__wcr = {0x1ff5}});
    set_debug(hit.thread.name, (arm_debug_state64_t){.__mdscr_el1 = 1});
    hit = resume_to_trap(&hit, EXC_ARM_BREAKPOINT, 0);
    resume_to_the_end(&hit);
}

CASE(arm64_stops_on_the_brk)
{
    struct exception hit = stop_at_tick();
    EXPECT(hit.subcode, puppet.tick);
    EXPECT(pc_of(hit.thread.name), puppet.tick);
    resume_to_the_end(&hit);
}

CASE(an_armed_watchpoint_stops_the_same_store_again)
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

CASE(an_armed_breakpoint_stops_again)
{
    attach();
    set_debug(first_thread(), (arm_debug_state64_t){.__bvr[5] = puppet.tick, .__bcr[5] = BREAK});
    command(TICK);
    struct exception hit = next_exception(EXC_BREAKPOINT);
    hit = resume_to_trap(&hit, EXC_ARM_BREAKPOINT, puppet.tick);
    set_debug(hit.thread.name, (arm_debug_state64_t){0});
    resume_to_the_end(&hit);
}

CASE(spare_slots_and_later_threads_are_not_armed)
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

CASE(a_debug_register_left_behind_kills)
{
    attach();
    OK(SET_STATE(first_thread(), ARM_DEBUG_STATE64,
                 (&(arm_debug_state64_t){.__bvr = {puppet.tick}, .__bcr = {0x1e5}})));
    detach(true);
    EXPECT(status_after_tick(), TRAP);
}

CASE(a_step_bit_left_behind_kills)
{
    attach();
    OK(SET_STATE(first_thread(), ARM_DEBUG_STATE64, &(arm_debug_state64_t){.__mdscr_el1 = 1}));
    detach(true);
    EXPECT(status_after_tick(), TRAP);
}

CASE(task_debug_state_and_ports_left_behind_are_found)
{
    arm_debug_state64_t debug = {.__bvr = {4}, .__bcr = {0x1e5}};
    attach();
    OK(task_set_state(task, ARM_DEBUG_STATE64, (thread_state_t)&debug, ARM_DEBUG_STATE64_COUNT));
    detach(false);
    command(QUIT);
}

CASE(codes_are_at_68_and_may_be_one)
{
    arm_thread_state64_t state;
    uint64_t at_68;
    attach();
    patch(puppet.tick, 0x92800f50, 4, true);     /* mov x16, #-123: no such Mach trap */
    patch(puppet.tick + 4, 0xd4001001, 4, true); /* svc #0x80 */
    command(TICK);
    struct exception call = next_exception(EXC_SYSCALL);
    memcpy(&at_68, (char *)&call + 68, sizeof at_68);
    EXPECT(at_68, 123);
    EXPECT(call.code_count, 1);
    EXPECT(call.header.msgh_size, 76);
    GET_STATE(call.thread.name, ARM_THREAD_STATE64, &state);
    EXPECT(state.__pc, puppet.tick + 8);
    OK(task_suspend(task));
    reply(&call, KERN_SUCCESS);
    finish();
}

CASE(a_core_may_keep_a_debug_state_that_is_edited_in_place)
{
    bool went_wrong = false;
    struct exception stop = stop_at_tick();
    thread_t thread = first_thread();
    for (int round = 0; round < 300 && !went_wrong; round++) {
        set_pc(thread, puppet.tick);
        OK(SET_STATE(thread, ARM_DEBUG_STATE64, &(arm_debug_state64_t){.__mdscr_el1 = 1}));
        stop = resume_to_trap(&stop, EXC_ARM_BREAKPOINT, 0);
        went_wrong = pc_of(thread) != puppet.tick + 4;
    }
    SAW("a step stood still: %s", YES_OR_NO(went_wrong));

    for (int round = 0; round < 300; round++) {
        set_pc(thread, puppet.tick);
        set_debug(thread, (arm_debug_state64_t){.__mdscr_el1 = 1});
        stop = resume_to_trap(&stop, EXC_ARM_BREAKPOINT, 0);
        EXPECT(pc_of(thread), puppet.tick + 4);
    }
    resume_to_the_end(&stop);
}

CASE(a_step_may_hide_a_watchpoint)
{
    attach();
    thread_t thread = first_thread();
    arm_debug_state64_t debug = {.__wvr = {puppet.watched}, .__wcr = {WATCH_FOUR_BYTES}};
    set_debug(thread, debug);
    command(WRITE_WATCHED);
    struct exception stop = next_exception(EXC_BREAKPOINT);
    debug.__mdscr_el1 = 1;
    set_debug(thread, debug);
    reply(&stop, KERN_SUCCESS);
    stop = next_exception(EXC_BREAKPOINT);
    SAW("the store that is stepped is a hit: %s", YES_OR_NO(stop.code == EXC_ARM_DA_DEBUG));
    set_debug(thread, (arm_debug_state64_t){0});
    resume_to_the_end(&stop);
}
