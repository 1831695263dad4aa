/* A function's language-specific data area, as gcc and clang write it for the Itanium C++ ABI. */
#pragma once

#include "unwind/tables/table.h"

struct lsda {
    struct image *image;
    uint64_t function, pad_base;
    uint8_t site_encoding, type_encoding;
    struct cursor sites;
    uint64_t actions, types; /* the start of the action table, and the end of the type table */
};

struct lsda_site {
    struct image_range calls;
    uint64_t pad;    /* 0 if an exception passes straight through */
    uint64_t action; /* the address of its first action; 0 if the pad only cleans up */
};

bool lsda_open(struct image *image, const struct unwind_entry *entry, struct lsda *lsda, struct error *err);

/* False at the end; `sites` has then failed if the table was cut short. */
bool lsda_next_site(struct lsda *lsda, struct lsda_site *site);

/* Reads the action at `*action`, and moves that to the next one, or to 0. A filter above 0 is the index of a type
 * to catch, one below 0 an exception specification, and 0 a cleanup. */
bool lsda_next_action(const struct lsda *lsda, uint64_t *action, int64_t *filter);
