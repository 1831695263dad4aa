/* What the files of the Mach backend share.
 *
 * A thread that control believes stopped is kept still by one of three things: the task's suspension, an exception
 * that we have not answered, or its own suspension. Only a commit lifts the first, and it applies the third to each
 * stopped thread that lacks the second. */
#pragma once

#include "base/map.h"
#include "base/vec.h"
#include "target/journal.h"
#include "target/mach/message.h"
#include "target/mach/sdk.h"
#include "target/queue.h"
#include "target/target.h"

#define SIGNAL_BIT(signal) (1U << (signal))
#define DARWIN_SIGNAL_MAX 31

/* An uninterruptible sleep that lasts this long is not the wait for a lock. */
#define STUCK_MILLISECONDS 400

/* A send right. Every exception and thread list adds a reference; they are given back in bulk. */
struct right {
    mach_port_t name;
    unsigned references;
};

/* What an unanswered exception stands for. */
enum hold_kind {
    HOLD_NONE,
    HOLD_TRAP,           /* raised by the CPU. Refusing it turns it into `signal` */
    HOLD_ARRIVAL,        /* `signal`, which signals_advance has yet to admit */
    HOLD_SIGNAL,         /* `signal`, which control has been told of, or which marks an attach or an exec */
    HOLD_SIGNAL_TO_TELL, /* it reached a stopped thread, and is reported when that thread is resumed */
    HOLD_SIGNAL_TO_PASS, /* likewise, but control has already passed it on */
};

struct hold {
    enum hold_kind kind;
    struct exception_reply reply;
    int signal;
    struct mach_exception exception;
};

/* A system call that a thread was taken out of, to run with other registers. */
struct left_call {
    union general_regs shown;  /* what control took it to have */
    union general_regs onward; /* what it needs to go on: the call's result, or its start */
};

/* The registers of a stopped thread that is at no exception, and so may be asleep in a system call. */
struct sleeper {
    enum {
        SLEEPER_UNSEEN,  /* the kernel's registers are the true ones */
        SLEEPER_SHOWN,   /* control has read `shown` */
        SLEEPER_WRITTEN, /* and has written `wanted`, which the kernel has yet to get */
        SLEEPER_ABORTED, /* the thread had `inside`, and is on its way out of the call */
    } stage;
    union general_regs shown, wanted, inside;
    bool was_written; /* the kernel has had new registers in this stop */
    VEC(struct left_call) left;
};

struct mach_thread {
    uint64_t id;
    struct right port;
    unsigned last_scan;

    bool running; /* as control sees it */
    bool suspended;
    bool waits_to_start; /* it counts as running, but is suspended until syscall_settle is done */
    bool waits_to_halt;  /* likewise, until the kernel has built the frame for its signal, or has ended it */
    bool may_be_in_sendsig;
    bool is_known_stuck;
    struct sleeper sleeper;
    unsigned queued_stops; /* events that control has not fetched yet */
    struct hold hold;
    struct resume resume; /* the latest request */

    uint32_t signals_to_pass;  /* control has passed these on; they are not reported when they come back */
    int refused_access;        /* the signal foreseen for a refused bad access; the kernel may choose the other */
    uint32_t signals_to_raise; /* owed to it before it next runs */

    bool step_is_set;         /* the CPU's step bit may be set */
    bool step_may_be_late;    /* a step was cut short by a halt, so its trap may still come */
    uint64_t step_origin;     /* pc at the start of the step: on x86, or after such a halt */
    bool is_entering_handler; /* it counts as running, but is suspended while the kernel builds its signal frame */
    uint64_t watched_pc;      /* where that, or a step into a system call, began */
    unsigned watched_ticks;
    bool has_debug_state; /* we have changed it, or it may have inherited ours */
    bool slots_are_known;
    struct debug_slots slots;
};

enum phase {
    PHASE_STARTING, /* awaiting the SIGSTOP of the attach */
    PHASE_ACTIVE,
    PHASE_DETACHING,
    PHASE_DYING,
};

/* What handled one type of exception before us. */
struct saved_handler {
    mach_port_t port; /* a reference of our own, or null */
    exception_behavior_t behavior;
    thread_state_flavor_t flavor;
};

