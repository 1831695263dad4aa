/* The stack walker. It makes no system call and changes nothing: it sees only registers, modules and a way to read
 * memory, any of which may hold garbage. */
#pragma once

#include "arch/decoder.h"
#include "base/map.h"
#include "base/signals.h"
#include "unwind/walk/module.h"

/* Fill in the first group of members, and zero the rest. */
struct unwinder {
    enum cpu cpu;
    enum os os;
    uint64_t address_mask; /* the bits of a return address that are not a signature */
    struct memory memory;
    struct modules *modules;
    /* For addresses outside every module. If NULL, none of them is. */
    bool (*is_executable)(const void *context, uint64_t address);
    const void *context;

    struct map plans;   /* how to step from each pc seen so far */
    struct map returns; /* the addresses found to follow a call */
    struct decoder decoder;
};

/* Call it when modules or code may have changed. Nothing that depends on a stack or a register is ever cached. */
void unwinder_forget(struct unwinder *unwinder);
void unwinder_free(struct unwinder *unwinder);

struct frame {
    uint64_t values[UNWIND_COLUMNS];
    uint64_t saved_at[UNWIND_COLUMNS]; /* where in memory a callee keeps each */
    uint64_t known, saved;             /* a bit for each column of those two that is valid; pc and sp are known */
    bool pc_is_return;                 /* false for the innermost frame, one that was interrupted, and a fibre's end */
    bool is_thumb;
    bool sp_is_guess;          /* an ARM frame record may lie anywhere in its frame, so sp is only a lower bound */
    enum unwind_method method; /* how this frame was recovered from its callee */
};

/* `vector` may be NULL, which leaves d8-d15 unknown. */
void frame_from_registers(enum cpu cpu, const union general_regs *general, const union vector_regs *vector,
                          struct frame *frame);

/* The address to look up tables and symbols at: a return address may lie past the end of its function. */
static inline uint64_t frame_lookup_pc(const struct frame *frame)
{
    return frame->values[UNWIND_PC] - frame->pc_is_return;
}

enum {
    WALK_WINDOW = 8192,
    WALK_DROPS_MAX = 64,
    WALK_GUESSES_MAX = 512,
};

struct walk {
    struct frame frame; /* the current one */
    bool trusts_tables; /* set it after walk_begin not to check tables for every instruction against the code, which
                           takes time */
    struct unwinder *unwinder;
    const struct unwind_abi *abi;
    uint64_t preserved; /* the ABI's, less r9 on 32-bit iOS */
    /* Scratch registers as an interrupted callee left them. A caller's row names one only if its compiler knew that
     * the callee keeps it, as stack probes and outlined code do. */
    uint64_t untouched;
    /* Of the last step: the column that the caller's sp lay at a fixed distance from, or UNWIND_NONE; and the columns
     * that it read from memory. */
    uint8_t cfa_base;
    uint64_t newly_saved;
    unsigned guesses_left; /* they are slow */
    size_t drop_count;
    struct walk_drop {
        uint64_t pc, sp;
    } drops[WALK_DROPS_MAX]; /* the frames at which sp did not rise: every cycle has one */
    uint64_t window_start;
    size_t window_size;
    uint8_t window[WALK_WINDOW];
};

void walk_begin(struct walk *walk, struct unwinder *unwinder, const struct frame *innermost);

enum walk_result {
    WALK_CALLER, /* walk->frame is now the caller */
    WALK_END,    /* it is the outermost frame, and `err` says what shows that */
    WALK_FAILED, /* it is unchanged, and `err` says why there is no going on */
};

/* `err` may not be NULL. Each step takes bounded time, and no walk cycles. A huge stack is the caller's to cut short.
 */
enum walk_result walk_step(struct walk *walk, struct error *err);
