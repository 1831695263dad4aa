/* What the parts of the walker share. Each file calls only those that are listed before it; walk.c comes last. */
#pragma once

#include "unwind/walk/walk.h"

/* A row, reduced to the rules that do something. */
struct plan {
    enum unwind_method method;
    bool interrupted;
    bool loses_registers; /* it tells nothing of the callee-saved registers that it does not name */
    bool is_sigtramp;     /* Darwin's: the rest is empty, since the row depends on the stack */
    bool is_guess;        /* it must prove itself on each frame */
    bool is_start;        /* if it leads to no believable caller, this is the outermost frame */
    uint8_t count;
    struct unwind_rule cfa;
    const uint8_t *expressions;
    uint64_t slide;
    struct plan_rule {
        struct unwind_rule rule;
        uint8_t column;
    } rules[UNWIND_COLUMNS];
};

/* ---- apply.c ---- */

void plan_from_row(const struct unwind_row *row, uint64_t slide, struct plan *plan);

/* The registers that a plan gives the caller, before they are judged. */
struct recovered {
    uint64_t values[UNWIND_COLUMNS], saved_at[UNWIND_COLUMNS];
    uint64_t named, known, saved; /* a column that is not named keeps its value */
    bool is_thumb, sp_is_guess;
};

/* WALK_CALLER if it found a pc and an sp. */
enum walk_result plan_apply(struct walk *walk, const struct plan *plan, struct recovered *caller, struct error *err);

/* Gives `result`, with the reason in `err`. */
enum walk_result walk_stop(enum walk_result result, const char *why, struct error *err);

bool walk_read_word(struct walk *walk, uint64_t address, uint64_t *value);

/* Copies what it can of the code at a run-time address, and returns how much. */
size_t unwinder_read_code(struct unwinder *unwinder, uint64_t address, uint8_t *bytes, size_t size);

/* ---- signal_frame.c ---- */

/* The row for a Linux signal trampoline, if the code at pc is one. */
bool linux_trampoline_row(struct unwinder *unwinder, uint64_t pc, bool is_thumb, bool pc_is_return,
                          struct unwind_row *row);

/* The row for the current frame, which is Darwin's _sigtramp. */
bool darwin_sigtramp_row(struct walk *walk, struct unwind_row *row, struct error *err);

/* ---- forward.c ---- */

enum forward_reach {
    FORWARD_STRAIGHT, /* a few instructions, with no branch or call */
    FORWARD_NO_CALLS,
    FORWARD_CALLS, /* any of which may be one that never returns */
    FORWARD_JUMPS, /* also takes a jump through a register for a tail call, though it may be a switch */
};

/* Follows the code from the current frame's pc to its returns, nearest first, until `accept` takes a row.
 * A path that ends the thread gives a row whose pc is undefined. */
bool forward_rows(struct walk *walk, enum forward_reach reach,
                  bool (*accept)(void *context, const struct unwind_row *row), void *context);

/* ---- guess.c ---- */

/* Whether a callee could return to this address: it follows a call, or is a signal trampoline. */
bool unwinder_is_return_address(struct unwinder *unwinder, uint64_t address, bool is_thumb);

/* Finds a plan without tables or known functions. Only a plan that leads to a believable caller is returned. */
bool plan_guess(struct walk *walk, struct module *module, struct plan *plan);

/* Whether a plan gives the current frame a caller that could be real. */
bool plan_is_believable(struct walk *walk, const struct plan *plan);

/* ---- plan.c ---- */

/* Finds how to step from the current frame. */
enum walk_result plan_find(struct walk *walk, struct plan *plan, struct error *err);
