/* Finds whose an exception is, turns it into an event, and answers it. */
#include "target/mach/backend.h"

enum {
    THUMB_TRAP_OPCODE = 0xdefe
};

/* 0 unless the exception stands for a signal. */
static int signal_raised(const struct mach_exception *exception)
{
    if (exception->type != EXC_SOFTWARE || exception->codes[0] != EXC_SOFT_SIGNAL)
        return 0;
    return exception->codes[1] <= DARWIN_SIGNAL_MAX ? (int)exception->codes[1] : 0;
}

/* What the kernel makes of an exception that nobody handles (ux_exception, machine_exception). */
static int signal_if_refused(enum cpu cpu, const struct mach_exception *exception)
{
    switch (exception->type) {
    case EXC_BAD_ACCESS:
        if (cpu == CPU_X86_64 && exception->codes[0] == CODE_X86_GENERAL_PROTECTION)
            return SIGNAL_SEGV;
        return exception->codes[0] == KERN_INVALID_ADDRESS ? SIGNAL_SEGV : SIGNAL_BUS;
    case EXC_BAD_INSTRUCTION:
        return SIGNAL_ILL;
    case EXC_ARITHMETIC:
        return SIGNAL_FPE;
    case EXC_EMULATION:
        return SIGNAL_EMT;
    case EXC_SYSCALL:
        return SIGNAL_SYS;
    case EXC_GUARD:
        return SIGNAL_KILL;
    default:
        return SIGNAL_TRAP;
    }
}

void hold_answer(struct mach_process *process, struct mach_thread *thread, kern_return_t result)
{
    exception_answer(thread->hold.reply, result);
    thread->hold = (struct hold){0};
    if (process->signal_holder == thread->id)
        process->signal_holder = 0;
}

void hold_release(struct mach_process *process, struct mach_thread *thread, int signal)
{
    const struct hold *hold = &thread->hold;
    if (hold->kind == HOLD_NONE || hold->kind == HOLD_ARRIVAL)
        return;
    kern_return_t result = KERN_SUCCESS;
    if (hold_is_signal(hold)) {
        if (signal)
            steps_before_signal(process, thread, signal);
        /* The reply decides nothing about a signal, and without this request the process stays marked as stopped. */
        signal_update(process, thread, signal);
        thread->may_be_in_sendsig = signal != 0;
    } else if (signal && !handlers_yield(process, hold)) {
        result = KERN_FAILURE;
        thread->signals_to_pass |= SIGNAL_BIT(signal);
        thread->refused_access = hold->exception.type == EXC_BAD_ACCESS ? signal : 0;
    }
    hold_answer(process, thread, result);
}

static void tell(struct mach_process *process, struct mach_thread *thread, struct target_event event)
{
    event.exception = thread->hold.exception;
    emit_stop(process, thread, event);
}

void hold_tell_signal(struct mach_process *process, struct mach_thread *thread)
{
    thread->hold.kind = HOLD_SIGNAL;
    tell(process, thread, (struct target_event){.kind = EVENT_SIGNAL, .signal = thread->hold.signal});
}

/* Whether control has passed this signal on already. */
static bool take_passed_signal(struct mach_process *process, struct mach_thread *thread, int signal)
{
    uint32_t bit = SIGNAL_BIT(signal);
    if (thread->refused_access && (signal == SIGNAL_BUS || signal == SIGNAL_SEGV)) {
        bit = SIGNAL_BIT(thread->refused_access);
        thread->refused_access = 0;
    }
    uint32_t *expected = (thread->signals_to_pass & bit) ? &thread->signals_to_pass : &process->signals_to_pass;
    bool was_expected = *expected & bit;
    *expected &= ~bit;
    return was_expected;
}

static void on_signal(struct mach_process *process, struct mach_thread *thread)
{
    int signal = thread->hold.signal;
    if (signal == SIGNAL_TRAP && process->awaits_exec_trap) {
        process->awaits_exec_trap = false;
        if (!thread->running && !process->task_is_held)
            thread_hold(thread);
        hold_release(process, thread, 0);
        return;
    }

    bool is_passed = take_passed_signal(process, thread, signal);
    if (thread->running && is_passed) {
        hold_release(process, thread, signal);
    } else if (thread->running) {
        hold_tell_signal(process, thread);
    } else {
        /* A suspended thread still wakes to raise a signal. Its registers must not change under control's eyes. */
        thread->hold.kind = is_passed ? HOLD_SIGNAL_TO_PASS : HOLD_SIGNAL_TO_TELL;
        if (thread->queued_stops == 0)
            signal_set_aside(process);
    }
}

