/* What the files of run control share with each other and with nobody else. */
#pragma once

#include "control/breakpoints.h"
#include "control/control.h"
#include "target/journal.h"
#include "trace/ring.h"

/* ---- Address spaces and their sites: sites.c, breakpoints.c ---- */

/* Each is a bit, so that a set of them can be asked for. */
enum action_kind {
    ACTION_HOOK = 1 << 0,
    ACTION_FILTER = 1 << 1,          /* decides whether the two below are tried */
    ACTION_REPORT = 1 << 2,          /* the client's breakpoint */
    ACTION_REPORT_HARDWARE = 1 << 3, /* the same, with a debug register in place of the trap */
    ACTION_END_STEP = 1 << 4,
    ACTION_TRACE = 1 << 5,
    ACTION_RECORD = 1 << 6,

    ACTIONS_REPORTING = ACTION_REPORT | ACTION_REPORT_HARDWARE,
    ACTIONS_OF_CLIENT = ACTIONS_REPORTING | ACTION_FILTER | ACTION_HOOK | ACTION_RECORD, /* they go when it does */
};

struct action {
    enum action_kind kind;
    const void *owner; /* a process, or a step's thread. Null for the client's, of which a site has one a kind */
    struct hook hook;
    struct filter *filter;
    struct recording *recording;
    struct bytecodes conditions, commands;
    struct tracepoint *tracepoint; /* the trace's */
};

/* An address, with what is to be done when a thread reaches it. It lasts as long as it has an action. */
struct site {
    uint64_t address;
    unsigned kind;
    struct trap trap;
    enum {
        SEQUENCE_UNKNOWN,
        SEQUENCE_OUTSIDE,
        SEQUENCE_INSIDE
    } sequence;
    VEC(struct action) actions;
};

/* Room in the scratch area for the copy of one instruction. */
struct scratch_slot {
    uint64_t address;
    const struct displaced *copy;    /* the journal's; null while it is empty */
    uint8_t source[INSTRUCTION_MAX]; /* the code that it was made from */
    unsigned users;                  /* threads that may be in it */
};

struct space {
    VEC(struct process *) users;     /* more than one only during a vfork */
    VEC(struct site *) sites;        /* by address */
    struct thread *exclusive_thread; /* steps in place, or is about to; the others wait */
    enum {
        SCRATCH_UNSOUGHT,
        SCRATCH_SOUGHT,
        SCRATCH_UNSAFE
    } scratch;
    VEC(struct scratch_slot) slots;
    struct patching *patching; /* null until a condition is first hit */
    struct ring captures;      /* the frames of all fast tracepoints, so that they keep their order */
    uint64_t sigreturn;        /* Darwin: the function by which a signal handler returns, once it has been needed */
};

void space_join(struct process *process, const struct process *sharer); /* a new one if null */
void space_leave(struct process *process);

/* Gives a forked child, whose memory is clean, the client's breakpoints. */
void space_inherit(struct process *child, const struct process *parent);

/* Whether the client can see a process, other than this one, that uses the same memory. */
bool space_is_seen_elsewhere(const struct process *process);

/* The position of the first site at or above `address`. */
size_t space_position(const struct space *space, uint64_t address);

/* The next action of a kind at or above *position, which is moved past it. Null if there is none. */
struct action *space_next_action(const struct space *space, enum action_kind kind, uint64_t *position);
struct site *site_find(const struct process *process, uint64_t address);

/* These take a null site for one with no action. */
struct action *site_action(const struct site *site, unsigned kinds);
struct action *site_own_action(const struct site *site, const void *owner, struct hook hook);
bool site_needs_trap(const struct site *site);

static inline struct filter *site_filter(const struct site *site)
{
    const struct action *action = site_action(site, ACTION_FILTER);
    return action ? action->filter : NULL;
}

static inline struct recording *site_recording(const struct site *site)
{
    const struct action *action = site_action(site, ACTION_RECORD);
    return action ? action->recording : NULL;
}

/* Whether a thread that reaches it stops. */
static inline bool site_is_live(const struct site *site)
{
    return site_needs_trap(site) || site_action(site, ACTION_REPORT_HARDWARE);
}

