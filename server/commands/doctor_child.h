/* The child that `rspd doctor` debugs: a second rspd, which only sleeps. It is driven through the backend alone, so
 * that a failure points at the system and not at run control. Every wait has a time limit. */
#pragma once

#include "base/memory.h"
#include "loop/loop.h"
#include "program/program.h"

#define CHILD_OPTION "sleep"

struct doctor_child {
    struct loop *loop;
    int pid;      /* 0 once it has ended */
    bool is_held; /* false after a detach */
    uint64_t tid;
    struct process_info info;
    const struct arch *arch;
    struct memory memory;
};

/* The child's side. It ends by itself, in case the doctor dies. */
int child_sleep(void);

bool child_launch(struct doctor_child *child, struct error *err);

/* Completes a launch or an attach. */
bool child_await_start(struct doctor_child *child, struct error *err);

/* The next event that is not about the birth or death of a thread. `awaited` completes "there was no ...". */
bool child_await(struct doctor_child *child, const char *awaited, struct target_event *event, struct error *err);

/* Resumes it and waits for it to stop. */
bool child_run(struct doctor_child *child, bool step, const char *awaited, struct target_event *event,
               struct error *err);

/* Lets time pass. Fails if the child stops or ends meanwhile. */
bool child_idle(struct doctor_child *child, int milliseconds, struct error *err);

bool child_get_pc(const struct doctor_child *child, uint64_t *pc, struct error *err);

/* Plants a trap, runs into it, and leaves the code and pc as if it had never been there. */
bool child_run_to(struct doctor_child *child, uint64_t address, unsigned kind, struct error *err);

bool child_list_images(struct doctor_child *child, struct loaded_images *images, struct error *err);

/* Kills it, whatever its state. */
bool child_end(struct doctor_child *child, struct error *err);
