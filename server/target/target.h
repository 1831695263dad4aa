/* The debugged system. Exactly one backend is linked, and turns these calls into kernel calls.
 *
 * A backend translates and never decides, and no call waits for the program. **An event leaves its thread stopped
 * until control resumes it.** Signals have the target OS's numbers, and registers arch's layout.
 * Any call may name a thread or process that has just died: it then fails or does nothing, and the event follows. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/signals.h"
#include "target/description.h"

/* ---- The backend itself ---- */

bool target_open(struct error *err);
void target_close(void);

/* Readable when target_next_event may have something. Control also asks after every call that it makes. */
int target_fd(void);

struct host_info {
    enum os os;
    enum cpu cpu;
    uint32_t mach_cpu_type, mach_cpu_subtype; /* Darwin */
    const char *os_type;                      /* in lldb's words: "linux", "macosx", "ios" */
    char os_version[32];                      /* "14.0.0" */
    char os_build[64];
    uint32_t page_size;
    uint8_t address_bits;    /* of a user pointer without its signature; 0 if pointers are never signed */
    bool has_fork_events;    /* EVENT_FORKED and EVENT_VFORK_DONE */
    bool has_syscall_events; /* EVENT_SYSCALL_ENTRY and EVENT_SYSCALL_RETURN */
    bool has_siginfo;
    bool announces_threads; /* false: births and deaths are learnt from target_scan_threads */
};

const struct host_info *target_host(void);

/* ---- Events ---- */

enum event_kind {
    EVENT_STARTED, /* a launch or attach is complete: each thread has had its EVENT_THREAD_BORN, and is stopped or stuck
                    */
    EVENT_HALTED,  /* stopped, with nothing to tell. Not sent for a thread whose trap is known to be on its way */
    EVENT_TRAP,    /* a trap instruction, ours or not; pc is as the kernel left it. On ARM a hardware breakpoint may
                      come as this too */
    EVENT_STEPPED, /* the step that was asked for is done */
    EVENT_HW_BREAK,    /* pc is at a hardware breakpoint */
    EVENT_WATCH,       /* `address`: the slot's on x86, the access's on ARM. `stepped` if a step ended with it */
    EVENT_SIGNAL,      /* `signal`, which the program has not got yet. A Mach fault has the signal it would become */
    EVENT_THREAD_BORN, /* comes before any other event of that thread */
    EVENT_THREAD_GONE, /* `status`. Also for a leader that leaves its siblings behind; not for the last thread */
    EVENT_FORKED,      /* `child` is a new process, with one stopped thread whose tid is its pid, and no debug slots */
    EVENT_VFORK_DONE,
    EVENT_EXECED, /* `tid` is now the only thread; it was `former_tid` (0 if unknown). Memory and debug slots are new */
    EVENT_SYSCALL_ENTRY, /* `syscall` */
    EVENT_SYSCALL_RETURN,
    EVENT_NOTICE,   /* `note`, for a user who is waiting for the program. It stops nothing */
    EVENT_EXITED,   /* `status`, or `signal` if not 0. Reaped and forgotten. May come in place of any awaited event */
    EVENT_DETACHED, /* released and forgotten. Comes unasked if an exec has put it out of reach */
};

struct target_event {
    enum event_kind kind;
    int pid;
    uint64_t tid;
    int signal, status, syscall;
    uint64_t address; /* also where an EVENT_SIGNAL faulted */
    bool stepped;
    bool is_fault;  /* EVENT_SIGNAL: the instruction at pc raised it, and will again if it is dropped */
    int fault_code; /* Linux: si_code of a fault */
    struct mach_exception exception;
    int child;
    bool shares_memory, is_vfork; /* after a vfork, the resumed parent cannot be halted until EVENT_VFORK_DONE */
    uint64_t former_tid;
    enum watch_kind watch_kind; /* x86: of the slot that fired, and WATCH_WRITE if such a slot was among them */
    bool may_restart_call;      /* with `catch_syscalls`: its system call was broken off, and may start again */
    bool is_stuck;              /* EVENT_THREAD_BORN at an attach: it has not stopped, and owes an event */
    const char *note;           /* static text for the user, or null */
};

/* Never waits. On Mach an event may come late, from a thread that was already reported stopped. */
bool target_next_event(struct target_event *event);

/* ---- Starting and ending. Each begins a change that an event completes. ---- */

/* The signals that rspd was started with: bit n - 1 for signal n. */
struct inheritance {
    uint64_t ignored, blocked;
};