/* Takes over the action, also on failure. */
bool site_add(struct process *process, uint64_t address, unsigned kind, struct action action, struct error *err);

/* False if the action is null. */
bool site_remove(struct process *process, struct site *site, struct action *action);
void action_free(struct action *action);

/* Removes all actions of these kinds that are the client's or `owner`'s. */
void sites_remove(struct process *process, unsigned kinds, const void *owner);

/* Makes memory agree with the actions at an address. Only putting a trap in can fail. */
bool site_update(struct process *process, uint64_t address, struct error *err);

/* ---- A thread: how it runs, its register cache, and its recovery from a lost client ---- */

enum motion {
    MOTION_STOPPED,
    MOTION_STOPPED_AT_VFORK,

    /* In these the backend has it running. */
    MOTION_RUNNING,
    MOTION_HALTING,
    MOTION_IN_VFORK, /* it cannot be halted, and runs no instruction before its next event */
    MOTION_STUCK,    /* the same, for one that has not answered a halt in time */
};

/* A hit that is not to be judged again, and where its thread has got to. */
struct judged_hit {
    enum hit_stage {
        HIT_PRESENT,    /* at the site, or in a call that the client has made from there */
        HIT_STEPPING,   /* away from it, but the instruction may not have run */
        HIT_IN_SYSCALL, /* which the kernel may restart at the site */
        HIT_IN_HANDLER, /* which may return to the site, or leave by a jump */
        HIT_RETURNING,  /* the site's is the next instruction of the program's that it reaches */
    } stage;
    uint64_t address, sp;
    bool is_reported;  /* then it is the client's business, for as long as its breakpoint is there */
    unsigned patience; /* HIT_IN_HANDLER: how many more stops it is worth */
};

/* What was changed to get a thread through one instruction. */
struct step_over {
    enum {
        OVER_NOTHING,
        OVER_BY_COPY,
        OVER_IN_PLACE,
        OVER_OVERDUE, /* it was in place, but the thread sleeps in a fault. The trap is back, and the others run */
    } way;
    uint64_t address;
    struct scratch_slot *slot;
    bool copy_has_failed; /* the next one must be in place */
    struct step_target targets[STEP_TARGETS_MAX];
    size_t target_count;
    uint64_t step_pc, step_sp; /* where a hardware step began; 0 if there is none */
};

struct queued_signal {
    int number;
    bool is_unseen; /* the client has not heard of it */
};

struct register_cache {
    enum {
        CACHE_EMPTY,
        CACHE_FILLED,
        CACHE_EDITED
    } general_state, vector_state;
    union general_regs general;
    union vector_regs *vector;
};

struct register_copy {
    union general_regs general;
    union vector_regs vector;
    bool has_vector;
};

struct saved_registers {
    uint32_t number;
    struct register_copy regs;
};

/* The registers from before the client's writes. */
struct checkpoint {
    enum {
        CHECKPOINT_WRITTEN,  /* the thread has not run since */
        CHECKPOINT_CALLING,  /* the writes set up a call, which has been started */
        CHECKPOINT_ORPHANED, /* the same, but its client is gone, so we put the registers back */
        CHECKPOINT_RETURNED, /* the call is over, and the client is putting them back */
    } stage;
    struct register_copy regs;
    uint64_t return_address;
};

/* The registers around a displaced step that the client makes itself. */
struct client_step {
    union general_regs before, as_resumed;
    bool orphaned;
};

/* What is needed to undo the client's changes to the registers, for it or without it. */
struct recovery {
    VEC(struct saved_registers) saved;
    uint32_t last_saved_number;
    VEC(struct checkpoint) checkpoints;
    struct client_step *client_step; /* of its last resume, or null */
};

/* What is left of a tracepoint's `while-stepping`. */
struct traced_steps {
    struct tracepoint *tracepoint;
    uint64_t left;
};

