/* The child that `rspd doctor` debugs: a second rspd, which only sleeps. It is driven through the backend alone, so
 * that a failure points at the system and not at run control. Every wait has a time limit. */
#pragma once

#include "base/memory.h"
#include "program/program.h"
#include "target/target.h"

#define PATIENT_OPTION "--sleep"

struct patient {
    int pid;      /* 0 once it has ended */
    bool is_held; /* false after a detach */
    uint64_t tid;
    struct process_info info;
    const struct arch *arch;
    struct memory memory;
};

/* The child's side. It ends by itself, in case the doctor dies. */
int patient_sleep(void);

bool patient_launch(struct patient *patient, struct error *err);

/* Completes a launch or an attach. */
bool patient_await_start(struct patient *patient, struct error *err);

/* The next event that is not about the birth or death of a thread. `awaited` completes "there was no ...". */
bool patient_await(struct patient *patient, const char *awaited, struct target_event *event, struct error *err);

/* Resumes it and waits for it to stop. */
bool patient_run(struct patient *patient, bool step, const char *awaited, struct target_event *event,
                 struct error *err);

/* Lets time pass. Fails if the child stops or ends meanwhile. */
bool patient_idle(struct patient *patient, int milliseconds, struct error *err);

bool patient_get_pc(const struct patient *patient, uint64_t *pc, struct error *err);

/* Plants a trap, runs into it, and leaves the code and pc as if it had never been there. */
bool patient_run_to(struct patient *patient, uint64_t address, unsigned kind, struct error *err);

bool patient_list_images(struct patient *patient, struct loaded_images *images, struct error *err);

/* Kills it, whatever its state. */
bool patient_end(struct patient *patient, struct error *err);
