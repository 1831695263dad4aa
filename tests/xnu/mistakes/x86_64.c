/* Mistakes with x86-64's thread states and debug registers. */
#include "bench.h"

CASE(a_thread_stops_after_an_int3_and_keeps_dr6)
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

    patch(puppet.tick, 0xcc90, 2, false); /* nop; int3 */
    command(TICK);
    hit = resume_to_trap(&hit, EXC_I386_BPT, 0);
    GET_STATE(thread, x86_THREAD_STATE64, &state);
    EXPECT(state.__rip, puppet.tick + 2);
    GET_STATE(thread, x86_DEBUG_STATE64, &debug);
    EXPECT(debug.__dr6 & 0xf, 1);
    OK(task_suspend(task));
    reply(&hit, KERN_SUCCESS);
    finish();
}

CASE(cs_is_not_a_selector_inside_a_system_call)
{
    x86_thread_state64_t state;
    attach();
    GET_STATE(first_thread(), x86_THREAD_STATE64, &state);
    SAW("cs in read: %d", (int)state.__cs);
    finish();
}

CASE(there_is_no_cache_to_flush)
{
    attach();
    REQUIRE(mach_vm_machine_attribute(task, puppet.tick, 1, MATTR_CACHE, &(int){MATTR_VAL_CACHE_FLUSH}));
    finish();
}