struct thread_state {
    enum motion motion;
    struct run_request request; /* the client's last to continue or step */
    bool request_is_fresh;      /* the thread has not run since */
    bool request_leaves_hit;    /* it is a step away from a breakpoint that the thread had hit */
    bool must_leave_breakpoint; /* before the next report */
    bool expects_late_trap;
    bool vfork_is_heard;
    enum {
        SYSCALL_UNSEEN,
        SYSCALL_AT_ENTRY,
        SYSCALL_FOLLOWED
    } syscall;           /* followed: it will stop as it returns */
    uint64_t syscall_sp; /* if it has a hit in a handler: sp as it went into its system call. Otherwise 0 */
    uint64_t awaited_since_ms;
    uint64_t resumed_at; /* on the journal's clock; UINT64_MAX if it has run no instruction since its last event */
    struct restartable_sequence sequence; /* that it is being taken through; `marker` is 0 if there is none */
    uint64_t heard_at;      /* the journal's time at its last event but a halt: any trap that it reports came later */
    uint64_t taken_out_at;  /* where a halt took it out of a trampoline, perhaps ahead of its fault there */
    uint64_t debug_version; /* of the slots that it has */
    uint64_t fault_digest;  /* the state at its last event, if that was a fault */
    VEC(struct stop) pending;
    VEC(struct queued_signal) signals; /* to deliver, one at each resume */
    VEC(struct judged_hit) judged;
    VEC(struct traced_steps) traced_steps;
    bool has_made_traced_step; /* and has not been resumed since */
    struct step_over step_over;

    struct register_cache cache;
    struct recovery recovery;
};

/* Whether the backend has it stopped. */
static inline bool thread_is_at_rest(const struct thread *thread)
{
    return thread->state->motion < MOTION_RUNNING;
}

/* Whether it runs an instruction at a time, for the client or for a trace. */
static inline bool thread_is_stepped(const struct thread *thread)
{
    return thread->want == WANT_STEP || thread->state->traced_steps.count;
}

/* A halt does not call off a step that has run: gdb would take the instruction for undone, and leave a displaced call
 * with a return address in its copy. */
static inline bool thread_step_ends_at(const struct thread *thread, uint64_t pc)
{
    const struct run_request *request = &thread->state->request;
    return thread->want >= WANT_STEP && request->want == WANT_STEP &&
           (pc < request->range_start || pc >= request->range_end);
}

struct thread *thread_new(struct process *process, uint64_t tid);
void thread_free(struct thread *thread);

/* Our own changes, which reach the kernel at thread_flush. Null if the thread is gone. */
union general_regs *thread_edit_general(struct thread *thread);
void thread_flush(struct thread *thread);
void thread_forget_registers(struct thread *thread);
bool thread_pc(struct thread *thread, uint64_t *pc);
bool thread_is_at(struct thread *thread, uint64_t address);
bool thread_copy_registers(struct thread *thread, struct register_copy *copy, struct error *err);
bool thread_put_registers(struct thread *thread, const struct register_copy *copy, struct error *err);

/* ---- A process: process.c ---- */

struct allocation {
    uint64_t address, size;
};

struct watch {
    struct debug_slot request;
    /* Where the hardware cannot watch reads alone, writes are told by a second slot or else by the bytes changing. */
    bool has_write_slot;
    uint64_t contents;
};

enum visibility {
    VISIBLE,
    UNANNOUNCED,  /* a child whose fork is still to be reported */
    LET_GO,       /* it runs freely, and is detached once it has memory of its own */
    LEFT_TRACING, /* it runs freely for its trace, until the client that detached from it is gone */
};

/* Why the last report left a process stopped that had been running. */
enum pause {
    PAUSE_FOR_USER,
    PAUSE_FOR_BREAKPOINT,
    PAUSE_UNSEEN, /* for something that a client deals with by itself, and has not shown */
};

struct process_state {
    struct space *space;
    struct map threads_by_tid;
    enum visibility visibility;
    enum pause pause;
    bool detaches_when_started, owes_detach_report;
    const char *note;            /* from the backend, for the next report */
    bool halt_sent;              /* and no thread has been resumed since */
    bool arriving;               /* is being stopped for a new client */
    uint64_t last_vector_reader; /* a thread */
    struct thread *vfork_parent; /* its vfork was reported and is not over */