/* From NOTE_EXEC until the new image's first exception. */
struct awaited_exec {
    bool is_awaited, has_sent_stop;
    task_t task; /* the new one, suspended and with our handlers; or null */
    unsigned ticks;
};

struct signal_gate {
    bool is_closed;    /* a suspension of the task, apart from task_is_held */
    bool has_arrival;  /* there may be a HOLD_ARRIVAL */
    bool is_unsettled; /* we have aborted a thread or raised a signal since all were last quiet */
    bool has_aborted;  /* so an exception that has come meanwhile does not keep the others out */
};

struct awaited_stop {
    uint64_t taker; /* 0 if no SIGSTOP is awaited */
    uint64_t since;
    bool has_inside;
    union general_regs inside; /* its registers before the signal */
};

struct mach_process {
    int pid;
    enum phase phase;
    bool launched;
    bool was_stopped; /* by job control, before the attach */
    struct right task;
    bool task_is_held;
    struct saved_handler saved[EXC_GUARD + 1];
    bool may_have_replaced_handlers; /* it has run since we last looked */
    struct process_info info;

    bool signs_state;     /* both sides are arm64e */
    bool refuses_general; /* it is arm64e and we are not */
    bool guards_state;    /* hardened: setting state outside an exception would kill rspd */
    bool lacks_developer_mode;

    struct map threads_by_id, threads_by_port;
    unsigned scans;
    VEC(uint64_t) resumed;    /* since the last commit */
    uint64_t signal_holder;   /* the one thread whose signal exception has been admitted, or 0 */
    uint32_t signals_to_pass; /* those that had to be sent to the process instead of a thread */
    struct signal_gate gate;
    struct awaited_stop stop;
    uint64_t busy_since; /* 0 if the threads were quiet when last asked */
    bool has_timer;
    bool has_forked;
    uint32_t exit_details; /* of NOTE_EXIT_DETAIL */
    struct awaited_exec exec;
    bool awaits_exec_trap, has_stop_for_exec;

    struct debug_slots default_slots;
    bool has_default_debug_state; /* now or at some time, so that a new thread may have inherited slots */
    uint64_t scratch;
    struct map fetched_pages; /* of files, by object and address: they can be read without waiting */
    struct journal *journal;  /* held from the first write on, since control lets it go when it hears of the end */
    char short_name[17];      /* p_comm, which a forked child keeps */
    int64_t seized_at;        /* in seconds of the calendar */
    int watchdog_pipe;        /* or 0 */

    VEC(struct parting_signal) parting;
    unsigned start_attempts;
};

/* ---- backend.c: the process table, the exception port and the event queue ---- */

struct mach_process *process_named(int pid);
struct mach_process *process_at(size_t index); /* null past the last */
void process_register(struct mach_process *process);

/* Gives back every right, and frees it. */
void process_forget(struct mach_process *process);

mach_port_t exception_port(void);
void exceptions_drain(void);

/* Whether exceptions_drain has work. */
bool exceptions_are_waiting(void);
void exception_answer(struct exception_reply to, kern_return_t result);

bool watch_process(int pid, struct error *err);
void unwatch_process(int pid);

/* Makes the loop call the functions named `..._advance` in about a millisecond, which they call a tick. */
void watch_timer(struct mach_process *process);
void watch_children(void);

/* Handles what the kernel has for us, waiting no longer than this for it. */
void backend_poll(int milliseconds);

void emit_process_event(const struct mach_process *process, struct target_event event);

/* Also marks the thread stopped. */
void emit_stop(struct mach_process *process, struct mach_thread *thread, struct target_event event);

struct event_queue *backend_events(void);

/* ---- threads.c ---- */

void right_add_reference(struct right *right);
void right_release(struct right *right);
void port_release(mach_port_t name);

struct mach_thread *thread_named(const struct mach_process *process, uint64_t id);

struct mach_thread *threads_oldest(const struct mach_process *process);
uint64_t *threads_by_age(const struct mach_process *process); /* a new array of their ids, oldest first */

/* For the entry points of target.h. */
bool thread_lookup(int pid, uint64_t tid, struct mach_process **process, struct mach_thread **thread,
                   struct error *err);

