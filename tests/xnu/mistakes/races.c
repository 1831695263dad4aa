/* What the kernel does in its own time: waking a sleeper, parking a thread, and taking signals on several CPUs. */
#include "bench.h"

#include <poll.h>

enum wake {
    SAFE_ABORT,
    ABORT,
    SIGNAL
};

static void say_what_wakes(enum puppet_command sleep, const char *call, enum wake wake)
{
    static const char *const names[] = {"thread_abort_safely", "thread_abort", "SIGSTOP"};
    attach();
    command(sleep);
    settle();
    OK(task_suspend(task));
    thread_t thread = first_thread();
    uint64_t pc = pc_of(thread), before = general_of(thread).words[0];

    OK(wake == SAFE_ABORT ? thread_abort_safely(thread) : wake == ABORT ? thread_abort(thread) : kill(pid, STOP));
    if (wake == SIGNAL) {
        struct exception stop = next_signal(STOP);
        deliver(&stop, 0);
    }
    settle();

    unsigned result = (unsigned)general_of(thread).words[0];
    if (pc_of(thread) != pc)
        SAW("%s, %s: rewound", call, names[wake]);
    else if (result == (unsigned)before)
        SAW("%s, %s: still asleep", call, names[wake]);
    else
        SAW("%s, %s: %s %#x", call, names[wake], sleep != SLEEP_IN_MACH_MSG && carry_of(thread) ? "error" : "result",
            result);
    finish();
}

CASE(what_takes_a_thread_out_of_a_system_call)
{
    for (enum wake wake = SAFE_ABORT; wake <= SIGNAL; wake++) {
        say_what_wakes(SLEEP_IN_READ, "read", wake);
        say_what_wakes(SLEEP_IN_MACH_MSG, "mach_msg", wake);
        say_what_wakes(SLEEP_IN_KEVENT, "kevent", wake);
        say_what_wakes(SLEEP_IN_SIGWAIT, "sigwait", wake);
        say_what_wakes(SLEEP_IN_NANOSLEEP, "nanosleep", wake);
    }
}

CASE(several_signal_exceptions_share_one_stop)
{
    struct exception first, second;
    bool has_two = false;
    attach();
    command(START_SIGNAL_STORM);
    for (int round = 0; round < 1500 && !has_two; round++) {
        first = next_signal(USR1);
        has_two = receive(&second, 2);
        if (!has_two)
            deliver(&first, USR1);
    }
    REQUIRE(has_two);
    settle();
    OK(thread_update(&first, USR1));
    FAILS_WITH(thread_update(&second, USR1), EBUSY);
    OK(task_suspend(task));
    reply(&first, KERN_SUCCESS);
    reply(&second, KERN_SUCCESS);
    for (struct exception more; poll_exception(&more); reply(&more, KERN_SUCCESS))
        thread_update(&more, 0);
    finish();
}

CASE(an_aborted_thread_drops_its_signal_whatever_the_answer)
{
    attach();
    OK(kill(pid, USR1));
    struct exception signal = next_signal(USR1);
    OK(thread_abort(signal.thread.name));
    reply(&signal, KERN_SUCCESS);
    command(TICK);
    EXPECT(answer(), 0);
    EXPECT(INT_AT(puppet.caught), 0);
    command(QUIT);
    EXPECT(await_exit(), 7 << 8);
}

CASE(a_thread_that_is_just_parking_sleeps_through_a_signal)
{
    struct exception stop;
    bool is_lost = false;
    attach();
    set_breakpoint();
    command(TICK);
    for (int round = 0; round < 20000 && !is_lost; round++) {
        struct exception hit = next_exception(EXC_BREAKPOINT);
        OK(task_suspend(task));
        send_reply(&hit, hit.header.msgh_id + 100, KERN_SUCCESS);
        for (volatile int spin = 0; spin < round % 200 * 150; spin++)
            continue;
        OK(kill(pid, STOP));
        release_rights(&hit);
        is_lost = !receive(&stop, 20) && !poll_exception(&stop) && !receive(&stop, 500);
        if (is_lost) {
            OK(thread_abort_safely(first_thread()));
            stop = next_signal(STOP);
        }
        deliver(&stop, 0);
        if (!is_lost)
            OK(task_resume(task));
    }
    REQUIRE(is_lost);
    finish();
}

static bool idle_queue_is_readable(mach_port_t watched)
{
    struct kevent change;
    int queue = kqueue();
    EV_SET(&change, watched, EVFILT_MACHPORT, EV_ADD, 0, 0, NULL);
    OK(kevent(queue, &change, 1, NULL, 0, NULL));
    return poll(&(struct pollfd){.fd = queue, .events = POLLIN}, 1, 0);
}

CASE(a_queue_that_watches_a_port_set_may_always_seem_readable)
{
    mach_port_t set;
    REQUIRE(!idle_queue_is_readable(port));
    OK(mach_port_allocate(mach_task_self(), MACH_PORT_RIGHT_PORT_SET, &set));
    OK(mach_port_move_member(mach_task_self(), port, set));
    SAW("readable when empty: %s", YES_OR_NO(idle_queue_is_readable(set)));
}
