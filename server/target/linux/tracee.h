/* What the Linux backend knows of the threads that it traces, and the ptrace requests that all its files make. */
#pragma once

#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/map.h"
#include "target/journal.h"
#include "target/queue.h"

#define SYSCALL_STOP (SIGTRAP | 0x80)
#define ERRNO_MAX 4095

#ifdef SYS_mmap2
#define CALL_MMAP SYS_mmap2
#else
#define CALL_MMAP SYS_mmap
#endif

/* Where in the kernel a thread is, which decides how a signal can be given to it and whether it can be borrowed. */
enum place {
    PLACE_RUNNING,
    PLACE_SIGNAL,     /* about to get a signal, which the tracer may replace or drop */
    PLACE_HALTED,     /* on its way to user mode, with no signal in hand */
    PLACE_GROUP_STOP, /* the same, in a process that job control has stopped */
    PLACE_CALL_ENTRY,
    PLACE_IN_CALL, /* at a fork, an exec or a return: the call has done its work and will not block */
    PLACE_IN_VFORK,
};

struct system_call {
    long number; /* negative if the thread is in none */
    uint64_t args[6];
    long result;
    bool is_i386;         /* it has that system's numbers and arguments: see i386.c */
    bool has_narrow_time; /* its timespec has 32-bit fields, where ours has not */
};

struct call_site {
    struct system_call call;
    uint64_t pc, sp; /* pc is 0 if there is no such call */
};

/* A call that a halt broke into, and that the kernel would not have restarted. See blocking.c. */
struct broken_call {
    struct call_site restarted; /* the last one */
    uint64_t restart_pc;        /* where that left the thread */
    struct call_site signalled; /* ARM: the last one that failed because a handler ran */
    struct call_site timed;     /* the one with a timeout that is under way, and whose return is being traced */
    uint64_t deadline_ms;       /* of that one */
    long on_timeout;            /* and its result then */
};

struct tracee {
    int tid;
    int group; /* its process to the kernel. A clone that only shares our process's memory has another */
    struct traced_process *process; /* null once that is detached: the thread is released when it next stops */
    struct journal *journal;        /* of that process, held from then on */
    enum place place;
    struct resume how;  /* as it was last resumed, without the signal */
    bool halt_wanted;   /* it owes control an event */
    bool lacks_options; /* it was stuck when the attach ended */
    bool is_dying;      /* with its whole process, or for another thread's exec */
    bool is_past_trap;  /* x86: pc is where a trap instruction left it */

    siginfo_t siginfo;       /* at PLACE_SIGNAL */
    int parting_signal;      /* what is to take its place at a detach */
    VEC(siginfo_t) dropped;  /* the last of each number that was withheld, in case it is given later */
    VEC(siginfo_t) injected; /* sent by us, to be passed on in silence with these contents */

    long traced_call;   /* the call whose entry was seen, or -1 */
    bool hides_reentry; /* a halt is making that call start again */
    struct broken_call broken;
    struct loan *loan; /* see borrow.c */
    int unborn_child;  /* it is stopped at a fork or clone, and counts as running until that child has stopped too */
    bool child_is_vforked;

    bool has_regs;
    union general_regs regs;
    struct debug_slots *slots; /* null until first set */
};

struct mapping {
    uint64_t start, end, file_offset;
    uint64_t device; /* of its file, or 0 */
    unsigned protection;
    bool shared;
    size_t name_offset; /* in the text that it was parsed from */
};

struct mappings {
    VEC(struct mapping) list;
    struct buf text;
    uint64_t epoch;    /* backend.epoch when they were read; 0 if never */
    bool were_moving;  /* threads ran meanwhile */
    uint64_t walk_end; /* of the mapping last asked for */
};

struct traced_process {
    int pid;
    struct map tracees;   /* by tid, without a leader that has left */
    size_t running_count; /* of those */
    /* Opened while they may be: a program can close its /proc folder to us by making itself undumpable. */
    int memory_fd, maps_fd, pagemap_fd;
    struct buf auxv;
    enum cpu cpu; /* known once its memory has been opened */
    bool was_launched;
    bool is_starting;   /* control has yet to hear of its threads */
    bool traces_leader; /* false if the leader had exited before the attach */
    bool has_sharers;   /* it has had threads of another group, which may outlive its own */
    bool was_reaped;    /* they have, and `exit_status` waits for the last of them */
    int exit_status;
    bool has_had_threads;
    uint64_t added_ms;
    struct journal *inherited; /* its parent's, until control has taken charge of this child */
    unsigned execs_to_skip;    /* while it is starting: those of a wrapper */
    bool exec_is_queued;       /* control still means the old threads when it names one */
    bool obeys_job_control;    /* a group stop is left to last */
    struct mappings mappings;
    bool knows_slack;
    uint64_t slack_start, slack_end, entry; /* see scratch.c */
};

struct backend {
    int signal_fd;
    struct map processes; /* by pid */
    struct map tracees;   /* by tid */
    struct map newborns;  /* by tid: see family.c */
    struct event_queue events;
    bool is_in_batch; /* the last request for an event got one */
    VEC(int) awaited; /* interrupted threads, in the order in which they should stop */
    size_t awaited_head;
    uint64_t epoch; /* changes whenever a thread runs */
};

extern struct backend backend;

/* ptrace, with the integer arguments that most requests take. */
long trace(int request, int tid, uintptr_t address, uintptr_t data);

/* waitpid for any kind of child, without waiting. Returns the tid, 0 if there is no news, or -1. */
int trace_poll(int tid, int *status);

static inline int status_event(int status)
{
    return status >> 16;
}

/* A stopped thread that is killed moves on to its exit stop by itself, and requests are then answered from there. */
static inline bool is_event_stop(const siginfo_t *stop, int event)
{
    return stop->si_signo == SIGTRAP && stop->si_code == (SIGTRAP | event << 8);
}