    VEC(struct watch) watches; /* hardware breakpoints included */
    struct debug_slots slots;
    uint64_t debug_version;

    bool catches_syscalls;
    VEC(int) syscalls; /* empty: all */
    VEC(struct allocation) allocations;
};

/* `parent` is null unless it was forked. */
struct process *process_new(struct control *control, int pid, const struct process *parent, bool shares_memory);
void process_free(struct process *process);
struct process *process_with_pid(const struct control *control, int pid); /* in any phase, visible or not */
bool process_describe(struct process *process, struct error *err);

/* Forgets the threads and all that belonged to the old program. */
void process_reset_for_exec(struct process *process);

/* Whether the client hears of what happens in this process. */
bool process_is_attended(const struct process *process);

/* ---- Watchpoints: watchpoints.c ---- */

void watchpoints_clear_all(struct process *process);
void watchpoints_inherit(struct process *child, const struct process *parent);
bool watchpoint_is_set(const struct process *process, const struct debug_slot *watch);

/* The watchpoint that an EVENT_WATCH is about, or null. */
const struct debug_slot *watchpoint_hit(struct process *process, const struct target_event *event);

/* Gives a stopped thread the process's slots, if it lacks them. */
void thread_update_slots(struct thread *thread);

/* Gives it the watchpoints alone, until the next update. */
void thread_drop_hardware_breakpoints(struct thread *thread);

/* ---- Judging each hit once: hits.c, judged.c ---- */

/* Decides about a thread that stands at a site: runs its actions, and may leave a stop. `number` is the hit's if
 * a trampoline has counted it, or else 0. */
void judge_hit(struct thread *thread, uint64_t address, uint64_t number);

void judged_note(struct thread *thread, uint64_t address, bool is_reported);

/* Whether the thread stands at a hit that has been judged, and that hit's site if it is ours to get it past. */
bool judged_here(struct thread *thread);
struct site *judged_site(struct thread *thread);

/* Whether it has left for a handler, or is about to, and will come back to a hit there that has been judged. */
bool judged_comes_back(const struct thread *thread, uint64_t address);

/* The thread is about to be got past its site, by a system call or not. */
void judged_pass(struct thread *thread, bool is_syscall);

/* It is about to run with no step-over. `is_sent_back` if the kernel will make it start the code before again. */
void judged_leave(struct thread *thread, const struct resume *how, bool is_sent_back);

/* Adds to a resume what is needed to see the thread come back to its hits. */
void judged_watch(struct thread *thread, struct resume *how);

/* After each event, with pc put right. */
void judged_follow(struct thread *thread, const struct target_event *event);

/* ---- Tracepoints: tracing.c ---- */

/* Each may end the run, and so remove sites. */
void tracing_on_hit(struct thread *thread, uint64_t address);
void tracing_on_step(struct thread *thread);

/* The client is leaving the process. Ends its trace, unless that is to go on. */
bool tracing_goes_on_alone(struct process *process);

/* Its program is gone, and the sites with it. */
void tracing_forget(struct process *process);

/* ---- Restartable sequences: sequences.c ---- */

enum sequence_place {
    NOT_IN_SEQUENCE, /* or in one that it is being taken through already */
    AT_SEQUENCE_START,
    IN_BROKEN_SEQUENCE,
};

/* For a thread that is to be got past `site`, or resumed if that is null. *sequence is the one that it is in. */
enum sequence_place sequence_locate(struct thread *thread, struct site *site, struct restartable_sequence *sequence);

/* The thread is exclusive. It stays so, and is stepped, until it has left the sequence. */
void sequence_begin(struct thread *thread, const struct restartable_sequence *sequence);
void sequence_follow(struct thread *thread);

/* Leaves a sequence that has begun to the kernel, which aborts it. */
void sequence_give_up(struct thread *thread);

/* ---- Threads that do not stop: stuck.c ---- */

/* Gives up on those that have been awaited too long. */
void stuck_check(struct control *control);
void stuck_mark(struct thread *thread, const struct thread_info *info);

/* ---- Judging hits inside the program: patching.c ---- */

