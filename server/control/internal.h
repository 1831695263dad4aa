/* What the files of run control share with each other and with nobody else. */
#pragma once

#include "arch/step.h"
#include "control/breakpoints.h"
#include "control/control.h"

/* ---- Address spaces: space.c ---- */

struct client_breakpoint {
    bool is_set;
    struct bytecodes conditions, commands;
};

struct planted_hook {
    struct hook hook;
    struct process *owner;
};

/* An address that is, or was, of interest. One that nothing uses is kept for a while, since a thread may yet report
 * the trap that was there. */
struct site {
    uint64_t address;
    unsigned kind;
    struct trap trap;
    uint8_t original[sizeof((struct trap){0}.bytes)];
    bool armed;  /* something needs the trap here */
    bool lifted; /* but it is out of memory, while one thread steps past */
    uint64_t armed_at, disarmed_at;

    struct client_breakpoint software, hardware;
    struct filter *filter;
    VEC(struct planted_hook) hooks;
    unsigned step_users;
};

/* One displaced instruction in the scratch area. */
struct scratch_slot {
    struct displaced displaced;
    uint8_t source[INSTRUCTION_MAX]; /* the code that it was made from */
    uint8_t original[DISPLACED_SIZE];
    bool written;
    unsigned users; /* threads that may be in it */
};

struct space {
    VEC(struct process *) users; /* more than one only during a vfork */
    VEC(struct site *) sites;    /* by address */
    size_t sweep_at;             /* the number of sites at which unused ones are next dropped */
    struct thread *soloist;      /* steps in place; the others wait */

    bool scratch_known;
    uint64_t scratch_address;
    VEC(struct scratch_slot) scratch;
};

void space_join(struct process *process, struct space *space); /* a new one if null */
void space_leave(struct process *process);

/* Gives a forked child a copy of its parent's space. `since` is a time at which the fork had not yet happened. */
void space_inherit(struct process *child, const struct process *parent, uint64_t since);

/* Whether the client can see a process, other than this one, that uses the same memory. */
bool space_is_seen_elsewhere(const struct process *process);

/* The position of the first site at or above `address`. */
size_t space_position(const struct space *space, uint64_t address);
struct site *site_find(const struct process *process, uint64_t address);
struct site *site_make(struct process *process, uint64_t address, unsigned kind, struct error *err);

/* Makes memory agree with the site's users. Only arming can fail. */
bool site_update(struct process *process, struct site *site, struct error *err);
void site_lift(struct process *process, struct site *site, bool lifted);
void site_drop_filter(struct site *site);
void site_drop_hooks(struct site *site, const struct process *owner);
void client_breakpoint_clear(struct client_breakpoint *breakpoint);

static inline bool site_is_clients(const struct site *site)
{
    return site && (site->software.is_set || site->hardware.is_set);
}

void space_sweep(struct space *space);
void space_restore_scratch(struct process *process);

/* ---- Threads and processes: process.c, registers.c ---- */

/* A hit that was already judged, so that the thread may get past it without being judged again. It is recognised by
 * the registers, because a signal handler or a call may run in between. */
struct pass {
    uint64_t address, digest;
    uint64_t armed_at; /* 0 until the thread has run elsewhere; then valid only for that arming of the site */
    bool reported;     /* then it is the client's business, for as long as its breakpoint is there */
};

/* What was changed to get a thread through one instruction. */
struct detour {
    uint64_t address;
    struct scratch_slot *slot;
    uint64_t borrowed_value;
    bool in_place;
    struct step_target targets[STEP_TARGETS_MAX];
    size_t target_count;
    uint64_t step_pc, step_sp; /* where a hardware step began; 0 if there is none */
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
    struct register_copy regs;
    uint64_t return_address; /* of the call that the writes set up, once it runs */
    bool was_call;           /* the call is over, and the client is putting the registers back */
    bool orphaned;           /* its client is gone, so we put them back */
};

/* The registers around a displaced step that the client makes itself. */
struct client_step {
    union general_regs before, as_resumed;
    bool orphaned;
};

struct queued_signal {
    int number;
    bool is_unseen; /* the client has not heard of it */
};

struct thread_state {
    bool running, halting;
    bool at_vfork; /* from the vfork event to its end. While also running, the thread cannot be halted */
    bool leaving;  /* must step off a breakpoint before the next report */
    bool expects_late_trap;
    bool shuns_copy;     /* its next detour must be in place */
    bool sent_by_client; /* it has not run since the client resumed it */
    bool steps_alone;
    bool stepping_off_hit; /* its last resume was a step away from a breakpoint that it had hit */
    uint64_t range_start, range_end;
    uint64_t heard_at;      /* its last event, not counting halts: any trap that it reports next came later */
    uint64_t debug_version; /* of the slots that it has */
    uint64_t fault_digest;  /* the state at its last event, if that was a fault */
    VEC(struct stop) pending;
    VEC(struct queued_signal) signals; /* to deliver, one at each resume */
    VEC(struct pass) passes;
    struct detour detour;

    union general_regs general;
    union vector_regs *vector;
    bool has_general, has_vector, general_changed;
    VEC(struct saved_registers) saved;
    uint32_t last_saved_number;
    VEC(struct checkpoint) checkpoints;
    struct client_step *client_step; /* of its last resume, or null */
};

struct kept_data {
    void (*release)(void *data);
    void *data;
};

struct allocation {
    uint64_t address, size;
};

