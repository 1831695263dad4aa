/* Follows every path through one function, and gives the state before each instruction that it reaches. */
#pragma once

#include "image/image.h"
#include "unwind/analysis/value.h"
#include "unwind/tables/table.h"

/* A table that describes every instruction can tell where a call does not return, and how unreached code is entered. */
struct flow_advisor {
    bool (*contradicts)(void *context, uint64_t address, const struct state *state);
    bool (*describes)(void *context, uint64_t address, struct state *state);
    void *context;
    bool calls_return; /* take every call to return, even where the table contradicts that */
};

struct flow_request {
    struct image_function function;
    bool end_is_guess;                  /* then code that nothing leads to may be another function's */
    const struct unwind_entry *entry;   /* for its landing pads; may be NULL */
    const struct state *start;          /* NULL for a function that is called */
    bool start_is_assumed;              /* taken from a table, not from code */
    const struct flow_advisor *advisor; /* may be NULL; flow_visit uses it too */
};

enum flow_gap {
    FLOW_COMPLETE,
    FLOW_NO_CODE,     /* the range is not in the file */
    FLOW_TOO_LARGE,   /* nothing was followed to the end, and nothing is visited */
    FLOW_UNDECODABLE, /* a path runs into bytes that are no instruction */
    FLOW_UNREACHED,   /* there is code that no known path leads to */
};

/* The first four flags count only paths whose state comes from code. */
struct flow_summary {
    enum flow_gap gap;
    uint64_t gap_address;
    bool returns;           /* somewhere, to its caller and with the caller's sp */
    bool returns_elsewhere; /* somewhere, to an address that is not its caller's */
    bool moves_sp;          /* it returns somewhere with another sp than it was given */
    bool switches_stack;    /* it leaves somewhere with an sp that is no known place in its stack */
    bool belies_assumption; /* a path whose state was assumed comes to a return that does not fit that state */
    bool saves_lr;          /* somewhere it stores the return address that it was entered with */
    uint64_t restored;      /* the columns that hold their entry values at every return */
};

struct flow_point {
    uint64_t address, target;
    uint8_t size, control;
    bool is_padding;
    bool is_plain_call; /* not to a stack probe or an outlined fragment, which may come before the frame is built */
    bool borrows_lr;    /* a call to an outlined fragment with lr set aside just for it, or what then restores lr */
    bool is_assumed;    /* the state goes back to an advisor's word, or to a guess */
    bool is_arrival;    /* a further path into an instruction that is also visited with its main state */
    bool is_departure;  /* a further visit, with the state in which it jumps or runs out of the function to `target` */
    const struct state *state;
    const struct state *skipped; /* amid ARM's conditional instructions, the state if this one does not run; or NULL */
};

struct flow;

/* The image and the table must outlive the flow. */
struct flow *flow_open(struct image *image, struct unwind_table *table);
void flow_close(struct flow *flow);

/* Replaces the previous function's results. Time and memory are bounded in proportion to the function's size. */
const struct flow_summary *flow_follow(struct flow *flow, const struct flow_request *request);

/* Visits the instructions in no particular order. */
void flow_visit(struct flow *flow, void (*visit)(void *context, const struct flow_point *point), void *context);

bool flow_is_system_call(struct flow *flow, uint64_t address);

/* The assembly of the instruction at an address. */
const char *flow_text(struct flow *flow, uint64_t address, bool thumb, char text[INSTRUCTION_TEXT_MAX]);