/* The thread behind a port, whose reference is taken over. A new one is announced. Null if it has died. */
struct mach_thread *thread_adopt(struct mach_process *process, mach_port_t port);

/* A new reference to that thread of the task, or null. */
mach_port_t thread_find_port(task_t task, uint64_t id);

/* Brings the table up to date. False if the task is dying or being replaced. */
bool threads_scan(struct mach_process *process);
void threads_forget(struct mach_process *process);

/* For a thread that refuses calls, though it may still be listed. The last thread is left to the exit. */
void thread_forget_dying(struct mach_process *process, struct mach_thread *thread);

/* False if the thread or task is gone. */
bool thread_hold(struct mach_thread *thread);
void thread_unhold(struct mach_thread *thread);
bool task_hold(struct mach_process *process);
void task_unhold(struct mach_process *process);
int task_hold_count(task_t task);
bool task_is_alive(task_t task);

/* Whether it is at work, in user mode or in the kernel. */
bool thread_is_busy(const struct mach_thread *thread);

/* Whether it is in a sleep that no signal ends. */
bool thread_is_stuck(const struct mach_thread *thread);

/* Whether no thread is at work, so that any exception has been sent. If asked for long enough, it says yes anyway. */
bool threads_are_quiet(struct mach_process *process);
bool threads_any_runs(const struct mach_process *process);

/* Declares `thread`. The table must not change meanwhile. */
#define EACH_THREAD(thread, process)                                                                                   \
    for (size_t position_ = 0, once_ = 1; once_; once_ = 0)                                                            \
        for (struct mach_thread * thread; (thread = map_next(&(process)->threads_by_id, &position_));)

/* ---- exceptions.c: from messages to events ---- */

void exception_dispatch(const struct exception_request *request);

/* Acts on the exception in the thread's hold. `has_execed` if it is the first of a new image. */
void exception_admit(struct mach_process *process, struct mach_thread *thread, bool has_execed);

/* Only replies, and clears the hold. */
void hold_answer(struct mach_process *process, struct mach_thread *thread, kern_return_t result);

/* Answers the thread's exception, if it has one. `signal` is what it is to get: 0 for none, or for a HOLD_TRAP the
 * hold's own. */
void hold_release(struct mach_process *process, struct mach_thread *thread, int signal);

/* Turns a HOLD_SIGNAL_TO_TELL into an event. */
void hold_tell_signal(struct mach_process *process, struct mach_thread *thread);

/* The instruction raises it again if it is answered with success. */
static inline bool hold_is_fault(const struct hold *hold)
{
    return hold->kind == HOLD_TRAP && hold->exception.type <= EXC_ARITHMETIC;
}

static inline bool hold_is_signal(const struct hold *hold)
{
    return hold->kind >= HOLD_SIGNAL;
}

/* ---- identity.c ---- */

/* Gives an identity-protected request the two ports that any other has, in exchange for its token. False if the thread
 * is gone or out of reach. */
bool identity_resolve(struct exception_request *request);

/* ---- descendants.c ---- */

/* Takes an EXC_CRASH, whoever's it is. */
void descendant_on_crash(const struct exception_request *request);

/* ---- run.c ---- */

/* Starts and halts the threads that have had to wait. */
void run_advance(struct mach_process *process);

/* ---- signals.c ---- */

/* If the thread cannot be named, both are false, and thread_raise leaves the choice of thread to the kernel. */
bool thread_kill(const struct mach_thread *thread, int signal);
bool thread_raise(const struct mach_process *process, const struct mach_thread *thread, int signal);

/* Says what the thread is to get, once its signal exception is answered. */
void signal_update(const struct mach_process *process, const struct mach_thread *thread, int signal);

/* Has the signal raised when the thread is next to run. If `is_passed`, control does not hear of it. */
void signal_owe(struct mach_thread *thread, int signal, bool is_passed);

/* While the gate is closed no thread runs, and signals_advance raises what is owed. That opens it again. */
void signals_close_gate(struct mach_process *process);
void signals_open_gate(struct mach_process *process);
void signals_advance(struct mach_process *process);

/* Lets other threads take signals while the one that has a signal exception stays stopped. */
void signal_set_aside(struct mach_process *process);

/* ---- stop.c ---- */