/* A step trap is stale if it belongs to a step that a halt cut short, or to a step bit that could not be cleared. The
 * thread then does what it was last asked to. */
static void on_step_trap(struct mach_process *process, struct mach_thread *thread)
{
    bool is_stale = !thread->running || !thread->resume.step ||
                    (thread->step_may_be_late && state_pc(process, thread->port.name) == thread->step_origin);
    thread->step_may_be_late = false;
    if (!is_stale) {
        tell(process, thread, (struct target_event){.kind = EVENT_STEPPED});
    } else if (thread->running) {
        thread->step_is_set = true;
        step_set(process, thread, thread->resume.step, NULL);
        hold_release(process, thread, 0);
    }
}

static void on_x86_debug_trap(struct mach_process *process, struct mach_thread *thread)
{
    bool stepped = true;
    const struct debug_slot *slot = thread->has_debug_state ? debug_take_x86_hit(thread, &stepped) : NULL;
    if (slot && slot->kind != WATCH_EXECUTE) {
        tell(process, thread,
             (struct target_event){.kind = EVENT_WATCH,
                                   .address = slot->address,
                                   .watch_kind = slot->kind,
                                   .stepped = stepped && thread->resume.step});
    } else if (slot && !stepped) {
        tell(process, thread, (struct target_event){.kind = EVENT_HW_BREAK, .address = slot->address});
    } else if (thread->step_is_set || thread->step_may_be_late || thread->has_debug_state) {
        on_step_trap(process, thread);
    } else {
        /* The program set the trap flag itself. */
        tell(process, thread, (struct target_event){.kind = EVENT_SIGNAL, .signal = SIGNAL_TRAP});
    }
}

static bool has_breakpoint_slot(const struct mach_thread *thread, uint64_t address)
{
    for (size_t i = 0; i < thread->slots.count; i++) {
        if (thread->slots.slots[i].kind == WATCH_EXECUTE && thread->slots.slots[i].address == address)
            return true;
    }
    return false;
}

static void on_breakpoint(struct mach_process *process, struct mach_thread *thread)
{
    uint64_t code = thread->hold.exception.codes[0];
    uint64_t detail = thread->hold.exception.codes[1];
    enum cpu cpu = process->info.cpu;

    if (cpu == CPU_X86_64 && code == CODE_X86_DEBUG) {
        on_x86_debug_trap(process, thread);
    } else if (cpu != CPU_X86_64 && code == CODE_ARM_DEBUG_REGISTER) {
        uint64_t pc = cpu == CPU_ARMV7 ? state_pc(process, thread->port.name) : 0;
        if (pc && has_breakpoint_slot(thread, pc))
            tell(process, thread, (struct target_event){.kind = EVENT_HW_BREAK, .address = pc});
        else if (pc && detail == pc) /* bkpt raises the same debug abort as the debug registers */
            tell(process, thread, (struct target_event){.kind = EVENT_TRAP});
        else
            tell(process, thread, (struct target_event){.kind = EVENT_WATCH, .address = debug_retag(thread, detail)});
    } else if (cpu == CPU_ARM64 && code == CODE_ARM_BREAKPOINT && detail == 0) {
        on_step_trap(process, thread);
    } else if (cpu == CPU_ARM64 && has_breakpoint_slot(thread, detail)) {
        /* The exception is that of a brk. Control may have dropped the breakpoint since, and would blame the program.
         */
        tell(process, thread, (struct target_event){.kind = EVENT_HW_BREAK, .address = detail});
    } else {
        tell(process, thread, (struct target_event){.kind = EVENT_TRAP});
    }
}

