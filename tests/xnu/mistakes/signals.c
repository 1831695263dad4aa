/* Mistakes with ptrace, signals, holds and the end of a process. */
#include "bench.h"

CASE(attach_before_the_port_loses_the_stop)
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

CASE(attach_uses_up_the_spawn_hold)
{
    struct exception stop = attach_stopped(true);
    EXPECT(task_holds(), 0);
    EXPECT(task_resume(task), KERN_FAILURE);
    deliver(&stop, 0);
    finish();
}

CASE(detach_uses_up_one_hold_and_leaves_the_other)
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

CASE(requests_need_a_signal_stop_each)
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

CASE(a_signal_is_delivered_whatever_the_reply)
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

CASE(a_fault_repeats_and_then_stops_twice)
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

CASE(a_thread_that_awaits_a_reply_takes_no_signal)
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

CASE(a_breakpoint_left_behind_kills)
{
    attach();
    set_breakpoint();
    detach(true);
    EXPECT(status_after_tick(), TRAP);
}

CASE(exiting_without_a_detach_kills)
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

CASE(stops_and_exec_are_not_exits_and_one_reap_is_not_enough)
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
    settle(); /* The old port dies with the last reference to its task. */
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

CASE(linux_signal_numbers_mean_other_things)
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

CASE(a_process_that_denies_attach_sends_sigsegv)
{
    spawn(false);
    command(DENY_ATTACH);
    EXPECT(answer(), 0);
    ptrace(PT_ATTACHEXC, pid, NULL, 0);
}