/* Call before the kernel sends that thread a SIGSTOP. */
void stop_expect(struct mach_process *process, struct mach_thread *taker);

/* Answers the traps, and sends a SIGSTOP. This and stop_advance are false if every thread is stuck. */
bool stop_request(struct mach_process *process);
bool stop_advance(struct mach_process *process);

/* For a thread whose signal has been admitted. Any other signal is passed on. */
bool stop_has_come(struct mach_process *process, struct mach_thread *thread);

/* ---- syscalls.c ---- */

/* Whether it has exited, or is inside the call that ends it. No suspension holds that back. */
bool syscall_ends_thread(struct mach_process *process, struct mach_thread *thread);

/* Gives the kernel the registers that the thread is to run with. False if that takes another tick. */
bool syscall_settle(struct mach_process *process, struct mach_thread *thread);

/* For a thread that had `inside` when we sent it the signal that it is now stopped at. */
void syscall_undo_interruption(struct mach_process *process, struct mach_thread *thread,
                               const union general_regs *inside);

/* ---- steps.c ---- */

void steps_watch_syscall(struct mach_process *process, struct mach_thread *thread);

/* For a thread at a signal exception that is about to be answered with `signal`. */
void steps_before_signal(struct mach_process *process, struct mach_thread *thread, int signal);
void steps_advance(struct mach_process *process);

/* ---- attach.c ---- */

/* Takes over a process that runs, or that was spawned suspended. */
bool process_seize(int pid, bool launched, struct error *err);

/* Gives up and forgets one that has not been traced. */
void process_unseize(struct mach_process *process);

/* This and exec_announce take a thread whose exception has just been recorded in its hold. */
void start_on_exception(struct mach_process *process, struct mach_thread *thread);
void start_advance(struct mach_process *process);

/* ---- apps.c and watchdog.c ---- */

/* Whether a thread is still launching an app or holding an assertion. */
bool apps_are_unsettled(void);

/* Both do nothing unless the process is an app. */
void watchdog_hold_off(struct mach_process *process);
void watchdog_release(struct mach_process *process);

/* ---- exec.c ---- */

/* Both may free the process. */
void exec_on_notice(struct mach_process *process);
void exec_advance(struct mach_process *process);

/* For a signal from a thread that is out of reach, before it is answered. It may be the SIGTRAP of an exec, which only
 * a detach can drop. */
void exec_on_unreachable_signal(void);

void exec_stop_awaiting(struct mach_process *process);
void exec_explain_death(const struct mach_process *process, int signal);
void exec_announce(struct mach_process *process, struct mach_thread *thread);

/* Whether `task`, which is not the process's own name for it, shows that an exec has happened. If so the process is
 * reset to the new image. */
bool exec_adopt_task(struct mach_process *process, task_t task);

/* ---- handlers.c ---- */

bool handlers_install(struct mach_process *process, task_t task, struct error *err);
bool handlers_take_crashes(struct mach_process *process, struct error *err);

/* A crash reporter in the program may have replaced our handlers. This takes back those that we cannot do without. */
void handlers_reclaim(struct mach_process *process);

/* Whether the hold is a fault for which the program had a handler of its own before us. */
bool handlers_program_wants(const struct mach_process *process, const struct hold *hold);

/* If so, gives that handler back for good, so that the fault reaches it when it recurs. */
bool handlers_yield(struct mach_process *process, const struct hold *hold);

void handlers_restore(const struct mach_process *process, task_t task);
void handlers_release(struct mach_process *process);

/* ---- release.c: detach, kill and exit ---- */

void detach_on_exception(struct mach_process *process, struct mach_thread *thread);
void detach_advance(struct mach_process *process);
void process_let_die(struct mach_process *process);
void dying_advance(struct mach_process *process);

/* Reaps it, which also goes for a child that we no longer hold. False if that takes another tick. */
bool process_on_exit(int pid);

/* After PT_DETACH: reports it and forgets the process. */
void process_on_detach(struct mach_process *process);

/* ---- children.c: forked children inherit our port and our patches ---- */

void children_on_fork(struct mach_process *process);
void children_advance(void);
bool children_are_unsettled(void);

/* For an image that is about to leave us, by exit, exec or detach. */
void children_bequeath(struct mach_process *process);

