/* Why a thread or a process stopped, in no client's words. */
#pragma once

#include "target/target.h"

enum stop_kind {
    STOP_NONE,

    /* Of one thread, which is stopped. */
    STOP_HALTED,      /* on request, or because nothing else is left to run */
    STOP_INTERRUPTED, /* by ^C */
    STOP_BREAKPOINT,  /* `address`; pc is there */
    STOP_HW_BREAKPOINT,
    STOP_STEPPED,
    STOP_WATCHPOINT, /* `watch`, and `address` within it */
    STOP_SIGNAL,     /* `signal`, and `exception` on Mach */
    STOP_HOOK,       /* one of rspd's own breakpoints; `note` says why */
    STOP_LIBRARIES,  /* a hook on the loader's notifier */
    STOP_FORK,       /* `child` */
    STOP_VFORK,
    STOP_VFORK_DONE,
    STOP_EXEC,
    STOP_SYSCALL_ENTRY, /* `syscall` */
    STOP_SYSCALL_RETURN,
    STOP_THREAD_BORN,
    STOP_STARTED, /* completes a launch or an attach; all the threads are stopped */

    /* Of something that is gone. */
    STOP_THREAD_GONE, /* `status` */
    STOP_NO_RESUMED,  /* no thread that the client resumed is left */
    STOP_EXITED,      /* `status`, or `signal` if not 0 */
    STOP_DETACHED,
};

struct stop {
    enum stop_kind kind;
    int pid;
    uint64_t tid;
    int signal, status, syscall, child;
    uint64_t address;
    struct debug_slot watch; /* as the client asked for it */
    bool stepped;            /* a step ended together with the watchpoint */
    bool is_fault;           /* `address` is where */
    int fault_code;
    struct mach_exception exception;
    bool answers_request; /* it ends a launch, attach, kill or detach, and not a resume */
    uint64_t time;        /* on control's clock */
    char note[256];       /* for the user, or empty. May hold text from the target */
};