static void on_fault(struct mach_process *process, struct mach_thread *thread)
{
    const struct mach_exception *exception = &thread->hold.exception;
    enum cpu cpu = process->info.cpu;

    /* A 64-bit kernel does not know the Thumb trap (handle_uncategorized). */
    if (cpu == CPU_ARMV7 && exception->type == EXC_BAD_INSTRUCTION && exception->codes[1] == THUMB_TRAP_OPCODE) {
        tell(process, thread, (struct target_event){.kind = EVENT_TRAP});
        return;
    }

    struct target_event event = {.kind = EVENT_SIGNAL};
    event.is_fault = hold_is_fault(&thread->hold);
    if (exception->type == EXC_BAD_ACCESS && !(cpu == CPU_X86_64 && exception->codes[0] == CODE_X86_GENERAL_PROTECTION))
        event.address = cpu == CPU_ARMV7 ? (uint32_t)exception->codes[1] : exception->codes[1];

    /* An overflow of the main thread's stack is a protection failure that becomes SIGSEGV (handle_ux_exception). */
    if (thread->hold.signal == SIGNAL_BUS && exception->codes[0] == KERN_PROTECTION_FAILURE &&
        thread == threads_oldest(process) && is_stack_guard(process, event.address))
        thread->hold.signal = SIGNAL_SEGV;
    event.signal = thread->hold.signal;
    tell(process, thread, event);
}

/* The process that raised it, with the message's reference to the task dealt with. Null if it is not ours. */
static struct mach_process *find_owner(const struct exception_request *request, bool *has_execed)
{
    struct mach_process *process;
    for (size_t i = 0; (process = process_at(i)); i++) {
        if (process->task.name == request->task_port) {
            right_add_reference(&process->task);
            return process;
        }
    }

    int pid = -1;
    pid_for_task(request->task_port, &pid);
    process = process_named(pid);
    if (!process) {
        child_on_exception(pid, request);
        port_release(request->thread_port);
    } else {
        *has_execed = exec_adopt_task(process, request->task_port);
    }
    port_release(request->task_port);
    return process;
}

void exception_admit(struct mach_process *process, struct mach_thread *thread, bool has_execed)
{
    bool is_signal = thread->hold.kind == HOLD_ARRIVAL;
    if (is_signal) {
        thread->hold.kind = HOLD_SIGNAL;
        process->signal_holder = thread->id;
    }
    if (thread->running)
        syscall_settle(process, thread);

    if (process->phase == PHASE_STARTING)
        start_on_exception(process, thread);
    else if (process->phase == PHASE_DETACHING)
        detach_on_exception(process, thread);
    else if (has_execed)
        exec_announce(process, thread);
    else if (is_signal)
        on_signal(process, thread);
    else if (thread->hold.exception.type == EXC_BREAKPOINT)
        on_breakpoint(process, thread);
    else
        on_fault(process, thread);
}

void exception_dispatch(const struct exception_request *request)
{
    if (request->exception.type == EXC_CRASH) {
        descendant_on_crash(request);
        return;
    }
    bool has_execed = false;
    struct mach_process *process = find_owner(request, &has_execed);
    if (!process)
        return;

    /* The thread of a new image is announced by EVENT_EXECED alone. */
    enum phase phase = process->phase;
    if (has_execed)
        process->phase = PHASE_STARTING;
    if (process->lacks_developer_mode)
        threads_scan(process); /* the message's port is read-only, so the table needs the real one first */
    struct mach_thread *thread = thread_adopt(process, request->thread_port);
    process->phase = phase;
    if (!thread || thread->hold.kind != HOLD_NONE) {
        exception_answer(request->reply, KERN_SUCCESS);
        return;
    }

    int signal = signal_raised(&request->exception);
    thread->hold = (struct hold){
        .kind = signal ? HOLD_ARRIVAL : HOLD_TRAP,
        .reply = request->reply,
        .signal = signal ? signal : signal_if_refused(process->info.cpu, &request->exception),
        .exception = request->exception,
    };
    thread->may_be_in_sendsig = false;

    if (phase == PHASE_DYING || signal == SIGNAL_KILL) {
        process_let_die(process);
    } else if (signal && !has_execed) {
        process->gate.has_arrival = true;
        process->gate.has_aborted |= thread->sleeper.stage == SLEEPER_ABORTED;
    } else {
        exception_admit(process, thread, has_execed);
    }
}
