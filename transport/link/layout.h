/* The files that `run` copies, and how they lie on the device: as on the host, so that the loader finds them. */
#pragma once

#include "base/vec.h"

struct placed_file {
    char *path;  /* on the host */
    char *place; /* below the program's own folder on the device; null for one that is needed at `path` itself */
};

/* The program is the first. */
struct layout {
    VEC(struct placed_file) files;
};

/* Blocks while the host's rspd, which $RSPD names, reads the program. Without one, there are no libraries. */
struct layout layout_of(const char *program);
void layout_free(struct layout *layout);