struct launch {
    char *const *argv; /* argv[0] is looked up in PATH if it has no slash and names no file in `directory` */
    char *const *envp;
    const char *directory; /* null: ours */
    int stdio[3];          /* become the program's 0, 1 and 2; it gets no other descriptor of ours */
    bool own_group;        /* leave our process group, so that signals from our terminal miss the program */
    bool keep_aslr;
    bool is_wrapped; /* argv starts with a wrapper such as `env X=1`, and the program is what that execs. Linux only */
    /* If not null, the program starts as it would from `env`: with these, our process group and every descriptor that
     * an exec keeps, and PATH comes before `directory`. */
    const struct inheritance *inheritance;
    const char *arch_name; /* which slice of a fat file; null for the system's choice */
    int started_pid;       /* if not 0, an app from target_app_is_open, and the rest is unused */
};

/* The program starts with an empty signal mask and default handlers, and stops before its first instruction. */
bool target_launch(const struct launch *launch, int *pid, struct error *err);
bool target_attach(int pid, struct error *err);
void target_kill(int pid);

/* A signal that a thread is to get as it is released. */
struct parting_signal {
    uint64_t tid;
    int signal;
};

/* Every thread is stopped and the code is restored. Clears the debug slots and step state, gives back the scratch
 * area, and drops a signal that a thread is stopped at unless it is listed. Events that it had not yet handed over are
 * its own to settle: a signal goes to the program, and a thread at a trap that is no longer in memory runs on. */
void target_detach(int pid, const struct parting_signal *signals, size_t count);

/* rspd is crashing, and has restored the code. Lets every process go as well as can be done at once, whatever its
 * state; this may wait, briefly. Runs in a signal handler. */
void target_abandon_all(void);

/* ---- Running ---- */

struct resume {
    bool step;
    bool catch_syscalls;
    bool
        halts_in_syscall; /* Mach, which has no such events: EVENT_HALTED comes soon after the thread enters its call */
    bool halts_in_handler; /* Mach: without `step`, EVENT_STEPPED still comes if `signal` takes it to a handler */
    /* Linux: a stop signal holds the program until SIGCONT, as it would with no debugger, though the thread counts as
     * running. Otherwise the program runs on, as a user who says `continue` expects. */
    bool job_control;
    /* Reaches the program without being reported again, whatever the thread is stopped at. The signal that it is
     * stopped at keeps its siginfo; one that is not given here is dropped. */
    int signal;
};

void target_resume(int pid, uint64_t tid, struct resume how);

/* Ends a batch of target_resume calls, which may be empty. A backend may leave the threads stopped until now. */
void target_commit(int pid);

/* Requests: each running thread answers with some event. Halting a process also finds its unannounced threads, and
 * holds those that appear before the next target_commit. */
void target_halt_thread(int pid, uint64_t tid);
void target_halt_process(int pid);

/* Queues the births and deaths that the kernel does not announce. */
void target_scan_threads(int pid);

/* Sends a signal to the process, as kill would. It is reported like any other. */
bool target_send_signal(int pid, int signal, struct error *err);

/* Where there are no fork events. `on_crash` is called from target_next_event for each descendant, born from now on,
 * that is dying of a signal which dumps core. Until it returns, that process can be read as if it were held and
 * stopped. `crash` is an EVENT_SIGNAL, and `tids` are all its threads, rising. */
bool target_watch_descendants(int pid,
                              void (*on_crash)(void *context, const struct target_event *crash, const uint64_t *tids,
                                               size_t count),
                              void *context, struct error *err);

/* Mach: bit n set leaves exceptions of type n to the program, so that they are first seen as signals. */
bool target_ignore_exceptions(uint32_t mask, struct error *err);

/* ---- Memory. It knows nothing of breakpoints, and works while threads run. ---- */

/* Copies up to the first byte that cannot be read, and returns the number copied. */
size_t target_read(int pid, uint64_t address, void *out, size_t len);

/* Also writes code and other read-only pages, privately, and makes the CPU see the change. */
bool target_write(int pid, uint64_t address, const void *bytes, size_t len, struct error *err);

/* The mapping that holds `address`, or else the next one above; false past the last. Walking all the mappings of a
 * stopped process takes time in proportion to their number. */
bool target_region(int pid, uint64_t address, struct region *region);

/* Appends the runs of pages in a range that neither a file nor zeros could give back. The range up to UINT64_MAX is for
 * a core, and leaves out what the program has asked to keep from one. A mapping is left after this long a clean
 * stretch, since some are terabytes long. */