struct watch {
    struct debug_slot request;
    uint64_t contents; /* a digest of the bytes, where the hardware cannot tell a read from a write */
};

struct process_state {
    struct space *space;
    struct map threads_by_tid;
    bool halt_sent; /* and no thread has been resumed since */

    bool unannounced; /* a child whose fork is still to be reported */
    bool arriving;    /* is being stopped for a new client */
    bool killed;
    struct thread *vforker; /* its vfork was reported and is not over */

    VEC(struct watch) watches; /* hardware breakpoints included */
    struct debug_slots slots;
    uint64_t debug_version;

    bool catches_syscalls;
    VEC(int) syscalls; /* empty: all */
    VEC(struct allocation) allocations;
    VEC(struct kept_data) kept;
};

struct process *process_new(struct control *control, int pid, struct space *shared);
void process_free(struct process *process);
struct process *process_with_pid(const struct control *control, int pid); /* in any phase, hidden or not */
bool process_describe(struct process *process, struct error *err);
void process_release_kept(struct process *process);

/* Forgets the threads and all that belonged to the old program. */
void process_reset_for_exec(struct process *process);

struct thread *thread_new(struct process *process, uint64_t tid);
void thread_free(struct thread *thread);

/* Our own changes, which reach the kernel at thread_flush. Null if the thread is gone. */
union general_regs *thread_edit_general(struct thread *thread);
void thread_flush(struct thread *thread);
void thread_forget_registers(struct thread *thread);
bool thread_pc(struct thread *thread, uint64_t *pc);
bool thread_copy_registers(struct thread *thread, struct register_copy *copy, struct error *err);
bool thread_put_registers(struct thread *thread, const struct register_copy *copy, struct error *err);

/* ---- Breakpoints: breakpoints.c, watchpoints.c, hits.c ---- */

/* Removes the client's breakpoints and filters, and this process's hooks. */
void breakpoints_clear_all(struct process *process);
void watchpoints_clear_all(struct process *process);
void watchpoints_inherit(struct process *child, const struct process *parent);
bool watchpoint_is_set(const struct process *process, const struct debug_slot *watch);

/* The watchpoint that an access reported at `address` has hit, or null. */
const struct debug_slot *watchpoint_hit(struct process *process, uint64_t address);

/* Gives a stopped thread the process's slots, if it lacks them. */
void thread_update_slots(struct thread *thread);

/* Gives it the watchpoints alone, until the next update. */
void thread_drop_hardware_breakpoints(struct thread *thread);

/* Decides about a thread that stands at a site: runs hooks, conditions and commands, and leaves a stop or a pass. */
void judge_hit(struct thread *thread, struct site *site);

/* ---- Getting past a breakpoint, and stepping: detour.c ---- */

void pass_grant(struct thread *thread, uint64_t address, bool reported);

/* The site that the thread stands at with a pass, or null. */
struct site *pass_site(struct thread *thread);

/* The thread is about to run, without a detour. `comes_back` if a signal handler may return it to this very state. */
void pass_leave(struct thread *thread, bool comes_back);

enum detour_start {
    DETOUR_READY,    /* resume the thread as *how says */
    DETOUR_EMULATED, /* it is past the instruction already */
    DETOUR_NEEDS_QUIET,
};

/* `alone` says that no other thread of the space runs. how->step comes in as the wish to step. */
enum detour_start detour_begin(struct thread *thread, struct site *site, bool alone, struct resume *how);

/* Replaces how->step with temporary breakpoints where the hardware cannot do it. */
void detour_plan_step(struct thread *thread, struct resume *how);

/* The thread is about to be stepped by the hardware. */
void detour_note_step(struct thread *thread);

/* Undoes any detour of a thread that has stopped. A trap that merely marked its end becomes EVENT_STEPPED, and the
 * program's own trap under a breakpoint becomes EVENT_SIGNAL. */
void detour_end(struct thread *thread, bool trap_is_expected, struct target_event *event);

/* The same for a thread that is gone. */
void detour_abandon(struct thread *thread);

/* For a thread whose memory is gone as well: leaves detour_abandon nothing to write. */
void detour_forget(struct thread *thread);

/* ---- Calls and steps that a client sets up in the program: calls.c, client_step.c ---- */

void calls_note_write(struct thread *thread);
void calls_note_resume(struct thread *thread);

/* The client is gone: undoes what it left half done, and arranges for a running call to end properly. */
void calls_orphan(struct thread *thread);

/* Undoes writes that no client followed with a resume. */
void calls_undo_writes(struct thread *thread);

/* Puts a stopped thread back to where it was before its orphaned calls. False if it has none. */
bool calls_abandon(struct thread *thread);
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

/* Whether the client hears of what happens in this process. */
bool process_is_attended(const struct process *process);

void stop_pend(struct thread *thread, struct stop stop);
void report_now(struct control *control, const struct stop *stop);
void drop_stale_stops(struct thread *thread);

/* All-stop: whether everything must now come to rest, and the report once it has. */
bool report_is_due(struct control *control);
void report_all_stop(struct control *control);
void report_non_stop(struct control *control);
bool thread_waits_for_vfork(const struct thread *thread);

/* Hides a child from the client for good. It runs on, and is detached once it has its own memory. */
void release_child(struct process *child);

/* Takes a process that is to be let go as far as it can get now. */
void advance_release(struct process *process);

/* Asks the process to halt if it has not been asked, and says whether it has come to rest. */
bool quieten(struct process *process);
