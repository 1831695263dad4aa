/* Mistakes with ptrace, signals, holds and the end of a process. */
#include "bench.h"

#include <stdio.h>

CASE(m1_attach_before_the_port_loses_the_stop)
{
    struct exception exception;
    spawn(true);
    OK(ptrace(PT_ATTACHEXC, pid, NULL, 0));
    REQUIRE(read_table());
    install_port((exception_behavior_t)(EXCEPTION_DEFAULT | MACH_EXCEPTION_CODES));
    REQUIRE(!poll_exception(&exception));
    command(QUIT);
    EXPECT(await_exit(), 7 << 8);
}

CASE(m2_attach_uses_up_the_spawn_hold)
{
    struct exception stop = attach_stopped(true);
    EXPECT(task_holds(), 0);
    EXPECT(task_resume(task), KERN_FAILURE);
    deliver(&stop, 0);
    finish();
}

CASE(m2_detach_uses_up_one_hold_and_leaves_the_other)
{
    struct exception stop = attach_stopped(false);
    OK(task_suspend(task) | task_suspend(task));
    OK(task_set_exception_ports(task, EXC_MASK_ALL, MACH_PORT_NULL, 0, 0));
    OK(ptrace(PT_DETACH, pid, (char *)1, 0));
    reply(&stop, KERN_SUCCESS);
    EXPECT(task_holds(), 1);
    command(TICK);
    EXPECT(answer(), -1);
    OK(mach_port_deallocate(mach_task_self(), task));
}

CASE(m3_requests_need_a_signal_stop_each)
{
    struct exception stop = attach_stopped(false);
    OK(thread_update(&stop, 0));
    FAILS_WITH(thread_update(&stop, 0), EBUSY);
    FAILS_WITH(ptrace(PT_DETACH, pid, (char *)1, 0), EBUSY);
    reply(&stop, KERN_SUCCESS);

    set_breakpoint();
    command(TICK);
    struct exception hit = next_exception(EXC_BREAKPOINT);
    OK(task_suspend(task));
    FAILS_WITH(thread_update(&hit, 0), EBUSY);
    FAILS_WITH(ptrace(PT_DETACH, pid, (char *)1, 0), EBUSY);
    FAILS_WITH(ptrace(PT_KILL, pid, NULL, 0), EBUSY);
    reply(&hit, KERN_SUCCESS);
    finish();
}

CASE(m4_a_signal_is_delivered_whatever_the_reply)
{
    attach();
    OK(kill(pid, USR1));
    struct exception signal = next_signal(USR1);
    deliver(&signal, 0);
    settle();
    EXPECT(INT_AT(puppet.caught), 0);

    OK(kill(pid, USR1));
    signal = next_signal(USR1);
    reply(&signal, KERN_SUCCESS);
    settle();
    EXPECT(INT_AT(puppet.caught), 1);

    /* The process is still marked as stopped, so not even SIGKILL wakes it. */
    OK(kill(pid, KILL));
    REQUIRE(!poll_exception(&signal));
    command(TICK);
    EXPECT(await_exit(), KILL);
}

CASE(m5_a_fault_repeats_and_then_stops_twice)
{
    attach();
    command(FAULT);
    for (int i = 0; i < 3; i++) {
        struct exception fault = next_exception(EXC_BAD_ACCESS);
        EXPECT(fault.code, KERN_INVALID_ADDRESS);
        EXPECT(fault.subcode, 0);
        reply(&fault, i < 2 ? KERN_SUCCESS : KERN_FAILURE);
    }
    struct exception signal = next_signal(SEGV);
    deliver(&signal, SEGV);
    EXPECT(await_exit(), SEGV);
}

CASE(m11_a_thread_that_awaits_a_reply_takes_no_signal)
{
    struct exception other;
    attach();
    set_breakpoint();
    command(TICK);
    struct exception hit = next_exception(EXC_BREAKPOINT);
    OK(kill(pid, STOP));
    REQUIRE(!poll_exception(&other));

    /* The interrupt that lost the race comes after the reply, though the task is suspended. */
    OK(task_suspend(task));
    reply(&hit, KERN_SUCCESS);
    other = next_signal(STOP);
    deliver(&other, 0);
    finish();
}

CASE(m11_waiting_for_the_exit_with_sigkill_unanswered_deadlocks)
{
    int status;
    attach();
    OK(kill(pid, KILL));
    while (waitpid(pid, &status, 0) == pid)
        REQUIRE(WIFSTOPPED(status));
}