#define TARGET_CLEAN_STRETCH_MAX (UINT64_C(16) << 30)
bool target_dirty_pages(int pid, uint64_t start, uint64_t end, struct page_runs *runs, struct error *err);

/* `tid` is a stopped thread that the backend may borrow; its state is the same afterwards. *address comes in as the
 * only place that will do, which must be free, or as 0 for any. */
bool target_allocate(int pid, uint64_t tid, uint64_t size, unsigned protection, uint64_t *address, struct error *err);
bool target_deallocate(int pid, uint64_t tid, uint64_t address, uint64_t size, struct error *err);

/* Executable memory that the program never uses, for displaced instructions: the same area on each call until an
 * exec, found without running the program. Control restores its contents. False if there is none. */
bool target_scratch(int pid, uint64_t *address, size_t *size);

/* ---- Stopped threads ---- */

bool target_get_general(int pid, uint64_t tid, union general_regs *regs, struct error *err);
bool target_set_general(int pid, uint64_t tid, const union general_regs *regs, struct error *err);
bool target_get_vector(int pid, uint64_t tid, union vector_regs *regs, struct error *err);
bool target_set_vector(int pid, uint64_t tid, const union vector_regs *regs, struct error *err);

/* Replaces all of one thread's slots. Control sets them on each new thread before it first resumes it. */
bool target_set_debug(int pid, uint64_t tid, const struct debug_slots *slots, struct error *err);

/* The slots for threads that will start running unannounced. Does nothing where all threads are announced. */
void target_set_default_debug(int pid, const struct debug_slots *slots);

/* A stretch of code that the kernel aborts if the thread is preempted in it, as it is by any stop: Linux's rseq. */
struct restartable_sequence {
    uint64_t start, end;
    uint64_t marker_address, marker; /* the 8 bytes by which the kernel knows of it */
};

/* The one that the thread has announced, wherever its pc is. */
bool target_find_sequence(int pid, uint64_t tid, struct restartable_sequence *sequence);

bool target_get_siginfo(int pid, uint64_t tid, struct buf *out, struct error *err);
bool target_set_siginfo(int pid, uint64_t tid, const void *bytes, size_t len, struct error *err);

/* ---- Descriptions ---- */

/* For a process that we hold, from its EVENT_STARTED, EVENT_FORKED or EVENT_EXECED on. */
bool target_describe_process(int pid, struct process_info *info, struct error *err);

/* Darwin: the address of dyld_all_image_infos, which changes during start-up. 0 elsewhere. */
uint64_t target_image_list_address(int pid);

/* Linux: the auxiliary vector. False elsewhere. */
bool target_read_auxv(int pid, struct buf *out);

/* What to put before an absolute path so that it means what it does to `pid`: empty if nothing. */
void target_filesystem_root(int pid, char root[TARGET_NAME_MAX]);

/* Works on running threads too. */
bool target_describe_thread(int pid, uint64_t tid, struct thread_info *info);

/* Whether to stop waiting for a thread. One that only lacks a CPU gets longer. Either way it will stop before it runs
 * an instruction of the program. */
enum {
    STUCK_ASLEEP_MS = 250,
    STUCK_RUNNABLE_MS = 3000
};

static inline bool target_is_stuck(int pid, uint64_t tid, uint64_t waited_ms, struct thread_info *info)
{
    return waited_ms >= STUCK_ASLEEP_MS && target_describe_thread(pid, tid, info) && info->kernel_state[0] &&
           (!info->is_runnable || waited_ms >= STUCK_RUNNABLE_MS);
}

/* Whether the signal would take a thread to a handler. */
bool target_catches_signal(int pid, int signal);

/* Whether the process ignores the signal, or has a handler for it or for the Mach fault that stands for it now. */
bool target_survives_signal(int pid, int signal);

/* Any process of the system, held or not. */
struct process_entry {
    int pid, parent;
    uint32_t uid, gid, euid, egid;
    bool is_zombie;
    char name[256];             /* the executable's whole base name, where it can be learnt */
    char command[32];           /* the kernel's short name for it, which ps shows */
    char path[TARGET_PATH_MAX]; /* of the executable, or empty */
    struct buf args;            /* each followed by a zero byte; empty if they cannot be read */
};

/* Calls `visit` for the process `pid` or, if that is 0, for each one, until it returns false. */
void target_list_processes(int pid, bool (*visit)(const struct process_entry *entry, void *context), void *context);
