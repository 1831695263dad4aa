/* Runs the system's own tools as filters. No shell is involved. */
#pragma once

#include "base/buf.h"

#define TOOL_PATH_MAX 4096
#define TOOL_FILE "/dev/fd/3"

struct tool {
    char path[TOOL_PATH_MAX];
    const char *const *argv;
    int file; /* a descriptor that it can open as TOOL_FILE, or -1 */
    struct buf input;

    struct buf output;
    bool is_cut_short; /* it took too long, or said too much */
};

/* Looks in the absolute folders of PATH. An LLVM tool may have a version after its name, as Debian's do. */
bool tool_find(const char *name, char path[TOOL_PATH_MAX]);

/* Runs them side by side, each for `patience_ms` at most. One that cannot be run gives no output. */
void tools_run(struct tool *tools, size_t count, uint64_t patience_ms);

void tool_free(struct tool *tool);
