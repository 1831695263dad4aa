/* How the connected client speaks. dialect.c alone knows the clients by name: handlers ask for a fact. */
#pragma once

#include "base/cursor.h"
#include "control/control.h"

enum error_form {
    ERRORS_NUMBERED,  /* Exx */
    ERRORS_WITH_HEX,  /* Exx;<hex text> */
    ERRORS_WITH_TEXT, /* E.<text> */
};

struct dialect {
    enum error_form errors;
    bool multiprocess;       /* thread ids are p<pid>.<tid> */
    bool native_signals;     /* the target's numbers, not gdb's */
    bool marks_binary_reads; /* the reply to `x` starts with `b` */
    bool takes_swbreak, takes_hwbreak;
    bool takes_reasons;            /* stop replies carry `reason`, `description`, names and Mach exceptions */
    bool takes_register_roles;     /* target.xml says which register is pc, sp and so on */
    bool takes_register_slices;    /* and has eax, mm0 and ymm0 as parts and wholes of other registers */
    bool takes_thread_lists;       /* stop replies list every thread and its pc */
    bool takes_stack_bytes;        /* the list of threads carries their stacks */
    bool reads_x86_descriptions;   /* false: it knows only the registers that are built into it */
    bool hears_one_first_stop;     /* in non-stop mode, a second stopped thread at the connection crashes it */
    bool needs_elf;                /* it cannot read Mach-O */
    bool takes_main_link_map;      /* and does not mistake it for the address of DT_DEBUG */
    bool names_program_itself;     /* even one that ld.so was told to run, and which so is no executable */
    bool takes_empty_thread_list;  /* and does not conclude that there was a process, which has exited */
    bool reads_all_registers;      /* of a thread, with `g` */
    bool reads_before_breakpoints; /* it looks at the code wherever it is about to set one */
    bool warns_of_unmapped_code;   /* if a breakpoint there is refused its removal */
    bool lacks_xml;                /* so it asks for threads one by one, and walks the loader's list itself */
    bool wants_plain_names;        /* of threads, which lldb-server gives in hex only if it must */
    bool lacks_runs;               /* it may not know run-length encoding */
    bool sends_signals_to_process; /* a plain `C` is its user's kill, to be reported like any signal */
    bool answers_kill;             /* it expects a reply to `k` */
    bool forwards_terminal;        /* a program that it launches talks through O and I packets */
    bool sends_argument_line;      /* vRun has one argument: all of them, as they were typed */
    bool sends_whole_environment;  /* and not just changes to ours */
    bool shows_attach_errors;      /* it prints the reply to a failed vAttach, so that can be E.<text> in any case */
    int interrupt_signal;          /* what a ^C is reported as, in gdb's numbers */
    int start_signal;              /* and the first stop of a launch or an attach */
    int hook_signal;               /* and a stop at a breakpoint of rspd's own */
    enum {
        CLIENT_UNKNOWN,
        CLIENT_GDB,
        CLIENT_LLDB
    } kind;           /* private */
    bool is_expected; /* private: rspd was started as lldb-server, and the client has not shown itself to be gdb */
};

/* Until it shows otherwise, a client is taken to speak the plain protocol of gdb's manual. */
void dialect_begin(struct dialect *dialect, struct control_policy *policy);

/* For an rspd in lldb-server's place, whose clients need not say what they are. */
void dialect_expect_lldb(struct dialect *dialect, struct control_policy *policy);

/* Learns from a packet, before it is handled. */
void dialect_observe(struct dialect *dialect, struct control_policy *policy, struct cursor packet);

/* Learns from the features in qSupported, and appends those of ours that depend on them. */
void dialect_negotiate(struct dialect *dialect, struct control_policy *policy, struct cursor features,
                       struct buf *reply);

/* Takes out of the whole reply the features that a client of lldb-server's has never heard of. */
void dialect_trim_features(const struct dialect *dialect, struct buf *reply);

/* Between the target's signal numbers and the client's. An unknown one from the client gives -1. */
int dialect_signal_out(const struct dialect *dialect, int signal);
int dialect_signal_in(const struct dialect *dialect, uint64_t signal);

/* The same for one of gdb's numbers, such as SIGNAL_TRAP. */
int dialect_common_signal(const struct dialect *dialect, int gdb_signal);

void dialect_put_error(const struct dialect *dialect, const struct error *err, struct buf *reply);
