/* The parts of verify.h. verify.c orders the work and function.c judges one entry, for which entering.c finds the state
 * to start from, body.c the instructions to judge, and row.c runs a row on a state. rules.c holds the rules that need
 * no code, and words.c words the findings. */
#pragma once

#include "base/map.h"
#include "unwind/analysis/flow.h"
#include "unwind/verify/verify.h"

/* How one function passed control to another's code with its frame still built. */
struct handover {
    struct state state;
    uint64_t from;  /* the function's start */
    bool agrees;    /* it enters at the start of an entry, whose first row fits it */
    bool is_shared; /* another function does the same */
};

struct verifier {
    struct image *image;
    bool has_go;
    struct unwind_table *table;
    const struct unwind_abi *abi;
    struct flow *flow;
    struct map handovers;        /* by the address that is entered */
    VEC(uint64_t) handed_over;   /* those addresses */
    VEC(struct unwind_row) rows; /* of the current entry */
};

/* What a row yields for one column, and from where. */
struct answer {
    struct value value;
    struct value address; /* BASE_UNKNOWN unless it was read from memory */
};

struct value row_cfa(const struct unwind_abi *abi, const struct unwind_row *row, uint64_t pc,
                     const struct state *state);

/* `column` may be sp, and UNWIND_PC on any CPU. */
struct answer row_answer(const struct unwind_abi *abi, const struct unwind_row *row, uint64_t pc,
                         const struct state *state, struct value cfa, unsigned column);

/* The rule that gives the return address. */
struct unwind_rule row_return_rule(const struct unwind_abi *abi, const struct unwind_row *row);

/* Whether the row surely gives a wrong sp or return address. */
bool row_contradicts(const struct unwind_abi *abi, const struct unwind_row *row, uint64_t pc,
                     const struct state *state);

/* A state in which the row is right, and that claims no more than the row does. */
bool state_of_row(const struct unwind_abi *abi, const struct unwind_row *row, uint64_t pc, struct state *state);

bool row_is_at_entry(const struct unwind_abi *abi, const struct unwind_row *row, uint64_t pc);

/* An instruction at which a row is wrong. */
struct mismatch {
    enum fault fault;
    uint64_t columns;           /* for FAULT_REGISTER */
    uint64_t address, previous; /* 0 if the previous instruction does not lead here */
    unsigned count;
    const struct unwind_row *row;
    struct state state;
    struct value frame_pc_slot, frame_sp; /* where a machine frame holds pc, and the sp that the code put in it */
};

enum {
    SHAPES_MAX = 8
};

/* How much of its frame a function has built. */
struct shape {
    struct value sp, fp;
    uint64_t saved;
};

/* The work on one entry. */
struct review {
    struct verifier *verifier;
    const struct unwind_abi *abi;
    const struct unwind_entry *entry;
    struct verdict *verdict;
    struct flow_advisor advisor;
    const struct flow_summary *summary;
    const struct unwind_row *last_row;
    uint64_t previous_address, next_address; /* of the point visited last, and after it */

    struct shape body[SHAPES_MAX]; /* the shapes at calls; in a leaf, the fullest one */
    unsigned shape_count;
    bool has_calls;

    bool restores_context; /* as a signal trampoline's table does */

    const struct unwind_row *machine_frame; /* the first row that has one */
    struct value frame_pc_slot, frame_sp;

    bool has_loose_end;
    uint64_t found; /* a bit for each mismatch in use */
    struct mismatch *mismatches;
};

const struct unwind_row *review_row_at(struct review *review, uint64_t address);

/* Follows the entry's code and sets review->summary, or says why it cannot. */
enum unchecked_reason follow_function(struct review *review);
bool behaves_as_called(const struct flow_summary *summary);
void note_departure(struct review *review, const struct flow_point *point);

/* A visitor whose context is the review. It must have seen every point before has_claim is asked. */
void find_body(void *context, const struct flow_point *point);
bool has_claim(struct review *review, const struct flow_point *point);

/* Fills in a finding's table, code and effect. */
void word_mismatch(const struct verifier *verifier, const struct unwind_entry *entry, const struct mismatch *mismatch,
                   struct finding *finding);

/* Adds a finding at an instruction, with copies of the texts that are not NULL. */
struct finding *add_finding(struct verifier *verifier, const struct unwind_entry *entry, struct verdict *verdict,
                            enum fault fault, uint64_t address, const char *table, const char *code,
                            const char *effect);
void verdict_free(struct verdict *verdict);
void leave_unchecked(struct verdict *verdict, enum unchecked_reason reason, uint64_t address);

bool entry_is_thumb(struct image *image, const struct unwind_entry *entry);
void verify_entry(struct verifier *verifier, const struct unwind_entry *entry, struct verdict *verdict);

/* In PE, having no entry is a claim too: that the function leaves sp and lr alone. */
void verify_missing_entry(struct verifier *verifier, const struct image_function *function, struct verdict *verdict);

void report_loose_end(struct verifier *verifier, const struct unwind_entry *entry, uint64_t address, uint64_t target,
                      struct verdict *verdict);

/* PE's codes for SVE cannot be run without the vector length, but they are wrong in a function that has no SVE. */
bool has_needless_sve_code(struct image *image, const struct unwind_entry *entry);

/* Each returns whether the entry passed. */
bool check_machine_frame_rule(struct verifier *verifier, const struct unwind_entry *entry, struct verdict *verdict);
bool check_overlap(struct verifier *verifier, const struct unwind_entry *entry, const struct unwind_entry *earlier,
                   struct verdict *verdict);
bool check_start(struct verifier *verifier, const struct unwind_entry *entry, struct verdict *verdict);
bool check_compact_link(struct verifier *verifier, const struct unwind_entry *entry, struct verdict *verdict);
bool check_lookup(struct verifier *verifier, const struct unwind_entry *entry, struct verdict *verdict);
