/* Mistakes with messages, rights, threads and children. */
#include "bench.h"

CASE(without_a_reply_the_thread_hangs)
{
    struct exception stop = attach_stopped(false);
    OK(thread_update(&stop, 0));
    command(TICK);
    EXPECT(answer(), -1);
    release_rights(&stop);
}

CASE(a_malformed_reply_becomes_a_signal_and_a_second_one_fails)
{
    attach();
    set_breakpoint();
    command(TICK);
    struct exception hit = next_exception(EXC_BREAKPOINT);
    clear_breakpoint();
    OK(send_reply(&hit, 2405, KERN_SUCCESS));
    EXPECT(send_reply(&hit, 2505, KERN_SUCCESS), MACH_SEND_INVALID_DEST);
    release_rights(&hit);
    struct exception signal = next_signal(TRAP);
    deliver(&signal, 0);
    finish();
}

CASE(without_the_codes_flag_addresses_are_cut)
{
    attach();
    install_port(EXCEPTION_DEFAULT);
    set_breakpoint();
    command(TICK);
    struct exception hit = next_exception(EXC_BREAKPOINT);
    EXPECT(hit.header.msgh_id, 2401);
    EXPECT(hit.header.msgh_size, 76);
    EXPECT(hit.code, is_x86() ? 2 : puppet.tick << 32 | 1);
    install_port((exception_behavior_t)(EXCEPTION_DEFAULT | MACH_EXCEPTION_CODES));
    reply(&hit, KERN_SUCCESS);
    finish();
}

CASE(no_room_for_the_trailer_destroys_the_message)
{
    struct exception lost;
    attach();
    set_breakpoint();
    command(TICK);
    EXPECT(mach_msg(&lost.header, MACH_RCV_MSG, 0, 84, port, 0, 0), MACH_RCV_TOO_LARGE);
    struct exception signal = next_signal(TRAP);
    deliver(&signal, TRAP);
    EXPECT(await_exit(), TRAP);
}

CASE(leaked_rights_lists_and_buffers_are_found)
{
    thread_act_array_t threads;
    mach_msg_type_number_t count;
    vm_offset_t bytes;
    attach();
    OK(task_threads(task, &threads, &count));
    OK(mach_vm_read(task, puppet.tick, 4, &bytes, &count));
    finish();
}

CASE(a_name_released_twice_is_recycled)
{
    mach_port_t other;
    attach();
    thread_t thread = first_thread();
    OK(mach_port_deallocate(mach_task_self(), thread));
    EXPECT(mach_port_deallocate(mach_task_self(), thread), KERN_INVALID_NAME);
    OK(mach_port_allocate(mach_task_self(), MACH_PORT_RIGHT_RECEIVE, &other));
    EXPECT(other >> 8, thread >> 8);
    REQUIRE(other != thread); /* by its generation */
    EXPECT(thread_suspend(thread), MACH_SEND_INVALID_DEST);
}

CASE(an_exception_stops_only_its_thread)
{
    attach();
    set_breakpoint();
    command(START_SPINNER);
    command(TICK);
    struct exception hit = next_exception(EXC_BREAKPOINT);
    int before = INT_AT(puppet.spins);
    settle();
    REQUIRE(INT_AT(puppet.spins) > before);
    OK(task_suspend(task));
    before = INT_AT(puppet.spins);
    settle();
    EXPECT(INT_AT(puppet.spins), before);
    reply(&hit, KERN_SUCCESS);
    finish();
}

CASE(each_simultaneous_exception_needs_its_reply)
{
    struct exception hits[3];
    attach();
    set_breakpoint();
    command(TICK_IN_THREADS);
    for (int i = 0; i < 3; i++)
        hits[i] = next_exception(EXC_BREAKPOINT);
    clear_breakpoint();
    reply(&hits[0], KERN_SUCCESS);
    EXPECT(answer(), -1);
    EXPECT(INT_AT(puppet.ticks), 1);
    reply(&hits[1], KERN_SUCCESS);
    reply(&hits[2], KERN_SUCCESS);
    EXPECT(answer(), 0);
    finish();
}

CASE(a_child_inherits_the_port_and_the_breakpoint)
{
    int child;
    attach();
    set_breakpoint();
    command(TICK_IN_CHILD);
    struct exception hit = next_exception(EXC_BREAKPOINT);
    REQUIRE(hit.task.name != task);
    OK(pid_for_task(hit.task.name, &child));
    REQUIRE(child != pid);
    EXPECT(answer(), -1);
    reply(&hit, KERN_FAILURE);
    struct exception signal = next_signal(20); /* SIGCHLD */
    deliver(&signal, 0);
    EXPECT(answer(), TRAP);
    finish();
}

CASE(exec_makes_a_new_task)
{
    attach();
    set_breakpoint();
    thread_t old_thread = first_thread();
    command(EXEC);
    struct exception trap = next_signal(TRAP);
    REQUIRE(trap.task.name != task);
    EXPECT(task_suspend(task), MACH_SEND_INVALID_DEST);
    EXPECT(thread_suspend(old_thread), MACH_SEND_INVALID_DEST);
    OK(mach_port_deallocate(mach_task_self(), task));
    OK(task_for_pid(mach_task_self(), pid, &task));
    deliver(&trap, 0);
    REQUIRE(read_table());
    REQUIRE(peek(puppet.tick, 4) != trap_instruction());
    finish();
}

CASE(a_target_can_take_its_exception_port_back)
{
    attach();
    set_breakpoint();
    command(TAKE_PORTS);
    command(TICK);
    struct exception signal = next_signal(TRAP);
    deliver(&signal, TRAP);
    EXPECT(await_exit(), TRAP);
}

CASE(a_listed_thread_can_be_gone)
{
    thread_act_array_t threads;
    mach_msg_type_number_t count;
    attach();
    set_breakpoint();
    command(TICK_IN_THREADS);
    struct exception hit = next_exception(EXC_BREAKPOINT);
    OK(task_threads(task, &threads, &count));
    clear_breakpoint();
    do
        reply(&hit, KERN_SUCCESS);
    while (poll_exception(&hit));
    EXPECT(thread_suspend(threads[1]), MACH_SEND_INVALID_DEST);
    for (unsigned i = 0; i < count; i++)
        OK(mach_port_deallocate(mach_task_self(), threads[i]));
    OK(vm_deallocate(mach_task_self(), (uintptr_t)threads, count * sizeof *threads));
    finish();
}
