/* Compares an image's unwind tables with what its code does. */
#pragma once

#include "base/error.h"
#include "base/vec.h"
#include "image/image.h"
#include "unwind/tables/row.h"

enum fault {
    FAULT_STACK_POINTER,
    FAULT_RETURN_ADDRESS,
    FAULT_REGISTER,
    FAULT_SIGNING,
    FAULT_MACHINE_FRAME,
    FAULT_RANGE,    /* an entry covers too little, or what another covers, or cannot be looked up */
    FAULT_ENCODING, /* an entry breaks its format */
};

struct finding {
    enum fault fault;
    enum unwind_method method;
    uint64_t address;  /* the first instruction at which the table is wrong */
    unsigned count;    /* of such instructions; 0 for a fault in the entry as a whole */
    char *instruction; /* the one at `address` */
    char *previous;    /* the one before, if the table was right until it ran; or NULL */
    char *table, *code, *effect;
};

enum unchecked_reason {
    CHECKED,
    UNCHECKED_NO_CODE,
    UNCHECKED_TOO_LARGE,
    UNCHECKED_UNDECODABLE,
    UNCHECKED_UNREACHED,
    UNCHECKED_UNKNOWN_VALUE,
    UNCHECKED_UNKNOWN_ENTRY,
    UNCHECKED_TRAMPOLINE,
    UNCHECKED_SWITCHES_STACK,
    UNCHECKED_SHARES_FRAME,
    UNCHECKED_BAD_ENTRY,
    UNCHECKED_REASONS,
};

const char *fault_name(enum fault fault);
const char *unchecked_reason_text(enum unchecked_reason reason);

/* A function that is unchecked in part may still have findings in the rest. */
struct verdict {
    uint64_t start;
    const char *name; /* NULL if it has none; lasts as long as the image */
    bool has_table;   /* false only for a PE function that needs an entry and has none */
    enum unchecked_reason reason;
    uint64_t reason_address;
    VEC(struct finding) findings;
};

struct verification {
    VEC(struct verdict) verdicts; /* by rising address */
};

struct verify_options {
    struct image_range only; /* if not empty, verify just the functions that overlap it */
    void (*progress)(void *context, size_t done, size_t total); /* may be NULL */
    void *context;
};

/* Fails, leaving nothing to free, if the image is not linked or a table's index is damaged. */
bool verify_image(struct image *image, const struct verify_options *options, struct verification *verification,
                  struct error *err);
void verification_free(struct verification *verification);