static int status_after_tick(void)
{
    int status;
    command(TICK);
    command(QUIT);
    EXPECT(waitpid(pid, &status, 0), pid);
    return status;
}

CASE(m12_a_breakpoint_left_behind_kills)
{
    attach();
    set_breakpoint();
    detach(true);
    EXPECT(status_after_tick(), TRAP);
}

CASE(m12_a_debug_register_left_behind_kills)
{
    attach();
    OK(SET_STATE(first_thread(), ARM_DEBUG_STATE64,
                 (&(arm_debug_state64_t){.__bvr = {puppet.tick}, .__bcr = {0x1e5}})));
    detach(true);
    EXPECT(status_after_tick(), TRAP);
}

CASE(m12_a_step_bit_left_behind_kills)
{
    attach();
    OK(SET_STATE(first_thread(), ARM_DEBUG_STATE64, &(arm_debug_state64_t){.__mdscr_el1 = 1}));
    detach(true);
    EXPECT(status_after_tick(), TRAP);
}

CASE(m12_task_debug_state_and_ports_left_behind_are_found)
{
    arm_debug_state64_t debug = {.__bvr = {4}, .__bcr = {0x1e5}};
    attach();
    OK(task_set_state(task, ARM_DEBUG_STATE64, (thread_state_t)&debug, ARM_DEBUG_STATE64_COUNT));
    detach(false);
    command(QUIT);
}

CASE(m12_exiting_without_a_detach_kills)
{
    attach();
    OK(mach_port_deallocate(mach_task_self(), task));
}

CASE(a_clean_detach_lets_the_process_finish)
{
    attach();
    set_breakpoint();
    clear_breakpoint();
    detach(true);
    command(TICK);
    command(QUIT);
}

static int watch_exit(int queue)
{
    struct kevent change;
    EV_SET(&change, (uintptr_t)pid, EVFILT_PROC, EV_ADD, NOTE_EXIT | NOTE_EXITSTATUS, 0, NULL);
    return kevent(queue, &change, 1, NULL, 0, NULL);
}

CASE(m13_stops_and_exec_are_not_exits_and_one_reap_is_not_enough)
{
    struct exception stop = attach_stopped(false);
    struct kevent event;
    int status, queue = kqueue();
    OK(watch_exit(queue));
    EXPECT(waitpid(pid, &status, WNOHANG), pid);
    EXPECT(status, STOP << 8 | 0x7f);
    deliver(&stop, 0);

    mach_port_type_t type;
    command(EXEC);
    stop = next_signal(TRAP);
    OK(mach_port_type(mach_task_self(), task, &type));
    EXPECT(type, MACH_PORT_TYPE_DEAD_NAME);
    EXPECT(kevent(queue, NULL, 0, &event, 1, &(struct timespec){0}), 0);
    deliver(&stop, 0);
    OK(mach_port_deallocate(mach_task_self(), task));

    command(QUIT);
    EXPECT(kevent(queue, NULL, 0, &event, 1, NULL), 1);
    EXPECT(event.data, 7 << 8);
    FAILS_WITH(watch_exit(kqueue()), ESRCH);
    EXPECT(waitpid(pid, &status, 0), pid);
    EXPECT(status, 7 << 8);
    OK(kill(pid, 0)); /* The zombie is still there. */
}

CASE(m14_linux_signal_numbers_mean_other_things)
{
    enum {
        LINUX_SIGUSR1 = 10,
        DARWIN_SIGBUS = 10,
        LINUX_SIGSTOP = 19
    };
    spawn(false);
    OK(kill(pid, LINUX_SIGSTOP));
    command(TICK);
    EXPECT(answer(), 0);
    OK(kill(pid, LINUX_SIGUSR1));
    EXPECT(await_exit(), DARWIN_SIGBUS);
}

CASE(m23_a_hardened_target_guards_its_exception_ports)
{
    attach();
}

CASE(m23_a_hardened_target_guards_its_registers)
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

CASE(m23_a_process_that_denies_attach_sends_sigsegv)
{
    attach();
}

CASE(a_sleeping_read_survives_a_safe_abort_only)
{
    attach();
    OK(thread_abort_safely(first_thread()));
    command(TICK);
    EXPECT(answer(), 0);
    OK(thread_abort(first_thread())); /* The puppet ends when its read fails. */
    EXPECT(await_exit(), 7 << 8);
}
