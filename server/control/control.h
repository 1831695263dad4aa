/* Run control: every decision about when threads run and what is reported, for every backend and client.
 * Requests only record what is wanted. control_pump closes the gap, and never waits. */
#pragma once

#include "control/process.h"

#define PROCESSES_MAX 1024

/* What the client can hear and how it behaves. Zeroed, it is an all-stop client that hears of every signal. */
struct control_policy {
    bool non_stop;
    bool hears_forks, hears_vforks, hears_execs, hears_thread_events, hears_no_resumed;
    /* One report tells of every stopped thread, and one that merely stands on a breakpoint is taken to have hit it. */
    bool hears_all_threads;
    /* The client cannot pass a Mach fault on, so one that recurs at once is passed to the program for it. */
    bool passes_recurring_faults;
    /* A ^C that loses the race with another stop applies to the next resume. */
    bool keeps_late_interrupt;
    bool keeps_job_control;      /* a stop signal holds the program until SIGCONT, even one that the client passes on */
    bool passed[SIGNAL_MAX + 1]; /* go to the program unreported, except during a step */
    bool withheld[SIGNAL_MAX + 1]; /* are dropped if the client saw them and then leaves */
};

struct control_listener {
    /* Called from control_pump. It may read state and make requests, but not pump. */
    void (*report)(void *context, const struct stop *stop);
    /* Text for the user while the program runs, such as a dprintf's. May be null. */
    void (*print)(void *context, const char *text, size_t len);
    void *context;
};

struct control {
    struct control_listener listener;
    struct control_policy policy;
    VEC(struct process *) processes;

    /* The rest is private. */
    struct trace *trace;    /* null until it is first asked for */
    struct process *traced; /* by the last run, while it has that program */
    bool unattended;        /* there is no client: nothing stops the program */
    bool awaiting;          /* all-stop: the client has resumed and waits for a report */
    bool interrupted;       /* a ^C is still to be honoured */
    int latest_pid;         /* of the last launch or attach */
    bool stop_shown;
    bool forbids_patching;
    bool awaits_thread; /* that may turn out to be stuck */
    uint64_t next_stuck_check_ms;
    bool unsettled;                   /* something was asked of the backend, or changed, since the last look */
    uint64_t clock;                   /* orders events and breakpoint changes */
    VEC(struct stop) unreported_ends; /* stops of threads and processes that are gone */
};

/* The caller opens and closes the backend. control_close only frees: see control_release_all. */
void control_open(struct control *control, struct control_listener listener);
void control_close(struct control *control);

/* Takes the backend's events and acts on them and on the requests. Call it after any request and whenever
 * target_fd is readable. Returns true if it stopped early, to be fair to other work, and must be called again. */
bool control_pump(struct control *control);

/* Whether hot conditions may be compiled into the program. They may at first. */
void control_set_patching(struct control *control, bool is_allowed);

/* These find only what the client may see: live and not hidden. */
bool process_is_visible(const struct process *process);
struct process *control_find_process(const struct control *control, int pid);
struct process *control_first_process(const struct control *control);

/* Each is answered by a report with `answers_request`: STOP_STARTED, STOP_DETACHED, or STOP_EXITED in any case. */
bool control_launch(struct control *control, const struct launch *launch, int *pid, struct error *err);
bool control_attach(struct control *control, int pid, struct error *err);
void control_kill(struct process *process);
void control_detach(struct process *process);

/* A client's detach. It is answered like control_detach, but a process whose trace is to go on is only hidden from that
 * client, and runs freely until the next. */
void control_leave(struct process *process);

struct run_request {
    enum want want;
    int signal;                      /* to deliver, or 0 */
    uint64_t range_start, range_end; /* WANT_STEP goes on while pc stays in here */
    bool alone;                      /* the client resumes no other thread, not even one that it has yet to hear of */
};

/* Changes what is wanted of one thread. In all-stop, follow the whole batch with control_await. */
void control_run(struct thread *thread, struct run_request request);
void control_await(struct control *control);

/* Whether the client believes that any thread runs. */
bool control_is_running(const struct control *control);

/* False once all that the client can see has been killed, though the report of that may be yet to come. */
bool control_has_live_thread(const struct control *control);

/* ^C. */
void control_interrupt(struct control *control);

/* The client has been silent for as long as a person takes. A ^C that came too late for this stop has then had its
 * effect, which it has not if a breakpoint's commands resume the program. */
void control_client_paused(struct control *control);

/* The client is showing this stop to its user. */
void control_stop_shown(struct control *control);

/* Whether the end of a thread or a process has yet to be reported. */
bool control_has_unreported_end(const struct control *control);

/* Takes the report of a process that ended while the client was not waiting: `pid`, or any if that is 0. */
bool control_take_exit(struct control *control, int pid, struct stop *stop);

/* Brings the thread lists up to date where the kernel announces no births and deaths. Any process or thread may be
 * gone afterwards. */
void control_scan_threads(struct control *control);

/* Whether something is awaited that no event will announce. Then scan and pump, ten times a second. */
bool control_needs_scans(const struct control *control);

/* Mach: bit n set leaves exceptions of type n to the program, so that they are first seen as signals. */
bool control_ignore_exceptions(uint32_t mask, struct error *err);

/* Reports these system calls, or all if `count` is 0. */
void process_catch_syscalls(struct process *process, bool enabled, const int *numbers, size_t count);

/* The client is gone. Its breakpoints go, what ran runs on, and an attached process that it held at a breakpoint
 * resumes. Until control_client_arrived, nothing stops a running program. */
void control_client_lost(struct control *control);

/* Stops every process, as an attach would. They are stopped when control_is_ready. */
void control_client_arrived(struct control *control);
bool control_is_ready(const struct control *control);

/* Whether a function that a lost client called is still running. Releasing the process now would abandon the call. */
bool control_has_unfinished_calls(const struct control *control);

/* Kills what was launched and detaches the rest. It is done when `processes` is empty. */
void control_release_all(struct control *control);

/* For a fatal signal's handler: restores all code and registers, and lets every process go. */
void control_rescue(struct control *control);
