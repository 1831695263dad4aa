/* What the two formats of core share. */
#pragma once

#include "report/core.h"

struct core_segment {
    uint64_t start, end;
    unsigned protection;
    bool has_bytes;
};

struct core {
    struct program *program;
    const struct crash_cause *cause;
    VEC(uint64_t) tids;                /* of the threads whose registers can be read, the cause's first */
    VEC(struct core_segment) segments; /* by address */
};

/* Each gives all that comes before the bytes of the segments, padded to a page. */
void core_put_elf_head(const struct core *core, struct buf *out);
void core_put_macho_head(const struct core *core, struct buf *out);
