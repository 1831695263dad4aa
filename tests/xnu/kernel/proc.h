/* Processes, tasks and threads, and the parts of the kernel that act on them. */
#ifndef XNU_PROC_H
#define XNU_PROC_H

#include "cpu.h"
#include "ipc.h"

#include <limits.h>
#include <sys/proc.h>
#include <time.h>

#pragma GCC visibility push(hidden)

/* bsd/sys/signal.h. The host's SIG macros mean other things. */
enum darwin_signal {
    D_SIGHUP = 1,
    D_SIGINT,
    D_SIGQUIT,
    D_SIGILL,
    D_SIGTRAP,
    D_SIGABRT,
    D_SIGEMT,
    D_SIGFPE,
    D_SIGKILL,
    D_SIGBUS,
    D_SIGSEGV,
    D_SIGSYS,
    D_SIGPIPE,
    D_SIGALRM,
    D_SIGTERM,
    D_SIGURG,
    D_SIGSTOP,
    D_SIGTSTP,
    D_SIGCONT,
    D_SIGCHLD,
    D_SIGTTIN,
    D_SIGTTOU,
    D_SIGIO,
    D_SIGXCPU,
    D_SIGXFSZ,
    D_SIGVTALRM,
    D_SIGPROF,
    D_SIGWINCH,
    D_SIGINFO,
    D_SIGUSR1,
    D_SIGUSR2,
    D_NSIG,
};
#define SIGNAL_BIT(signal) (1u << ((signal) - 1))
#define UNBLOCKABLE (SIGNAL_BIT(D_SIGKILL) | SIGNAL_BIT(D_SIGSTOP))

enum {
    D_SIG_DFL,
    D_SIG_IGN
};
enum {
    D_SA_ONSTACK = 1,
    D_SA_RESTART = 2,
    D_SA_RESETHAND = 4,
    D_SA_NOCLDSTOP = 8,
    D_SA_NODEFER = 0x10,
    D_SA_SIGINFO = 0x40
};

struct signal_action {
    uint64_t handler, trampoline;
    uint32_t mask, flags;
};

struct exception_action {
    struct port *port;
    exception_behavior_t behavior;
    thread_state_flavor_t flavor;
};

enum thread_phase {
    THREAD_USER,     /* in user mode, or about to return there */
    THREAD_ASLEEP,   /* in a system call */
    THREAD_WOKEN,    /* in a system call that can go on */
    THREAD_TRAPPED,  /* has taken an exception and not yet sent it */
    THREAD_WAITING,  /* for the reply to an exception */
    THREAD_ANSWERED, /* has that reply and not yet acted on it */
    THREAD_DEAD,
};

/* A held thread on its way to user mode: thread_apc_ast. */
enum parking {
    NOT_PARKED,
    ABOUT_TO_PARK, /* it has looked at its signals, and is about to forget any abort */
    PARKED,
};

enum exception_level {
    LEVEL_THREAD,
    LEVEL_TASK,
    LEVEL_HOST
};

/* The system call that a thread is in. A call that sleeps is run again from its start when the thread wakes. */
struct call {
    int number;
    uint64_t argument[6], second_result;
    uint64_t progress; /* bytes written so far, which an interrupted call returns */
    bool slept, interrupted;
    int64_t interrupted_result; /* if not that of _sleep */
    bool loops;                 /* sleeps again if woken for no reason, as callers of msleep do */
    bool restartable, is_uninterruptible;
    uint32_t awaited_signals; /* uu_sigwait */
    uint64_t deadline, channel;
    unsigned fd_count;
    struct {
        int fd;
        short events;
    } fds[16];
};

struct thread {
    struct thread *next;
    struct task *task;
    uint64_t id;
    char name[MAXTHREADNAMESIZE];
    struct port *port, *read_port, *reply_port;
    struct exception_action actions[EXC_TYPES_COUNT];
    struct range workqueue_stack; /* of a thread that the kernel made */

    enum thread_phase phase;
    unsigned suspend_count;
    enum parking parking;
    unsigned delay;         /* rounds of the scheduler for which it waits for a CPU or a lock */
    bool aborted;           /* by thread_abort, until it next reaches user mode or parks */
    bool signal_ast;        /* must look at its signals before user mode */
    bool wants_signal_lock; /* has passed sig_try_locked, and is in proc_signalstart */
    bool step_due;          /* was stepped over a system call */
    bool just_stepped;      /* PSTATE.SS is clear */
    bool has_blocked;       /* since it last ran user code */
    bool yielded;
    struct call call;
    struct {
        struct exception exception;
        enum exception_level level;
        mach_msg_id_t message_id;
        kern_return_t result;
    } raised;
    struct exception last_fault; /* that became a signal */

    struct registers registers;
    struct debug_state debug;
    uint64_t fault_address;
    uint32_t fault_syndrome, trap_number;

