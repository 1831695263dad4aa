/* Calls on a thread port, after osfmk/kern/thread_act.c and thread.c. */
#include "proc.h"

enum {
    LARGEST_STATE = x86_AVX_STATE64_COUNT
};

union state {
    natural_t words[LARGEST_STATE];
    arm_thread_state64_t general;
    arm_neon_state64_t aligned;
};

kern_return_t thread_named(mach_port_name_t name, bool to_change, struct thread **thread)
{
    const struct port *port = right_send_port(name);
    if (!port)
        return MACH_SEND_INVALID_DEST;
    if (port->kind != PORT_THREAD || (to_change && port->read_only))
        return KERN_INVALID_ARGUMENT;
    *thread = port->object;
    return KERN_SUCCESS;
}

kern_return_t thread_suspend(thread_act_t name)
{
    MACH_CALL();
    struct thread *thread;
    TRY(thread_named(name, true, &thread));
    thread->suspend_count++;
    return KERN_SUCCESS;
}

kern_return_t thread_resume(thread_act_t name)
{
    MACH_CALL();
    struct thread *thread;
    TRY(thread_named(name, true, &thread));
    if (!thread->suspend_count) {
        fault("resumed thread %#" PRIx64 ", which was not suspended", thread->id);
        return KERN_FAILURE;
    }
    thread->suspend_count--;
    return KERN_SUCCESS;
}

/* Being parked and sleeping in a system call are safe points. The wait for an exception's reply is not. The thread is
 * only woken: what comes of that shows once it has run. */
void thread_interrupt(struct thread *thread, bool safely)
{
    thread->aborted |= !safely;
    if (thread->phase == THREAD_ASLEEP && !thread->call.is_uninterruptible) {
        thread->phase = THREAD_WOKEN;
        thread->call.interrupted = true;
        thread->delay = (unsigned)seeded(2, 0, 6);
        host_wait_changed();
    } else if (thread->phase == THREAD_USER && thread->parking == PARKED) {
        thread->parking = NOT_PARKED;
    } else if (thread->phase == THREAD_WAITING && !safely) { /* kernel_mach_msg_rpc_common */
        exception_answer(thread, MACH_RCV_INTERRUPTED);
        port_destroy(thread->reply_port);
        thread->reply_port = NULL;
        thread->delay = (unsigned)seeded(2, 0, 6);
    }
}

kern_return_t thread_abort(thread_act_t name)
{
    MACH_CALL();
    struct thread *thread;
    TRY(thread_named(name, true, &thread));
    thread_interrupt(thread, false);
    return KERN_SUCCESS;
}

kern_return_t thread_abort_safely(thread_act_t name)
{
    MACH_CALL();
    struct thread *thread;
    TRY(thread_named(name, true, &thread));
    thread_interrupt(thread, true);
    return KERN_SUCCESS;
}

/* thread_info_internal */
kern_return_t thread_info(thread_act_t name, thread_flavor_t flavor, thread_info_t info, mach_msg_type_number_t *count)
{
    MACH_CALL();
    struct thread *thread;
    TRY(thread_named(name, false, &thread));
    if (flavor == THREAD_BASIC_INFO) {
        thread_basic_info_data_t basic = {.system_time.microseconds = 1,
                                          .policy = 1,
                                          .run_state = thread_run_state(thread),
                                          .suspend_count = (integer_t)thread->suspend_count};
        return give_info(&basic, THREAD_BASIC_INFO_COUNT, THREAD_BASIC_INFO_COUNT, info, count);
    }
    if (flavor == THREAD_IDENTIFIER_INFO) {
        uint64_t handle = thread->registers.tls, slot = thread->task->queue_slot;
        thread_identifier_info_data_t identity = {thread->id, handle, handle ? handle + slot : 0};
        return give_info(&identity, THREAD_IDENTIFIER_INFO_COUNT, THREAD_IDENTIFIER_INFO_COUNT, info, count);
    }
    if (flavor == THREAD_EXTENDED_INFO) {
        thread_extended_info_data_t extended = {.pth_policy = 1,
                                                .pth_run_state = thread_run_state(thread),
                                                .pth_curpri = 31,
                                                .pth_priority = 31,
                                                .pth_maxpriority = 63};
        memcpy(extended.pth_name, thread->name, sizeof extended.pth_name);
        return give_info(&extended, THREAD_EXTENDED_INFO_COUNT, THREAD_EXTENDED_INFO_COUNT, info, count);
    }
    return KERN_INVALID_ARGUMENT;
}

static bool is_signable(const struct thread *thread, thread_state_flavor_t flavor)
{
    return thread->task->machine == &machine_arm64 && flavor == ARM_THREAD_STATE64;
}

kern_return_t thread_get_state(thread_act_t name, thread_state_flavor_t flavor, thread_state_t to,
                               mach_msg_type_number_t *count)
{
    MACH_CALL();
    struct thread *thread;
    TRY(thread_named(name, false, &thread));
    unsigned size = thread->task->machine->state_count(flavor);
    if (!size)
        return KERN_INVALID_ARGUMENT;
    union state state = {0};
    thread->task->machine->get_state(thread, flavor, &state);
    if (is_signable(thread, flavor))
        state_to_user(thread->task->signing_key, &state.general, false);
    return give_info(&state, size, size, to, count);
}

/* thread_set_state_allowed */
static bool needs_entitlement(const struct thread *thread, thread_state_flavor_t flavor)
{
    const struct task *task = thread->task;
    if (!proc_is_hardened(task->proc))
        return false;
    if (flavor == task->machine->general_flavor)
        return thread->phase != THREAD_WAITING;
    return flavor == task->machine->debug_flavor && task->signing_key;
}

kern_return_t thread_set_state(thread_act_t name, thread_state_flavor_t flavor, thread_state_t from,
                               mach_msg_type_number_t count)
{
    MACH_CALL();
    struct thread *thread;
    TRY(thread_named(name, true, &thread));
    if (settings.lacks & LACKS_THREAD_SET_STATE && needs_entitlement(thread, flavor))
        kill_debugger("it set the state of a hardened process's thread without com.apple.private.thread-set-state");
    if (!count || count != thread->task->machine->state_count(flavor))
        return KERN_INVALID_ARGUMENT;
    union state state;
    memcpy(&state, from, count * sizeof *from);
    if (is_signable(thread, flavor))
        TRY(state_from_user(thread->task->signing_key, &state.general));
    return thread->task->machine->set_state(thread, flavor, &state);
}

kern_return_t thread_convert_thread_state(thread_act_t name, int direction, thread_state_flavor_t flavor,
                                          thread_state_t in, mach_msg_type_number_t in_count, thread_state_t out,
                                          mach_msg_type_number_t *out_count)
{
    MACH_CALL();
    struct thread *thread;
    TRY(thread_named(name, true, &thread));
    bool to_self = direction == THREAD_CONVERT_THREAD_STATE_TO_SELF;
    if ((!to_self && direction != THREAD_CONVERT_THREAD_STATE_FROM_SELF) || in_count > LARGEST_STATE)
        return KERN_INVALID_ARGUMENT;
    union state state;
    memcpy(&state, in, in_count * sizeof *in);
    if (is_signable(thread, flavor) && in_count == ARM_THREAD_STATE64_COUNT) {
        TRY(state_from_user(to_self ? thread->task->signing_key : debugger_key(), &state.general));
        state_to_user(to_self ? debugger_key() : thread->task->signing_key, &state.general, true);
    }
    return give_info(&state, in_count, in_count, out, out_count);
}

int xnu_thread_state_none(void)
{
    return settings.machine->no_flavor;
}
