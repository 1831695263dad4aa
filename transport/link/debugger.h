/* The debugger that the link starts, and the commands that connect it. */
#pragma once

#include <limits.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/vec.h"

enum debugger_kind {
    DEBUGGER_LLDB,
    DEBUGGER_LLDB_DAP,
    DEBUGGER_GDB,
};

struct debugger {
    enum debugger_kind kind;
    VEC(char *) argv;
    char folder[PATH_MAX]; /* of the files that were made for it, or empty */
};

/* By its name, or else by what it says of itself. */
bool debugger_recognise(const char *program, enum debugger_kind *kind, struct error *err);

/* Fills in argv, for a link on that port. `platform` is empty if rspd has a process. */
bool debugger_prepare(struct debugger *debugger, char **words, uint16_t port, const char *platform, struct error *err);

void debugger_remove_files(const struct debugger *debugger);

bool debugger_find_lldb_script(char path[PATH_MAX], struct error *err);