    uint32_t pending, mask, mask_to_restore;
    bool restore_mask;
    struct {
        uint64_t base, size;
        bool enabled, active;
    } alternate_stack;
};

struct task {
    struct proc *proc;
    const struct machine *machine;
    uint64_t signing_key; /* 0 unless arm64e */
    struct vm_map map;
    struct engine *engine;
    struct thread *threads;
    struct port *port, *read_port;
    struct exception_action actions[EXC_TYPES_COUNT];
    struct port *own_ports[4];
    unsigned suspend_count;
    struct thread *crashing;   /* its EXC_CRASH is unanswered, and the others are held */
    struct debug_state debug;  /* for threads yet to be made */
    struct range invalid_page; /* signed code that was changed without leave */
    struct range dyld_info;
    struct loader *loader;

    uint64_t thread_start, workqueue_start, queue_slot; /* from bsdthread_register */
    unsigned workers_wanted, worker_delay;
};

enum {
    MAX_FILES = 256
};

struct file {
    int host; /* -1 if closed */
    bool close_on_exec;
};

enum exit_phase {
    EXIT_NONE,
    EXIT_TASK_GONE,
    EXIT_ANNOUNCED,
    EXIT_ZOMBIE,
    EXIT_REAPED
};

struct proc {
    struct proc *next;
    int pid, parent, group;
    int original_parent; /* p_oppid: set while traced */
    struct task *task;   /* NULL once it exits */
    time_t started_at;
    char *path;
    char *strings; /* its arguments, then its environment */
    size_t strings_size;
    int argument_count;
    unsigned traits, exec_count;
    bool no_aslr;
    char *directory;
    struct file files[MAX_FILES];

    int state;  /* p_stat */
    int status; /* p_xstat */
    bool traced, died_traced, stop_reported;
    bool debugged;                 /* was traced at some time */
    bool was_stopped;              /* by job control, when it was last attached to */
    bool may_change_code;          /* CS_DEBUGGED, without CS_KILL */
    bool was_killed_for_signature; /* CS_KILLED */
    bool of_interest;              /* the drain waits for it, and for its children */
    bool awaits_debugger;          /* sigwait: set by each signal's exception, and cleared by the end of any */
    enum exit_phase exit_phase;
    uint64_t memory_limit, footprint; /* The second counts all that it has mapped since it set the first. */
    unsigned exit_delay, exec_delay;  /* in rounds of the scheduler */

    struct signal_action actions[D_NSIG];
    int signal_sender;
    uint64_t alarm, alarm_interval;
};

extern struct proc *procs;
extern int debugger_pid;
enum {
    LAUNCHD_PID = 1,
    USER_ID = 501,
    OTHER_USER_ID = 502
};
/* What wait4 and mach_msg sleep on. Other channels are addresses in the task. */
enum {
    CHILD_CHANNEL = 1,
    MESSAGE_CHANNEL
};

/* boot.c */
/* Starts those of XNU_RUN whose time has come; next_start says when to look again. */
void start_due_processes(void);
uint64_t next_start(void);
/* What an unhandled guard exception does to the debugger. */
_Noreturn void kill_debugger(const char *why);

/* sched.c. Every call of the model starts with one of these macros: it lets the guests run a little, and at the end
 * of the call brings the kqueue descriptors up to date. */
#define BSD_CALL() __attribute__((cleanup(call_end), unused)) int call_scope = call_begin(__func__, false)
#define MACH_CALL() __attribute__((cleanup(call_end), unused)) int call_scope = call_begin(__func__, true)
/* The debugger's threads take turns in the model. This is for a call during which no guest is to run. */
#define MODEL_LOCK() __attribute__((cleanup(model_unlock), unused)) int lock_scope = model_lock()
int model_lock(void);
void model_unlock(const int *scope);
int call_begin(const char *name, bool mach);
void call_end(const int *scope);
_Noreturn void call_hang(void);
/* Runs the guests until `done`, for at most `timeout`. A wait that nothing can end is fatal if it has a name. */
bool run_until(bool (*done)(void *), void *context, uint64_t timeout, const char *name);
/* Runs the guests for a short while, without waiting. */
void run_awhile(bool (*done)(void *), void *context);
bool anything_runnable(void);
bool thread_is_held(const struct thread *thread);
int thread_run_state(const struct thread *thread);
void thread_return_to_user(struct thread *thread);
void wakeup(const struct task *task, uint64_t channel, bool all);

/* host_wait.c: what sleeping guests wait for on the host. */
int host_wait_fd(void);
void host_wait_changed(void);
void host_wait_forget(int fd);
void host_wait_update(void);
/* Wakes the sleepers whose time or descriptor is ready, waiting for one until `deadline`. */
void host_wait(uint64_t deadline);
bool host_wait_is_hopeless(void);

/* kqueue.c */
void kqueues_update(bool runnable);
uint64_t kqueues_next_timer(void);
void proc_knote(const struct proc *proc, uint32_t event);