/* For a hit that has trapped. True if it is left to a trampoline, which the thread enters when it is resumed. */
bool patching_takes_hit(struct thread *thread, const struct site *site);

/* Ahead of all else. A trap or a fault that was a trampoline's becomes EVENT_HALTED. */
void patching_on_event(struct thread *thread, struct target_event *event);

/* After all else. */
void patching_before_resume(struct thread *thread, struct resume how);

/* Brings every trap back, until its next hit. */
void patching_withdraw(struct process *process);

/* Before a detach: gives back the memory too. */
void patching_release(struct process *process);
void patching_free(struct patching *patching);

/* For a hit that rspd judges itself. Returns its number. */
uint64_t filter_count_hit(struct process *process, struct filter *filter);

/* ---- Getting past a breakpoint, and stepping: step_over.c ---- */

enum step_over_start {
    STEP_OVER_READY,    /* resume the thread as *how says */
    STEP_OVER_EMULATED, /* it is past the instruction already */
    STEP_OVER_NEEDS_QUIET,
};

/* `alone` says that no other thread of the space runs. how->step comes in as the wish to step. */
enum step_over_start step_over_begin(struct thread *thread, struct site *site, bool alone, struct resume *how);

/* Replaces how->step with temporary breakpoints where the hardware cannot do it. */
void step_plan(struct thread *thread, struct resume *how);

/* The thread is about to be stepped by the hardware. */
void step_note_start(struct thread *thread);

/* Undoes what was changed for a thread that has stopped. A trap that merely marked the end becomes EVENT_STEPPED, and
 * the program's own trap under a breakpoint becomes EVENT_SIGNAL. */
void step_over_end(struct thread *thread, bool trap_is_expected, struct target_event *event);

/* Puts the trap back behind a thread that has been stepping in place too long. */
void step_over_give_way(struct thread *thread);

/* As step_over_end, for a thread that is gone. */
void step_over_abandon(struct thread *thread);

/* For a process whose memory is gone: leaves step_over_abandon nothing to write. */
void step_overs_forget(struct process *process);

/* ---- Calls and steps that a client sets up in the program: calls.c, client_step.c ---- */

void calls_note_write(struct thread *thread);
void calls_note_resume(struct thread *thread);

/* The client is gone: undoes what it left half done, and arranges for a running call to end properly. */
void calls_orphan(struct thread *thread);

/* Undoes writes that no client followed with a resume. */
void calls_undo_writes(struct thread *thread);

/* Puts a stopped thread back to where it was before its orphaned calls. False if it has none. */
bool calls_abandon(struct thread *thread);
bool calls_are_under_way(const struct thread *thread);
bool calls_are_unfinished(const struct thread *thread);

/* The client is resuming a thread whose registers it has changed from `before`. */
void client_step_note(struct thread *thread, const union general_regs *before);
void client_step_forget(struct thread *thread);

/* The client is gone: ends its displaced step, now or when the thread next stops. */
void client_step_finish(struct thread *thread);

/* ---- Events, reports and the rest: events.c, reports.c, release.c, settle.c ---- */

/* Handles all that the backend has. */
void take_events(struct control *control);
void finish_step(struct thread *thread);

void stop_pend(struct thread *thread, struct stop stop);
void report_now(struct control *control, const struct stop *stop);
struct process *stop_child(const struct control *control, const struct stop *stop); /* or null */
void drop_stale_stops(struct thread *thread);

/* All-stop: whether everything must now come to rest, and the report once it has. */
bool report_is_due(struct control *control);
void report_all_stop(struct control *control);
void report_non_stop(struct control *control);

/* Non-stop: picks the thread that ^C is to stop, and another each time that one stops for a reason of its own. */
void aim_interrupt(struct control *control);
bool thread_waits_for_vfork(const struct thread *thread);

/* Hides a child from the client for good. It runs on, and is detached once it has its own memory. */
void release_child(struct process *child);

/* Takes a process that is to be let go as far as it can get now. */
void advance_release(struct process *process);

/* Asks the process to halt if it has not been asked, and says whether it has come to rest. */
bool bring_to_rest(struct process *process);