/* The PTRACE_O_ flags for its threads. */
unsigned trace_options(const struct traced_process *process);

struct traced_process *process_add(int pid);
struct traced_process *process_held(int pid, struct error *err);
void process_forget(struct traced_process *process);

/* Spares those that have been disowned: see `process` in struct tracee. */
void process_forget_threads(struct traced_process *process);

/* To be called when the address space is new. */
void process_open_memory(struct traced_process *process);

/* The thread under whose name /proc describes the process: a leader that has exited has no memory or files. */
int process_spokesman(int pid);

/* A new thread counts as running. */
struct tracee *tracee_add(struct traced_process *process, int tid);
struct tracee *tracee_find(int pid, uint64_t tid);
struct tracee *tracee_stopped(int pid, uint64_t tid, struct error *err);
void tracee_forget(struct tracee *tracee);
void tracee_set_place(struct tracee *tracee, enum place place);

/* The general registers, read once for each stop. Null if the thread has died. */
const union general_regs *tracee_regs(struct tracee *tracee);
bool tracee_set_regs(struct tracee *tracee, const union general_regs *regs);

/* Queues an event of this thread, which answers a halt. */
void tracee_report(struct tracee *tracee, struct target_event event);

/* ---- run.c ---- */

void tracee_halt(struct tracee *tracee);

/* Lets a thread go on as it was last resumed, from a stop that control does not hear of. A halt stays wanted. */
void tracee_proceed(struct tracee *tracee, int signal);

/* If a trap or fault of a halted thread has yet to be delivered, lets it stop for that instead and returns true. */
bool tracee_fetch_pending_trap(struct tracee *tracee);

/* At PLACE_SIGNAL. If the signal is one that we sent, gives it the contents that it should have and returns true. */
bool tracee_claim_injected(struct tracee *tracee);

/* Sends a signal that the thread is not stopped at, as it is about to be detached. */
void tracee_send_parting(struct tracee *tracee, int signal);

/* At PLACE_SIGNAL: prepares to replace the signal in hand with `signal`, or with none. */
void tracee_exchange_signal(struct tracee *tracee, int signal);

/* ---- events.c ---- */

void events_handle_status(int tid, int status);

/* ---- family.c: births, execs and deaths ---- */

void family_note_newborn(int tid, int status);

/* Lets go of the child that a thread at this fork or clone event has made, as soon as that has stopped. */
void family_disown_child(struct tracee *parent, int event);

void family_on_child(struct tracee *parent, int event);
void family_release_orphans(struct traced_process *parent);

/* Releases the children that nobody has announced, waiting briefly for their first stops. */
void family_abandon_newborns(void);

void family_on_exec(struct traced_process *process);
void family_on_sharers_exec(struct tracee *tracee);
void family_on_exiting(struct tracee *tracee);
void family_on_reaped(int tid, int status);

/* ---- attach.c ---- */

/* Completes the launches and attaches whose threads have all stopped. */
void attach_advance(void);

/* Fails with the reason if this build cannot debug the thread's instruction set. */
bool attach_check_cpu(int tid, const char *subject, struct error *err);

/* ---- detach.c ---- */

/* Forgets the process. Its stopped threads are released now, and the others when they stop. */
void detach_process(struct traced_process *process);

/* The same for one thread, ahead of process_forget_threads. */
void detach_thread(struct tracee *tracee);
void detach_on_stop(struct tracee *tracee, int status);

/* Takes a journal's traps out of the memory of any thread that we trace, stopped or not. */
void detach_undo_traps(const struct journal *journal, int tid);

/* ---- blocking.c ---- */

/* At a system call stop, ahead of all else. */
void blocking_on_call(struct tracee *tracee, bool is_entry);

/* Breaks into the restarted calls whose time is up. */
void blocking_expire(void);

/* At a halt or a signal: undoes an EINTR that the program would not have seen without a debugger. */
void blocking_mend(struct tracee *tracee);

/* Whether a call's result says that it was broken off, for good or to be restarted. */
bool blocking_was_broken(long result);

/* ---- borrow.c ---- */

/* Has a stopped thread make the call. Its state is the same afterwards. */
bool borrow_call(int pid, uint64_t tid, struct system_call *call, struct error *err);

/* For a forked child at its first stop. If this fails, the child may have died and been forgotten. */
bool borrow_set_dumpable(struct tracee *newborn, bool is_dumpable);

/* For a thread that stuck in the kernel while it was borrowed: control thinks it stopped. */
bool borrow_takes_stop(struct tracee *tracee, int status);

/* For a borrowed thread that has stopped short of its goal. */
void borrow_cancel(struct tracee *tracee);
void borrow_defer_resume(struct tracee *tracee, struct resume how);

/* ---- i386.c ---- */

/* The host's call that does the same, or one with a negative number. Any but an i386 call is returned as it is. */
struct system_call call_as_native(const struct tracee *tracee, struct system_call call);

/* For the calls that we make a program do. */
long i386_call_number(long native);

/* Between the kernel's layout for us and its layout for an i386 program. Both have the same size. */
void i386_narrow_siginfo(siginfo_t *info);
void i386_widen_siginfo(siginfo_t *info);

/* ---- mappings.c ---- */

/* The mapping that holds `address`, or else the next one above. It lasts until the next call. */
const struct mapping *mapping_from(struct traced_process *process, uint64_t address);
const char *mapping_name(const struct traced_process *process, const struct mapping *mapping);

/* ---- scratch.c ---- */

/* Where cpu_call_code can be put for a moment, apart from control's scratch area. 0 if nowhere. */
uint64_t scratch_call_site(struct traced_process *process);