/* proc.c */
struct proc *proc_create(int pid, int parent);
/* proc_find misses a process that is exiting; proc_find_any finds even a zombie. */
struct proc *proc_find(int pid);
struct proc *proc_find_any(int pid);
/* task_is_hardened_binary, on the kernels that act on it. */
bool proc_is_hardened(const struct proc *proc);
void proc_discard(struct proc *proc);
void proc_exit(struct proc *proc, int status);
void proc_continue_exit(struct proc *proc);
struct proc *proc_fork(struct thread *thread);
void proc_tell_parent(const struct proc *proc);
/* wait4 without the sleep: a pid, 0, or -ECHILD. */
int proc_wait(int waiter, int pid, int options, int *status);
void proc_close(struct proc *proc, int fd);
/* A path as the host must be given it. False if it is too long. */
bool proc_path(const struct proc *proc, const char *path, char resolved[PATH_MAX]);
/* Returns an errno. */
int proc_chdir(struct proc *proc, const char *path);
struct task *task_create(struct proc *proc, const struct machine *machine, const struct task *parent);
void task_destroy(struct task *task);
kern_return_t task_release_hold(struct task *task);
struct thread *thread_create(struct task *task);
void thread_terminate(struct thread *thread);
void bury_the_dead(void);

/* cpu_arm.c: the debug registers of the core on which an arm64 thread returns to user mode. */
const struct debug_state *arm_debug_load(struct thread *thread);

/* cpu_arm64.c: makes an access again if it faulted for the tag in its address. */
void arm64_ignore_tag(struct thread *thread, const struct triggers *triggers, struct stop *stop);

/* task.c, thread_act.c: from a port name to its object, or else to what a MIG call on it would return. */
kern_return_t task_named(mach_port_name_t name, bool to_change, struct task **task);
kern_return_t thread_named(mach_port_name_t name, bool to_change, struct thread **thread);
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        kern_return_t tried = (call);                                                                                  \
        if (tried != KERN_SUCCESS)                                                                                     \
            return tried;                                                                                              \
    } while (0)
/* Copies between `least` and `most` words to a caller that has room for *count. */
kern_return_t give_info(const void *info, unsigned least, unsigned most, void *to, mach_msg_type_number_t *count);
/* thread_abort_safely, or thread_abort if not `safely`. */
void thread_interrupt(struct thread *thread, bool safely);

/* mach_vm.c. vm_protect on any range, with the rule against writable code. */
kern_return_t protect_checked(struct task *task, uint64_t address, uint64_t size, vm_prot_t protection,
                              bool set_maximum);
/* Memory that the kernel maps into the debugger. */
void *debugger_map(size_t size, const char *what);
void debugger_maps_report_leaks(void);

/* exception.c */
/* What vm_fault says of an access that failed. */
struct exception bad_access(const struct thread *thread, uint64_t address);
void exception_raise(struct thread *thread, struct exception exception);
void exception_send(struct thread *thread);
void exception_answer(struct thread *thread, kern_return_t result);
void exception_resume(struct thread *thread);
kern_return_t exception_actions_set(const struct task *task, struct exception_action *actions, exception_mask_t mask,
                                    struct exception_action action);

/* signal.c. signal_post is psignal; `thread` may be NULL, to let the kernel choose. */
void signal_post(struct proc *proc, struct thread *thread, int signal);
int signal_send(int sender, int pid, int signal);
void signal_from_exception(struct thread *thread, const struct exception *exception);
bool signal_is_ignored(const struct proc *proc, int signal);
/* CURSIG: the signal that ends a sleep, or 0. */
int signal_to_take(const struct thread *thread);
/* False if an abort ended its wait for another thread's signal. */
bool signals_take(struct thread *thread);
void signal_answered(struct thread *thread);

/* sendsig.c */
void sendsig(struct thread *thread, int signal, const struct signal_action *action, uint32_t old_mask);
bool sigreturn_to(struct thread *thread, uint64_t context);

/* syscall.c */
void syscall_enter(struct thread *thread);
void syscall_continue(struct thread *thread);
void workqueue_advance(struct task *task);

/* launcher.c and objects.c: the stand-in for iOS's frameworks. */
void launcher_boot(void);
void launcher_advance(void);
uint64_t launcher_next_round(void);
void launcher_shut_down(void);
/* NULL unless a framework that has been loaded exports it. */
void *framework_symbol(const char *name);

/* library.c */
const char *own_path(void);

/* exec.c. Replaces the task of `caller`, or with none gives the process its first. Returns an errno. */
int exec_image(struct proc *proc, const struct thread *caller, const char *name, char *const argv[], char *const envp[],
               cpu_type_t preferred);
/* spawn.c: a process with the debugger's directory and no descriptors. */
struct proc *proc_create_outside(int pid, int parent);
void proc_give_file(struct proc *proc, int fd, int host_fd);

#pragma GCC visibility pop
#endif
