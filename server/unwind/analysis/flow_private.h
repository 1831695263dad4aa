/* The parts of flow.h: flow_decode.c finds instructions, flow_spread.c carries states along them, and flow_gaps.c finds
 * the ways into code that no direct jump leads to.
 *
 * States spread in waves. The first starts at the entry, and each later one at a switch case or landing pad that
 * the earlier ones missed. A wave never changes what an earlier one found, so a wrong guess stays where it is. */
#pragma once

#include "base/vec.h"
#include "unwind/analysis/flow.h"

enum {
    NO_STEP = 0, /* steps and blocks are numbered from 1 */
    FLOW_STEPS_MAX = 1 << 20,
    FLOW_BLOCKS_MAX = 1 << 17,
};

enum step_exit {
    EXIT_RETURNS = 1,
    EXIT_ELSEWHERE = 2,
    EXIT_MOVES_SP = 4,
    EXIT_SWITCHES = 8,
};

/* One decoded instruction. */
struct step {
    uint64_t address, target;
    uint32_t first_operation, operation_count;
    uint32_t block; /* the block that it was last run in, or 0 if no state has reached it */
    uint8_t size, control, condition, exit;
    bool is_join; /* a block starts here */
    bool is_padding, sets_flags, is_plain_call;
    bool pushes_lr, borrows_lr;
    bool never_returns;        /* a call after which another path was seen to arrive with another sp */
    bool has_table, has_frame; /* an indirect jump: its table is known; it leaves with a frame built */
    bool has_all_targets;      /* and its table is inline, so it leads nowhere else */
    uint64_t restored;         /* a return: the columns that hold their entry values */
};

struct block {
    uint32_t step, wave;
    uint32_t returned_from; /* the call whose return was let in when no other path came, or NO_STEP */
    bool is_queued, is_assumed;
    struct state state;
};

/* One for each address at which an instruction could start. */
struct cell {
    uint32_t step;

    bool is_covered, is_data, is_table, is_landing_pad;
};

struct landing_pad {
    struct image_range calls;
    uint64_t address;
};

struct pending_switch {
    struct jump_table table;
    uint32_t jump;
    unsigned length;       /* at most */
    unsigned next, misses; /* the entry to read; how many in a row have led out of the function */
};

/* A heap of numbers, lowest first. */
struct queue {
    VEC(uint64_t) keys;
};

void queue_push(struct queue *queue, uint64_t key);
bool queue_pop(struct queue *queue, uint64_t *key);

struct flow {
    struct image *image;
    struct unwind_table *table;
    const struct unwind_abi *abi;
    struct decoder decoder;
    struct machine machine;

    struct flow_request request;
    struct flow_summary summary;
    enum isa isa;
    unsigned unit; /* log2 of the bytes in a cell */
    const uint8_t *code;
    int64_t budget; /* of work; when it runs out the function is too large */
    uint32_t wave;
    bool wave_is_assumed, must_restart;
    VEC(struct cell) cells;
    VEC(struct step) steps;
    VEC(struct operation) operations;
    VEC(struct block) blocks;
    VEC(struct landing_pad) pads;
    VEC(struct pending_switch) switches;
    VEC(uint32_t) indirect_jumps;
    struct queue undecoded, unsettled, waiting_returns;
};

static inline bool flow_contains(const struct flow *flow, uint64_t address)
{
    return address >= flow->request.function.start && address < flow->request.function.end &&
           address % (1u << flow->unit) == 0;
}

static inline bool is_call(const struct step *step)
{
    return step->control == CONTROL_CALL || step->control == CONTROL_INDIRECT_CALL;
}

/* The address must be in the function. Pointers to cells, steps and blocks last only until more are added. */
struct cell *flow_cell(struct flow *flow, uint64_t address);
uint32_t flow_step_at(const struct flow *flow, uint64_t address);
void flow_mark_data(struct flow *flow, uint64_t address, uint64_t size);
bool flow_effect_at(struct flow *flow, uint64_t address, struct effect *effect);

/* Decodes all that direct jumps lead to from `address`, and makes a block start there if it still can. */
uint32_t flow_discover(struct flow *flow, uint64_t address);

/* Within a wave, lets a state flow to an address. */
void flow_jump(struct flow *flow, uint64_t address, const struct state *state);

/* Runs a new wave. */
void flow_spread(struct flow *flow, uint64_t address, const struct state *state, bool is_assumed);

/* Takes back the latest wave, which began with this block. */
void flow_undo_wave(struct flow *flow, uint32_t first_block);

/* The state in which a reached jump or call passes control on. */
void flow_state_after(struct flow *flow, uint32_t step, struct state *state);

void flow_note_gap(struct flow *flow, enum flow_gap gap, uint64_t address);
void flow_find_landing_pads(struct flow *flow);
void flow_follow_indirect_jump(struct flow *flow, uint32_t index, const struct state *state);
void flow_fill_gaps(struct flow *flow);
