/* A debugged process and its threads, as the layers above run control see them. */
#pragma once

#include "arch/registers.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/vec.h"
#include "control/stop.h"
#include "program/program.h"

enum want {
    WANT_STOP, /* the client believes it stopped */
    WANT_CONTINUE,
    WANT_STEP,
    WANT_HALT,      /* stop, and report STOP_HALTED */
    WANT_INTERRUPT, /* stop, and report STOP_INTERRUPTED */
};

struct thread {
    struct process *process;
    uint64_t tid;
    enum want want;
    struct stop last_stop;      /* what the client was told; STOP_NONE once it resumes the thread */
    struct thread_state *state; /* private to control */
};

enum phase {
    PHASE_STARTING,
    PHASE_LIVE,
    PHASE_DETACHING, /* waiting for its threads to stop */
    PHASE_RELEASED,  /* in this and the next, only the last event is awaited */
    PHASE_KILLED,
};

struct process {
    struct control *control;
    int pid;
    enum phase phase;
    bool launched; /* by us, or forked from one that was */
    struct process_info info;
    const struct arch *arch;
    struct program program;       /* all that only reads the process goes through this */
    VEC(struct thread *) threads; /* oldest first */
    uint64_t epoch;               /* changes whenever a thread runs, or memory or registers are written */
    struct process_state *state;  /* private to control */
};

struct thread *process_find_thread(const struct process *process, uint64_t tid);

/* Whether no thread runs, so that what is read stays true until `epoch` changes. */
bool process_is_stopped(const struct process *process);

/* Memory as the program would see it without breakpoints: reads hide them, and writes go under them. */
size_t process_read(struct process *process, uint64_t address, void *out, size_t len);
bool process_write(struct process *process, uint64_t address, const void *bytes, size_t len, struct error *err);

/* Needs a stopped thread. What the client does not give back is left to the program, which may point into it. */
bool process_allocate(struct process *process, uint64_t size, unsigned protection, uint64_t *address,
                      struct error *err);
bool process_deallocate(struct process *process, uint64_t address, struct error *err);

/* As kill would. The signal is reported like any other. */
bool process_send_signal(struct process *process, int signal, struct error *err);

/* A thread that is stuck in the kernel counts as stopped. Of its registers only pc and sp are known, and none can be
 * written. */
bool thread_is_running(const struct thread *thread);

/* Registers are fetched once in a stop. These fail for a running thread. The pointers last until it is resumed. */
const union general_regs *thread_general(struct thread *thread, struct error *err);
/* These last only until another thread's are read. */
const union vector_regs *thread_vector(struct thread *thread, struct error *err);

/* Writes on the client's behalf. What they replace is remembered, in case the client is lost during a call. */
bool thread_write_general(struct thread *thread, const union general_regs *regs, struct error *err);
bool thread_write_vector(struct thread *thread, const union vector_regs *regs, struct error *err);
bool thread_write_register(struct thread *thread, const struct register_info *info, const void *bytes,
                           struct error *err);
bool thread_write_siginfo(struct thread *thread, const void *bytes, size_t len, struct error *err);

/* A copy of all the registers, kept under a number until it is restored or the thread goes. */
#define SAVED_REGISTERS_MAX 64
bool thread_save_registers(struct thread *thread, uint32_t *number, struct error *err);
bool thread_restore_registers(struct thread *thread, uint32_t number, struct error *err);