/* A new array of the pids that may be children with our patches, which ends with 0. */
int *children_list(void);

void child_on_exception(int pid, const struct exception_request *request);
void children_close(void);

/* ---- memory.c ---- */

/* A task's memory, for the parts that know nothing of Mach. */
struct task_memory {
    struct writable_memory access;
    task_t task;
    const struct process_info *info;
    unsigned writes, failures;
};

void task_memory_open(struct task_memory *memory, task_t task, const struct process_info *info);

size_t task_read(task_t task, uint32_t page_size, uint64_t address, void *out, size_t len);

/* Gives pages their protection back if a crash has cut a write short. */
kern_return_t memory_finish_patch(void);

bool is_stack_guard(const struct mach_process *process, uint64_t address);
void scratch_release(struct mach_process *process);

/* ---- registers.c ---- */

/* The general registers exactly as the kernel has them, x86's trap flag included. */
kern_return_t state_get_general(const struct mach_process *process, thread_t port, union general_regs *regs);
kern_return_t state_set_general(const struct mach_process *process, thread_t port, const union general_regs *regs);

/* The same without a trap flag of ours. */
bool registers_read(const struct mach_process *process, const struct mach_thread *thread, union general_regs *regs,
                    struct error *err);
bool registers_write(const struct mach_process *process, struct mach_thread *thread, const union general_regs *regs,
                     struct error *err);

/* 0 if it cannot be read. */
uint64_t state_pc(const struct mach_process *process, thread_t port);

/* Sets signs_state and refuses_general, by trying. The second needs a thread that is at an exception. */
void state_probe_signing(struct mach_process *process, const struct mach_thread *thread);

bool state_may_set_general(const struct mach_process *process, const struct mach_thread *thread, struct error *err);

/* ---- debug.c ---- */

#define X86_TRAP_FLAG 0x100U

bool step_set(struct mach_process *process, struct mach_thread *thread, bool step, struct error *err);

/* For a suspended thread: whether its step is over, though the kernel has yet to say so. */
bool step_trap_is_coming(const struct mach_process *process, const struct mach_thread *thread);

/* x86: reads and clears the debug status. Returns the slot that fired, or null. */
const struct debug_slot *debug_take_x86_hit(const struct mach_thread *thread, bool *stepped);

/* arm64: the address of a watched access, with the tag of the slot that it hit in place of the pointer's own. */
uint64_t debug_retag(const struct mach_thread *thread, uint64_t address);

/* Clears the step bits and slots of every thread, and of those to come. */
void debug_clear(struct mach_process *process);

/* ---- system.c, processes.c and access.c ---- */

/* In Darwin's numbers, as uname gives them. */
bool kernel_is_at_least(uint64_t major, uint64_t minor);

/* Enough of process->info to read memory and registers. */
void process_glance(struct mach_process *process);

/* Fills process->info, at the first stop of an image. */
void process_survey(struct mach_process *process, const struct mach_thread *thread);

/* A client that first sees a process at such a moment finds neither its images nor dyld's notifier, and does not ask
 * again. So the first stop of an attach or a late exec is put off, for a bounded time. */
bool image_list_is_changing(task_t task);

/* A 32-bit or 64-bit number from sysctl; `absent` if the system has no such name. */
uint64_t system_number(const char *name, uint64_t absent);

struct kinfo_proc;
bool process_record(int pid, struct kinfo_proc *record);
bool process_catches_signal(int pid, int signal);

/* A new array of all processes. */
struct kinfo_proc *process_records(size_t *count);
void processes_close(void);

/* The task port of a process that can be debugged without endangering rspd. The error gives the cause and remedy. */
bool access_open_task(int pid, task_t *task, struct error *err);

/* The first of these, which end with null, that rspd is not signed with; or null. */
const char *access_missing_entitlement(const char *const *names);

bool access_guards_state(int pid);

/* Which exception handlers rspd can give the process. The kernel kills it for trying any other. */
enum port_guard {
    HANDLERS_ANY,
    HANDLERS_IDENTITY_PROTECTED,
    HANDLERS_NONE, /* not even a null one */
};

enum port_guard access_guards_ports(int pid);

bool access_trace(int pid, struct error *err);
